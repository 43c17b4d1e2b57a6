//! The life of one listen: opened, acknowledged, handed over or lost.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use indexmap::IndexSet;
use listenmux_wire::{Filter, Key};

use super::parts::Debt;
use super::union::Cover;
use super::{Action, Cause, Ending, Failure, ListenId, RETRY_FOR_JOINERS, Supervisor};
use crate::listen::{Honoured, PartId};
use crate::liveness::Liveness;
use crate::shed::Reason;
use crate::{Change, Retry, Time, jittered};

/// How long the old listen of a hand-over is still read.
pub const OVERLAP: Duration = Duration::from_secs(1);
/// The overlap when growth needs the old listen's place.
pub const SHORTEST_OVERLAP: Duration = Duration::from_millis(150);
/// The overlap of an old listen that stays busy. Dropping it then is a gap.
const LONGEST_OVERLAP: Duration = Duration::from_millis(2_500);
/// A listen that brought data more recently than this may have more on the way.
const BUSY: Duration = Duration::from_millis(150);
/// How long "not honoured" is remembered, which spares the upstream a listen for each client that asks.
pub(super) const DECLINE_MEMORY: Duration = Duration::from_secs(5);
/// A listen that dies younger than this does not reset the backoff.
const FLAP: Duration = Duration::from_millis(500);
/// Flapping backs off to between 3 and 7 s: the upstream is there, so it is worth trying.
const MAX_FLAPS: u32 = 5;

#[derive(Debug)]
pub(super) struct Listen {
    /// The keys asked for, and after the ack those honoured.
    pub(super) keys: IndexSet<Key>,
    pub(super) weight: usize,
    pub(super) phase: Phase,
    /// How many keys have this listen as their cover.
    pub(super) covering: usize,
    pub(super) liveness: Liveness,
    pub(super) busy_at: Option<Time>,
    pub(super) is_mid_event: bool,
    /// One for each part that the listen has to do without.
    pub(super) debts: BTreeMap<PartId, Debt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Opening { deadline: Time, is_growth: bool },
    Live { renew_at: Time },
    Retiring { since: Time },
}

impl Listen {
    pub(super) fn deadlines(&self, keep_alive: Option<Duration>) -> impl Iterator<Item = Time> {
        let own = match self.phase {
            Phase::Opening { deadline, .. } => [Some(deadline), None],
            Phase::Live { renew_at } => [Some(renew_at), None],
            Phase::Retiring { since } => [
                self.drop_at(since, OVERLAP),
                self.drop_at(since, SHORTEST_OVERLAP),
            ]
            .map(Some),
        };
        own.into_iter().flatten().chain(self.silent_at(keep_alive))
    }

    /// When a retiring listen has had its overlap and is quiet, or has had the longest overlap.
    pub(super) fn drop_at(&self, since: Time, overlap: Duration) -> Time {
        self.quiet_at()
            .max(since + overlap)
            .min(since + LONGEST_OVERLAP)
    }

    fn quiet_at(&self) -> Time {
        if self.is_mid_event {
            Time::MAX
        } else {
            self.busy_at.map_or(Time::ZERO, |at| at + BUSY)
        }
    }

    fn silent_at(&self, keep_alive: Option<Duration>) -> Option<Time> {
        match self.phase {
            Phase::Opening { .. } => None,
            _ => self.liveness.silent_at(keep_alive),
        }
    }
}

impl<R: Clone> Supervisor<R> {
    pub(super) fn open(&mut self, now: Time, keys: Vec<Key>, is_growth: bool) -> ListenId {
        let id = self.next_listen;
        self.next_listen += 1;
        self.union.set_claimed(&keys, true);
        self.actions
            .push_back(Action::Open(id, keys.iter().cloned().collect()));
        let listen = Listen {
            weight: keys.iter().map(Key::weight).sum(),
            keys: keys.into_iter().collect(),
            phase: Phase::Opening {
                deadline: now + self.policy.ack_timeout,
                is_growth,
            },
            covering: 0,
            liveness: Liveness::new(now),
            busy_at: None,
            is_mid_event: false,
            debts: BTreeMap::new(),
        };
        self.listens.insert(id, Box::new(listen));
        id
    }

