//! Runs one scope's supervisor: gives it the time, and carries out what it decides.
//!
//! Any thread may call in. Actions are carried out under the scope's lock, so workers see them in order, and a
//! covered client joins without a change of thread. Lock order: a server's scopes, a scope, an inbox or the timers.

mod attachments;
mod audience;
mod caller_check;
mod compare;
mod costs;
mod lease;
mod local_listener;
mod reader;
mod settings;
mod timers;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Relaxed};

use listenmux_call::{Credential, Fault};
use listenmux_core::budget::Charge;
use listenmux_core::supervisor::{Action, Cause, Denial, Ending, Grant, ListenId, Ticket};
use listenmux_core::{Change, Comparisons, SmallMap, Supervisor, Time};
use listenmux_runtime::{Share, clock};
use listenmux_wire::{Catalog, Key, List};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;
use tracing::{debug, info, warn};

use self::attachments::Attachments;
pub(crate) use self::audience::HubInboxes;
pub use self::audience::{Audience, Reload};
use self::costs::ScopeCharge;
pub use self::lease::Lease;
use self::local_listener::LocalListeners;
pub use self::settings::Settings;
pub(crate) use self::timers::Timers;
pub(crate) use self::views::PARTIAL;
use self::views::ViewsByList;

type Verdict = Result<Grant, Denial<Arc<Fault>>>;

/// The clients of one server that may share a listen.
pub struct Scope {
    pub id: u64,
    audience: Arc<Audience>,
    credential: Credential,
    state: Mutex<State>,
    attachments: Attachments,
    fingerprinted: Notify,
    /// On the account of the client that caused it.
    _charge: Option<Box<ScopeCharge>>,
    _counted: Share,
}

