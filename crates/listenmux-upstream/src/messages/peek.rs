//! Finding the reply in an answer without using the answer up.

use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::BodyExt;
use listenmux_runtime::Meter;
use listenmux_wire::header;
use listenmux_wire::json::{self, Object};

use crate::answer::{Answer, Content, Item, ReadError};
use crate::body::{self, Body};
use crate::http_transport::sse::Parser;
use crate::payer;

/// How much more a search may keep.
struct Allowance {
    bytes_left: Option<usize>,
    meter: Meter,
}

impl Allowance {
    fn take(&mut self, bytes: usize, in_memory: usize) -> bool {
        self.bytes_left = self.bytes_left.and_then(|left| left.checked_sub(bytes));
        self.bytes_left.is_some() && self.meter.add(in_memory).is_ok()
    }

    fn take_for(&mut self, message: &Object) -> bool {
        self.take(message.weight(), 2 * message.weight())
    }
}

/// Reads an answer as far as its reply. Returns the answer as if untouched, and the reply if it was found.
///
/// The search ends after `max_bytes`, or when the answer's payer has no room for what is kept meanwhile.
pub async fn peek_reply(answer: Answer, max_bytes: usize) -> (Answer, Option<Object>) {
    let (head, content) = answer.into_parts();
    let mut allowance = Allowance {
        bytes_left: Some(max_bytes),
        meter: payer::meter_of(&head.extensions),
    };
    let (content, reply) = match content {
        Content::Bytes(body) => {
            in_bytes(body, header::is_event_stream(&head.headers), allowance).await
        }
        Content::One(message) => {
            let reply = allowance.take_for(&message).then(|| message.clone());
            (Content::One(message), reply)
        }
        Content::Many(items) => in_items(items, allowance).await,
    };
    (Answer::from_parts(head, content), reply)
}

async fn in_bytes(
    body: Body,
    is_event_stream: bool,
    mut allowance: Allowance,
) -> (Content, Option<Object>) {
    let mut parser = is_event_stream.then(|| Parser::new(usize::MAX));
    let mut chunks = body.into_data_stream().fuse();
    let mut read = Vec::new();
    let mut failure = None;
    let reply = loop {
        let chunk = match chunks.next().await {
            Some(Ok(chunk)) => chunk,
            Some(Err(error)) => {
                failure = Some(Err(error));
                break None;
            }
            None => break Object::parse(&read),
        };
        read.extend_from_slice(&chunk);
        if !allowance.take(chunk.len(), json::parsed_size(&chunk)) {
            break None;
        }
        if let Some(parser) = &mut parser {
            parser.feed(chunk);
            if let Some(found) = next_reply(parser).transpose() {
                break found.ok();
            }
        }
    };
    // Whoever takes the bytes charges for them anew, so the charge lasts only until then.
    let kept = async move { Ok((allowance, read.into()).1) };
    let replay = stream::once(kept)
        .chain(stream::iter(failure))
        .chain(chunks);
    (Content::Bytes(body::from_stream(replay)), reply)
}

fn next_reply(parser: &mut Parser) -> Result<Option<Object>, ReadError> {
    while let Some(item) = parser.next()? {
        if let Item::Message(message) = item
            && !message.has("method")
        {
            return Ok(Some(message));
        }
    }
    Ok(None)
}

async fn in_items(
    items: BoxStream<'static, Result<Item, ReadError>>,
    mut allowance: Allowance,
) -> (Content, Option<Object>) {
    let mut items = items.fuse();
    let mut read = Vec::new();
    let mut reply = None;
    while let Some(item) = items.next().await {
        let goes_on = match &item {
            Ok(Item::Message(message)) if !allowance.take_for(message) => false,
            Ok(Item::Message(message)) if message.has("method") => true,
            Ok(Item::Message(message)) => {
                reply = Some(message.clone());
                false
            }
            Ok(_) => continue,
            Err(_) => false,
        };
        read.push(item);
        if !goes_on {
            break;
        }
    }
    (
        Content::Many(stream::iter(read).chain(items).boxed()).holding(allowance),
        reply,
    )
}
