//! What a session has besides its id: its subscriptions, its stream, and what is in flight.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use indexmap::IndexMap;
use listenmux_config::Limits;
use listenmux_core::budget::{Charge, Counted, Kind, Place, has_place};
use listenmux_core::smaller_capacity;
use listenmux_hub::legacy::{Edit, Mailbox};
use listenmux_upstream::Refusal;
use listenmux_wire::json::Object;
use listenmux_wire::{Id, Key, LOG_LEVELS, RpcError};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::unknown_session;
use crate::caller::Caller;
use crate::snapshot::Current;

/// A session without subscriptions, apart from its id.
const SESSION_BYTES: usize = 640;

/// The sessions of all servers' legacy clients.
#[derive(Default)]
pub struct Sessions {
    by_id: Mutex<HashMap<Box<str>, Arc<Session>>>,
}

pub(super) struct Session {
    pub(super) state: Mutex<State>,
    /// Held while the stream or the subscriptions change.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Tells this process's memory of the session from an earlier one that was lost.
    pub(super) incarnation: u64,
    charge: Charge,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) uris: IndexMap<Key, Charge>,
    pub(super) stream: Option<Arc<Mailbox>>,
    /// Whether the client may have missed a change to a list.
    pub(super) has_history: bool,
    pub(super) log_level: Option<&'static str>,
    pub(super) calls: HashMap<Id, CancellationToken>,
    /// The gateway's requests that the client has yet to answer.
    pub(super) questions: HashMap<Id, oneshot::Sender<Object>>,
    pub(super) is_deleted: bool,
    idle_since: Option<Instant>,
    /// Counts it among its owner's until it is deleted.
    _place: Option<Place>,
}

impl Sessions {
    pub fn len(&self) -> usize {
        self.by_id.lock().len()
    }

    pub(super) fn begin(&self, caller: &Caller, id: &str) -> Result<(), Refusal> {
        self.resume(caller, id)
            .map(|session| session.state.lock().has_history = false)
    }

    /// A session that this process does not know is taken up from its id.
    pub(super) fn resume(&self, caller: &Caller, id: &str) -> Result<Arc<Session>, Refusal> {
        let mut sessions = self.by_id.lock();
        if let Some(session) = sessions.get(id) {
            let mut state = session.state.lock();
            state.idle_since = None;
            return if state.is_deleted {
                Err(unknown_session())
            } else {
                Ok(session.clone())
            };
        }
        let limit = *caller.limits().max_sessions;
        // Below a crowd the sweep leaves the table alone, so a small one is tidied here.
        if sessions.len() >= limit && limit < 100 {
            sessions.retain(|_, session| !session.state.lock().is_deleted);
        }
        check_room(caller, sessions.len())?;
        let account = &caller.tenant.account;
        let state = State {
            has_history: true,
            _place: Some(account.occupy(Counted::Sessions)),
            ..State::default()
        };
        let session = Arc::new(Session {
            state: state.into(),
            turn: ().into(),
            incarnation: fastrand::u64(..),
            charge: account.charge(Kind::Sessions, SESSION_BYTES + id.len())?,
        });
        sessions.insert(id.into(), session.clone());
        Ok(session)
    }

    /// Forgets the sessions that nothing has used for `limits.session_timeout`. Many clients never send DELETE.
    pub async fn keep_expiring(&self, current: &Current) {
        loop {
            let limits = current.load().config.limits.clone();
            self.expire(&limits, Instant::now());
            tokio::time::sleep((*limits.session_timeout / 4).min(Duration::from_secs(5))).await;
        }
    }

    fn expire(&self, limits: &Limits, now: Instant) {
        let mut sessions = self.by_id.lock();
        let is_crowded = sessions.len() >= *limits.max_sessions - *limits.max_sessions / 10;
        sessions.retain(|_, session| {
            let mut state = session.state.lock();
            let is_in_use = Arc::strong_count(session) > 1;
            let Some(idle_since) = state.idle_since.filter(|_| !is_in_use) else {
                state.idle_since = (!is_in_use).then_some(now);
                return true;
            };
            // A session without subscriptions loses nothing that its id cannot restore.
            let owner = session.charge.account();
            let is_owner_full = (limits.max_sessions_per_identity)
                .is_some_and(|limit| owner.count(Counted::Sessions) >= *limit);
            let is_room_short = is_crowded || is_owner_full || owner.is_crowded();
            let can_go_early = is_room_short && state.uris.is_empty();
            !can_go_early && now - idle_since < *limits.session_timeout
        });
        if let Some(capacity) = smaller_capacity(sessions.len(), sessions.capacity()) {
            sessions.shrink_to(capacity);
        }
    }
}

fn check_room(caller: &Caller, sessions: usize) -> Result<(), Refusal> {
    let (limits, tenant) = (caller.limits(), &caller.tenant);
    let held = tenant.account.count(Counted::Sessions);
    let of_identity = tenant.identity.and(limits.max_sessions_per_identity);
    let over = if of_identity.is_some_and(|limit| held >= *limit) {
        "limits.max_sessions_per_identity"
    } else if !has_place(held, sessions, *limits.max_sessions) {
        "limits.max_sessions"
    } else {
        return Ok(());
    };
    let message = format!("too many legacy sessions: over {over}");
    Err(Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, message))
}

impl Session {
    pub(super) fn delete(&self) {
        let before = std::mem::replace(
            &mut *self.state.lock(),
            State {
                is_deleted: true,
                ..State::default()
            },
        );
        before.calls.values().for_each(CancellationToken::cancel);
        if let Some(stream) = before.stream {
            drop(stream.post(vec![Edit::End]));
        }
    }

    pub(super) fn cancel(&self, id: &Id) {
        if let Some(call) = self.state.lock().calls.get(id) {
            call.cancel();
        }
    }

    pub(super) fn answered(&self, id: &Id, response: Object) {
        if let Some(question) = self.state.lock().questions.remove(id) {
            // The call may have ended meanwhile.
            let _ = question.send(response);
        }
    }

    pub(super) fn set_log_level(&self, params: &Object) -> Result<(), Refusal> {
        let level = LOG_LEVELS
            .into_iter()
            .find(|level| params.string("level").as_deref() == Some(level));
        self.state.lock().log_level = Some(
            level.ok_or_else(|| RpcError::invalid_params("params.level must be a log level"))?,
        );
        Ok(())
    }
}
