//! What a session has besides its id: its subscriptions, its stream, and what is in flight.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use listenmux_call::{Credential, Refusal, rpc};
use listenmux_core::Time;
use listenmux_core::budget::{Charge, Kind, Place};
use listenmux_hub::Audience;
use listenmux_hub::legacy::{Edit, Mailbox};
use listenmux_runtime::{clock, excerpt};
use listenmux_wire::json::Object;
use listenmux_wire::{Id, Key, LOG_LEVELS, RpcError};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::caller::Caller;

/// Each subscription has a lease of its own, so a session has fewer than a filter may.
pub(super) const MAX_SUBSCRIPTIONS: usize = 10_000;
const SUBSCRIPTION_OVERHEAD_BYTES: usize = 128;

pub(super) struct Session {
    /// Stands for its id, here and in the shared state.
    pub(super) name: u128,
    pub(super) route: Arc<str>,
    pub(super) holder: Holder,
    /// Whether every event must have data.
    pub(super) needs_data: bool,
    pub(super) state: Mutex<State>,
    /// Held while the stream or its subscriptions change.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Tells this process's memory of the session from any other's.
    pub(super) incarnation: u64,
    pub(super) charge: Charge,
}

/// The client that this process first saw with a session.
pub(super) struct Holder {
    pub(super) subject: Option<Box<str>>,
    pub(super) client: Arc<str>,
    pub(super) address: IpAddr,
    pub(super) since: Time,
}

impl Holder {
    pub(super) fn of(caller: &Caller) -> Self {
        Self {
            subject: caller
                .principal
                .as_ref()
                .map(|principal| excerpt(&principal.subject).into()),
            client: caller.client_name.clone().unwrap_or_default(),
            address: caller.address,
            since: clock::now(),
        }
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) uris: IndexMap<Key, Subscription>,
    pub(super) stream: Option<Attached>,
    /// Whether the client may have missed a change to a list.
    pub(super) has_history: bool,
    pub(super) log_level: Option<&'static str>,
    pub(super) calls: HashMap<Id, CancellationToken>,
    /// The gateway's requests that the client has yet to answer.
    pub(super) questions: HashMap<Id, oneshot::Sender<Object>>,
    pub(super) is_deleted: bool,
    pub(super) idle_since: Option<Instant>,
    /// Counts it among its owner's until it is deleted.
    pub(super) _place: Option<Place>,
}

pub(super) struct Subscription {
    /// Whether an event id has told the client of it.
    pub(super) is_announced: bool,
    /// `None` once the shared state has confirmed it. Until then, a number that is new each time the client asks, so
    /// that the confirmation of an earlier write does not count for a later request.
    pub(super) unconfirmed: Option<u64>,
    _charge: Charge,
}

/// The session's GET stream.
#[derive(Clone)]
pub(super) struct Attached {
    pub(super) mailbox: Arc<Mailbox>,
    /// With a shared state: where the stream joins for a subscription that another replica took.
    pub(super) scope: Option<(Arc<Audience>, Credential)>,
}

impl State {
    /// `None` unless this process holds the stream just now.
    pub(super) fn open_stream(&self) -> Option<&Attached> {
        self.stream
            .as_ref()
            .filter(|stream| !stream.mailbox.is_closed())
    }
}

impl Session {
    /// Records a subscription, and returns whether it is new.
    pub(super) fn add(&self, uri: &Key, limit: usize, is_shared: bool) -> Result<bool, Refusal> {
        let uris = &mut self.state.lock().uris;
        let unconfirmed = (!is_shared).then(rpc::next_id);
        if let Some(known) = uris.get_mut(uri) {
            known.unconfirmed = unconfirmed.or(known.unconfirmed);
            return Ok(false);
        }
        let limit = limit.min(MAX_SUBSCRIPTIONS);
        if uris.len() >= limit {
            let problem = format!("a session may have at most {limit} subscriptions");
            return Err(RpcError::invalid_params(problem).into());
        }
        let size = uri.weight() + SUBSCRIPTION_OVERHEAD_BYTES;
        let subscription = Subscription {
            is_announced: false,
            unconfirmed,
            _charge: self.charge.account().charge(Kind::Sessions, size)?,
        };
        // The map would make room for three, and a session may outlast its client by half an hour.
        if uris.is_empty() {
            uris.reserve_exact(1);
        }
        uris.insert(uri.clone(), subscription);
        Ok(true)
    }

    pub(super) fn end_stream(&self) {
        let stream = self.state.lock().stream.take();
        if let Some(stream) = stream {
            drop(stream.mailbox.post(vec![Edit::End]));
        }
    }

    pub(super) fn delete(&self) {
        let deleted = State {
            is_deleted: true,
            ..State::default()
        };
        let before = std::mem::replace(&mut *self.state.lock(), deleted);
        before.calls.values().for_each(CancellationToken::cancel);
        if let Some(stream) = before.stream {
            drop(stream.mailbox.post(vec![Edit::End]));
        }
    }

    /// Returns false if this process has no such call.
    pub(super) fn cancel(&self, id: &Id) -> bool {
        let state = self.state.lock();
        state.calls.get(id).inspect(|call| call.cancel()).is_some()
    }

    /// Gives the response back if this process asked no such question.
    pub(super) fn answered(&self, response: Object) -> Result<(), Object> {
        let id = response.raw("id").and_then(Id::new);
        let Some(question) = id.and_then(|id| self.state.lock().questions.remove(&id)) else {
            return Err(response);
        };
        // The call may have ended meanwhile.
        let _ = question.send(response);
        Ok(())
    }

    /// `None` if it is no log level.
    pub(super) fn set_log_level(&self, name: &str) -> Option<&'static str> {
        let level = LOG_LEVELS.into_iter().find(|level| *level == name)?;
        self.state.lock().log_level = Some(level);
        Some(level)
    }
}
