//! Joining a scope, and the hold that a stream has on it.
//!
//! A lease is made only once the union covers its keys. Dropping it, or the future that waits for it, gives them back.
//! Both take the scope's lock, so neither may be dropped under it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use listenmux_auth::Rights;
use listenmux_call::{Credential, Fault};
use listenmux_core::budget::{Account, Charge};
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::{Denial, Grant, Join, Ticket};
use listenmux_runtime::{clock, threads};
use listenmux_wire::{Filter, Key, List};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::compare::FIRST_FETCH_WAIT;
use super::costs::JoinCharge;
use super::views::View;
use super::{PARTIAL, Scope, Verdict};

/// Each key costs a dozen look-ups, and many that leave make the supervisor go through the whole union.
const MAX_KEYS_ON_WORKER: usize = 500;
/// Whoever has the lock for longer is at work on many keys.
const MAX_LOCK_WAIT: Duration = Duration::from_micros(200);

/// Keeps a stream's keys in the union until it is dropped.
pub struct Lease {
    pub(super) scope: Arc<Scope>,
    pub(super) grant: Grant,
    /// Boxed, since most streams have none.
    restriction: Option<Box<Restriction>>,
    charge: Option<Charge>,
    has_added_keys: bool,
    /// The thread whose inbox gets the scope's changes.
    thread: Option<u16>,
}

/// What a stream hears less of than its scope.
enum Restriction {
    /// The lists of which it sees only part, each with its view and the wakes that it has had of it.
    Views(Vec<(List, Arc<View>, u64)>),
    /// It has no views, since the scope's lists are the watcher's and say nothing of the caller's.
    CallerCheck(CallerCheck),
}

/// The server's word that a caller may hear a lease's keys. It is asked again until this is dropped.
pub(super) struct CallerCheck {
    pub(super) revoked: CancellationToken,
    pub(super) repeating: JoinHandle<()>,
    pub(super) _charge: Option<Charge>,
}

impl Drop for CallerCheck {
    fn drop(&mut self) {
        self.repeating.abort();
    }
}

impl Lease {
    /// The bytes of the budget that it holds.
    pub(crate) fn charged(&self) -> usize {
        self.charge.as_ref().map_or(0, Charge::bytes)
    }

    pub(crate) fn scope(&self) -> &Arc<Scope> {
        &self.scope
    }

    /// What it listens as. `None` on the listen of `listen_as`, which is the same for all.
    pub(crate) fn credential(&self) -> Option<&Credential> {
        self.caller_check()
            .is_none()
            .then_some(&self.scope.credential)
    }

    pub(crate) fn payer(&self) -> Option<&Account> {
        self.charge.as_ref().map(Charge::account)
    }

    fn views(&self) -> &[(List, Arc<View>, u64)] {
        match self.restriction.as_deref() {
            Some(Restriction::Views(views)) => views,
            _ => &[],
        }
    }

    pub(super) fn set_caller_check(&mut self, caller_check: CallerCheck) {
        self.restriction = Some(Box::new(Restriction::CallerCheck(caller_check)));
    }

    pub(super) fn caller_check(&self) -> Option<&CallerCheck> {
        match self.restriction.as_deref()? {
            Restriction::CallerCheck(caller_check) => Some(caller_check),
            Restriction::Views(_) => None,
        }
    }

    /// Whether the server has stopped acknowledging the caller.
    pub(crate) fn is_revoked(&self) -> bool {
        self.caller_check()
            .is_some_and(|caller_check| caller_check.revoked.is_cancelled())
    }

    /// The keys that the stream's ack names.
    pub fn honoured(&self) -> &Filter {
        &self.grant.honoured
    }

    fn view(&self, list: List) -> Option<&View> {
        self.views()
            .iter()
            .find(|(viewed, ..)| *viewed == list)
            .map(|(_, view, _)| &**view)
    }

    /// Under which number the stream is indexed for a key.
    pub(crate) fn channel(&self, key: &Key) -> u64 {
        if matches!(key, Key::List(list) if self.view(*list).is_some()) {
            self.scope.id | PARTIAL
        } else {
            self.scope.id
        }
    }

