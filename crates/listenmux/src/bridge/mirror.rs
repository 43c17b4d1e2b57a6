//! `Mcp-Param-*` headers, for clients that cannot send them: legacy ones, and those on stdio.

use http::{HeaderMap, HeaderName, StatusCode};
use listenmux_upstream::{Answer, Call, Refusal, rpc};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Method, code, header};
use serde_json::Value;

use crate::caller::Caller;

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
    let tools = rpc::list(&*caller.server.upstream, &caller.credential, Catalog::Tools).await?;
    let mut tools = tools
        .iter()
        .filter_map(|tool| Object::parse(tool.get().as_bytes()));
    let schema = tools
        .find(|tool| tool.string("name") == params.string("name"))
        .and_then(|tool| tool.get("inputSchema"));
    let before = call.headers.len();
    mirror(
        &schema.unwrap_or_default(),
        &params.get("arguments").unwrap_or_default(),
        &mut call.headers,
    );
    if call.headers.len() == before {
        Err(refusal)
    } else {
        caller.call(call).await
    }
}

fn mirror(schema: &Value, value: &Value, headers: &mut HeaderMap) {
    let name = schema["x-mcp-header"]
        .as_str()
        .and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
    let text = match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    if let Some((name, text)) = name.zip(text) {
        // A schema with tens of thousands of these gets only as many as fit.
        let _ = headers.try_insert(name, header::encode(&text));
    }
    for (property, schema) in schema["properties"].as_object().into_iter().flatten() {
        mirror(schema, &value[property], headers);
    }
}
