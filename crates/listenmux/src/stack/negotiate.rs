//! The layer that fits an answer to its client, and to the proxies in between.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use listenmux_upstream::http_transport::into_body;
use listenmux_upstream::{Answer, Content, Refusal, answer, body, messages, rpc};
use listenmux_wire::json::Object;
use listenmux_wire::{Id, Method, frame, header};
use tokio::time::timeout;

use super::around::Next;
use super::parse::Parsed;
use crate::reply::{self, Outcome, Reply};
use crate::telemetry::Record;

/// The kinds of answer that a client names in `Accept`.
#[derive(Clone, Copy)]
struct Accepted {
    has_both: bool,
    takes_events: bool,
}

impl Accepted {
    fn of(headers: &HeaderMap) -> Self {
        if headers.get(ACCEPT) == Some(&header::JSON_OR_EVENT_STREAM) {
            return Self {
                has_both: true,
                takes_events: true,
            };
        }
        let values = || {
            headers
                .get_all(ACCEPT)
                .iter()
                .filter_map(|value| value.to_str().ok())
        };
        let names = |kind| values().any(|value| value.contains(kind));
        let has_json = names("application/json");
        Self {
            has_both: has_json && names("text/event-stream"),
            takes_events: names("text/event-stream") || names("*/*") || !has_json,
        }
    }
}

pub async fn negotiate(mut parsed: Box<Parsed>, mut next: impl Next<Box<Parsed>>) -> Outcome {
    let accepted = Accepted::of(&parsed.head.headers);
    let is_post = parsed.head.method == http::Method::POST;
    if is_post && !accepted.has_both {
        // Many servers refuse a request that does not name both.
        parsed
            .head
            .headers
            .insert(ACCEPT, header::JSON_OR_EVENT_STREAM);
    }
    let (request, config) = (&parsed.request, &parsed.caller.snapshot.config);
    let is_call = is_post && request.method().is_some() && !request.is(&Method::Listen);
    let (silence, is_batch) = (config.longest_silence(), request.is_batch());

    // The head of an `initialize` has the session's id, so it cannot be sent ahead.
    let may_answer_early = is_call && accepted.takes_events && !request.is(&Method::Initialize);
    let outcome = match request
        .id()
        .filter(|_| may_answer_early && config.keep_alive.is_some())
    {
        Some(id) => {
            let (id, record) = (id.clone(), parsed.record.clone());
            Box::pin(begin_if_slow(next.call(parsed), silence, id, record)).await
        }
        None => next.call(parsed).await,
    };
    match outcome?.into_parts() {
        (head, Reply::Content(content)) if header::is_event_stream(&head.headers) => {
            let answer = Response::from_parts(head, content);
            Ok(reply::with_answer(
                match (is_call || is_batch) && !accepted.takes_events {
                    true => Box::pin(as_json(answer, is_batch)).await?,
                    false => kept_alive(answer, silence),
                },
            ))
        }
        (head, reply) => Ok(Response::from_parts(head, reply)),
    }
}

/// Makes a call that is slow to answer a stream, which can be kept alive. Its status is then 200, whatever comes.
async fn begin_if_slow(
    answering: impl Future<Output = Outcome> + Send + 'static,
    silence: Duration,
    id: Id,
    record: Record,
) -> Outcome {
    let mut answering = answering.boxed();
    if let Ok(outcome) = timeout(silence, &mut answering).await {
        return outcome;
    }
    let late = async move {
        let messages = messages_of(answering.await, &id, &record).await;
        messages::until_reply(
            messages,
            id,
            "the upstream stopped before it answered".to_owned(),
        )
    };
    Ok(reply::with_answer(answer::many(late.flatten_stream())))
}

/// Whatever became of a request, as messages.
pub(super) async fn messages_of(
    outcome: Outcome,
    id: &Id,
    record: &Record,
) -> BoxStream<'static, Object> {
    let answer = outcome.map(|response| {
        response.map(|reply| match reply {
            Reply::Content(content) => content,
            Reply::Stream(_) => Content::default(),
        })
    });
    let refusal = match answer {
        Ok(answer) if answer.status().is_success() => {
            record.answered(answer.status());
            return messages::of(answer);
        }
        Ok(answer) => rpc::refusal_of(answer).await,
        Err(refusal) => refusal,
    };
    record.answered(refusal.status);
    stream::iter([messages::error(id, &refusal.error)]).boxed()
}

/// The replies of an event stream, without its notifications.
async fn as_json(answer: Answer, is_batch: bool) -> Result<Answer, Refusal> {
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    let (mut messages, mut replies) = (pin!(messages::of(answer)), Vec::new());
    while (is_batch || replies.is_empty())
        && let Some(message) = messages.next().await
    {
        match (message.has("method"), message.has("id")) {
            (false, _) => replies.push(message),
            (true, false) => {}
            (true, true) => {
                let problem = "the server asks for input, which needs a client that accepts text/event-stream";
                return Err(Refusal::new(http::StatusCode::NOT_ACCEPTABLE, problem));
            }
        }
    }
    let mut json = match is_batch {
        true => answer::json(status, listenmux_wire::json::to_line(&replies)),
        false => {
            let reply = replies
                .pop()
                .ok_or_else(|| Refusal::bad_gateway("the upstream stopped before it answered"))?;
            answer::one(status, reply)
        }
    };
    headers.remove(CONTENT_LENGTH);
    headers.insert(CONTENT_TYPE, header::JSON);
    *json.headers_mut() = headers;
    Ok(json)
}

/// Writes a comment whenever the stream has been silent for that long. One can stand wherever a line can begin.
fn kept_alive(mut answer: Answer, silence: Duration) -> Answer {
    // Such a stream is whole already.
    if answer.headers().contains_key(CONTENT_LENGTH) {
        return answer;
    }
    let content = std::mem::take(answer.body_mut());
    *answer.body_mut() = match content {
        Content::Many(items) => Content::Many(messages::kept_alive(items, silence)),
        content => {
            let chunks = into_body(content).into_data_stream();
            Content::Bytes(body::from_stream(stream::unfold(
                (chunks, [b'\n'; 2]),
                move |(mut chunks, tail)| async move {
                    let chunk = loop {
                        match (timeout(silence, chunks.next()).await, tail) {
                            (Ok(chunk), _) => break chunk?,
                            (Err(_), [b'\n', b'\n']) => break Ok(frame::KEEP_ALIVE.into()),
                            (Err(_), [_, b'\n']) => break Ok(Bytes::from_static(b":\n")),
                            (Err(_), _) => {}
                        }
                    };
                    let tail = match chunk.as_deref() {
                        Ok([.., before, last]) => [*before, *last],
                        Ok([last]) => [tail[1], *last],
                        _ => tail,
                    };
                    Some((chunk, (chunks, tail)))
                },
            )))
        }
    };
    answer
}
