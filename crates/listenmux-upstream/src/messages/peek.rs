//! Finding the reply in an answer without using the answer up.

use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::BodyExt;
use listenmux_wire::header;
use listenmux_wire::json::Object;

use crate::answer::{Answer, Content, Item, ReadError};
use crate::body::{self, Body};
use crate::http_transport::sse::Parser;

/// Reads an answer as far as its reply. Returns the answer as if untouched, and the reply if it was found.
///
/// `may_hold` is told of all bytes that are kept meanwhile, and ends the search by returning false.
pub async fn peek_reply(
    answer: Answer,
    mut may_hold: impl FnMut(usize) -> bool,
) -> (Answer, Option<Object>) {
    let (head, content) = answer.into_parts();
    let (content, reply) = match content {
        Content::Bytes(body) => {
            in_bytes(body, header::is_event_stream(&head.headers), may_hold).await
        }
        Content::One(message) => {
            let reply = may_hold(message.weight()).then(|| message.clone());
            (Content::One(message), reply)
        }
        Content::Many(items) => in_items(items, may_hold).await,
    };
    (Answer::from_parts(head, content), reply)
}

async fn in_bytes(
    body: Body,
    is_event_stream: bool,
    mut may_hold: impl FnMut(usize) -> bool,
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
        if !may_hold(chunk.len()) {
            break None;
        }
        if let Some(parser) = &mut parser {
            parser.feed(chunk);
            if let Some(found) = next_reply(parser).transpose() {
                break found.ok();
            }
        }
    };
    let replay = stream::iter([Ok(read.into())])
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
    mut may_hold: impl FnMut(usize) -> bool,
) -> (Content, Option<Object>) {
    let mut items = items.fuse();
    let mut read = Vec::new();
    let mut reply = None;
    while let Some(item) = items.next().await {
        let goes_on = match &item {
            Ok(Item::Message(message)) if !may_hold(message.weight()) => false,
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
        Content::Many(stream::iter(read).chain(items).boxed()),
        reply,
    )
}