    pub(crate) fn lists(&self) -> impl Iterator<Item = List> + use<> {
        let is_held = |list: &List| self.honoured().keys().contains(&Key::List(*list));
        List::ALL
            .map(|list| Some(list).filter(is_held))
            .into_iter()
            .flatten()
    }

    /// Whether its views are those that `rights` give.
    pub(crate) fn looks_through(&self, rights: Option<&Arc<Rights>>) -> bool {
        if rights.is_none() || self.caller_check().is_some() {
            return self.views().is_empty();
        }
        let is_current = |list| {
            self.view(list).map(|view| view.id) == rights.and_then(|rights| rights.view(list))
        };
        self.lists().all(is_current)
    }

    /// Takes the views that `rights` give. Returns the lists that may look different through them, or are due a wake.
    pub fn look_through(&mut self, rights: Option<&Arc<Rights>>) -> Vec<List> {
        if self.caller_check().is_some() {
            return Vec::new();
        }
        let mut views = Vec::new();
        let mut changed = Vec::new();
        for list in self.lists() {
            let after = self.scope.view(list, rights);
            if let Some(view) = &after {
                views.push((list, view.clone(), view.wakes.load(Ordering::SeqCst)));
            }
            let (before, after) = (self.view(list), after.as_deref());
            let is_same_view = before.map(|view| view.id) == after.map(|view| view.id);
            // A stream that is yet to be acknowledged has seen nothing to compare with.
            let shows_the_same = is_same_view
                || self.thread.is_none()
                || self.scope.show_the_same(list, before, after);
            if self.take_wake(list) || !shows_the_same {
                changed.push(list);
            }
        }
        views.shrink_to_fit();
        self.restriction = (!views.is_empty()).then(|| Box::new(Restriction::Views(views)));
        changed
    }

    /// Gives new views a moment to learn what they show, so that a change they do not show wakes nobody.
    pub async fn await_views(&self) {
        let known = async {
            loop {
                let fingerprinted = self.scope.fingerprinted.notified();
                if self.views().iter().all(|(_, view, _)| view.has_baseline()) {
                    return;
                }
                fingerprinted.await;
            }
        };
        let _ = tokio::time::timeout(FIRST_FETCH_WAIT, known).await;
    }

    /// Whether the stream's part of a list has changed since it was last told.
    pub(crate) fn take_wake(&mut self, list: List) -> bool {
        let Some(Restriction::Views(views)) = self.restriction.as_deref_mut() else {
            return false;
        };
        let Some((_, view, seen)) = views.iter_mut().find(|(viewed, ..)| *viewed == list) else {
            return false;
        };
        let wakes = view.wakes.load(Ordering::SeqCst);
        std::mem::replace(seen, wakes) != wakes
    }

    /// Directs changes and endings to a thread from now on. Returns false if an ending was already missed.
    pub(crate) fn attach(&mut self, thread: usize) -> bool {
        self.thread = Some(thread as u16);
        self.scope.attachments.attach(thread, &self.grant)
            || self.scope.state.lock().supervisor.upholds(&self.grant)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(thread) = self.thread {
            self.scope.attachments.detach(thread.into());
        }
        let (grant, has_added_keys) = (std::mem::take(&mut self.grant), self.has_added_keys);
        let paid = (self.charge.take()).map(|charge| JoinCharge {
            charge,
            has_added_keys,
        });
        if self.scope.would_hold_up_worker(&grant.honoured) {
            let scope = self.scope.clone();
            (self.scope.audience.control).spawn(async move { scope.leave(&grant, paid) });
        } else {
            self.scope.leave(&grant, paid);
        }
    }
}

