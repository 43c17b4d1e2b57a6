//! Runs one scope's supervisor: gives it the time, and carries out what it decides.
//!
//! Any thread may call in. Actions are carried out under the scope's lock, so workers see them in order, and a
//! covered client joins without a change of thread. Lock order: a server's scopes, a scope, an inbox.

mod compare;
mod lease;
mod reader;
mod tap;
mod views;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use listenmux_core::shed::Reason;
use listenmux_core::supervisor::{Action, Denial, Ending, Grant, ListenId, Ticket};
use listenmux_core::{Comparisons, Supervisor, Time};
use listenmux_wire::Key;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;
use tracing::{debug, info, warn};

pub use self::lease::Lease;
pub use self::tap::Tap;
use self::tap::Taps;
pub use self::views::PARTIAL;
use self::views::Views;
use crate::clock;
use crate::refusal::Refusal;
use crate::server::{Credential, Server, Settings};
use crate::streams::Inbox;

type Verdict = Result<Grant, Denial<Arc<Refusal>>>;

pub struct Scope {
    pub id: u64,
    pub server: Arc<Server>,
    pub credential: Credential,
    state: Mutex<State>,
    /// Wakes the timer task to look at its deadline again.
    timer: Notify,
    fingerprinted: Notify,
}

struct State {
    supervisor: Supervisor<Arc<Refusal>>,
    comparisons: Comparisons,
    fetches: usize,
    /// Whether the lists are to be compared once a new listen is acknowledged.
    is_comparison_owed: bool,
    /// By [`listenmux_wire::List`].
    views: [Views; 3],
    taps: Taps,
    readers: HashMap<ListenId, AbortHandle>,
    waiting: HashMap<Ticket, oneshot::Sender<Verdict>>,
    /// How many of the scope's streams each thread holds. Only those threads get its changes.
    streams_by_thread: Vec<u32>,
    timer_at: Option<Time>,
    has_timer: bool,
    is_retired: bool,
}

/// What the status page shows of a scope.
pub struct Summary {
    pub streams: u64,
    pub listens: usize,
    pub keys: usize,
    pub gap_since: Option<Time>,
    /// Some of the keys, with the streams that hold each.
    pub sample: Vec<(Key, u32)>,
}

