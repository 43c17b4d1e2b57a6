//! Reads a request's body, and parses it once.

use bytes::{Bytes, BytesMut};
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use listenmux_auth::{Attempt, Audit, Denial};
use listenmux_call::Refusal;
use listenmux_config::Limits;
use listenmux_core::budget::{Charge, Kind};
use listenmux_http::http1::content_length;
use listenmux_runtime::turns;
use listenmux_wire::{Era, Message, Request, ambiguity, code, header, json};

use super::request_body::{Arrived, CutShort, RequestBody};
use crate::admission::CALL_BYTES;
use crate::caller::Caller;
use crate::record::Record;
use crate::telemetry::is_tracing;

/// About how often a body is copied if it is taken apart. Its true cost is known once it has been read.
const PARSED_COPIES: usize = 4;

pub(super) async fn body(
    caller: &Caller,
    audit: &Audit,
    arrived: &mut Arrived,
) -> Result<(Request, Era), Refusal> {
    let Arrived {
        head,
        inbound,
        record,
        ..
    } = arrived;
    if ![Method::POST, Method::GET, Method::DELETE].contains(&head.method) {
        let refusal = Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "this HTTP method is not part of MCP",
        );
        return Err(refusal.with_header(ALLOW, HeaderValue::from_static("GET, POST, DELETE")));
    }
    let (bytes, charge) = read_body(caller, head, &mut inbound.body).await?;
    record.hold(charge);
    understand(head, &bytes, record).inspect_err(|refusal| {
        let is_ambiguous = refusal.error.code == code::INVALID_REQUEST
            && (caller.rights.is_some() || caller.has_policy())
            && ambiguity::check(&bytes).is_err();
        if is_ambiguous {
            note_ambiguity(audit, caller, head);
        }
    })
}

/// The rules log such a body, but one that repeats a member of the envelope never gets as far as them.
fn note_ambiguity(audit: &Audit, caller: &Caller, head: &Parts) {
    let attempt = Attempt {
        server: Some(&caller.server.name),
        subject: (caller.principal.as_deref()).map(|principal| &*principal.subject),
        method: header::text(&head.headers, &header::METHOD),
        address: Some(caller.address),
        ..Attempt::default()
    };
    audit.denied(&attempt, Denial::Ambiguous);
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

/// Whether the body reaches its server as the bytes that it is, and is never taken apart.
fn is_only_relayed(caller: &Caller, head: &Parts) -> bool {
    let method = head.headers.get(header::METHOD);
    let is_modern_call = method.is_some_and(|method| {
        method != "subscriptions/listen" && !method.as_bytes().starts_with(b"events/")
    });
    is_modern_call && caller.server.relays_bodies() && !caller.has_policy() && !is_tracing()
}

/// A body of known length is charged for before it is read.
async fn read_body(
    caller: &Caller,
    head: &Parts,
    body: &mut RequestBody,
) -> Result<(Bytes, Charge), Refusal> {
    let limits = caller.limits();
    let limit = *limits.max_body_size;
    let too_large = || {
        let message = format!("the body is too large: limits.max_body_size is {limit} bytes");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let arrived = body.take_if_whole();
    let declared = match &arrived {
        Some(bytes) => Some(bytes.len()),
        None => content_length(&head.headers).map(|length| length.try_into().unwrap_or(usize::MAX)),
    };
    if declared > Some(limit) {
        return Err(too_large());
    }
    let is_relayed = is_only_relayed(caller, head);
    let copies = if is_relayed { 1 } else { PARSED_COPIES };
    let of_head: usize = head.headers.values().map(HeaderValue::len).sum();
    let fixed = CALL_BYTES + 2 * of_head;
    let cost_of = |length: usize| fixed.saturating_add(length.saturating_mul(copies));
    let payer = &caller.tenant.account;
    let mut charge = payer.charge(Kind::Requests, cost_of(declared.unwrap_or(0)))?;
    let bytes = match arrived {
        Some(bytes) => bytes,
        None => {
            let admit = |length| match (length > limit, declared) {
                (true, _) => Err(too_large()),
                (false, Some(_)) => Ok(()),
                // The buffer doubles as it grows.
                (false, None) => Ok(charge.resize(cost_of(2 * length))?),
            };
            Box::pin(read_in_time(limits, body, declared, admit)).await?
        }
    };
    if !is_relayed {
        charge.resize(fixed + json::parsed_size(&bytes))?;
    }
    Ok((bytes, charge))
}

/// `admit` is asked before the body grows to a length.
pub(super) async fn read_in_time(
    limits: &Limits,
    body: &mut RequestBody,
    declared: Option<usize>,
    admit: impl FnMut(usize) -> Result<(), Refusal>,
) -> Result<Bytes, Refusal> {
    let too_slow = |_| {
        let message = "the body did not arrive within limits.request_timeout";
        Refusal::new(StatusCode::REQUEST_TIMEOUT, message)
    };
    let reading =
        listenmux_runtime::timeout(*limits.request_timeout, read_pieces(body, declared, admit));
    reading.await.map_err(too_slow)?
}

async fn read_pieces(
    body: &mut RequestBody,
    declared: Option<usize>,
    mut admit: impl FnMut(usize) -> Result<(), Refusal>,
) -> Result<Bytes, Refusal> {
    let cut_short = |error: CutShort| Refusal::new(StatusCode::BAD_REQUEST, error.to_string());
    let mut whole = BytesMut::new();
    while let Some(chunk) = body.next_chunk().await.map_err(cut_short)? {
        admit(whole.len() + chunk.len())?;
        // Most bodies come in one piece, and need no copy.
        if whole.is_empty() && body.has_ended() {
            return Ok(chunk);
        }
        whole.reserve(declared.unwrap_or(0).saturating_sub(whole.len()));
        whole.extend_from_slice(&chunk);
        // The next step is another copy, or parsing it all.
        if whole.len() > turns::BULK_BYTES {
            turns::take().await;
        }
    }
    Ok(whole.freeze())
}
