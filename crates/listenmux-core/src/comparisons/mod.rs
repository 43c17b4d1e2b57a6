//! Finds changes that nobody announced, by comparing each watched key's fingerprint with the last.
//!
//! Behind a load balancer a hand-over can land on a freshly deployed replica without any gap. Each watched key is either
//! scheduled or being fetched, never both, so the caller must answer each key that [`Comparisons::take_due`] gives.

mod watchlist;

use std::collections::BTreeSet;
use std::time::Duration;

use listenmux_wire::Key;

use self::watchlist::Watchlist;
use crate::{Time, jittered};

/// How long after an announced change its fingerprint is taken again. Clients re-list first.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Comparisons {
    interval: Duration,
    watched: Watchlist<Watched>,
    failing: Option<Box<Failing>>,
    rng: fastrand::Rng,
}

/// The keys whose last fetch failed. There is at least one.
#[derive(Debug)]
struct Failing {
    /// Only the first key to fail begins the gap, and a key that fails again does not.
    since: Time,
    keys: BTreeSet<Key>,
}

#[derive(Debug)]
struct Watched {
    baseline: Baseline,
    /// Clients already know of the change that the next fetch will find.
    is_announced: bool,
    /// An announcement before this moment may be the server's reaction to our own fetch.
    echo_until: Time,
    /// When its latest fetch began.
    asked_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Baseline {
    Awaited(Time),
    /// The first fetch failed, so what clients have seen is unknown.
    Missing,
    Known(u64),
}

impl Comparisons {
    pub fn new(interval: Duration, seed: u64) -> Self {
        Self {
            interval,
            watched: Watchlist::default(),
            failing: None,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn set_interval(&mut self, now: Time, interval: Duration) {
        self.interval = interval;
        self.bring_forward(now + interval);
    }

    /// Compares every key at once, whatever was announced: the server is no longer the same.
    pub fn compare_all(&mut self, now: Time) {
        self.watched
            .values_mut()
            .for_each(|watched| watched.is_announced = false);
        self.bring_forward(now);
    }

    fn bring_forward(&mut self, deadline: Time) {
        for key in self.watched.due_after(deadline) {
            self.watched.set_due(&key, Some(deadline));
        }
    }

    /// Starts to watch a key, if it is new. While its first fingerprint is to come, returns when that was asked for.
    pub fn watch(&mut self, now: Time, key: &Key) -> Option<Time> {
        let Some((_, watched)) = self.watched.get(key) else {
            let watched = Watched {
                baseline: Baseline::Awaited(now),
                is_announced: false,
                echo_until: Time::ZERO,
                asked_at: Time::ZERO,
            };
            self.watched.insert(key, now, watched);
            return Some(now);
        };
        match watched.baseline {
            Baseline::Awaited(since) => Some(since),
            _ => None,
        }
    }

    /// The fingerprint that clients believe in. `None` if there is none, or they have been told of a change since.
    pub fn believed(&self, key: &Key) -> Option<u64> {
        let (_, watched) = self.watched.get(key)?;
        match watched.baseline {
            Baseline::Known(fingerprint) if !watched.is_announced => Some(fingerprint),
            _ => None,
        }
    }

    pub fn forget(&mut self, key: &Key) {
        self.watched.remove(key);
        self.stop_failing(key);
    }

    fn start_failing(&mut self, since: Time, key: &Key) {
        let keys = BTreeSet::new();
        let first = || Box::new(Failing { since, keys });
        let failing = self.failing.get_or_insert_with(first);
        failing.keys.insert(key.clone());
    }

    fn stop_failing(&mut self, key: &Key) {
        self.failing
            .take_if(|failing| failing.keys.remove(key) && failing.keys.is_empty());
    }

    /// Since when some key could not be fetched. Where comparisons stand in for a listen, that is a gap.
    pub fn failing_since(&self) -> Option<Time> {
        self.failing.as_ref().map(|failing| failing.since)
    }

    /// Clients were told that `key` changed, so the baseline is taken again without telling them twice.
    pub fn announced(&mut self, now: Time, key: &Key) {
        let settled = now + SETTLE.min(self.interval / 4);
        let Some((due, watched)) = self.watched.get_mut(key) else {
            return;
        };
        // Following an echo would loop. Ignoring one costs at worst a repeat at the next comparison.
        if let Some(due) = due.filter(|_| now >= watched.echo_until && !watched.is_announced) {
            watched.is_announced = true;
            self.watched.set_due(key, Some(due.min(settled)));
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.watched.soonest().map(|(due, _)| due)
    }

    /// A key to fetch now. The caller answers with [`Comparisons::fetched`] or [`Comparisons::forget`].
    pub fn take_due(&mut self, now: Time) -> Option<Key> {
        let (due, key) = self.watched.soonest()?;
        let key = (due <= now).then(|| key.clone())?;
        self.watched.get_mut(&key)?.1.asked_at = now;
        self.watched.set_due(&key, None);
        Some(key)
    }

    /// The time before which every change to a key has been found. `None` while it is being fetched, or cannot be.
    pub fn compared_until(&self, key: &Key) -> Option<Time> {
        let (due, watched) = self.watched.get(key)?;
        let is_failing = (self.failing.as_ref()).is_some_and(|failing| failing.keys.contains(key));
        (due.is_some() && !is_failing).then_some(watched.asked_at)
    }

    /// Takes a fingerprint, or `None` if the fetch failed. Returns whether clients must be notified.
    pub fn fetched(&mut self, now: Time, key: &Key, fingerprint: Option<u64>) -> bool {
        let Some((_, watched)) = self.watched.get_mut(key) else {
            return false;
        };
        let is_announced = std::mem::take(&mut watched.is_announced);
        let before = watched.baseline;
        let is_first = matches!(before, Baseline::Awaited(_));
        watched.baseline = match fingerprint {
            Some(fingerprint) => Baseline::Known(fingerprint),
            None if is_announced || is_first => Baseline::Missing,
            None => before,
        };
        let differs = !is_first && watched.baseline != before;
        watched.echo_until = if is_first || (differs && is_announced) {
            now
        } else {
            now + SETTLE.min(self.interval / 4)
        };
        match fingerprint {
            Some(_) => self.stop_failing(key),
            None => self.start_failing(now, key),
        }
        let due = now + jittered(self.interval, &mut self.rng);
        self.watched.set_due(key, Some(due));
        differs && !is_announced
    }
}

#[cfg(test)]
mod tests {
    use listenmux_wire::List;

    use super::*;

    const TOOLS: Key = Key::List(List::Tools);
    const INTERVAL: Duration = Duration::from_secs(300);

    fn watching(baseline: Option<u64>) -> Comparisons {
        let mut comparisons = Comparisons::new(INTERVAL, 1);
        assert_eq!(comparisons.watch(Time::ZERO, &TOOLS), Some(Time::ZERO));
        assert!(!fetch(&mut comparisons, baseline).1);
        comparisons
    }

    fn fetch(comparisons: &mut Comparisons, fingerprint: Option<u64>) -> (Time, bool) {
        let now = comparisons.next_due().unwrap();
        assert_eq!(comparisons.take_due(now), Some(TOOLS));
        (now, comparisons.fetched(now, &TOOLS, fingerprint))
    }

    #[test]
    fn changes_are_known_up_to_the_start_of_the_last_fetch_unless_that_failed() {
        let mut comparisons = watching(Some(1));
        let began = comparisons.next_due().unwrap();
        comparisons.take_due(began);
        assert_eq!(comparisons.compared_until(&TOOLS), None);
        comparisons.fetched(began + Duration::from_secs(9), &TOOLS, Some(1));
        assert_eq!(comparisons.compared_until(&TOOLS), Some(began));
        fetch(&mut comparisons, None);
        assert_eq!(comparisons.compared_until(&TOOLS), None);
    }

    #[test]
    fn only_a_silent_difference_notifies() {
        let mut comparisons = watching(Some(1));
        let notified = [Some(1), None, Some(2), Some(2)]
            .map(|fingerprint| fetch(&mut comparisons, fingerprint).1);
        assert_eq!(notified, [false, false, true, false]);
    }

    #[test]
    fn a_silent_return_from_an_announced_change_notifies() {
        let mut comparisons = watching(Some(1));
        comparisons.announced(Duration::from_secs(10), &TOOLS);
        assert_eq!(
            fetch(&mut comparisons, Some(2)),
            (Duration::from_secs(12), false)
        );
        assert!(fetch(&mut comparisons, Some(1)).1);
    }

    #[test]
    fn failing_lasts_from_the_first_failure_to_the_next_success() {
        let mut comparisons = watching(Some(1));
        let (failed_at, _) = fetch(&mut comparisons, None);
        fetch(&mut comparisons, None);
        assert_eq!(comparisons.failing_since(), Some(failed_at));
        fetch(&mut comparisons, Some(1));
        assert_eq!(comparisons.failing_since(), None);
    }

    #[test]
    fn without_a_baseline_the_first_success_notifies() {
        assert!(fetch(&mut watching(None), Some(1)).1);
    }

    #[test]
    fn a_server_that_announces_every_listing_is_not_followed() {
        let mut comparisons = watching(Some(1));
        comparisons.announced(Duration::from_millis(5), &TOOLS);
        let (fetched_at, _) = fetch(&mut comparisons, Some(1));
        comparisons.announced(fetched_at + Duration::from_millis(5), &TOOLS);
        assert!(comparisons.next_due().unwrap() >= INTERVAL * 4 / 5);
    }
}
