//! Streams that have an upstream stream of their own, and end with it.
//!
//! Each also has a place in the hub, so that it is counted, limited and drained like any other.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::StatusCode;
use http::header::CONTENT_LENGTH;
use http_body_util::BodyExt;
use listenmux_call::answer::{self, ReadError};
use listenmux_call::listen::MAX_ACK_BYTES;
use listenmux_call::messages::{self, Reader};
use listenmux_call::sse::into_body;
use listenmux_call::{Answer, Call, Content, Fault, Item, Refusal};
use listenmux_http::body;
use listenmux_hub::{Hubs, Opening, Stream, endings};
use listenmux_runtime::{Raised, clock, timeout};
use listenmux_wire::json::Object;
use listenmux_wire::{Id, header};
use tokio::time::Instant;

use super::task_listens;
use crate::step::{Client, Next};
use crate::{events, reply};

/// Notifications that do not belong on a listen.
const STRAY: [&str; 3] = [
    "notifications/progress",
    "notifications/message",
    "notifications/cancelled",
];

fn is_stream(answer: &Answer) -> bool {
    answer.status().is_success() && header::is_event_stream(answer.headers())
}

/// A listen with an extension's filter field, or of another revision.
pub async fn listen(
    hubs: &Hubs,
    pipeline: Next,
    client: &Client,
    call: Call,
    stream: Stream,
) -> Result<Answer, Refusal> {
    let caller = &client.caller;
    let (began, patience) = (Instant::now(), *caller.limits().ack_timeout);
    let too_slow = |_| Fault::ack_timed_out();
    let answer = timeout(patience, task_listens::open(pipeline, client, call));
    let answer = answer.await.map_err(too_slow)??;
    if !is_stream(&answer) {
        return Ok(answer);
    }
    let mut upstream = Reader::new(answer, MAX_ACK_BYTES);
    let left = patience
        .saturating_sub(began.elapsed())
        .max(clock::CATCHING_UP);
    let Ok(Some(first)) = timeout(left, next_message(&mut upstream))
        .await
        .map_err(too_slow)?
    else {
        return Err(Refusal::bad_gateway(
            "the upstream's listen broke before its ack",
        ));
    };
    let content = Content::Many(interleave(
        first,
        upstream,
        reply::items_of(hubs, stream, Opening::Nothing),
    ));
    Ok(answer::event_stream(
        content.holding(Raised::new(&caller.server.metrics.listens)),
    ))
}

/// The server's messages and the hub's, up to the first reply or end of either.
fn interleave(
    first: Object,
    mut upstream: Reader,
    mut own: BoxStream<'static, Item>,
) -> BoxStream<'static, Result<Item, ReadError>> {
    messages::generate(async move |out| {
        let mut next = Some(Ok(Item::Message(first)));
        while let Some(item) = next {
            let is_last = match &item {
                Ok(Item::Message(message)) => !message.has("method"),
                other => other.is_err(),
            };
            if out.send(item).await.is_err() || is_last {
                return;
            }
            next = tokio::select! {
                message = next_message(&mut upstream) => message.transpose().map(|message| message.map(Item::Message)),
                item = own.next() => item.map(Ok),
            };
        }
    })
}

/// The next message that belongs on a listen. Safe to cancel.
async fn next_message(reader: &mut Reader) -> Result<Option<Object>, ReadError> {
    while let Some(message) = reader.next_message().await? {
        if !message
            .string("method")
            .is_some_and(|method| STRAY.contains(&&*method))
        {
            return Ok(Some(message));
        }
    }
    Ok(None)
}

/// A legacy GET stream or `events/stream`, relayed. After a 200 and an end of body, a GET's client reconnects by itself.
pub async fn legacy_stream(
    hubs: &Hubs,
    pipeline: Next,
    client: &Client,
    call: Call,
) -> Result<Answer, Refusal> {
    let caller = &client.caller;
    let own = match caller.admit_stream(Id::from(0), None).await {
        Ok(stream) => stream,
        Err(reason) if call.request.is_stream() => return Err(events::shed(caller, reason)),
        Err(reason) => {
            let farewell = endings::come_back(&caller.server.audience, reason);
            return Ok(answer::event_stream(Content::Bytes(body::full(farewell))));
        }
    };
    let mut answer = pipeline.answer(client.clone().route(call)).await?;
    if answer.status() != StatusCode::OK || !is_stream(&answer) {
        return Ok(answer);
    }
    answer.headers_mut().remove(CONTENT_LENGTH);
    let ended = hubs.lines_of(own, Opening::Nothing).count();
    Ok(answer.map(|content| {
        let chunks = into_body(content).into_data_stream().take_until(ended);
        Content::Bytes(body::from_stream(chunks))
    }))
}
