//! A legacy session's GET stream and its subscriptions, served from the shared listen.
//!
//! The stream's event ids say whether the session has subscriptions. A client that comes back with one that says so,
//! to a process that has lost them, gets 404 rather than silence.

use std::collections::HashSet;
use std::sync::Arc;

use http::{HeaderMap, Response, StatusCode};
use listenmux_core::budget::Kind;
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::{Denial, Failure};
use listenmux_hub::legacy::{Edit, Legacy, Mailbox};
use listenmux_hub::{Lease, Stream, endings};
use listenmux_upstream::{Content, Fault, Refusal, answer, body, rpc};
use listenmux_wire::json::Object;
use listenmux_wire::{
    Filter, Id, Key, LEGACY_VERSIONS, List, MAX_URI_BYTES, RpcError, code, header,
};

use super::session_id::Description;
use super::sessions::Session;
use crate::caller::Caller;
use crate::reply::{self, Outcome, Reply};

/// Each subscription has a lease of its own, so a session has fewer than a filter may.
const MAX_SUBSCRIPTIONS: usize = 10_000;
const SUBSCRIPTION_OVERHEAD_BYTES: usize = 128;

fn subscribed_prefix(session: &Session) -> String {
    format!("subscribed-{:x}-", session.incarnation)
}

/// An event that carries nothing but its id.
fn marker(id: &str, description: &Description) -> String {
    // Before 2025-11-25 a client takes empty data for a broken message.
    let is_old = description.version.as_str() < LEGACY_VERSIONS[0];
    let ping = is_old.then(|| {
        format!(
            r#"{{"jsonrpc":"2.0","id":"listenmux-{}","method":"ping"}}"#,
            rpc::next_id()
        )
    });
    format!("id: {id}\ndata: {}\n\n", ping.unwrap_or_default())
}

fn current_marker(session: &Session, description: &Description) -> String {
    let prefix = if session.state.lock().uris.is_empty() {
        "lists-".to_owned()
    } else {
        subscribed_prefix(session)
    };
    marker(&format!("{prefix}{}", rpc::next_id()), description)
}

pub(super) fn had_subscriptions(headers: &HeaderMap) -> bool {
    header::text(headers, &header::LAST_EVENT_ID).is_some_and(|id| id.starts_with("subscribed-"))
}

fn subscriptions_lost() -> Refusal {
    Refusal::new(
        StatusCode::NOT_FOUND,
        "the session's resource subscriptions are gone: initialize and subscribe again",
    )
}

/// A stream that ends after these frames.
pub(super) fn only(frames: String) -> Response<Reply> {
    reply::with_answer(answer::event_stream(Content::Bytes(body::full(frames))))
}

pub(super) async fn attach(
    caller: Caller,
    session: Arc<Session>,
    description: &Description,
    headers: &HeaderMap,
) -> Outcome {
    let last_id = header::text(headers, &header::LAST_EVENT_ID);
    if had_subscriptions(headers)
        && last_id.is_some_and(|id| !id.starts_with(&subscribed_prefix(&session)))
    {
        return Err(subscriptions_lost());
    }
    // A legacy client does not retry an error on its GET. It does come back after an empty stream.
    let come_back = |reason: Reason| {
        session.state.lock().has_history = true;
        let frames = current_marker(&session, description)
            + &endings::legacy_farewell(&caller.server.audience, reason);
        Ok(only(frames))
    };
    let (permit, terms) = match caller.admit_stream(None) {
        Ok(admitted) => admitted,
        Err(reason) => return come_back(reason),
    };
    let _turn = session.turn.lock().await;
    let uris: Vec<Key> = session.state.lock().uris.keys().cloned().collect();
    let (lease, subscriptions) = match join_all(&caller, &uris).await {
        Ok(joined) => joined,
        Err(Denial::Shed(reason)) => return come_back(reason),
        Err(Denial::Timeout) => return come_back(Reason::UpstreamRefused),
        Err(Denial::Refused(fault)) => match fault.failure {
            Failure::Unauthorized | Failure::Forbidden => return Err(fault.refusal.clone()),
            Failure::Unreachable | Failure::Busy => return come_back(Reason::UpstreamRefused),
            _ if uris.is_empty() => {
                return Err(Refusal::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "this server sends no notifications",
                ));
            }
            _ => {
                session.state.lock().uris.clear();
                return Err(subscriptions_lost());
            }
        },
    };
    if subscriptions
        .iter()
        .any(|lease| lease.honoured().is_empty())
    {
        let honoured: HashSet<_> = subscriptions
            .iter()
            .flat_map(|lease| lease.honoured().keys())
            .collect();
        session
            .state
            .lock()
            .uris
            .retain(|uri, _| honoured.contains(uri));
        return Err(subscriptions_lost());
    }

    let mailbox = Arc::new(Mailbox::default());
    let (replaced, has_history) = {
        let mut state = session.state.lock();
        if state.is_deleted {
            return Err(super::unknown_session());
        }
        (
            state.stream.replace(mailbox.clone()),
            std::mem::replace(&mut state.has_history, true),
        )
    };
    if let Some(replaced) = replaced {
        drop(replaced.post(vec![Edit::End]));
    }
    let mut edits: Vec<_> = subscriptions.into_iter().map(Edit::Subscribe).collect();
    edits.push(Edit::Say(current_marker(&session, description)));
    edits.extend((has_history || last_id.is_some() || !uris.is_empty()).then_some(Edit::Repair));
    drop(mailbox.post(edits));
    let legacy = Some(Legacy::new(mailbox, session.clone()));
    Ok(reply::with_stream(Stream {
        id: Id::from(0),
        lease: Some(lease),
        permit,
        terms,
        legacy,
    }))
}

