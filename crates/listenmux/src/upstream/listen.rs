//! Opening a listen, as far as its ack.

use http::header::CONTENT_ENCODING;
use http::{HeaderMap, StatusCode};
use listenmux_core::supervisor::Failure;
use listenmux_wire::json::Object;
use listenmux_wire::{Filter, ListenMessage, code, header};

use super::{Upstream, rpc};
use crate::body::Events;
use crate::refusal::Refusal;

/// An ack repeats its filter, perhaps with more escapes than it was sent with.
pub const MAX_ACK_BYTES: usize = 16 << 20;
/// The Python client loses its stream at a larger event.
pub const MAX_NOTIFICATION_BYTES: usize = 1 << 20;

/// Returns what the upstream honours, and the events that follow.
pub async fn open(
    upstream: &dyn Upstream,
    headers: HeaderMap,
    filter: &Filter,
) -> Result<(Filter, Events), (Failure, Refusal)> {
    let broken = |what: &str| (Failure::Unreachable, Refusal::bad_gateway(format!("the upstream's listen {what}")));
    let call =
        rpc::modern(headers, rpc::next_id(), "subscriptions/listen", Object::default().with("notifications", filter));
    let refused = |refusal| (classify(&refusal), refusal);
    let response = upstream.call(call).await.map_err(|refusal| match refusal.status.as_u16() {
        502 | 504 => (Failure::Unreachable, refusal),
        _ => refused(refusal),
    })?;
    if response.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(broken("is compressed, which was not asked for"));
    }
    // At their cap, the SDK servers answer 200 with a JSON error.
    if !response.status().is_success() || !header::is_event_stream(response.headers()) {
        return Err(rpc::result_of(response).await.map_or_else(refused, |_| broken("is not an event stream")));
    }
    let mut events = Events::new(response.into_body(), MAX_ACK_BYTES);
    loop {
        let data = events.next_data().await.map_err(|error| broken(&format!("broke before its ack: {error}")))?;
        match ListenMessage::parse(&data.ok_or_else(|| broken("ended before its ack"))?) {
            Some(ListenMessage::Ack(honoured)) => {
                events.decoder.set_limit(MAX_NOTIFICATION_BYTES);
                return Ok((honoured, events));
            }
            Some(ListenMessage::Error(error)) => return Err(refused(Refusal::rpc(StatusCode::OK, error))),
            Some(ListenMessage::Closed(_)) => return Err(broken("was closed before its ack")),
            Some(ListenMessage::Change(_) | ListenMessage::Other) => {}
            None => return Err(broken("is malformed")),
        }
    }
}

pub fn ack_timed_out() -> Refusal {
    Refusal::too_slow("the upstream did not acknowledge within limits.ack_timeout")
}

pub fn classify(refusal: &Refusal) -> Failure {
    match (refusal.status.as_u16(), refusal.error.code) {
        (401, _) => Failure::Unauthorized,
        (403, _) => Failure::Forbidden,
        (408 | 429 | 500.., _) | (_, code::INTERNAL_ERROR) => Failure::Busy,
        (_, code::METHOD_NOT_FOUND | code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION) => {
            Failure::Unwilling
        }
        _ => Failure::Rejected,
    }
}
