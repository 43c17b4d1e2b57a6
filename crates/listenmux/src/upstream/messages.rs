//! A response as the JSON-RPC messages that it carries, and back.

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::header::{CONTENT_LENGTH, ETAG};
use http::{Response, StatusCode};
use listenmux_wire::json::Object;
use listenmux_wire::sse::Item;
use listenmux_wire::{Era, Filter, Id, RpcError, code, frame, header, meta};
use serde::Serialize;
use tokio::sync::mpsc;

use super::Answer;
use super::rpc::MAX_ANSWER_BYTES;
use crate::body::{self, Body, BoxError, Events};
use crate::refusal::Refusal;

const KEEP_ALIVE: std::time::Duration = std::time::Duration::from_secs(15);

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

pub fn result(id: impl Serialize, result: impl Serialize) -> Object {
    Object::default().with("jsonrpc", "2.0").with("id", id).with("result", result)
}

pub fn error(id: impl Serialize, error: &RpcError) -> Object {
    Object::default().with("jsonrpc", "2.0").with("id", id).with("error", error)
}

pub fn notification(method: &str, params: impl Serialize) -> Object {
    Object::default().with("jsonrpc", "2.0").with("method", method).with("params", params)
}

/// A notification as part of listen `id`. Anything else is returned as it is.
pub fn tagged(mut message: Object, id: &Id) -> Object {
    if message.has("method") {
        message.edit("params", |params| params.edit("_meta", |meta| meta.set(meta::SUBSCRIPTION_ID, id)));
    }
    message
}

pub fn ack(id: impl Serialize, honoured: &Filter) -> Object {
    let meta = Object::default().with(meta::SUBSCRIPTION_ID, id);
    notification(frame::ACKNOWLEDGED, Object::default().with("_meta", meta).with("notifications", honoured))
}

/// The messages that a future sends. The future runs as they are read, and is dropped with them.
pub fn generate<T: Send + 'static, F: Future<Output = ()> + Send + 'static>(
    produce: impl FnOnce(mpsc::Sender<T>) -> F,
) -> BoxStream<'static, T> {
    let (sender, mut receiver) = mpsc::channel(1);
    let producing = stream::once(produce(sender)).filter_map(|()| std::future::ready(None));
    stream::select(stream::poll_fn(move |cx| receiver.poll_recv(cx)), producing).boxed()
}

/// Ends at the reply to request `id`. If the messages stop short of it, an error with `broken` stands in.
pub fn until_reply(messages: BoxStream<'static, Object>, id: Id, broken: String) -> BoxStream<'static, Object> {
    let next = async |state: Option<(BoxStream<'static, Object>, Id, String)>| {
        let (mut messages, id, broken) = state?;
        Some(match messages.next().await {
            Some(message) if message.has("method") => (message, Some((messages, id, broken))),
            Some(reply) => (reply, None),
            None => (error(id, &Refusal::bad_gateway(broken).error), None),
        })
    };
    stream::unfold(Some((messages, id, broken)), next).boxed()
}

/// With a comment in each long silence, so that no proxy or client gives up on a slow call.
pub fn event_stream(messages: BoxStream<'static, Object>) -> Response<Body> {
    let next = async |mut messages: BoxStream<'static, Object>| {
        let frame = match tokio::time::timeout(KEEP_ALIVE, messages.next()).await {
            Ok(message) => framed(&message?),
            Err(_) => frame::KEEP_ALIVE.into(),
        };
        Some((Ok(frame), messages))
    };
    body::event_stream(body::from_stream(stream::unfold(messages, next)))
}

/// A lone reply becomes JSON, with the status that its era gives an error. Anything longer becomes SSE.
pub async fn respond(mut messages: BoxStream<'static, Object>, era: Era) -> Response<Body> {
    let Some(first) = messages.next().await else { return body::empty(StatusCode::ACCEPTED) };
    if first.has("method") {
        return event_stream(stream::iter([first]).chain(messages).boxed());
    }
    let status = match first.get::<RpcError>("error").map(|error| error.code) {
        Some(ours) if ours == code::gateway(StatusCode::BAD_GATEWAY) => StatusCode::BAD_GATEWAY,
        _ if era == Era::Legacy => StatusCode::OK,
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    body::json(status, first.to_line())
}
