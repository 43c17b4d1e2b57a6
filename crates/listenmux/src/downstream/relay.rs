//! Calls: everything but a listen goes to the server unchanged, and its answer streams back unparsed.

use http::header::CONNECTION;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use listenmux_wire::header;

use super::{Caller, session_seal, unshared};
use crate::body::{self, Body};
use crate::gateway::Snapshot;
use crate::refusal::Refusal;
use crate::server::Server;
use crate::upstream::{Answer, Call};

pub async fn modern(caller: &Caller, mut call: Call) -> Answer {
    if caller.principal.is_some() {
        // A server that still honours it would let the request into somebody's legacy session.
        call.headers.remove(header::SESSION_ID);
    }
    caller.call(call).await.map(end_to_end)
}

/// A legacy client's own session with its server.
pub async fn legacy(caller: &Caller, mut call: Call) -> Answer {
    if let Some(principal) = &caller.principal {
        session_seal::unseal(principal, &mut call.headers)?;
    }
    let mut response = match call.method {
        Method::GET => unshared::legacy_stream(caller, call).await?,
        _ => end_to_end(caller.call(call).await?),
    };
    if let Some(principal) = &caller.principal {
        session_seal::seal(principal, response.headers_mut());
    }
    Ok(response)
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
