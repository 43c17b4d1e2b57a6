//! Damps a loop of lists: a server that announces a change whenever it is listed, and clients that list when they hear.
//!
//! A list's changes are spaced out only while re-lists keep finding nothing new. The newest is held and never dropped, so
//! the caller must call [`Damper::release`] at [`Damper::next_deadline`]. Changes of URIs always pass.

use std::sync::Arc;
use std::time::Duration;

use listenmux_wire::{Catalog, Key, List};

use crate::{Change, SmallMap, Time};

/// This many re-lists in a row may find nothing new before anything is held back.
const FREE_ROUNDS: u32 = 8;
const FIRST_SPACING: Duration = Duration::from_millis(50);
const LONGEST_SPACING: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(crate) struct Damper(SmallMap<List, Rounds>);

#[derive(Debug, Default)]
struct Rounds {
    passed_at: Time,
    /// Whether a notification has passed since the last re-list that was looked at.
    awaits_relist: bool,
    /// What each of the list's catalogs was when it was last looked at.
    seen: Vec<(Catalog, u64)>,
    fruitless: u32,
    held: Option<Arc<Change>>,
}

impl Rounds {
    fn next_at(&self) -> Time {
        let Some(over) = self.fruitless.checked_sub(FREE_ROUNDS) else {
            return Time::ZERO;
        };
        self.passed_at + (FIRST_SPACING * (1 << over.min(8))).min(LONGEST_SPACING)
    }

    fn pass(&mut self, now: Time) -> Option<Arc<Change>> {
        let change = self.held.take()?;
        (self.passed_at, self.awaits_relist) = (now, true);
        Some(change)
    }
}

impl Damper {
    /// Returns the change if it may pass now. Otherwise it is held in the place of the one before.
    pub(crate) fn offer(&mut self, now: Time, change: Arc<Change>) -> Option<Arc<Change>> {
        let Key::List(list) = change.topic else {
            return Some(change);
        };
        if self.0.get(&list).is_none() {
            self.0.insert(list, Rounds::default());
        }
        let rounds = self.0.get_mut(&list)?;
        if now > rounds.passed_at + 2 * LONGEST_SPACING {
            rounds.fruitless = 0;
        }
        rounds.held = Some(change);
        (now >= rounds.next_at()).then(|| rounds.pass(now))?
    }

    pub(crate) fn awaits_relist(&self, list: List) -> bool {
        self.0.get(&list).is_some_and(|rounds| rounds.awaits_relist)
    }

    pub(crate) fn relisted(&mut self, catalog: Catalog, fingerprint: u64) {
        let rounds = self.0.get_mut(&catalog.list());
        let Some(rounds) = rounds.filter(|rounds| rounds.awaits_relist) else {
            return;
        };
        rounds.awaits_relist = false;
        if rounds.seen.contains(&(catalog, fingerprint)) {
            rounds.fruitless = rounds.fruitless.saturating_add(1);
        } else {
            rounds.seen.retain(|(seen, _)| *seen != catalog);
            rounds.seen.push((catalog, fingerprint));
            rounds.fruitless = 0;
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let holding = self.0.values().filter(|rounds| rounds.held.is_some());
        holding.map(|rounds| rounds.next_at()).min()
    }

    /// Lets go of what is due by `due_by`.
    pub(crate) fn release(&mut self, now: Time, due_by: Time) -> Vec<Arc<Change>> {
        let due = self
            .0
            .values_mut()
            .filter(|rounds| rounds.next_at() <= due_by);
        due.filter_map(|rounds| rounds.pass(now)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a server that announces each listing for `length`, and returns when its client heard.
    fn heard(length: Duration, content: impl Fn(usize) -> u64) -> Vec<Time> {
        let (mut damper, mut now, mut heard) = (Damper::default(), Time::ZERO, Vec::new());
        while now < length {
            if damper
                .offer(now, Change::bare(Key::List(List::Tools)))
                .is_none()
            {
                now = damper.next_deadline().unwrap();
                assert_eq!(damper.release(now, now).len(), 1, "the last is never lost");
            }
            heard.push(now);
            damper.relisted(Catalog::Tools, content(heard.len()));
            now += Duration::from_millis(2);
        }
        heard
    }

    #[test]
    fn a_loop_slows_to_one_round_in_five_seconds() {
        assert!(heard(Duration::from_secs(5), |_| 7).len() < 20);
        let heard = heard(Duration::from_secs(60), |_| 7);
        let pauses = heard.windows(2).map(|pair| pair[1] - pair[0]);
        assert_eq!(pauses.max(), Some(LONGEST_SPACING));
    }

    #[test]
    fn a_list_that_keeps_changing_is_never_held_back() {
        assert_eq!(
            heard(Duration::from_secs(1), |round| round as u64 / 4).len(),
            500
        );
    }
}
