//! `Mcp-Param-*` headers, for clients that cannot send them: legacy ones, and those on stdio.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, StatusCode};
use listenmux_upstream::{Answer, Call, Pages, Refusal, rpc};
use listenmux_wire::json::{self, Object};
use listenmux_wire::{Catalog, Method, RpcError, code, header};
use serde_json::value::RawValue;

use crate::caller::Caller;

/// Servers commonly refuse a request with more than 100 headers in all.
const MAX_HEADERS: usize = 1_000;
/// How far into nested objects a schema is followed. Each level copies what is below it.
const MAX_DEPTH: usize = 32;

/// Makes a call. If the server refuses it for its headers, and so has not run it, adds those that the tool's schema asks for.
pub async fn call(caller: &Caller, call: Call) -> Result<Answer, Refusal> {
    let Some(tool) = call
        .request
        .name()
        .filter(|_| call.request.is(&Method::CallTool))
    else {
        return caller.call(call).await;
    };
    let schemas = &caller.server.schemas;
    let first = match schemas.get(&caller.credential, &tool) {
        Some(schema) => with_headers(&call, &schema)?,
        None => call.clone(),
    };
    let first_headers = first.headers.clone();
    let response = caller.call(first).await?;
    if response.status() != StatusCode::BAD_REQUEST {
        return Ok(response);
    }
    let refusal = rpc::refusal_of(response).await;
    if refusal.error.code != code::HEADER_MISMATCH {
        return Err(refusal);
    }

    let schema = Arc::new(input_schema(caller, &call.request.params()).await?);
    schemas.put(&caller.credential, &tool, &schema);
    let second = with_headers(&call, &schema)?;
    if second.headers == first_headers {
        Err(refusal)
    } else {
        caller.call(second).await
    }
}

fn with_headers(call: &Call, schema: &Object) -> Result<Call, RpcError> {
    let mut mirrored = Vec::new();
    if let Some(arguments) = call.request.params().raw("arguments") {
        mirror(schema, arguments, MAX_DEPTH, &mut mirrored);
    }
    if mirrored.len() > MAX_HEADERS {
        let problem = format!("the tool's schema asks for more than {MAX_HEADERS} headers");
        return Err(RpcError::invalid_params(problem));
    }
    let mut call = call.clone();
    call.headers
        .extend(mirrored.into_iter().collect::<http::HeaderMap>());
    Ok(call)
}

async fn input_schema(caller: &Caller, params: &Object) -> Result<Object, Refusal> {
    let server = &*caller.server.upstream;
    let pages = Pages::fetch(
        server,
        &caller.credential,
        Catalog::Tools,
        Object::default(),
    )
    .await?;
    let mut tools = (pages.items()).filter_map(|tool| Object::parse(tool.get().as_bytes()));
    let tool = tools.find(|tool| tool.string("name") == params.string("name"));
    Ok(tool.unwrap_or_default().object("inputSchema"))
}

fn mirror(
    schema: &Object,
    value: &RawValue,
    depth_left: usize,
    headers: &mut Vec<(HeaderName, HeaderValue)>,
) {
    let name = schema.string("x-mcp-header");
    let name = name.and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
    let is_scalar = !value.get().starts_with(['{', '[', 'n']);
    if let Some(name) = name.filter(|_| is_scalar) {
        let text = json::string(value).unwrap_or(value.get().into());
        headers.push((name, header::encode(&text)));
    }
    let (Some(members), Some(depth_left)) = (
        Object::parse(value.get().as_bytes()),
        depth_left.checked_sub(1),
    ) else {
        return;
    };
    let properties = schema.object("properties");
    for (property, value) in &members.0 {
        mirror(&properties.object(property), value, depth_left, headers);
    }
}