    /// The upstream acknowledged a listen, perhaps only a piece of it. The rest is asked for again at once.
    pub fn acked_piece(&mut self, now: Time, id: ListenId, honoured: &Honoured) {
        let is_opening = |listen: &&mut Box<Listen>| matches!(listen.phase, Phase::Opening { .. });
        let Some(listen) = self.listens.get_mut(&id).filter(is_opening) else {
            return;
        };
        let deferred: HashSet<&Key> = honoured.deferred.keys().iter().collect();
        let (rest, piece): (Vec<Key>, Vec<Key>) = listen
            .keys
            .iter()
            .cloned()
            .partition(|key| deferred.contains(key));
        if piece.is_empty() && !rest.is_empty() {
            return self.failed(now, id, Failure::Unreachable, None);
        }
        listen.keys = piece.into_iter().collect();
        self.union.set_claimed(&rest, false);
        self.acked(now, id, &honoured.keys);
    }

    /// The upstream acknowledged a listen.
    pub fn acked(&mut self, now: Time, id: ListenId, honoured: &Filter) {
        let Some(listen) = self.listens.get_mut(&id) else {
            return;
        };
        let Phase::Opening { is_growth, .. } = listen.phase else {
            return;
        };
        let honoured: IndexSet<&Key> = honoured.keys().iter().collect();
        let asked: Vec<Key> = listen.keys.iter().cloned().collect();
        listen.keys.retain(|key| honoured.contains(key));
        listen.weight = listen.keys.iter().map(Key::weight).sum();
        listen.covering = listen.keys.len();
        listen.phase = Phase::Live {
            renew_at: now + jittered(self.policy.max_listen_age, &mut self.rng),
        };
        listen.liveness = Liveness::new(now);
        if listen.covering == 0 {
            self.close(id);
        }

        let (mut stale, mut narrowed) = (Vec::new(), Vec::new());
        for key in &asked {
            let before = self.union.cover(key);
            if honoured.contains(key) {
                stale.extend(self.union.is_stale(key).then(|| key.clone()));
                self.union.set_cover(key, Cover::Live(id));
            } else if self.union.decline(key, now + DECLINE_MEMORY) {
                narrowed.push(key.clone());
            }
            self.uncount(now, before);
        }
        self.union.set_claimed(&asked, false);
        self.repair(stale);
        self.end(narrowed, Ending::Shed(Reason::Narrowed));
        self.actions.extend(
            self.union
                .grant_ready()
                .into_iter()
                .map(|(ticket, grant)| Action::Grant(ticket, grant)),
        );

        if asked.is_empty() {
            self.search.probe_passed();
        } else {
            self.retry = Retry::new(Retry::AFTER_FAILURE, self.rng.u64(..));
            self.last_failure = None;
            if !self.union.has_stale_keys() {
                self.refusing_since = None;
            }
        }
        if is_growth {
            self.fold_at = now + super::plan::QUIET;
        }
        // Keys may have lost their clients while the listen was being opened.
        if asked
            .iter()
            .any(|key| honoured.contains(key) && !self.union.is_wanted(key))
        {
            self.shrink_at.get_or_insert(now + super::plan::LINGER);
        }
    }

    /// An acknowledged listen ended.
    pub fn lost(&mut self, now: Time, id: ListenId, cause: Cause) {
        let Some(listen) = self
            .listens
            .get(&id)
            .filter(|listen| !matches!(listen.phase, Phase::Opening { .. }))
        else {
            return;
        };
        let (is_live, age) = (
            matches!(listen.phase, Phase::Live { .. }),
            now.saturating_sub(listen.liveness.acked_at),
        );
        self.drop_with_gap(now, id, cause);
        // Listens that die together count as one failure.
        if is_live && self.retry_at <= now {
            self.flaps = if age < FLAP {
                (self.flaps + 1).min(MAX_FLAPS + 1)
            } else {
                0
            };
            let flapping = Retry::AFTER_FAILURE * (1 << self.flaps.saturating_sub(1));
            let first = if cause == Cause::Ended {
                flapping.max(Retry::AFTER_CLEAN_END)
            } else {
                flapping
            };
            self.retry = Retry::new(first, self.rng.u64(..));
            self.back_off(now, None);
        }
    }

    /// The server's address changed, so no listen can be trusted.
    pub fn moved(&mut self, now: Time) {
        for id in self.listen_ids(|listen| matches!(listen.phase, Phase::Opening { .. })) {
            let keys = self.abandon(id);
            self.union.set_claimed(&keys, false);
        }
        self.abandon_search();
        for id in self.listen_ids(|_| true) {
            self.drop_with_gap(now, id, Cause::Reconfigured);
        }
        self.union.forget_declined(Time::MAX);
        self.retry = Retry::new(Retry::AFTER_FAILURE, self.rng.u64(..));
        (
            self.retry_at,
            self.keep_alive,
            self.refusing_since,
            self.last_failure,
        ) = (now, None, None, None);
    }