/// Withdraws a client that goes away before its ack.
struct Waiting<'a> {
    scope: &'a Arc<Scope>,
    ticket: Option<Ticket>,
    verdict: oneshot::Receiver<Verdict>,
    deposit: Option<JoinCharge>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        self.scope.update(|state, now| {
            state.waiting.remove(&ticket);
            match self.verdict.try_recv() {
                Ok(Ok(grant)) => _ = state.supervisor.leave(now, &grant),
                _ => state.supervisor.cancel(now, ticket),
            }
            if let Some(deposit) = self.deposit.take() {
                self.scope.refund_later(state, now, deposit.charge);
            }
        });
    }
}

impl Scope {
    /// Whether a join or a leave is better left to the main thread: it has many keys, or another's has the lock.
    fn would_hold_up_worker(&self, filter: &Filter) -> bool {
        threads::index() > 0
            && (filter.keys().len() > MAX_KEYS_ON_WORKER
                || self.state.try_lock_for(MAX_LOCK_WAIT).is_none())
    }

    fn leave(self: &Arc<Self>, grant: &Grant, paid: Option<JoinCharge>) {
        let (mut state, now) = (self.state.lock(), clock::now());
        if state.supervisor.leave(now, grant) {
            self.settle(&mut state, now);
        }
        if let Some(paid) = paid.filter(|paid| paid.has_added_keys) {
            self.refund_later(&mut state, now, paid.charge);
        }
    }

    /// Returns `None` if the scope has retired.
    pub(super) async fn join(
        self: &Arc<Self>,
        filter: &Filter,
        payer: Option<&Account>,
    ) -> Option<Result<Lease, Denial<Arc<Fault>>>> {
        if !self.would_hold_up_worker(filter) {
            return self.join_here(filter, payer).await;
        }
        let (scope, filter, payer) = (self.clone(), filter.clone(), payer.cloned());
        let (mut sender, joined) = oneshot::channel();
        self.audience.control.spawn(async move {
            tokio::select! {
                // It begins even if its client has gone, since only a join gives a new scope the timer that retires it.
                biased;
                outcome = scope.join_here(&filter, payer.as_ref()) => drop(sender.send(outcome)),
                () = sender.closed() => {}
            }
        });
        (joined.await).unwrap_or(Some(Err(Denial::Shed(Reason::Draining))))
    }

    async fn join_here(
        self: &Arc<Self>,
        filter: &Filter,
        payer: Option<&Account>,
    ) -> Option<Result<Lease, Denial<Arc<Fault>>>> {
        let mut deposit = None;
        let joined = {
            let (mut state, now) = (self.state.lock(), clock::now());
            if state.is_retired {
                return None;
            }
            let paid = payer.map(|payer| self.deposit(&state, payer, filter));
            let joining = paid.transpose().map(|paid| {
                deposit = paid;
                state.supervisor.join(now, filter)
            });
            let joined = match joining {
                Err(reason) => Ok(Err(Denial::Shed(reason))),
                Ok(Join::Granted(grant)) => Ok(Ok(grant)),
                Ok(Join::Full) => Ok(Err(Denial::Shed(Reason::Overloaded))),
                Ok(Join::Waiting(ticket)) => {
                    let (sender, verdict) = oneshot::channel();
                    state.waiting.insert(ticket, sender);
                    Err((ticket, verdict))
                }
            };
            if joined.is_err() || state.timer_at.is_none() {
                self.settle(&mut state, now);
            }
            joined
        };
        let verdict = match joined {
            Ok(verdict) => verdict,
            Err((ticket, verdict)) => {
                let mut waiting = Waiting {
                    scope: self,
                    ticket: Some(ticket),
                    verdict,
                    deposit,
                };
                let verdict = (&mut waiting.verdict).await.unwrap_or(Err(Denial::Timeout));
                waiting.ticket = None;
                deposit = waiting.deposit.take();
                verdict
            }
        };
        let lease = verdict.map(|grant| Lease {
            scope: self.clone(),
            grant,
            restriction: None,
            has_added_keys: deposit.as_ref().is_some_and(|paid| paid.has_added_keys),
            charge: deposit.map(|paid| paid.charge),
            thread: None,
        });
        if let Ok(lease) = &lease {
            self.await_fingerprints(lease.honoured()).await;
        }
        Some(lease)
    }
}
