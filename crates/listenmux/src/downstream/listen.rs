//! A client's `subscriptions/listen`.

use http::header::CONNECTION;
use http::{HeaderValue, Response};
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Denial;
use listenmux_wire::{Filter, Id, Message, RpcError, VERSION};

use super::exchange::Exchange;
use super::{Reply, reply, unshared};
use crate::body;
use crate::refusal::Refusal;
use crate::streams::{self, Stream};

pub async fn serve(exchange: Exchange<'_>, id: Id, message: &Message<'_>) -> Result<Response<Reply>, Refusal> {
    let raw = message.notifications().ok_or_else(|| RpcError::invalid_params("params.notifications is missing"))?;
    let (filter, is_extended) = Filter::parse(raw, *exchange.snapshot.config.limits.max_uris)?;
    let shed = |reason: Reason| {
        let mut response = streams::shed(exchange.server, &id, &filter, reason);
        // An idle connection would hold the descriptor that shedding is meant to save.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        Ok(reply(response))
    };
    let (seat, terms) = match exchange.seat() {
        Ok(admitted) => admitted,
        Err(reason) => return shed(reason),
    };
    // What the gateway does not understand, it cannot merge with anything else.
    if is_extended || message.version.as_deref() != Some(VERSION) {
        return unshared::listen(exchange, Stream { id, lease: None, seat, terms }).await.map(reply);
    }
    match exchange.server.join(&exchange.credential, &filter).await {
        Ok(lease) if lease.honoured().is_empty() => Ok(reply(streams::nothing_honoured(&id))),
        Ok(lease) => Ok(body::event_stream(Reply::Stream(Box::new(Stream { id, lease: Some(lease), seat, terms })))),
        Err(Denial::Shed(reason)) => shed(reason),
        Err(Denial::Refused(refusal)) => Err(Refusal::clone(&refusal)),
        Err(Denial::Timeout) => Err(Refusal::too_slow("the upstream did not acknowledge within limits.ack_timeout")),
    }
}
