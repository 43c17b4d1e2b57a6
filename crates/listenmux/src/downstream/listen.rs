//! A client's `subscriptions/listen`.

use http::header::CONNECTION;
use http::{HeaderValue, Response};
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Denial;
use listenmux_wire::{Filter, Id, Message, RpcError, VERSION};

use super::{Caller, Reply, reply, unshared};
use crate::body;
use crate::refusal::Refusal;
use crate::streams::{self, Stream};
use crate::upstream::Call;
use crate::upstream::listen::ack_timed_out;

pub async fn serve(caller: &Caller, call: Call, id: Id, message: &Message<'_>) -> Result<Response<Reply>, Refusal> {
    let raw = message.notifications().ok_or_else(|| RpcError::invalid_params("params.notifications is missing"))?;
    let (filter, is_extended) = Filter::parse(raw, *caller.snapshot.config.limits.max_uris)?;
    let is_current = message.version.as_deref() == Some(VERSION);
    // Rules cannot judge what the gateway does not understand, so under them that is not honoured.
    if caller.rights.is_some() && !is_current {
        return Err(RpcError::unsupported_version(message.version.as_deref().unwrap_or_default()).into());
    }
    let filter = caller.audible(filter);
    let shed = |reason: Reason| {
        let mut response = streams::shed(&caller.server, &id, &filter, reason);
        // An idle connection would hold the descriptor that shedding is meant to save.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        Ok(reply(response))
    };
    let (seat, terms) = match caller.seat() {
        Ok(admitted) => admitted,
        Err(reason) => return shed(reason),
    };
    // What the gateway does not understand, it cannot merge with anything else.
    if caller.rights.is_none() && (is_extended || !is_current) {
        return unshared::listen(caller, call, Stream { id, lease: None, seat, terms, legacy: None }).await.map(reply);
    }
    match caller.join(&filter).await {
        Ok(lease) if lease.honoured().is_empty() => Ok(reply(streams::nothing_honoured(&id))),
        Ok(lease) => Ok(body::event_stream(Reply::Stream(Box::new(Stream {
            id,
            lease: Some(lease),
            seat,
            terms,
            legacy: None,
        })))),
        Err(Denial::Shed(reason)) => shed(reason),
        Err(Denial::Refused(refusal)) => Err(Refusal::clone(&refusal)),
        Err(Denial::Timeout) => Err(ack_timed_out()),
    }
}
