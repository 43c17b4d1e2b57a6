//! What a session has besides its id: its subscriptions, its stream, and what is in flight.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use indexmap::IndexMap;
use listenmux_wire::json::Object;
use listenmux_wire::{Id, Key, LOG_LEVELS, RpcError};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::unknown_session;
use crate::admission::Share;
use crate::downstream::Caller;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::streams::legacy::{Edit, Mailbox};

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Box<str>, Arc<Session>>>);

pub(super) struct Session {
    pub(super) state: Mutex<State>,
    /// Held while the stream or the subscriptions change.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Tells this process's memory of the session from an earlier one that was lost.
    pub(super) incarnation: u64,
}

#[derive(Default)]
pub(super) struct State {
    /// Each with its share of the bytes that all sessions may hold.
    pub(super) uris: IndexMap<Key, Share>,
    pub(super) stream: Option<Arc<Mailbox>>,
    /// Whether the client may have missed a change to a list.
    pub(super) has_history: bool,
    pub(super) log_level: Option<&'static str>,
    pub(super) calls: HashMap<Id, CancellationToken>,
    /// The gateway's requests that the client has yet to answer.
    pub(super) questions: HashMap<Id, oneshot::Sender<Object>>,
    pub(super) is_deleted: bool,
    idle_since: Option<Instant>,
}

impl Sessions {
    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub(super) fn begin(&self, caller: &Caller, id: &str) -> Result<(), Refusal> {
        self.resume(caller, id).map(|session| session.state.lock().has_history = false)
    }

    /// A session that this process does not know is taken up from its id.
    pub(super) fn resume(&self, caller: &Caller, id: &str) -> Result<Arc<Session>, Refusal> {
        let mut sessions = self.0.lock();
        if let Some(session) = sessions.get(id) {
            let mut state = session.state.lock();
            state.idle_since = None;
            return if state.is_deleted { Err(unknown_session()) } else { Ok(session.clone()) };
        }
        let limit = *caller.snapshot.config.limits.max_sessions;
        // Below a crowd the sweep leaves the table alone, so a small one is tidied here.
        if sessions.len() >= limit && limit < 100 {
            sessions.retain(|_, session| !session.state.lock().is_deleted);
        }
        if sessions.len() >= limit {
            return Err(Refusal::busy(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many legacy sessions: over limits.max_sessions",
            ));
        }
        let state = State { has_history: true, ..State::default() };
        let session = Arc::new(Session { state: state.into(), turn: ().into(), incarnation: fastrand::u64(..) });
        sessions.insert(id.into(), session.clone());
        Ok(session)
    }
}

/// Forgets the sessions that nothing has used for `limits.session_timeout`. Many clients never send DELETE.
pub async fn expire_sessions(gateway: &'static Gateway) {
    loop {
        let limits = gateway.snapshot.load().config.limits.clone();
        let (timeout, now) = (*limits.session_timeout, Instant::now());
        let is_crowded = gateway.sessions.len() > *limits.max_sessions / 10 * 9 + *limits.max_sessions % 10;
        gateway.sessions.0.lock().retain(|_, session| {
            let mut state = session.state.lock();
            let idle = state.idle_since.map(|since| now - since);
            state.idle_since = (Arc::strong_count(session) == 1).then(|| state.idle_since.unwrap_or(now));
            // A session without subscriptions loses nothing that its id cannot restore.
            let patience = if is_crowded && state.uris.is_empty() { Duration::ZERO } else { timeout };
            state.idle_since.is_none() || idle.is_none_or(|idle| idle < patience)
        });
        tokio::time::sleep((timeout / 4).min(Duration::from_secs(5))).await;
    }
}

impl Session {
    pub(super) fn delete(&self) {
        let before = std::mem::replace(&mut *self.state.lock(), State { is_deleted: true, ..State::default() });
        before.calls.values().for_each(CancellationToken::cancel);
        before.stream.iter().for_each(|stream| drop(stream.post(vec![Edit::End])));
    }

    pub(super) fn cancel(&self, id: &Id) {
        self.state.lock().calls.get(id).into_iter().for_each(CancellationToken::cancel);
    }

    pub(super) fn answered(&self, id: &Id, response: Object) {
        if let Some(question) = self.state.lock().questions.remove(id) {
            // The call may have ended meanwhile.
            let _ = question.send(response);
        }
    }

    pub(super) fn set_log_level(&self, params: &Object) -> Result<(), Refusal> {
        let level = LOG_LEVELS.into_iter().find(|level| params.string("level").as_deref() == Some(level));
        self.state.lock().log_level =
            Some(level.ok_or_else(|| RpcError::invalid_params("params.level must be a log level"))?);
        Ok(())
    }
}
