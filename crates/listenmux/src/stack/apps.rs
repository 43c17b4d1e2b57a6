//! The layer that lets an MCP App call its server's tools through a group. An app knows them only by their own names.

use listenmux_wire::{Era, Method, Request, header};

use super::around::Next;
use super::parse::Parsed;
use crate::reply::Outcome;

/// It comes before the rules, which judge the prefixed name.
pub async fn prefix_app_tool(mut parsed: Box<Parsed>, mut next: impl Next<Box<Parsed>>) -> Outcome {
    let server = &parsed.caller.server;
    if server.config.group().is_some()
        && parsed.request.is(&Method::CallTool)
        && let Some(name) = parsed.request.name().and_then(|own| server.app_tool_named(&own))
        // A caller that may not use it must not learn that it exists.
        && (parsed.caller.rights.as_ref()).is_none_or(|rights| rights.allows(listenmux_wire::List::Tools, &name))
    {
        let mut message = parsed.request.to_object();
        message.edit("params", |params| params.set("name", &name));
        parsed.request = Request::write(&message);
        if parsed.era == Era::Modern {
            parsed
                .head
                .headers
                .insert(header::NAME, header::encode(&name));
        }
    }
    next.call(parsed).await
}
