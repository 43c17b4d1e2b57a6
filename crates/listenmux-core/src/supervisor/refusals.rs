//! What to do when a listen is not acknowledged.
//!
//! A rejection may be about one key, about the filter's size, or about any listen at all. A probe with an empty
//! filter rules out the last, and halving the filter finds the first. A timeout is searched in the same way, so that
//! a union which the server cannot acknowledge in time is covered in pieces.

use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::time::Duration;

use listenmux_wire::Key;

use super::listen_state::Phase;
use super::union::Cover;
use super::{Cause, Denial, Ending, Failure, ListenId, MAX_LISTEN_BYTES, Supervisor, Ticket, plan};
use crate::Time;
use crate::shed::Reason;

/// How long an upstream may answer but refuse, before the streams that depend on it are ended.
const PATIENCE: Duration = Duration::from_secs(300);
/// How long a size that the upstream rejected is avoided. It may have been a passing fault.
const SIZE_MEMORY: Duration = Duration::from_secs(60);

/// A [`Search`] that takes one word until it is first changed, since most scopes never have one.
#[derive(Debug, Default)]
pub(super) struct LazySearch(Option<Box<Search>>);

impl Deref for LazySearch {
    type Target = Search;

    fn deref(&self) -> &Search {
        static NONE: LazyLock<Search> = LazyLock::new(Search::default);
        self.0.as_deref().unwrap_or(&NONE)
    }
}

impl DerefMut for LazySearch {
    fn deref_mut(&mut self) -> &mut Search {
        self.0.get_or_insert_default()
    }
}

#[derive(Debug, Default)]
pub(super) struct Search {
    stage: Stage,
    /// Batches of claimed keys, each to be tried on a listen of its own.
    suspects: Vec<Vec<Key>>,
    lightest_rejected: usize,
    /// Whether a suspect was convicted or left, which would explain the rejection.
    is_explained: bool,
    size_limit: Option<(usize, Time)>,
    /// Until then, a rejection that nothing explains is the second. One alone may be a passing fault, and a small
    /// size limit leaves no room for a large union.
    suspects_size_until: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Off,
    WantsProbe,
    Probing(ListenId),
    Halving,
}

impl Search {
    pub(super) fn is_on(&self) -> bool {
        self.stage != Stage::Off
    }

    /// Takes up keys that were not acknowledged together.
    fn begin(&mut self, keys: &[Key]) {
        let weight = keys.iter().map(Key::weight).sum::<usize>();
        if !self.is_on() {
            self.stage = Stage::WantsProbe;
            self.lightest_rejected = weight;
            self.is_explained = false;
        }
        self.lightest_rejected = self.lightest_rejected.min(weight);
    }

    fn halve(&mut self, keys: &[Key]) {
        let half = keys.len().div_ceil(2).max(1);
        self.suspects.extend(keys.chunks(half).map(<[Key]>::to_vec));
    }

    pub(super) fn wants_probe(&self) -> bool {
        self.stage == Stage::WantsProbe
    }

    pub(super) fn probing(&mut self, probe: ListenId) {
        self.stage = Stage::Probing(probe);
    }

    pub(super) fn probe_passed(&mut self) {
        self.stage = Stage::Halving;
    }

    pub(super) fn has_suspects(&self) -> bool {
        self.stage == Stage::Halving && !self.suspects.is_empty()
    }

    pub(super) fn forbids(&self, weight: usize) -> bool {
        self.is_on() && !self.is_explained && weight >= self.lightest_rejected
    }

    pub(super) fn max_weight(&self, now: Time) -> usize {
        self.size_limit
            .filter(|(_, until)| now < *until)
            .map_or(MAX_LISTEN_BYTES, |(weight, _)| weight)
    }

    pub(super) fn size_forgotten_at(&self) -> Time {
        self.size_limit.map_or(Time::ZERO, |(_, until)| until)
    }

    pub(super) fn finish_if_done(&mut self, now: Time, is_growing: bool) {
        if self.stage == Stage::Halving && self.suspects.is_empty() && !is_growing {
            self.stage = Stage::Off;
            if !self.is_explained
                && now < std::mem::replace(&mut self.suspects_size_until, now + 2 * SIZE_MEMORY)
            {
                self.size_limit = Some((self.lightest_rejected * 3 / 4, now + SIZE_MEMORY));
            }
        }
    }
}

impl<R: Clone> Supervisor<R> {
    /// A listen was not acknowledged. `refusal` is what a client should be told, if the upstream said anything.
    pub fn failed(&mut self, now: Time, id: ListenId, failure: Failure, refusal: Option<R>) {
        let Some(Phase::Opening { deadline, .. }) =
            self.listens.get(&id).map(|listen| listen.phase)
        else {
            return;
        };
        let is_timeout = failure == Failure::Unreachable && deadline <= now;
        let mut keys = self.abandon(id);
        let is_probe = self.search.stage == Stage::Probing(id);
        if is_probe {
            keys = self.search.suspects.concat();
            self.abandon_search();
        }
        self.shrink_at.get_or_insert(now + plan::LINGER);
        match (failure, refusal) {
            (Failure::Forbidden | Failure::Rejected, Some(refusal)) if !is_probe => {
                self.rejected(now, keys, refusal)
            }
            (Failure::Unauthorized | Failure::Forbidden, Some(refusal))
                if self.policy.forwards_credential =>
            {
                self.end_all(Reason::CredentialRejected, Denial::Refused(refusal.clone()));
                self.back_off(now, Some(refusal));
            }
            _ if is_timeout && !is_probe && keys.len() > 1 => self.too_slow(now, &keys),
            (Failure::Unreachable, refusal) | (_, refusal @ None) => {
                self.unreachable(now, &keys, refusal)
            }
            (failure, Some(refusal)) => {
                // The server may be at its cap, and listens that only await proof count towards that.
                if failure == Failure::Busy {
                    self.stop_awaiting_proofs(now);
                }
                // During a gap, a busy answer is most likely a load balancer in front of a restart.
                if failure != Failure::Busy || !self.union.has_stale_keys() {
                    self.refuse_waiters(&keys, &refusal);
                }
                self.union.set_claimed(&keys, false);
                self.note_refusal(now, &keys);
                self.back_off(now, Some(refusal));
            }
        }
    }

