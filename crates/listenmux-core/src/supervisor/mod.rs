//! Keeps one scope's union covered by upstream listens, and makes up for every moment when it was not.
//!
//! The caller reports what clients and listens do, calls [`Supervisor::tick`] after each report and at
//! [`Supervisor::next_deadline`], and carries out the [`Action`]s in order.
//!
//! Invariant: a key that a stream holds is on an acknowledged listen, or it is *stale*. A stale key is notified when
//! a listen next acknowledges it, or its streams are ended. A listen that has parts also owes a notification for the
//! keys of each part that it has to do without, and so does a listen that was replaced and not heard from again.

mod events;
mod hand_over;
mod listen_state;
mod listens;
mod parts;
mod plan;
mod refusals;
mod types;
mod union;

use std::collections::VecDeque;
use std::time::Duration;

use listenmux_wire::{Filter, Key};

pub use self::hand_over::{CROWD_REPAIR_DELAY, OVERLAP, SHORTEST_OVERLAP};
use self::listen_state::Listen;
use self::refusals::LazySearch;
pub use self::types::*;
use self::union::Union;
use crate::damper::Damper;
use crate::shed::Reason;
use crate::window::Window;
use crate::{Retry, SmallMap, Time};

/// The most listens that one scope has open, hand-overs included. A server learns late of a closed one, so this
/// leaves a margin below the 64 that it may see.
pub const MAX_LISTENS: usize = 52;
/// The most bytes of filter in one listen. The SDK servers refuse bodies over 4 MiB.
pub const MAX_LISTEN_BYTES: usize = 3 << 20;
/// The most bytes of filter in a union. Half-full listens then still leave room for hand-overs.
pub const MAX_UNION_BYTES: usize = 16 * MAX_LISTEN_BYTES;
/// A waiting client makes the scope try this often, however long the backoff has grown.
const RETRY_FOR_JOINERS: Duration = Duration::from_secs(1);

/// A server that asks for more may well be back sooner, and its clients hear nothing meanwhile.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

/// `R` is the upstream's refusal, which the supervisor only passes on.
#[derive(Debug)]
pub struct Supervisor<R> {
    policy: Policy,
    union: Union,
    listens: SmallMap<ListenId, Listen>,
    next_listen: ListenId,
    search: LazySearch,
    window: Window,
    damper: Damper,
    actions: VecDeque<Action<R>>,
    rng: fastrand::Rng,
    /// `None` until a listen fails or is lost.
    retry: Option<Box<Retry>>,
    /// No listen is opened before this.
    retry_at: Time,
    /// Until when the server has asked to be left alone.
    asked_to_wait_until: Time,
    last_failure: Option<Box<(Time, Option<R>)>>,
    /// Listens in a row that died as soon as they were acknowledged.
    flaps: u32,
    gap_since: Option<Time>,
    /// The serial of the last gap or repair, which outdates whatever was fetched before.
    gap_serial: u64,
    refusing_since: Option<Time>,
    /// The usual time between the upstream's keep-alive comments.
    keep_alive: Option<Duration>,
    /// When the streams of the doubted keys are notified.
    repair_at: Option<Time>,
    /// No listen makes way for another before this.
    make_way_at: Time,
    fold_at: Time,
    shrink_at: Option<Time>,
    ticked_at: Time,
}

impl<R: Clone> Supervisor<R> {
    pub fn new(policy: Policy, seed: u64) -> Self {
        Self {
            policy,
            union: Union::default(),
            listens: SmallMap::default(),
            next_listen: 1,
            search: LazySearch::default(),
            window: Window::default(),
            damper: Damper::default(),
            actions: VecDeque::new(),
            rng: fastrand::Rng::with_seed(seed),
            retry: None,
            retry_at: Time::ZERO,
            asked_to_wait_until: Time::ZERO,
            last_failure: None,
            flaps: 0,
            gap_since: None,
            gap_serial: 0,
            refusing_since: None,
            keep_alive: None,
            repair_at: None,
            make_way_at: Time::ZERO,
            fold_at: Time::ZERO,
            shrink_at: None,
            ticked_at: Time::ZERO,
        }
    }

    /// A client asks for `filter`. If the union covers it, that costs the upstream nothing.
    pub fn join(&mut self, now: Time, filter: &Filter) -> Join {
        if !self.union.has_room_for(filter, MAX_UNION_BYTES) {
            return Join::Full;
        }
        let join = self.union.join(filter, now + self.policy.ack_timeout);
        if let (Join::Waiting(_), Some((failed_at, _))) = (&join, self.last_failure.as_deref()) {
            let soonest = (*failed_at + RETRY_FOR_JOINERS).max(self.asked_to_wait_until);
            self.retry_at = self.retry_at.min(soonest);
        }
        join
    }

    /// Whether a key is in the union, so that one more stream on it costs little.
    pub fn has(&self, key: &Key) -> bool {
        self.union.contains(key)
    }

    /// Whether a filter would leave the last eighth of the union, which is for clients that hold little.
    pub fn has_ample_room_for(&self, filter: &Filter) -> bool {
        self.union.has_room_for(filter, MAX_UNION_BYTES / 8 * 7)
    }

    /// Drops the keys that nobody wants at the next tick, where they would otherwise linger for a client's return.
    pub fn stop_lingering(&mut self, now: Time) {
        self.shrink_at = Some(now);
    }

    /// The listen that has just failed came with `Retry-After`. Clients that wait do not shorten that.
    pub fn hold_off(&mut self, now: Time, delay: Duration) {
        self.asked_to_wait_until = now + delay.min(LONGEST_RETRY_AFTER);
        self.retry_at = self.retry_at.max(self.asked_to_wait_until);
    }