impl Scope {
    pub fn new(server: Arc<Server>, credential: Credential) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let settings = server.settings.load_full();
        let state = State {
            supervisor: Supervisor::new(settings.policy, fastrand::u64(..)),
            comparisons: Comparisons::new(compare::interval(&settings), fastrand::u64(..)),
            fetches: 0,
            is_comparison_owed: false,
            views: Default::default(),
            taps: Taps::default(),
            readers: HashMap::new(),
            waiting: HashMap::new(),
            streams_by_thread: vec![0; server.gateway.inboxes.len()],
            timer_at: None,
            has_timer: false,
            is_retired: false,
        };
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            id,
            server,
            credential,
            state: state.into(),
            timer: Notify::new(),
            fingerprinted: Notify::new(),
        })
    }

    pub fn end(self: &Arc<Self>, reason: Reason) {
        self.update(|state, _| state.supervisor.end_all(reason, Denial::Shed(reason)));
    }

    pub fn refuse_waiters(self: &Arc<Self>, reason: Reason) {
        self.update(|state, _| state.supervisor.deny_all(&Denial::Shed(reason)));
    }

    pub fn reconfigure(self: &Arc<Self>, before: &Settings, after: &Settings) {
        self.update(|state, now| {
            state.supervisor.set_policy(now, after.policy);
            state.comparisons.set_interval(now, compare::interval(after));
            if !before.config.has_same_address(&after.config) {
                state.supervisor.moved(now);
                // With `poll` newly on, resources are compared too.
                let polled =
                    state.supervisor.keys().filter(|(key, streams)| *streams > 0 && compare::is_compared(after, key));
                polled.for_each(|(key, _)| _ = state.comparisons.watch(now, key));
            } else if (&before.config.headers, &before.config.tls, &before.naming)
                != (&after.config.headers, &after.config.tls, &after.naming)
            {
                // Another credential, or other members, may make other lists.
                state.supervisor.renew_by(now);
                state.is_comparison_owed = true;
            }
        });
    }

    /// Changes before any client hears that the key, or a resource above it, did. `None` while no listen would tell.
    pub fn version(&self, key: &Key) -> Option<u64> {
        let supervisor = &self.state.lock().supervisor;
        let own = supervisor.version(key)?;
        Some(key.ancestors().filter_map(|ancestor| supervisor.version(&ancestor)).fold(own, u64::max))
    }

    pub fn summary(&self, sample: usize) -> Summary {
        let state = self.state.lock();
        let keys = state.supervisor.keys();
        Summary {
            streams: state.streams_by_thread.iter().map(|streams| u64::from(*streams)).sum(),
            listens: state.readers.len(),
            keys: keys.len(),
            gap_since: state.supervisor.gap_since(),
            sample: keys.take(sample).map(|(key, streams)| (key.clone(), streams)).collect(),
        }
    }

    /// Reports something to the supervisor, and carries out all that follows.
    fn update<T>(self: &Arc<Self>, report: impl FnOnce(&mut State, Time) -> T) -> T {
        let mut state = self.state.lock();
        let now = clock::now();
        let outcome = report(&mut state, now);
        self.settle(&mut state, now);
        outcome
    }

    fn settle(self: &Arc<Self>, state: &mut State, now: Time) {
        state.supervisor.tick(now);
        while let Some(action) = state.supervisor.next_action() {
            self.carry_out(state, now, action);
        }
        self.start_comparisons(state, now);
        let deadline = state.supervisor.next_deadline().into_iter().chain(state.next_comparison()).min();
        let is_sooner = deadline.is_some_and(|deadline| state.timer_at.is_none_or(|set| deadline < set));
        if is_sooner {
            state.timer_at = deadline;
        }
        if !std::mem::replace(&mut state.has_timer, true) {
            self.server.gateway.control.spawn(self.clone().keep_time());
        } else if is_sooner || state.supervisor.is_idle() {
            self.timer.notify_one();
        }
    }

    /// The inboxes of the threads that hold some of the scope's streams.
    fn inboxes(&self, state: &State) -> impl Iterator<Item = &Arc<Inbox>> {
        let inboxes = self.server.gateway.inboxes.iter().zip(&state.streams_by_thread);
        inboxes.filter(|(_, streams)| **streams > 0).map(|(inbox, _)| inbox)
    }

    fn carry_out(self: &Arc<Self>, state: &mut State, now: Time, action: Action<Arc<Refusal>>) {
        let (server, scope) = (self.server.name.as_str(), self.id);
        let gateway = self.server.gateway;
        match action {
            Action::Open(id, filter) => {
                debug!(server, scope, listen = id, keys = filter.keys().len(), "opening a listen");
                self.server.metrics.listens_opened.inc();
                state.readers.insert(id, gateway.control.spawn(reader::run(self.clone(), id, filter)).abort_handle());
            }
            Action::Close(id) => state.readers.remove(&id).into_iter().for_each(|reader| reader.abort()),
            Action::Grant(ticket, grant) => state.answer(now, ticket, Ok(grant)),
            Action::Deny(ticket, denial) => state.answer(now, ticket, Err(denial)),
            Action::Publish(change) => {
                self.inboxes(state).for_each(|inbox| inbox.publish(scope, change.clone(), now));
                state.taps.publish(&change);
                if let Key::List(list) = change.topic {
                    self.announce_to_views(state, list);
                    // A polled server may announce some changes and not others, so there none is taken as told.
                    if self.server.settings.load().config.poll.is_none() {
                        state.comparisons.announced(now, &change.topic);
                    }
                }
            }
            Action::End(keys, ending) => {
                let reason = match &ending {
                    Ending::Shed(reason) => reason.name(),
                    Ending::Rejected(_) => "the upstream rejects a key",
                };
                warn!(server, scope, keys = keys.len(), reason, "ending streams");
                let lists: Vec<_> = keys.iter().filter(|key| key.uri().is_none()).cloned().collect();
                for inbox in self.inboxes(state) {
                    inbox.end(scope, &keys, &ending);
                    inbox.end(scope | PARTIAL, &lists, &ending);
                }
                state.taps.end(&keys);
            }
            Action::Gap(cause) => {
                warn!(server, scope, cause = cause.name(), "gap: changes may have been missed");
                self.server.metrics.gap(cause);
                self.server.upstream().forget_era();
            }
            Action::Repaired(keys) => {
                info!(server, scope, keys, "gap repaired: clients are notified");
                self.server.metrics.repairs.inc();
            }
        }
    }

    /// Ticks at each deadline, and retires the scope once it holds nothing.
    async fn keep_time(self: Arc<Self>) {
        loop {
            let deadline = {
                let mut scopes = self.server.scopes.lock();
                let mut state = self.state.lock();
                if state.supervisor.is_idle() {
                    state.is_retired = true;
                    scopes.remove(&self.credential);
                    return;
                }
                state.timer_at
            };
            tokio::select! {
                () = self.timer.notified() => {}
                () = clock::sleep_until(deadline) => self.update(|state, _| state.timer_at = None),
            }
        }
    }
}

impl State {
    fn answer(&mut self, now: Time, ticket: Ticket, verdict: Verdict) {
        let unclaimed = match self.waiting.remove(&ticket) {
            Some(waiter) => waiter.send(verdict).err(),
            None => Some(verdict),
        };
        if let Some(Ok(grant)) = unclaimed {
            self.supervisor.leave(now, &grant);
        }
    }
}
