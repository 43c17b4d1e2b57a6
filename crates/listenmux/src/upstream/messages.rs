//! A response as the JSON-RPC messages that it carries, and back.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::Response;
use http::header::{CONTENT_LENGTH, ETAG};
use listenmux_wire::json::Object;
use listenmux_wire::sse::Item;
use listenmux_wire::{frame, header};

use super::Answer;
use super::rpc::MAX_ANSWER_BYTES;
use crate::body::{self, Body, BoxError, Events};
use crate::refusal::Refusal;

pub fn framed(message: &Object) -> Bytes {
    frame::event(&message.to_line()).into()
}

/// The messages of a JSON or SSE body. They stop early if it is broken or malformed.
pub fn of(response: Response<Body>) -> BoxStream<'static, Object> {
    if header::is_event_stream(response.headers()) {
        let next = async |mut events: Events| Some((Object::parse(&events.next_data().await.ok()??)?, events));
        return stream::unfold(Events::new(response.into_body(), MAX_ANSWER_BYTES), next).boxed();
    }
    let whole = body::collect(response.into_body(), MAX_ANSWER_BYTES);
    stream::once(whole).filter_map(async |bytes| Object::parse(&bytes.ok()?)).boxed()
}

/// Passes each message of a response through `edit`, which returns false to drop it. What cannot be read is not passed on.
pub async fn rewrite(
    mut response: Response<Body>,
    mut edit: impl FnMut(&mut Object) -> bool + Send + 'static,
) -> Answer {
    if !response.status().is_success() {
        return Ok(response);
    }
    response.headers_mut().remove(CONTENT_LENGTH);
    response.headers_mut().remove(ETAG);
    let (head, body) = response.into_parts();
    let unreadable = "the upstream's answer is too large or not a JSON-RPC message";
    if !header::is_event_stream(&head.headers) {
        let bytes = body::collect(body, MAX_ANSWER_BYTES).await.map_err(|_| Refusal::bad_gateway(unreadable))?;
        let text = match Object::parse(&bytes) {
            Some(mut message) => {
                if edit(&mut message) {
                    message.to_line()
                } else {
                    String::new()
                }
            }
            None if bytes.is_empty() => String::new(),
            None => return Err(Refusal::bad_gateway(unreadable)),
        };
        return Ok(Response::from_parts(head, body::full(text)));
    }
    let frames =
        stream::try_unfold((Events::new(body, MAX_ANSWER_BYTES), edit), move |(mut events, mut edit)| async move {
            let frame = loop {
                match events.next().await? {
                    None => return Ok::<_, BoxError>(None),
                    Some(Item::Comment) => break frame::KEEP_ALIVE.into(),
                    Some(Item::Data(data)) => {
                        let mut message = Object::parse(&data).ok_or(unreadable)?;
                        if edit(&mut message) {
                            break framed(&message);
                        }
                    }
                }
            };
            Ok(Some((frame, (events, edit))))
        });
    Ok(Response::from_parts(head, body::from_stream(frames)))
}
