//! Which listens to open next.
//!
//! New keys go on a small extra listen. Listens of like size are merged, so a key is named upstream a logarithmic
//! number of times. After a quiet moment all are folded into one.

use std::time::Duration;

use listenmux_wire::Key;

use super::hand_over::SHORTEST_OVERLAP;
use super::listen_state::{Listen, Phase};
use super::union::Cover;
use super::{ListenId, MAX_LISTENS, Supervisor};
use crate::Time;

/// How long keys stay covered after their last client, in case it comes back.
pub(super) const LINGER: Duration = Duration::from_secs(5);
/// How long without growth before the listens are folded.
pub(super) const QUIET: Duration = Duration::from_secs(2);
/// How many listens of like size make a merge.
const FAN_IN: usize = 4;
/// How many listens for new keys may await their ack. Keys that arrive meanwhile make the next batch.
const MAX_GROWING: usize = 2;
/// Places that growth leaves free, so that merges can always make room.
const RESERVED_FOR_MERGES: usize = 4;

impl<R: Clone> Supervisor<R> {
    pub(super) fn plan(&mut self, now: Time) {
        if self.shrink_at.take_if(|at| *at <= now).is_some() {
            self.shrink(now);
        }
        if now < self.retry_at {
            return;
        }
        if self.search.wants_probe() && self.make_room(now, 0) {
            let probe = self.open(now, Vec::new(), false);
            self.search.probing(probe);
        }
        while self.may_grow() && self.make_room(now, RESERVED_FOR_MERGES) {
            let keys = self
                .next_suspects(now)
                .unwrap_or_else(|| self.union.claim_needy(self.search.max_weight(now)));
            if !keys.is_empty() {
                self.open(now, keys, true);
            }
        }
        if self.search.is_on() {
            let is_growing = self.is_growing();
            self.search.finish_if_done(now, is_growing);
        }
        // A merge during a search would put the suspects back together.
        while let Some(merge) = self
            .next_merge(now)
            .filter(|merge| !self.search.forbids(self.weight_of(merge)))
        {
            if !self.make_room(now, 0) {
                break;
            }
            self.merge(now, &merge);
        }
    }

    fn may_grow(&self) -> bool {
        let has_keys = self.search.has_suspects() || self.union.has_needy_keys();
        let growing = self.listens.values().filter(|listen| listen.is_growing());
        has_keys && growing.count() < MAX_GROWING
    }

    fn make_room(&mut self, now: Time, reserved: usize) -> bool {
        let has_room = |supervisor: &Self| supervisor.listens.len() + reserved < MAX_LISTENS;
        if !has_room(self) {
            self.advance_hand_overs(now, SHORTEST_OVERLAP);
        }
        has_room(self) || (self.make_way(now) && has_room(self))
    }

    fn is_growing(&self) -> bool {
        self.listens.values().any(|listen| listen.is_growing())
    }

    /// Live listens that no hand-over is under way for, lightest first.
    fn settled(&self) -> Vec<(ListenId, &Listen)> {
        let listens = self.listens.iter().map(|(id, listen)| (*id, listen));
        let mut settled = Vec::from_iter(listens);
        settled.retain(|(id, listen)| listen.is_live() && !self.union.is_handing_over(*id));
        settled.sort_by_key(|(_, listen)| listen.weight);
        settled
    }

    fn weight_of(&self, ids: &[ListenId]) -> usize {
        ids.iter()
            .filter_map(|id| self.listens.get(id))
            .map(|listen| listen.weight)
            .sum()
    }

    /// The next listens to replace with one: for a renewal, a fold or a merge of like sizes.
    fn next_merge(&self, now: Time) -> Option<Vec<ListenId>> {
        let settled = self.settled();
        let max_weight = self.search.max_weight(now);
        let pack = |listens: &mut dyn Iterator<Item = &(ListenId, &Listen)>| {
            let mut weight = 0;
            let fitting = listens.enumerate().take_while(|(position, (_, listen))| {
                weight += listen.weight;
                *position == 0 || weight <= max_weight
            });
            fitting.map(|(_, (id, _))| *id).collect::<Vec<_>>()
        };
        if let Some(due) = settled.iter().find(|(_, listen)| listen.is_due(now)) {
            return Some(pack(
                &mut std::iter::once(due).chain(settled.iter().filter(|other| other.0 != due.0)),
            ));
        }
        let is_quiet = now >= self.fold_at && !self.is_growing();
        let size_class = |listen: &Listen| {
            if is_quiet {
                0
            } else {
                listen.weight.max(1).ilog(FAN_IN)
            }
        };
        settled
            .chunk_by(|(_, a), (_, b)| size_class(a) == size_class(b))
            .filter(|class| is_quiet || class.len() >= FAN_IN)
            .map(|class| pack(&mut class.iter()))
            .find(|merge| merge.len() > 1)
    }

    /// Opens one listen for the keys of `ids` that are still wanted.
    fn merge(&mut self, now: Time, ids: &[ListenId]) {
        let keys: Vec<Key> = ids.iter().flat_map(|&id| self.shed_unwanted(id)).collect();
        if !keys.is_empty() {
            self.open(now, keys, false);
        }
    }

    /// Releases listens that nobody needs, and renews early those that are a quarter dead weight.
    fn shrink(&mut self, now: Time) {
        // A search that waits out a backoff would keep its keys claimed, and their listens open, for nobody.
        if (self.search.wants_probe() || self.search.has_suspects())
            && !self.union.is_wanted_at_all()
        {
            self.abandon_search();
        }
        self.shrink_hand_overs();
        for id in self.listen_ids(Listen::is_live) {
            let keys = self.covered_by(id);
            let unwanted = keys.iter().filter(|key| !self.union.is_wanted(key)).count();
            if unwanted * 4 < keys.len() {
                continue;
            }
            if self.union.is_handing_over(id) {
                self.shrink_at = Some(now + LINGER);
            } else if unwanted == keys.len() {
                self.shed_unwanted(id);
            } else if let Some(listen) = self.listens.get_mut(&id) {
                listen.phase = Phase::Live { renew_at: now };
            }
        }
    }

    /// Takes a listen's unwanted keys out of the union, closes it if those were all, and returns the others.
    fn shed_unwanted(&mut self, id: ListenId) -> Vec<Key> {
        let (wanted, unwanted): (Vec<_>, Vec<_>) = self
            .covered_by(id)
            .into_iter()
            .partition(|key| self.union.is_wanted(key));
        unwanted
            .iter()
            .for_each(|key| self.union.set_cover(key, Cover::None));
        match self.listens.get_mut(&id) {
            // Keys that have just moved to another listen still need their overlap.
            Some(listen) if wanted.is_empty() && listen.keys.len() > unwanted.len() => {
                self.retire(self.ticked_at, id)
            }
            Some(_) if wanted.is_empty() => _ = self.close(id),
            Some(listen) => listen.covering = wanted.len(),
            None => {}
        }
        wanted
    }

    pub(super) fn covered_by(&self, id: ListenId) -> Vec<Key> {
        let keys = self
            .listens
            .get(&id)
            .into_iter()
            .flat_map(|listen| &listen.keys);
        keys.filter(|key| self.union.cover(key) == Some(Cover::Live(id)))
            .cloned()
            .collect()
    }
}

impl Listen {
    fn is_growing(&self) -> bool {
        matches!(self.phase, Phase::Opening { is_growth, .. } if is_growth)
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        matches!(self.phase, Phase::Live { renew_at } if renew_at <= now)
    }
}
