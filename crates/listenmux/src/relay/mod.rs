//! Calls: everything but a listen goes to the server unchanged, and its answer streams back unparsed.

mod session_seal;
pub mod unshared;

use futures_util::TryFutureExt;
use http::header::CONNECTION;
use http::{HeaderName, HeaderValue, Method};
use listenmux_hub::Hubs;
use listenmux_upstream::{Answer, Call, Refusal};
use listenmux_wire::header;

use crate::caller::Caller;

pub fn modern(caller: &Caller, mut call: Call) -> impl Future<Output = Result<Answer, Refusal>> {
    if caller.principal.is_some() {
        // A server that still honours it would let the request into somebody's legacy session.
        call.headers.remove(header::SESSION_ID);
    }
    caller.call(call).map_ok(end_to_end)
}

/// A legacy client's own session with its server.
pub async fn legacy(hubs: &Hubs, caller: &Caller, mut call: Call) -> Result<Answer, Refusal> {
    if let Some(principal) = &caller.principal {
        session_seal::unseal(&caller.snapshot.seal, principal, &mut call.headers)?;
    }
    let mut answer = match call.verb {
        Method::GET => unshared::legacy_stream(hubs, caller, call).await?,
        _ => end_to_end(caller.call(call).await?),
    };
    if let Some(principal) = &caller.principal {
        session_seal::seal(&caller.snapshot.seal, principal, answer.headers_mut());
    }
    Ok(answer)
}

/// Drops the headers that concern only the upstream's connection, and its CORS, since the gateway has its own.
pub fn end_to_end(mut answer: Answer) -> Answer {
    let headers = answer.headers_mut();
    let nominated = header::text(headers, &CONNECTION).unwrap_or_default();
    let stops_here = |name: &&HeaderName| {
        header::is_hop_by_hop(name)
            || name.as_str().starts_with("access-control-")
            || name.as_str() == "alt-svc"
            || nominated
                .split(',')
                .any(|token| token.trim().eq_ignore_ascii_case(name.as_str()))
    };
    let dropped: Vec<HeaderName> = headers.keys().filter(stops_here).cloned().collect();
    for name in dropped {
        headers.remove(name);
    }
    if header::is_event_stream(headers) {
        headers.insert(header::ACCEL_BUFFERING, HeaderValue::from_static("no"));
    }
    answer
}
