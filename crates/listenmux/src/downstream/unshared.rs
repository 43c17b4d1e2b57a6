//! Streams that have an upstream stream of their own, and end with it.
//!
//! Each also has a place in the hub, so that it is counted, limited and drained like any other.

use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use listenmux_wire::json::Object;
use listenmux_wire::sse::Item;
use listenmux_wire::{Id, frame, header};

use super::Caller;
use super::relay::end_to_end;
use crate::body::{self, Body, BoxError, Events};
use crate::metrics::Raised;
use crate::refusal::Refusal;
use crate::streams::{self, Stream};
use crate::upstream::listen::{MAX_ACK_BYTES, ack_timed_out};
use crate::upstream::messages::framed;
use crate::upstream::{Answer, Call};

fn is_stream(response: &Response<Body>) -> bool {
    response.status().is_success() && header::is_event_stream(response.headers())
}

/// A listen with an extension's filter field, or of another revision.
pub async fn listen(caller: &Caller, call: Call, stream: Stream) -> Answer {
    let open = async {
        let response = caller.settings.upstream.call(call).await?;
        if !is_stream(&response) {
            return Ok(Err(end_to_end(response)));
        }
        let mut upstream = Events::new(response.into_body(), MAX_ACK_BYTES);
        match next_message(&mut upstream).await {
            Ok(Some(first)) => Ok(Ok((first, upstream))),
            _ => Err(Refusal::bad_gateway("the upstream's listen broke before its ack")),
        }
    };
    let opened = tokio::time::timeout(caller.settings.policy.ack_timeout, open).await;
    let (first, upstream) = match opened.map_err(|_| ack_timed_out())?? {
        Ok(opened) => opened,
        Err(refusal) => return Ok(refusal),
    };
    let own = Events::new(stream.into_body(), MAX_ACK_BYTES);
    let rest = stream::try_unfold(
        (upstream, own, first.has("method")),
        |(mut upstream, mut own, goes_on)| async move {
            if !goes_on {
                return Ok(None);
            }
            let next = tokio::select! {
                message = next_message(&mut upstream) => message?.map(|message| (framed(&message), message.has("method"))),
                item = own.next() => item?.map(|item| match item {
                    Item::Comment => (frame::KEEP_ALIVE.into(), true),
                    Item::Data(ending) => (frame::event(&String::from_utf8_lossy(&ending)).into(), false),
                }),
            };
            Ok(next.map(|(frame, goes_on)| (frame, (upstream, own, goes_on))))
        },
    );
    let frames = body::from_stream(stream::iter([Ok(framed(&first))]).chain(rest));
    Ok(body::event_stream(body::holding(frames, Raised::new(&caller.server.metrics.listens))))
}

/// The next message that belongs on a listen. Safe to cancel.
async fn next_message(events: &mut Events) -> Result<Option<Object>, BoxError> {
    while let Some(data) = events.next_data().await? {
        let message = Object::parse(&data).ok_or("the upstream's listen is malformed")?;
        let is_stray = |method: &str| {
            matches!(method, "notifications/progress" | "notifications/message" | "notifications/cancelled")
        };
        if !message.string("method").is_some_and(|method| is_stray(&method)) {
            return Ok(Some(message));
        }
    }
    Ok(None)
}

/// A legacy GET stream, relayed. Its client reconnects by itself after a 200 and an end of body.
pub async fn legacy_stream(caller: &Caller, call: Call) -> Answer {
    let (seat, terms) = match caller.seat() {
        Ok(admitted) => admitted,
        Err(reason) => return Ok(body::event_stream(body::full(streams::legacy_farewell(&caller.server, reason)))),
    };
    let mut response = end_to_end(caller.call(call).await?);
    if response.status() != StatusCode::OK || !is_stream(&response) {
        return Ok(response);
    }
    response.headers_mut().remove(CONTENT_LENGTH);
    let own = Stream { id: Id::from(0), lease: None, seat, terms, legacy: None }.into_body();
    let ended = own.into_data_stream().for_each(|_| async {});
    Ok(response.map(|upstream| body::from_stream(upstream.into_data_stream().take_until(ended))))
}