struct State {
    supervisor: Supervisor<Arc<Fault>>,
    comparisons: Comparisons,
    fetches: u8,
    /// Whether the lists are to be compared once a new listen is acknowledged.
    is_comparison_owed: bool,
    views: ViewsByList,
    local_listeners: LocalListeners,
    readers: SmallMap<ListenId, AbortHandle>,
    waiting: BTreeMap<Ticket, oneshot::Sender<Verdict>>,
    /// The charges of streams that have gone, by when their keys will have.
    refunds: BTreeMap<Time, Vec<Charge>>,
    timer_at: Option<Time>,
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
    fn new(
        audience: Arc<Audience>,
        credential: Credential,
        charge: Option<ScopeCharge>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let settings = audience.settings.load_full();
        let state = State {
            supervisor: Supervisor::new(settings.policy, fastrand::u64(..)),
            comparisons: Comparisons::new(settings.comparison_interval(), fastrand::u64(..)),
            fetches: 0,
            is_comparison_owed: false,
            views: Default::default(),
            local_listeners: LocalListeners::default(),
            readers: SmallMap::default(),
            waiting: BTreeMap::new(),
            refunds: BTreeMap::new(),
            timer_at: None,
            is_retired: false,
        };
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            id,
            _charge: charge.map(Box::new),
            _counted: Share::take(&audience.occupancy.scopes).0,
            attachments: Attachments::new(audience.inboxes.threads()),
            audience,
            credential,
            state: state.into(),
            fingerprinted: Notify::new(),
        })
    }

    fn reconfigure(self: &Arc<Self>, settings: &Settings, reload: Reload) {
        self.update(|state, now| {
            state.supervisor.set_policy(now, settings.policy);
            state
                .comparisons
                .set_interval(now, settings.comparison_interval());
            match reload {
                Reload::Same => {}
                Reload::Renewed => {
                    state.supervisor.renew_by(now);
                    state.is_comparison_owed = true;
                }
                Reload::Moved => {
                    state.supervisor.moved(now);
                    // With `poll` newly on, resources are compared too.
                    for (key, streams) in state.supervisor.keys() {
                        if streams > 0 && settings.compares(key) {
                            state.comparisons.watch(now, key);
                        }
                    }
                }
            }
        });
    }

    /// Changes before any client hears that the key, or a resource above it, did. `None` while no listen would tell.
    pub fn version(&self, key: &Key) -> Option<u64> {
        let supervisor = &self.state.lock().supervisor;
        let own = supervisor.version(key)?;
        Some(
            key.ancestors()
                .filter_map(|ancestor| supervisor.version(&ancestor))
                .fold(own, u64::max),
        )
    }

    /// The time before which its listeners have been told of every change to a key. `None` while that cannot be said.
    pub fn told_until(&self, key: &Key) -> Option<Time> {
        let state = self.state.lock();
        let of_listen = state.supervisor.published_until(clock::now(), key)?;
        match self.audience.is_polled() {
            true => Some(of_listen.min(state.comparisons.compared_until(key)?)),
            false => Some(of_listen),
        }
    }

    /// The server has announced a change on the stream of a call.
    pub fn overhear(self: &Arc<Self>, key: Key) {
        self.update(|state, now| {
            for key in key.ancestors().chain([key.clone()]) {
                state.supervisor.found_change(now, key);
            }
        });
    }

    /// Whether the next listing of this list should be reported to [`Scope::relisted`].
    pub fn awaits_relist(&self, list: List) -> bool {
        self.state.lock().supervisor.awaits_relist(list)
    }

    /// Notes what a client's listing found, so that a loop of lists is damped.
    pub fn relisted(self: &Arc<Self>, catalog: Catalog, fingerprint: u64) {
        self.update(|state, _| state.supervisor.relisted(catalog, fingerprint));
    }

    /// `sample` is how many of its keys to name.
    pub fn summary(&self, sample: usize) -> Summary {
        let state = self.state.lock();
        let keys = state.supervisor.keys();
        Summary {
            streams: self.attachments.streams(),
            listens: state.readers.len(),
            keys: keys.len(),
            gap_since: state
                .supervisor
                .gap_since()
                .into_iter()
                .chain(self.poll_gap_since(&state))
                .min(),
            sample: keys
                .take(sample)
                .map(|(key, streams)| (key.clone(), streams))
                .collect(),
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
        let deadline = state
            .supervisor
            .next_deadline()
            .into_iter()
            .chain(state.next_comparison())
            .chain(state.make_refunds(now))
            // Retiring takes the lock of the server's scopes, which comes before this one.
            .chain(state.supervisor.is_idle().then_some(now))
            .min()
            .map(|deadline| deadline.max(now));
        let is_sooner =
            deadline.is_some_and(|deadline| state.timer_at.is_none_or(|set| deadline < set));
        if is_sooner && !state.is_retired {
            (self.audience.timers).reset(self, &mut state.timer_at, deadline);
        }
    }

    fn carry_out(self: &Arc<Self>, state: &mut State, now: Time, action: Action<Arc<Fault>>) {
        let (server, scope) = (&*self.audience.name, self.id);
        let metrics = &self.audience.metrics;
        match action {
            Action::Open(id, filter) => {
                debug!(
                    server,
                    scope,
                    listen = id,
                    keys = filter.keys().len(),
                    "opening a listen"
                );
                (metrics.listens_opened).inc_by((!self.audience.is_group()).into());
                let reader = self
                    .audience
                    .control
                    .spawn(self.clone().read_listen(id, filter));
                state.readers.insert(id, reader.abort_handle());
            }
            Action::Close(id) => {
                if let Some(reader) = state.readers.remove(&id) {
                    reader.abort();
                }
            }
            Action::Grant(ticket, grant) => state.answer(now, ticket, Ok(grant)),
            Action::Deny(ticket, denial) => state.answer(now, ticket, Err(denial)),
            Action::Publish(change) => self.publish(state, now, &change),
            Action::End(keys, ending) => self.end_streams(state, &keys, &ending),
            Action::Gap(cause) => {
                if !self.audience.has_logged_gap.swap(true, Relaxed) {
                    warn!(
                        server,
                        scope,
                        cause = cause.name(),
                        "gap: changes may have been missed"
                    );
                }
                metrics.gap(cause);
                // After a hand-over, the new listen's ack has just shown the era.
                if cause != Cause::HandOver {
                    self.audience.upstream().forget_era();
                }
            }
            Action::Repaired(keys) => {
                if self.audience.has_logged_gap.swap(false, Relaxed) {
                    info!(server, scope, keys, "gap repaired: clients are notified");
                }
                metrics.repairs.inc();
            }
        }
    }

    fn publish(self: &Arc<Self>, state: &mut State, now: Time, change: &Arc<Change>) {
        for thread in self.attachments.threads() {
            self.audience.inboxes.publish(thread, self.id, change, now);
        }
        state.local_listeners.publish(change);
        if let Key::List(list) = change.topic {
            if list == List::Tools {
                self.audience.settings.load().catalog.tools.doubt();
            }
            self.announce_to_views(state, list);
            // A polled server may announce some changes and not others, so there none is taken as told.
            if !self.audience.is_polled() {
                state.comparisons.announced(now, &change.topic);
            }
        }
    }

    fn end_streams(&self, state: &mut State, keys: &[Key], ending: &Ending<Arc<Fault>>) {
        let reason = match ending {
            Ending::Shed(reason) => reason.name(),
            Ending::Rejected(_) => "the upstream rejects a key",
        };
        warn!(
            server = &*self.audience.name,
            scope = self.id,
            keys = keys.len(),
            reason,
            "ending streams"
        );
        let lists: Vec<_> = keys
            .iter()
            .filter(|key| key.uri().is_none())
            .cloned()
            .collect();
        self.attachments.note_ending(state.supervisor.serial());
        for thread in self.attachments.threads() {
            self.audience.inboxes.end(thread, self.id, keys, ending);
            self.audience
                .inboxes
                .end(thread, self.id | PARTIAL, &lists, ending);
        }
        state.local_listeners.end(keys);
    }

    /// Its deadline has come. It retires if it holds nothing.
    fn tick_or_retire(self: &Arc<Self>) {
        let mut scopes = self.audience.scopes.lock();
        let mut state = self.state.lock();
        (self.audience.timers).reset(self, &mut state.timer_at, None);
        if state.supervisor.is_idle() {
            state.is_retired = true;
            scopes.remove(&self.credential);
        } else {
            drop(scopes);
            self.settle(&mut state, clock::now());
        }
    }
}

impl State {
    fn answer(&mut self, now: Time, ticket: Ticket, verdict: Verdict) {
        let unclaimed = match self.waiting.remove(&ticket) {
            Some(waiter) => waiter.send(verdict).err(),
            None => Some(verdict),
        };
        if self.waiting.is_empty() {
            self.waiting = BTreeMap::new();
        }
        if let Some(Ok(grant)) = unclaimed {
            self.supervisor.leave(now, &grant);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_scope_stays_small() {
        // With the counts of its `Arc`, it fills one of the allocator's size classes.
        let size = size_of::<super::Scope>() + 16;
        assert!(size <= 896, "{size} bytes");
    }
}
