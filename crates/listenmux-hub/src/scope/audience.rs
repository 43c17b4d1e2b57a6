//! All who listen to one server. It outlives reloads, so that their streams do.
//!
//! Callers share a scope only if their credentials are equal, or if the server has acknowledged each of them under `listen_as`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use listenmux_call::{Credential, Fault};
use listenmux_core::budget::Account;
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::{Denial, Ending};
use listenmux_core::{Change, Time};
use listenmux_upstream::Upstream;
use listenmux_wire::{Filter, Key};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::costs::ScopeCharge;
use super::{Lease, Scope, Settings, Timers};
use crate::metrics::StreamMetrics;
use crate::occupancy::Occupancy;

/// How many newcomers' checks may be open on one server, and how many repeated ones besides.
const MAX_OPEN_CHECKS: (usize, usize) = (32, 16);

/// Carries what scopes decide to the threads that hold their streams. A channel is a scope, or its partial views.
pub(crate) trait HubInboxes: Send + Sync {
    fn threads(&self) -> usize;

    fn publish(&self, thread: usize, channel: u64, change: &Arc<Change>, now: Time);

    /// Ends the channel's streams that hold one of `keys`.
    fn end(&self, thread: usize, channel: u64, keys: &[Key], ending: &Ending<Arc<Fault>>);
}

/// What a reload means for a server's listens.
#[derive(Clone, Copy, PartialEq)]
pub enum Reload {
    /// They can stay.
    Same,
    /// They lead to the same server, but with another credential or other members, which may make other lists.
    Renewed,
    /// They lead to another server.
    Moved,
}

/// One server's scopes.
pub struct Audience {
    /// Keeps an outage to one line of the log, however many scopes it has hit.
    pub(super) has_logged_gap: AtomicBool,
    /// The status of the last refusal that was logged, until a listen is acknowledged.
    pub(super) logged_refusal: AtomicU16,
    pub name: Arc<str>,
    pub metrics: StreamMetrics,
    pub(crate) settings: ArcSwap<Settings>,
    pub(crate) occupancy: &'static Occupancy,
    /// Streams admitted, including those that wait for their ack.
    pub(crate) permits: AtomicUsize,
    pub(super) scopes: Mutex<HashMap<Credential, Arc<Scope>>>,
    /// Keeps checks few. Newcomers and repeats wait apart, so that neither starves the other.
    pub(super) first_checks: Semaphore,
    pub(super) repeated_checks: Semaphore,
    pub(super) inboxes: &'static dyn HubInboxes,
    pub(super) timers: &'static Timers,
    /// Where listens are read.
    pub(super) control: Handle,
}

impl Audience {
    pub fn max_listen_age(&self) -> std::time::Duration {
        self.settings.load().policy.max_listen_age
    }

    pub(crate) fn new(
        name: Arc<str>,
        settings: Arc<Settings>,
        metrics: StreamMetrics,
        occupancy: &'static Occupancy,
        inboxes: &'static dyn HubInboxes,
        timers: &'static Timers,
        control: Handle,
    ) -> Arc<Self> {
        Arc::new(Self {
            has_logged_gap: false.into(),
            logged_refusal: 0.into(),
            name,
            metrics,
            settings: settings.into(),
            occupancy,
            permits: 0.into(),
            scopes: Mutex::default(),
            first_checks: Semaphore::new(MAX_OPEN_CHECKS.0),
            repeated_checks: Semaphore::new(MAX_OPEN_CHECKS.1),
            inboxes,
            timers,
            control,
        })
    }

    /// Waits until the scope's union covers `filter`. There is no payer where a group's clients have paid.
    pub async fn join(
        self: &Arc<Self>,
        credential: &Credential,
        filter: &Filter,
        payer: Option<&Account>,
    ) -> Result<Lease, Denial<Arc<Fault>>> {
        if self.settings.load().has_watcher {
            return Box::pin(self.join_checked(credential, filter, payer)).await;
        }
        self.join_as(credential, filter, payer).await
    }

    pub(super) async fn join_as(
        self: &Arc<Self>,
        credential: &Credential,
        filter: &Filter,
        payer: Option<&Account>,
    ) -> Result<Lease, Denial<Arc<Fault>>> {
        loop {
            let scope = self.scope_or_new(credential, payer).map_err(Denial::Shed)?;
            // A scope that retired in between is no longer in the map.
            if let Some(outcome) = scope.join(filter, payer).await {
                return outcome;
            }
        }
    }

    fn scope_or_new(
        self: &Arc<Self>,
        credential: &Credential,
        payer: Option<&Account>,
    ) -> Result<Arc<Scope>, Reason> {
        let mut scopes = self.scopes.lock();
        if let Some(scope) = scopes.get(credential) {
            return Ok(scope.clone());
        }
        // The config bounds the scopes without a credential, and clients decide how many others there are.
        if !credential.is_empty() && !self.occupancy.has_descriptor_for(payer) {
            return Err(Reason::Overloaded);
        }
        let charge = payer.map(|payer| ScopeCharge::new(payer, credential));
        let charge = charge.transpose().map_err(|_| Reason::Memory)?;
        let scope = Scope::new(self.clone(), credential.detached(), charge);
        scopes.insert(scope.credential.clone(), scope.clone());
        Ok(scope)
    }

    /// `None` unless some client listens with that credential.
    pub fn scope(&self, credential: &Credential) -> Option<Arc<Scope>> {
        self.scopes.lock().get(credential).cloned()
    }

    /// The scopes that may tell a caller of changes: its own, and the one of `listen_as`.
    pub fn scopes_of(&self, credential: &Credential) -> impl Iterator<Item = Arc<Scope>> + use<> {
        let shared = self
            .settings
            .load()
            .has_watcher
            .then(|| self.scope(&Credential::of_watcher()));
        self.scope(credential).into_iter().chain(shared.flatten())
    }

    pub fn scopes(&self) -> Vec<Arc<Scope>> {
        self.scopes.lock().values().cloned().collect()
    }

    /// The keys of the instances that its scopes hear.
    pub fn wanted_instances(&self) -> HashSet<u64> {
        let scopes = self.scopes.lock();
        let instances = scopes.keys().filter_map(Credential::instance);
        instances.map(|instance| instance.key).collect()
    }

    /// How many streams count against the server's own limit.
    pub fn admitted(&self) -> usize {
        self.permits.load(Ordering::Relaxed)
    }

    /// Ends every stream and listen.
    pub fn end(&self, reason: Reason) {
        for scope in self.scopes() {
            scope.update(|state, _| state.supervisor.end_all(reason, Denial::Shed(reason)));
        }
    }

    /// Sheds the clients that are still waiting for their ack.
    pub fn refuse_waiters(&self, reason: Reason) {
        for scope in self.scopes() {
            scope.update(|state, _| state.supervisor.deny_all(&Denial::Shed(reason)));
        }
    }

    /// Brings the scopes into line with new settings.
    pub fn reconfigure(&self, settings: Arc<Settings>, reload: Reload) {
        self.settings.store(settings.clone());
        for scope in self.scopes() {
            scope.reconfigure(&settings, reload);
        }
    }

    pub(super) fn upstream(&self) -> Arc<dyn Upstream> {
        self.settings.load().upstream.clone()
    }

    /// What a group hears, and each listen that it makes, has been counted by a member.
    pub(super) fn is_group(&self) -> bool {
        self.settings.load().is_group
    }

    pub(super) fn is_polled(&self) -> bool {
        self.settings.load().poll.is_some()
    }
}
