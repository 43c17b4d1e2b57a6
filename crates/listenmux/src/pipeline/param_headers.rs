//! The step that adds `Mcp-Param-*` headers for clients that cannot send them: legacy ones, and those on stdio.

use http::StatusCode;
use listenmux_call::{Fault, rpc};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Method, RpcError, code, param_headers};

use crate::step::{Answered, Answering, Next, RoutedCall};

/// A group leaves it to the member, whose own list has the schema.
pub fn add(routed: Box<RoutedCall>, next: Next) -> Answering {
    let RoutedCall { server, call, .. } = &*routed;
    match call.lacks_param_headers
        && call.request.is(&Method::CallTool)
        && server.config.group().is_none()
    {
        true => Box::pin(call_with_headers(routed, next)),
        false => next.run(routed),
    }
}

/// If the server refuses the call for its headers, and so has not run it, this reads the tool's schema and tries once more.
async fn call_with_headers(routed: Box<RoutedCall>, next: Next) -> Result<Answered, Fault> {
    let RoutedCall { server, call, .. } = &*routed;
    let (catalog, tool) = (&server.catalog, call.request.name().unwrap_or_default());
    let first = match catalog.tools.schema(&call.credential, &tool) {
        Some(schema) => with_headers(routed.clone(), &schema)?,
        None => routed.clone(),
    };
    let first_headers = first.call.headers.clone();
    let mut answered = next.run(first).await?;
    if answered.head().status() != StatusCode::BAD_REQUEST {
        return Ok(answered);
    }
    let refusal = rpc::refusal_of(answered.visited().await?).await;
    if refusal.error.code != code::HEADER_MISMATCH {
        return Err(refusal.into());
    }

    let listing = catalog.fetch(&*server.upstream, &call.credential, Catalog::Tools);
    let schema = catalog
        .tools
        .learn_schema(&call.credential, &tool, &listing.await?);
    let second = with_headers(routed, &schema)?;
    match second.call.headers == first_headers {
        true => Err(refusal.into()),
        false => next.run(second).await,
    }
}

fn with_headers(mut routed: Box<RoutedCall>, schema: &Object) -> Result<Box<RoutedCall>, RpcError> {
    if let Some(arguments) = routed.call.request.params().raw("arguments") {
        routed
            .call
            .headers
            .extend(param_headers::of(schema, arguments)?);
    }
    Ok(routed)
}