    fn unreachable(&mut self, now: Time, keys: &[Key], refusal: Option<R>) {
        self.union.set_claimed(keys, false);
        // A server that is shutting down may be waiting for these very listens to go.
        for id in self.listen_ids(|listen| listen.is_due(now)) {
            if !self.union.is_handing_over(id) {
                self.drop_with_gap(now, id, Cause::Unreachable);
            }
        }
        (self.flaps, self.refusing_since) = (0, None);
        self.back_off(now, refusal);
    }

    /// Each timeout is followed by a probe, or a server that has hung would have the union cut into single keys.
    fn too_slow(&mut self, now: Time, keys: &[Key]) {
        self.note_refusal(now, keys);
        self.search.begin(keys);
        self.search.halve(keys);
        if self.search.stage == Stage::Halving {
            self.search.stage = Stage::WantsProbe;
        }
    }

    fn rejected(&mut self, now: Time, keys: Vec<Key>, refusal: R) {
        self.note_refusal(now, &keys);
        if let Some(ticket) = self.sole_client(&keys) {
            self.deny(ticket, Denial::Refused(refusal));
            self.union.set_claimed(&keys, false);
            self.search.is_explained = true;
            return;
        }
        self.search.begin(&keys);
        match keys.as_slice() {
            [key] if self.search.stage == Stage::Halving => self.convict(now, key, refusal),
            _ => self.search.halve(&keys),
        }
    }

    /// The one waiting client that all of `keys` were asked for, if there is no other.
    fn sole_client(&self, keys: &[Key]) -> Option<Ticket> {
        let ticket = self.union.waiters_of(keys.first()?).next()?;
        keys.iter()
            .all(|key| !self.union.is_held(key) && self.union.waiters_of(key).eq([ticket]))
            .then_some(ticket)
    }

    fn convict(&mut self, now: Time, key: &Key, refusal: R) {
        self.search.is_explained = true;
        self.deny_waiters(self.union.waiters_of(key).collect(), &refusal);
        let (was_held, cover) = (self.union.is_held(key), self.union.cover(key));
        self.union.disown(key);
        self.union.set_cover(key, Cover::None);
        self.union.set_claimed(std::slice::from_ref(key), false);
        self.uncount(now, cover);
        if was_held {
            self.end(vec![key.clone()], Ending::Rejected(refusal));
        }
    }

    /// The next batch of suspects, less the keys that nobody wants any more.
    pub(super) fn next_suspects(&mut self, now: Time) -> Option<Vec<Key>> {
        if !self.search.has_suspects() {
            return None;
        }
        let suspects = self.search.suspects.pop()?;
        let (wanted, unwanted): (Vec<_>, Vec<_>) = suspects
            .into_iter()
            .partition(|key| self.union.is_wanted(key));
        for key in &unwanted {
            self.search.is_explained = true;
            self.uncount(now, self.union.cover(key));
            self.union.set_cover(key, Cover::None);
        }
        self.union.set_claimed(&unwanted, false);
        Some(wanted)
    }

    pub(super) fn abandon_search(&mut self) {
        self.search.stage = Stage::Off;
        self.union
            .set_claimed(&std::mem::take(&mut self.search.suspects).concat(), false);
    }

    /// Refuses the clients that wait for one of `keys`.
    fn refuse_waiters(&mut self, keys: &[Key], refusal: &R) {
        let awaited = keys
            .iter()
            .filter(|key| self.union.cover(key) == Some(Cover::None));
        self.deny_waiters(
            awaited.flat_map(|key| self.union.waiters_of(key)).collect(),
            refusal,
        );
    }

    fn deny_waiters(&mut self, tickets: std::collections::BTreeSet<Ticket>, refusal: &R) {
        tickets
            .into_iter()
            .for_each(|ticket| self.deny(ticket, Denial::Refused(refusal.clone())));
    }

    fn note_refusal(&mut self, now: Time, keys: &[Key]) {
        if keys.iter().any(|key| self.union.is_held(key)) {
            self.refusing_since.get_or_insert(now);
        }
    }

    pub(super) fn give_up_at(&self) -> Option<Time> {
        self.refusing_since
            .filter(|_| !self.union.is_empty())
            .map(|since| since + PATIENCE)
    }

    /// Ends the streams whose keys are stale or overdue for renewal.
    pub(super) fn give_up_if_refused_too_long(&mut self, now: Time) {
        if self
            .refusing_since
            .take_if(|since| *since + PATIENCE <= now)
            .is_none()
        {
            return;
        }
        let overdue = self
            .listen_ids(|listen| listen.is_due(now))
            .into_iter()
            .flat_map(|id| self.covered_by(id));
        let stale = self
            .union
            .keys()
            .map(|(key, _)| key)
            .filter(|key| self.union.is_stale(key))
            .cloned();
        let keys: Vec<Key> = overdue
            .filter(|key| self.union.is_held(key))
            .chain(stale)
            .collect();
        keys.iter().for_each(|key| self.union.disown(key));
        self.end(keys, Ending::Shed(Reason::UpstreamRefused));
        self.shrink_at.get_or_insert(now + plan::LINGER);
    }
}
