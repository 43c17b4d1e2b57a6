//! `Mcp-Param-*` headers, for clients that cannot send them: legacy ones, and those on stdio.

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
pub async fn call(caller: &Caller, mut call: Call) -> Result<Answer, Refusal> {
    let response = caller.call(call.clone()).await?;
    if response.status() != StatusCode::BAD_REQUEST || !call.request.is(&Method::CallTool) {
        return Ok(response);
    }
    let refusal = rpc::refusal_of(response).await;
    if refusal.error.code != code::HEADER_MISMATCH {
        return Err(refusal);
    }
    let params = call.request.params();
    let schema = input_schema(caller, &params).await?;
    let mut mirrored = Vec::new();
    if let Some(arguments) = params.raw("arguments") {
        mirror(&schema, arguments, MAX_DEPTH, &mut mirrored);
    }
    if mirrored.len() > MAX_HEADERS {
        let problem = format!("the tool's schema asks for more than {MAX_HEADERS} headers");
        return Err(RpcError::invalid_params(problem).into());
    }
    let before = call.headers.len();
    call.headers
        .extend(mirrored.into_iter().collect::<http::HeaderMap>());
    if call.headers.len() == before {
        Err(refusal)
    } else {
        caller.call(call).await
    }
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
