//! `resources/subscribe` and `resources/unsubscribe`, served from the shared listen.

use std::sync::Arc;

use http::StatusCode;
use listenmux_call::{Fault, Refusal};
use listenmux_core::supervisor::Denial;
use listenmux_hub::legacy::Edit;
use listenmux_wire::json::Object;
use listenmux_wire::{Filter, Key, MAX_URI_BYTES, RpcError};

use super::event_id::current_marker;
use super::session::Session;
use crate::caller::Caller;

pub(super) fn uri_in(params: &Object) -> Result<Key, RpcError> {
    let uri = params.string("uri");
    let uri = uri.filter(|uri| uri.len() <= MAX_URI_BYTES);
    uri.map(|uri| Key::Uri(uri.into())).ok_or_else(|| {
        let problem = format!("params.uri must be a string of at most {MAX_URI_BYTES} bytes");
        RpcError::invalid_params(problem)
    })
}

/// Returns whether the subscription is new.
pub(super) async fn subscribe(
    caller: &Caller,
    session: &Session,
    uri: &Key,
) -> Result<bool, Refusal> {
    let joined = caller.join(&Filter::from_iter([uri.clone()])).await;
    let lease = joined.map_err(|denial| match denial {
        Denial::Refused(fault) => fault.refusal.clone(),
        Denial::Timeout => Fault::ack_timed_out().into(),
        Denial::Shed(reason) => Refusal::busy(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("cannot subscribe now: {}", reason.name()),
        ),
    })?;
    // This is the union's copy of the URI, which all sessions then share.
    let Some(uri) = lease.honoured().keys().first() else {
        let problem = "the server does not send updates for this resource";
        return Err(RpcError::invalid_params(problem).into());
    };
    let _turn = session.turn.lock().await;
    let is_new = session.add(uri, *caller.limits().max_uris, false)?;
    edit(session, vec![Edit::Subscribe(lease)]).await;
    Ok(is_new)
}

pub(super) async fn unsubscribe(session: &Session, uri: &Key) {
    let _turn = session.turn.lock().await;
    session.state.lock().uris.swap_remove(uri);
    edit(session, vec![Edit::Unsubscribe(uri.clone())]).await;
}

/// Brings the stream into line with a subscription that was made or ended on another replica.
pub(super) async fn follow(session: Arc<Session>, uri: Key) {
    let _turn = session.turn.lock().await;
    let (is_wanted, stream) = {
        let state = session.state.lock();
        (state.uris.contains_key(&uri), state.open_stream().cloned())
    };
    let Some((audience, credential)) = stream.and_then(|stream| stream.scope) else {
        return;
    };
    if !is_wanted {
        return edit(&session, vec![Edit::Unsubscribe(uri)]).await;
    }
    let filter = Filter::from_iter([uri.clone()]);
    let payer = Some(session.charge.account());
    match audience.join(&credential, &filter, payer).await {
        // The client has its answer already, and the resource may have changed since.
        Ok(lease) if !lease.honoured().is_empty() => {
            edit(&session, vec![Edit::Subscribe(lease), Edit::Notify(uri)]).await;
        }
        // The client comes back, and is then served or told why not.
        _ => session.end_stream(),
    }
}

/// Waits until the stream has the edits. Without a stream, the next one is built from the session and repaired.
async fn edit(session: &Session, mut edits: Vec<Edit>) {
    let Some(stream) = session.state.lock().open_stream().cloned() else {
        return;
    };
    edits.push(Edit::Say(current_marker(session)));
    let _ = stream.mailbox.post(edits).await;
}
