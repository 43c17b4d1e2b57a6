//! Calls: everything but a listen goes to the server unchanged, and its answer streams back unparsed.

use http::header::CONNECTION;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use listenmux_wire::{Message, header};

use super::exchange::Exchange;
use crate::body::{self, Body};
use crate::cache;
use crate::gateway::Snapshot;
use crate::refusal::Refusal;
use crate::server::Server;
use crate::upstream::Answer;

pub async fn call(exchange: Exchange<'_>, message: &Message<'_>) -> Answer {
    let Exchange { snapshot, server, settings, credential, identity, call, record, .. } = exchange;
    record.is_call();
    let admission = &server.gateway.admission;
    record.hold(admission.call(&snapshot.config.limits, server, identity, message.is("server/discover"))?);
    cache::call(server, &settings, &credential, call).await.map(end_to_end)
}

/// A transparent server's protected-resource metadata.
pub async fn metadata(snapshot: &Snapshot, server: &Server) -> Answer {
    let settings = server.settings.load_full();
    if settings.forwarded.is_empty() {
        return Err(Refusal::new(StatusCode::NOT_FOUND, "this route asks for no credential"));
    }
    let share = server.gateway.admission.call(&snapshot.config.limits, server, None, false)?;
    Ok(end_to_end(settings.upstream.metadata().await?).map(|body| body::holding(body, share)))
}

/// Drops the headers that concern only the upstream's connection, and its CORS, since the gateway has its own.
pub fn end_to_end(mut response: Response<Body>) -> Response<Body> {
    let headers = response.headers_mut();
    let nominated = header::text(headers, &CONNECTION).unwrap_or_default();
    let stops_here = |name: &&HeaderName| {
        header::is_hop_by_hop(name)
            || name.as_str().starts_with("access-control-")
            || name.as_str() == "alt-svc"
            || nominated.split(',').any(|token| token.trim().eq_ignore_ascii_case(name.as_str()))
    };
    let dropped: Vec<HeaderName> = headers.keys().filter(stops_here).cloned().collect();
    dropped.into_iter().for_each(|name| _ = headers.remove(name));
    if header::is_event_stream(headers) {
        headers.insert(header::ACCEL_BUFFERING, HeaderValue::from_static("no"));
    }
    response
}