    /// Renews every listen by `deadline` at the latest.
    pub fn renew_by(&mut self, deadline: Time) {
        for listen in self.listens.values_mut() {
            if let Phase::Live { renew_at } = &mut listen.phase {
                *renew_at = deadline.min(*renew_at);
            }
        }
    }

    pub(super) fn expire_listens(&mut self, now: Time) {
        if self.listens.values().any(|listen| {
            listen
                .silent_at(self.keep_alive)
                .is_some_and(|at| at <= now)
        }) {
            // A new version of the server may have another rhythm, or none. Without one, no listen can be vouched for.
            self.keep_alive = None;
            self.listen_ids(|_| true)
                .into_iter()
                .for_each(|id| self.lost(now, id, Cause::Silent));
        }
        for id in self.listen_ids(
            |listen| matches!(listen.phase, Phase::Opening { deadline, .. } if deadline <= now),
        ) {
            self.failed(now, id, Failure::Unreachable, None);
        }
        while self.drop_retired(now, OVERLAP) {}
    }

    /// Drops one old listen that has had `overlap`, if there is one.
    pub(super) fn drop_retired(&mut self, now: Time, overlap: Duration) -> bool {
        let is_done = |listen: &Listen| matches!(listen.phase, Phase::Retiring { since } if listen.drop_at(since, overlap) <= now);
        match self.listens.iter().find(|(_, listen)| is_done(listen)) {
            Some((&id, listen)) if listen.quiet_at() > now => {
                self.drop_with_gap(now, id, Cause::HandOver)
            }
            Some((&id, _)) => _ = self.close(id),
            None => return false,
        }
        true
    }

    /// Closes a listen that may have had changes on the way.
    pub(super) fn drop_with_gap(&mut self, now: Time, id: ListenId, cause: Cause) {
        let Some(listen) = self.close(id) else { return };
        let (mut covered_elsewhere, mut is_gap) = (Vec::new(), false);
        for key in listen.keys {
            is_gap |= self.union.is_held(&key);
            match self.union.cover(&key) {
                Some(Cover::Live(cover)) if cover == id => self.union.set_cover(&key, Cover::None),
                Some(Cover::Live(_)) if self.union.is_held(&key) => covered_elsewhere.push(key),
                _ => self.union.mark_changed(&key),
            }
        }
        self.mark_gap();
        if is_gap {
            self.actions.push_back(Action::Gap(cause));
        }
        if self.union.has_stale_keys() {
            self.gap_since.get_or_insert(now);
        }
        self.repair(covered_elsewhere);
    }

    fn repair(&mut self, keys: Vec<Key>) {
        if !keys.is_empty() {
            self.mark_gap();
        }
        self.notify_of_repair(keys);
    }

    pub(super) fn notify_of_repair(&mut self, keys: Vec<Key>) {
        if !keys.is_empty() {
            self.actions.push_back(Action::Repaired(keys.len()));
            self.actions.extend(
                keys.into_iter()
                    .map(|key| Action::Publish(Change::bare(key))),
            );
        }
    }

    /// One key less has `cover`. A listen that covers nothing any more retires.
    pub(super) fn uncount(&mut self, now: Time, cover: Option<Cover>) {
        let Some(Cover::Live(id)) = cover else { return };
        let Some(listen) = self.listens.get_mut(&id) else {
            return;
        };
        listen.covering -= 1;
        if listen.covering == 0 {
            listen.phase = Phase::Retiring { since: now };
        }
    }

    pub(super) fn close(&mut self, id: ListenId) -> Option<Listen> {
        self.actions.push_back(Action::Close(id));
        let mut listen = self.listens.remove(&id)?;
        self.settle_debts(&mut listen);
        Some(*listen)
    }

    /// Closes a listen that was being opened, and returns its keys, still claimed.
    pub(super) fn abandon(&mut self, id: ListenId) -> Vec<Key> {
        self.close(id)
            .map(|listen| listen.keys.into_iter().collect())
            .unwrap_or_default()
    }

    pub(super) fn back_off(&mut self, now: Time, refusal: Option<R>) {
        if self.retry_at <= now {
            let delay = self.retry.next_delay();
            self.retry_at = now
                + if self.union.has_waiters() {
                    delay.min(RETRY_FOR_JOINERS)
                } else {
                    delay
                };
        }
        self.last_failure = Some((now, refusal));
    }

    pub(super) fn listen_ids(&self, pick: impl Fn(&Listen) -> bool) -> Vec<ListenId> {
        self.listens
            .iter()
            .filter(|(_, listen)| pick(listen))
            .map(|(id, _)| *id)
            .collect()
    }
}