    /// A waiting client went away.
    pub fn cancel(&mut self, now: Time, ticket: Ticket) {
        self.union.cancel(ticket);
        self.shrink_at.get_or_insert(now + plan::LINGER);
    }

    /// A stream ended. Returns whether that brought a deadline into being.
    pub fn leave(&mut self, now: Time, grant: &Grant) -> bool {
        let was_last = self.union.leave(grant);
        // The listen outlives its last client by the whole linger, whoever left before.
        if was_last && (self.shrink_at.is_none() || !self.union.is_wanted_at_all()) {
            self.shrink_at = Some(now + plan::LINGER);
            return true;
        }
        false
    }

    /// Whether every key of a grant is still served. A stream checks this once it can be reached by [`Action::End`].
    pub fn upholds(&self, grant: &Grant) -> bool {
        self.union.upholds(grant)
    }

    /// Names this moment. No earlier [`Action::End`] concerns a grant that is made after it.
    pub fn serial(&mut self) -> u64 {
        self.union.next_serial()
    }

    /// Applies a new policy. Listens older than the new age are renewed.
    pub fn set_policy(&mut self, now: Time, policy: Policy) {
        if policy.max_listen_age < self.policy.max_listen_age {
            self.renew_by(now + policy.max_listen_age);
        }
        self.policy = policy;
    }

    /// Refuses every waiting client.
    pub fn deny_all(&mut self, denial: &Denial<R>) {
        for ticket in self.union.tickets() {
            self.deny(ticket, denial.clone());
        }
    }

    /// Ends every stream and listen, and refuses every waiting client.
    pub fn end_all(&mut self, reason: Reason, denial: Denial<R>) {
        self.deny_all(&denial);
        let held = self.union.clear();
        self.end(held, Ending::Shed(reason));
        let closed = std::mem::take(&mut self.listens).into_keys();
        self.actions.extend(closed.map(Action::Close));
        self.search = LazySearch::default();
        self.repair_at = None;
    }

    /// Acts on every deadline that has passed, and opens the listens that are called for.
    pub fn tick(&mut self, now: Time) {
        self.ticked_at = now;
        self.expire_listens(now);
        while let Some(ticket) = self.union.overdue_ticket(now) {
            let refusal = self
                .last_failure
                .as_deref()
                .and_then(|(_, refusal)| refusal.clone());
            self.deny(ticket, refusal.map_or(Denial::Timeout, Denial::Refused));
        }
        self.union.forget_declined(now);
        self.give_up_if_refused_too_long(now);
        for change in self.damper.release(now, now) {
            self.pass_through_window(now, change);
        }
        if self.window.ends_at().is_some_and(|end| end <= now) {
            let released = self.window.release(now, self.policy.merge_window);
            self.actions
                .extend(released.into_iter().map(Action::Publish));
        }
        self.plan(now);
        self.union.shrink();
        if !self.union.has_stale_keys() {
            self.gap_since = None;
        }
    }

    /// When [`Supervisor::tick`] next has work to do, if nothing else happens.
    pub fn next_deadline(&self) -> Option<Time> {
        let listens = self
            .listens
            .values()
            .flat_map(|listen| listen.deadlines(self.keep_alive));
        let is_busy = !self.union.is_empty();
        let planning = [
            self.retry_at,
            self.make_way_at,
            self.fold_at,
            self.search.size_forgotten_at(),
        ]
        .into_iter()
        .filter(|_| is_busy);
        let others = [
            self.union.next_deadline(),
            self.window.ends_at(),
            self.damper.next_deadline(),
            self.shrink_at,
            self.repair_at,
            self.give_up_at(),
        ];
        // A deadline that a tick has passed is waiting for something else, such as a backoff or an ack.
        listens
            .chain(planning)
            .chain(others.into_iter().flatten())
            .filter(|at| *at > self.ticked_at)
            .min()
    }

    pub fn next_action(&mut self) -> Option<Action<R>> {
        let action = self.actions.pop_front();
        if action.is_none() {
            self.actions = VecDeque::new();
        }
        action
    }

    /// Whether the scope holds nothing, and can be dropped.
    pub fn is_idle(&self) -> bool {
        self.union.is_empty() && self.listens.is_empty() && self.actions.is_empty()
    }

    /// When the oldest gap that is still open began.
    pub fn gap_since(&self) -> Option<Time> {
        self.gap_since.into_iter().chain(self.deaf_since()).min()
    }

    /// The keys of the union, each with the number of streams that hold it.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = (&Key, u32)> {
        self.union.keys()
    }

    /// Whether some stream holds the key.
    pub fn is_held(&self, key: &Key) -> bool {
        self.union.is_held(key)
    }

    fn deny(&mut self, ticket: Ticket, denial: Denial<R>) {
        self.cancel(self.ticked_at, ticket);
        self.actions.push_back(Action::Deny(ticket, denial));
    }

    fn end(&mut self, keys: Vec<Key>, ending: Ending<R>) {
        if !keys.is_empty() {
            // What is held back must reach streams before their ending does.
            let damped = self.damper.release(self.ticked_at, Time::MAX);
            self.actions.extend(damped.into_iter().map(Action::Publish));
            let released = self.window.release(self.ticked_at, Duration::ZERO);
            self.window = Window::default();
            self.actions
                .extend(released.into_iter().map(Action::Publish));
            self.actions.push_back(Action::End(keys, ending));
        }
    }
}