/// A lease on the lists, and one on each URI.
async fn join_all(
    caller: &Caller,
    uris: &[Key],
) -> Result<(Lease, Vec<Lease>), Denial<Arc<Fault>>> {
    let lists = List::ALL.map(Key::List);
    let join = async |keys: &[Key]| {
        caller
            .join(&caller.audible(keys.iter().cloned().collect()))
            .await
    };
    // One request upstream covers everything, and the others are then answered from the union.
    let _all = join(&[&lists, uris].concat()).await?;
    let mut subscriptions = Vec::with_capacity(uris.len());
    for uri in uris {
        subscriptions.push(join(std::slice::from_ref(uri)).await?);
    }
    Ok((join(&lists).await?, subscriptions))
}

fn uri_in(params: &Object) -> Result<Key, RpcError> {
    let uri = params
        .string("uri")
        .filter(|uri| uri.len() <= MAX_URI_BYTES);
    uri.map(|uri| Key::Uri(uri.into())).ok_or_else(|| {
        RpcError::invalid_params(format!(
            "params.uri must be a string of at most {MAX_URI_BYTES} bytes"
        ))
    })
}

pub(super) async fn subscribe(
    caller: &Caller,
    session: &Session,
    description: &Description,
    params: &Object,
) -> Result<(), Refusal> {
    let uri = uri_in(params)?;
    let lease = caller
        .join(&Filter::from_iter([uri.clone()]))
        .await
        .map_err(|denial| match denial {
            Denial::Refused(fault) => fault.refusal.clone(),
            Denial::Timeout => Fault::ack_timed_out().into(),
            Denial::Shed(reason) => Refusal::busy(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("cannot subscribe now: {}", reason.name()),
            ),
        })?;
    if lease.honoured().is_empty() {
        return Err(RpcError::new(
            code::INVALID_PARAMS,
            "the server does not send updates for this resource",
        )
        .into());
    }
    let _turn = session.turn.lock().await;
    let limit = MAX_SUBSCRIPTIONS.min(*caller.limits().max_uris);
    {
        let uris = &mut session.state.lock().uris;
        if uris.len() >= limit && !uris.contains_key(&uri) {
            return Err(RpcError::invalid_params(format!(
                "a session may have at most {limit} subscriptions"
            ))
            .into());
        }
        let size = uri.weight() + SUBSCRIPTION_OVERHEAD_BYTES;
        let charge = caller.tenant.account.charge(Kind::Sessions, size)?;
        uris.insert(uri, charge);
    }
    edit(session, description, Edit::Subscribe(lease)).await;
    Ok(())
}

pub(super) async fn unsubscribe(
    session: &Session,
    description: &Description,
    params: &Object,
) -> Result<(), Refusal> {
    let uri = uri_in(params)?;
    let _turn = session.turn.lock().await;
    session.state.lock().uris.swap_remove(&uri);
    edit(session, description, Edit::Unsubscribe(uri)).await;
    Ok(())
}

/// Waits until the stream has the edit. Without a stream, the next one is built from the session and repaired.
async fn edit(session: &Session, description: &Description, edit: Edit) {
    let (stream, held) = {
        let state = session.state.lock();
        (state.stream.clone(), state.uris.len())
    };
    let Some(stream) = stream else { return };
    let marker = (held <= 1).then(|| Edit::Say(current_marker(session, description)));
    let _ = stream
        .post([edit].into_iter().chain(marker).collect())
        .await;
}
