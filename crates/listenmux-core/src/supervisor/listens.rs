//! The life of one listen: opened, acknowledged, handed over or lost.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use indexmap::IndexSet;
use listenmux_wire::Key;

use super::hand_over::{OVERLAP, SHORTEST_OVERLAP};
use super::listen_state::{Listen, Phase};
use super::union::{Cover, DECLINE_MEMORY};
use super::{Action, Cause, Ending, Failure, ListenId, RETRY_FOR_JOINERS, Supervisor};
use crate::listen::Honoured;
use crate::liveness::Liveness;
use crate::shed::Reason;
use crate::{Change, Retry, Time, jittered};

/// A listen that dies younger than this does not reset the backoff.
const FLAP: Duration = Duration::from_millis(500);
/// Flapping backs off to between 3 and 7 s: the upstream is there, so it is worth trying.
const MAX_FLAPS: u32 = 5;
/// More keys than this that nobody wants at their ack are dropped at once, as those of a large filter are when it leaves.
const MAX_LINGERING: usize = 1_000;

impl Listen {
    fn is_opening(&self) -> bool {
        matches!(self.phase, Phase::Opening { .. })
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Live { .. })
    }

    pub(super) fn deadlines(&self, keep_alive: Option<Duration>) -> impl Iterator<Item = Time> {
        let deadlines = match self.phase {
            Phase::Opening { deadline, .. } => [Some(deadline), None],
            Phase::Live { renew_at } => [Some(renew_at), self.silent_at(keep_alive)],
            Phase::Retiring(_) => {
                [OVERLAP, SHORTEST_OVERLAP].map(|overlap| self.stage_ends_at(overlap, keep_alive))
            }
        };
        deadlines.into_iter().flatten()
    }

    fn silent_at(&self, keep_alive: Option<Duration>) -> Option<Time> {
        self.liveness
            .silent_at(keep_alive)
            .filter(|_| self.is_live())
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
            liveness: Liveness::new(now, None),
            has_forgotten_keys: false,
            debts: BTreeMap::new(),
        };
        self.listens.insert(id, listen);
        id
    }

    /// The upstream acknowledged a listen, perhaps only a piece of it. The rest is asked for again at once.
    pub fn acked(&mut self, now: Time, id: ListenId, honoured: &Honoured) {
        let Some(listen) = self.listens.get_mut(&id) else {
            return;
        };
        let Phase::Opening { is_growth, .. } = listen.phase else {
            return;
        };
        let deferred: HashSet<&Key> = honoured.deferred.keys().iter().collect();
        let (rest, asked): (Vec<Key>, Vec<Key>) = listen
            .keys
            .iter()
            .cloned()
            .partition(|key| deferred.contains(key));
        if asked.is_empty() && !rest.is_empty() {
            return self.failed(now, id, Failure::Unreachable, None);
        }
        self.union.set_claimed(&rest, false);

        listen.liveness = Liveness::new(now, honoured.continuity);
        let honoured: IndexSet<&Key> = honoured.keys.keys().iter().collect();
        listen.keys = asked.iter().cloned().collect();
        listen.keys.retain(|key| honoured.contains(key));
        listen.weight = listen.keys.iter().map(Key::weight).sum();
        listen.covering = listen.keys.len();
        listen.phase = Phase::Live {
            renew_at: now + jittered(self.policy.max_listen_age, &mut self.rng),
        };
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
        for (ticket, grant) in self.union.grant_ready() {
            self.actions.push_back(Action::Grant(ticket, grant));
        }

        if asked.is_empty() {
            self.search.probe_passed();
        } else {
            self.retry = None;
            self.last_failure = None;
            if !self.union.has_stale_keys() {
                self.refusing_since = None;
            }
        }
        if is_growth {
            self.fold_at = now + super::plan::QUIET;
        }
        // Keys may have lost their clients while the listen was being opened.
        let is_unwanted = |key: &&Key| honoured.contains(key) && !self.union.is_wanted(key);
        match asked.iter().filter(is_unwanted).count() {
            0 => {}
            1..=MAX_LINGERING => _ = self.shrink_at.get_or_insert(now + super::plan::LINGER),
            _ => self.stop_lingering(now),
        }
    }

    /// An acknowledged listen ended.
    pub fn lost(&mut self, now: Time, id: ListenId, cause: Cause) {
        let Some(listen) = self.listens.get(&id).filter(|listen| !listen.is_opening()) else {
            return;
        };
        let is_live = listen.is_live();
        let age = now.saturating_sub(listen.liveness.acked_at);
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
            self.retry = Some(Retry::new(first, self.rng.u64(..)).into());
            self.back_off(now, None);
        }
    }

    /// The server's address changed, so no listen can be trusted.
    pub fn moved(&mut self, now: Time) {
        for id in self.listen_ids(Listen::is_opening) {
            let keys = self.abandon(id);
            self.union.set_claimed(&keys, false);
        }
        self.abandon_search();
        for id in self.listen_ids(|_| true) {
            self.drop_with_gap(now, id, Cause::Reconfigured);
        }
        self.union.forget_declined(Time::MAX);
        self.retry = None;
        self.retry_at = now;
        self.keep_alive = None;
        self.refusing_since = None;
        self.last_failure = None;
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
        let rhythm = self.keep_alive;
        let is_silent = |listen: &Listen| listen.silent_at(rhythm).is_some_and(|at| at <= now);
        if self.listens.values().any(is_silent) {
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
        self.advance_hand_overs(now, OVERLAP);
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
            for key in keys {
                self.actions.push_back(Action::Publish(Change::bare(key)));
            }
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
            self.retire(now, id);
        }
    }

    pub(super) fn close(&mut self, id: ListenId) -> Option<Listen> {
        self.actions.push_back(Action::Close(id));
        let mut listen = self.listens.remove(&id)?;
        self.settle_debts(std::mem::take(&mut listen.debts));
        Some(listen)
    }

    /// Closes a listen that was being opened, and returns its keys, still claimed.
    pub(super) fn abandon(&mut self, id: ListenId) -> Vec<Key> {
        self.close(id)
            .map(|listen| listen.keys.into_iter().collect())
            .unwrap_or_default()
    }

    pub(super) fn back_off(&mut self, now: Time, refusal: Option<R>) {
        if self.retry_at <= now {
            let anew = || Retry::new(Retry::AFTER_FAILURE, self.rng.u64(..)).into();
            let mut delay = self.retry.get_or_insert_with(anew).next_delay();
            if self.union.has_waiters() {
                delay = delay.min(RETRY_FOR_JOINERS);
            }
            self.retry_at = now + delay;
        }
        self.last_failure = Some(Box::new((now, refusal)));
    }

    pub(super) fn listen_ids(&self, pick: impl Fn(&Listen) -> bool) -> Vec<ListenId> {
        self.listens
            .iter()
            .filter(|(_, listen)| pick(listen))
            .map(|(id, _)| *id)
            .collect()
    }
}
