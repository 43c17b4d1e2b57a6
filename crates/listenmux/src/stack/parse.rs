//! The layer that reads the body and parses it, once.

use bytes::{Bytes, BytesMut};
use http::header::{ALLOW, CONTENT_LENGTH};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use listenmux_config::Limits;
use listenmux_runtime::Share;
use listenmux_upstream::Refusal;
use listenmux_wire::{Era, Message, Request, header};

use super::RequestBody;
use super::around::Next;
use super::authenticate::Identified;
use crate::buffers::{Buffered, MAX_BUFFERED_BYTES};
use crate::caller::Caller;
use crate::reply::Outcome;
use crate::telemetry::Record;

/// What a request costs before it has any body.
const REQUEST_OVERHEAD_BYTES: usize = 2048;

/// A request that is whole and well formed.
pub struct Parsed {
    pub caller: Caller,
    pub head: Parts,
    pub request: Request,
    pub era: Era,
    pub record: Record,
}

pub async fn parse(
    buffered: &'static Buffered,
    identified: Box<Identified>,
    mut next: impl Next<Box<Parsed>>,
) -> Outcome {
    let Identified {
        caller,
        head,
        body,
        record,
    } = *identified;
    if ![Method::POST, Method::GET, Method::DELETE].contains(&head.method) {
        let refusal = Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "this HTTP method is not part of MCP",
        );
        return Err(refusal.with_header(ALLOW, HeaderValue::from_static("GET, POST, DELETE")));
    }
    let (bytes, _held_until_answered) = read_body(buffered, caller.limits(), &head, body).await?;
    let (request, era) = understand(&head, &bytes, &record)?;
    next.call(Box::new(Parsed {
        caller,
        head,
        request,
        era,
        record,
    }))
    .await
}

fn understand(head: &Parts, bytes: &Bytes, record: &Record) -> Result<(Request, Era), Refusal> {
    // Nothing judges the body of a GET or a DELETE, so no server gets it.
    if head.method != Method::POST {
        record.parsed(&Request::default(), &head.headers);
        return Ok((Request::default(), Era::Legacy));
    }
    let message = Message::parse(bytes)?;
    let request = Request::new(bytes, &message);
    // Before validating, so that a refusal has the request's id.
    record.parsed(&request, &head.headers);
    let era = message.era(&head.headers);
    if era == Era::Modern {
        message.validate(&head.headers)?;
    }
    Ok((request, era))
}

async fn read_body(
    buffered: &'static Buffered,
    limits: &Limits,
    head: &Parts,
    mut body: RequestBody,
) -> Result<(Bytes, Share), Refusal> {
    let limit = *limits.max_body_size;
    let too_large = || {
        let message = format!("the body is too large: limits.max_body_size is {limit} bytes");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let no_room = || {
        Refusal::busy(
            StatusCode::SERVICE_UNAVAILABLE,
            "too many request bytes are buffered",
        )
    };
    let declared = header::text(&head.headers, &CONTENT_LENGTH)
        .and_then(|length| length.parse::<usize>().ok());
    if declared > Some(limit) {
        return Err(too_large());
    }
    let room = MAX_BUFFERED_BYTES.max(limit.saturating_mul(2));
    let mut share = Share::take(buffered, REQUEST_OVERHEAD_BYTES, room).ok_or_else(no_room)?;
    let read = async {
        let mut whole = BytesMut::new();
        let cut_short = |error: super::request_body::CutShort| {
            Refusal::new(StatusCode::BAD_REQUEST, error.to_string())
        };
        while let Some(chunk) = body.next_chunk().await.map_err(cut_short)? {
            if whole.len() + chunk.len() > limit {
                return Err(too_large());
            }
            if !share.grow(chunk.len(), room) {
                return Err(no_room());
            }
            // Most bodies come in one piece, and need no copy.
            if whole.is_empty() && body.has_ended() {
                return Ok(chunk);
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.freeze())
    };
    let too_slow = |_| {
        Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body did not arrive within limits.request_timeout",
        )
    };
    let bytes = tokio::time::timeout(*limits.request_timeout, read)
        .await
        .map_err(too_slow)??;
    Ok((bytes, share))
}
