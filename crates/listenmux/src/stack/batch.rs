//! The layer that takes apart a bridged session's batch, which only 2025-03-26 has. Each part is judged on its own.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt};
use http::StatusCode;
use listenmux_upstream::answer;
use listenmux_wire::{Era, Method, Request, RpcError};
use serde_json::value::RawValue;

use super::around::Next;
use super::negotiate::messages_of;
use super::parse::Parsed;
use crate::bridge;
use crate::reply::{self, Outcome};
use crate::telemetry::Record;

const MAX_PARTS: usize = 100;

pub async fn split_batch(parsed: Box<Parsed>, mut next: impl Next<Box<Parsed>>) -> Outcome {
    if parsed.request.is_batch() && bridge::takes_batches(&parsed.caller, &parsed.head.headers) {
        Box::pin(serve(parsed, next)).await
    } else {
        next.call(parsed).await
    }
}

fn parts_of(batch: &Request) -> Result<Vec<Request>, RpcError> {
    let parts: Vec<&RawValue> = serde_json::from_slice(batch.body()).unwrap_or_default();
    if !(1..=MAX_PARTS).contains(&parts.len()) {
        let problem = format!("a batch must have from 1 to {MAX_PARTS} messages");
        return Err(RpcError::invalid_request(problem));
    }
    let parse =
        |part: &RawValue| match Request::parse(Bytes::copy_from_slice(part.get().as_bytes()))? {
            part if part.is_batch() || part.is(&Method::Initialize) || part.is(&Method::Listen) => {
                Err(RpcError::invalid_request(
                    "this message cannot be part of a batch",
                ))
            }
            part => Ok(part),
        };
    parts.into_iter().map(parse).collect()
}

async fn serve(batch: Box<Parsed>, mut next: impl Next<Box<Parsed>>) -> Outcome {
    let mut answers = Vec::new();
    for request in parts_of(&batch.request)? {
        let record = Record::new(&batch.caller.snapshot.config.log, &batch.head);
        record.routed(Some(&batch.caller.server));
        record.parsed(&request, &batch.head.headers);
        let id = request.id().filter(|_| request.method().is_some()).cloned();
        let answering = next.call(Box::new(Parsed {
            caller: batch.caller.clone(),
            head: batch.head.clone(),
            request,
            era: Era::Legacy,
            record: record.clone(),
        }));
        let Some(id) = id else {
            // Nobody waits for what becomes of a notification.
            let _ = answering.await;
            continue;
        };
        let messages = async move {
            let messages = messages_of(answering.await, &id, &record).await;
            messages.map(move |message| (&record, message).1)
        };
        answers.push(messages.flatten_stream().boxed());
    }
    Ok(reply::with_answer(match answers.is_empty() {
        true => answer::empty(StatusCode::ACCEPTED),
        false => answer::many(stream::select_all(answers)),
    }))
}
