//! Streams that outlive the gateway: giving a stream its event id, and taking it up again from that.

use http::HeaderMap;
use listenmux_core::listen::Failure;
use listenmux_core::shed::{Reason, resume_delay};
use listenmux_core::supervisor::Denial;
use listenmux_hub::{Opening, Stream, StreamPermit, endings};
use listenmux_wire::resume::{self, Keys, ResumeId};
use listenmux_wire::{Filter, Id, RpcError, VERSION, header};

use super::turn_away;
use crate::caller::Caller;
use crate::metrics::ResumeOutcome;
use crate::reply::{self, Outcome};
use crate::shared::{Down, SharedState};

/// Whether a GET comes from a modern client that has lost its stream.
pub fn is_resuming(headers: &HeaderMap) -> bool {
    let is_modern = header::text(headers, &header::PROTOCOL_VERSION) >= Some(VERSION);
    let is_ours = header::text(headers, &header::LAST_EVENT_ID).is_some_and(resume::is_resume_id);
    let has_session = headers.contains_key(header::SESSION_ID);
    headers.contains_key(header::LAST_EVENT_ID) && !has_session && (is_modern || is_ours)
}

/// The SSE fields with which a client comes back. `None` if the keys do not fit.
pub(super) fn fields(caller: &Caller, id: &Id, keys: Keys) -> Option<String> {
    let id = id.clone();
    let event_id = ResumeId { id, keys }.write(&caller.server.name, fastrand::u64(..))?;
    Some(resume::fields(
        &event_id,
        resume_delay(&mut fastrand::Rng::new()),
    ))
}

/// The same for an admitted stream, whose filter goes to the shared state if it is large.
pub(super) async fn fields_of_stream(
    shared: Option<&SharedState>,
    caller: &Caller,
    id: &Id,
    honoured: &Filter,
    permit: &mut StreamPermit,
) -> Option<String> {
    if resume::may_fit(honoured.keys())
        && let Some(fields) = fields(caller, id, Keys::Listed(honoured.clone()))
    {
        return Some(fields);
    }
    let stored = shared?
        .store_filter(honoured, &caller.tenant.account)
        .await?;
    let keys = Keys::Stored(stored.name());
    permit.keep(stored);
    fields(caller, id, keys)
}

/// An event that has nothing else. The TypeScript client knows only the id of the response that it is reading.
fn lone_event(fields: Option<String>) -> String {
    fields.unwrap_or_default() + "data: \n\n"
}

/// Why a stream is not taken up now.
enum Setback {
    /// The client is asked to come back.
    Later,
    Ended(Reason),
    Refused(listenmux_upstream::Refusal),
}

impl From<Reason> for Setback {
    fn from(reason: Reason) -> Self {
        if reason.defers_resume() {
            Self::Later
        } else {
            Self::Ended(reason)
        }
    }
}

/// The id grants nothing: the stream is authorised and admitted like a new one.
pub async fn serve(shared: Option<&SharedState>, caller: &Caller, headers: &HeaderMap) -> Outcome {
    let count = |outcome| caller.server.metrics.resumed(outcome);
    let text = headers.get(header::LAST_EVENT_ID);
    let text = text.map(|text| text.as_bytes()).unwrap_or_default();
    let asked = ResumeId::parse(text, &caller.server.name).map_err(|bad| {
        count(ResumeOutcome::Refused);
        RpcError::invalid_request(bad.to_string())
    })?;

    match take_up(shared, caller, &asked).await {
        Ok((stream, opening)) => {
            count(ResumeOutcome::Resumed);
            Ok(reply::with_stream(stream, opening))
        }
        // Some clients give up their whole connection at an error status.
        Err(Setback::Later) => {
            count(ResumeOutcome::Deferred);
            let event = lone_event(fields(caller, &asked.id, asked.keys));
            Ok(turn_away(reply::only_frames(event)))
        }
        Err(Setback::Ended(reason)) => {
            count(ResumeOutcome::Ended);
            let closing = endings::closing_event(&caller.server.audience, &asked.id, reason);
            Ok(turn_away(reply::only_frames(closing)))
        }
        Err(Setback::Refused(refusal)) => {
            count(ResumeOutcome::Refused);
            Err(refusal)
        }
    }
}

async fn filter_of(shared: Option<&SharedState>, keys: &Keys) -> Result<Filter, Setback> {
    let found = match (keys, shared) {
        (Keys::Listed(filter), _) => Some(filter.clone()),
        (Keys::Stored(name), Some(shared)) => {
            let found = shared.find_filter(name).await;
            found.map_err(|Down| Setback::Later)?
        }
        _ => None,
    };
    found.ok_or(Setback::Ended(Reason::Narrowed))
}

async fn take_up(
    shared: Option<&SharedState>,
    caller: &Caller,
    asked: &ResumeId,
) -> Result<(Stream, Opening), Setback> {
    let filter = filter_of(shared, &asked.keys).await?;
    // There is no second ack that could tell the client of less, so it is all or nothing.
    let promised = filter.keys().len();
    let uris = filter.keys().iter().filter(|key| key.uri().is_some());
    if uris.count() > *caller.limits().max_uris {
        return Err(Reason::Narrowed.into());
    }
    let filter = caller.audible(filter);
    if filter.keys().len() < promised {
        return Err(Reason::Revoked.into());
    }

    let (mut permit, mut terms) = caller.admit_stream(Some(&filter)).await?;
    let lease = caller.join(&filter).await.map_err(|denial| match denial {
        Denial::Shed(reason) => reason.into(),
        Denial::Timeout => Setback::Later,
        Denial::Refused(fault) => match fault.failure {
            Failure::Unreachable | Failure::Busy => Setback::Later,
            Failure::Unauthorized => Setback::Refused(fault.refusal.clone()),
            Failure::Forbidden => Setback::Ended(Reason::CredentialRejected),
            _ => Setback::Ended(Reason::UpstreamRefused),
        },
    })?;
    if lease.honoured().keys().len() < promised {
        return Err(Reason::Narrowed.into());
    }

    let id = asked.id.clone();
    let fields = fields_of_stream(shared, caller, &id, &filter, &mut permit).await;
    terms.is_resumable = fields.is_some();
    terms.who.asked(&filter, lease.honoured());
    let stream = Stream {
        id,
        lease: Some(lease),
        permit,
        terms,
        legacy: None,
    };
    Ok((stream, Opening::Repair(lone_event(fields))))
}
