//! Whose bulk work a thread does next.
//!
//! A thread runs its ready tasks in order, each until it has to wait. One that moves megabytes seldom has to, so a small
//! call would wait for hundreds of those at each of its steps. Bulk work therefore asks before each step of its own.
//! Together it gets one short *slice*, and then waits in line while the thread serves everything else once.
//!
//! The line has one place for each tenant in each round, so having more work in it gains a tenant nothing. A step is
//! never interrupted, and a slice overruns by as much as its last one takes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Time;

const SHORTEST_SLICE: Duration = Duration::from_micros(500);
const LONGEST_SLICE: Duration = Duration::from_millis(4);
/// About the shortest step. It says how many waiters could have a use for one slice.
const SHORT_STEP: Duration = Duration::from_micros(30);

/// A tenant's calls are bulk work while it has more than this many in flight. So many take a thread a few milliseconds.
pub const CROWD_OF_CALLS: usize = 128;

/// Tells one piece of work from all others that wait.
pub type WorkId = usize;

/// One thread's line. `W` is what wakes a waiter.
#[derive(Debug)]
pub struct Turns<W> {
    line: BTreeMap<Position, (WorkId, W)>,
    positions: BTreeMap<WorkId, Position>,
    /// The last round in which each tenant has a place.
    last_rounds: BTreeMap<u64, u64>,
    /// The latest round of which some work has had its turn.
    round: u64,
    arrivals: u64,
    /// Those whom this slice is for, each with whether it has asked since.
    called: Vec<(WorkId, bool)>,
    slice: Duration,
    /// `None` until the slice's first step.
    slice_ends_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    round: u64,
    arrival: u64,
    tenant: u64,
}

impl<W> Default for Turns<W> {
    fn default() -> Self {
        Self {
            line: BTreeMap::new(),
            positions: BTreeMap::new(),
            last_rounds: BTreeMap::new(),
            round: 0,
            arrivals: 0,
            called: Vec::new(),
            slice: SHORTEST_SLICE,
            slice_ends_at: None,
        }
    }
}

impl<W> Turns<W> {
    /// Whether `work` may take a step now. If not, it must [`Turns::wait`].
    pub fn may_step(&mut self, now: Time, work: WorkId) -> bool {
        match self.called.iter_mut().find(|(called, _)| *called == work) {
            Some((_, has_asked)) => *has_asked = true,
            None if !self.line.is_empty() => return false,
            None => {}
        }
        let is_in_time = now < *self.slice_ends_at.get_or_insert(now + self.slice);
        if is_in_time && let Some(position) = self.leave(work) {
            self.round = self.round.max(position.round);
        }
        is_in_time
    }

    /// Puts `work` in line. If it is there already, it keeps its place.
    pub fn wait(&mut self, work: WorkId, tenant: u64, waker: W) {
        if self.positions.contains_key(&work) {
            return;
        }
        let last_round = self.last_rounds.entry(tenant).or_default();
        *last_round = self.round.max(*last_round) + 1;
        self.arrivals += 1;
        let position = Position {
            round: *last_round,
            arrival: self.arrivals,
            tenant,
        };
        self.positions.insert(work, position);
        self.line.insert(position, (work, waker));
    }

    pub fn has_waiters(&self) -> bool {
        !self.line.is_empty()
    }

    /// Begins a slice, and returns whom to wake, in order. Those of the last slice must all have had a chance to run.
    pub fn call_next(&mut self, now: Time) -> impl Iterator<Item = &W> {
        // Whoever did not come has been cancelled.
        while let Some((work, has_asked)) = self.called.pop() {
            if !has_asked {
                self.leave(work);
            }
        }
        // The slice grows with the time that the rest has taken, so that small calls cannot starve large ones either.
        let ended_at = self.slice_ends_at.take().unwrap_or(now);
        self.slice = (now.saturating_sub(ended_at) / 2).clamp(SHORTEST_SLICE, LONGEST_SLICE);
        let count = self.slice.div_duration_f32(SHORT_STEP) as usize;
        let next = self.line.values().take(count);
        (self.called).extend(next.clone().map(|(work, _)| (*work, false)));
        next.map(|(_, waker)| waker)
    }

    /// The thread has had nothing to do, so the next step keeps nobody waiting.
    pub fn rested(&mut self) {
        (self.slice, self.slice_ends_at) = (SHORTEST_SLICE, None);
    }

    fn leave(&mut self, work: WorkId) -> Option<Position> {
        let position = self.positions.remove(&work)?;
        self.line.remove(&position);
        if self.last_rounds.get(&position.tenant) == Some(&position.round) {
            self.last_rounds.remove(&position.tenant);
        }
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls the next, of whom the first uses up the slice and then waits again. Returns that one.
    fn serve_one(
        turns: &mut Turns<WorkId>,
        now: &mut Time,
        tenant_of: fn(WorkId) -> u64,
    ) -> WorkId {
        let called: Vec<_> = turns.call_next(*now).copied().collect();
        let first = *called.first().unwrap();
        assert!(turns.may_step(*now, first));
        *now += SHORTEST_SLICE;
        for work in called {
            assert!(!turns.may_step(*now, work));
            turns.wait(work, tenant_of(work), work);
        }
        first
    }

    #[test]
    fn work_goes_on_for_a_slice_and_nobody_passes_those_who_wait() {
        let mut turns = Turns::default();
        assert!(turns.may_step(Time::ZERO, 1) && turns.may_step(SHORTEST_SLICE / 2, 2));
        assert!(!turns.may_step(SHORTEST_SLICE, 1));
        turns.wait(1, 7, ());
        assert_eq!(turns.call_next(SHORTEST_SLICE).count(), 1);
        assert!(!turns.may_step(SHORTEST_SLICE, 2));
        assert!(turns.may_step(SHORTEST_SLICE, 1));

        let later = Duration::from_secs(1);
        turns.rested();
        assert!(turns.may_step(later, 2));
    }

    #[test]
    fn a_tenant_with_one_waiter_gets_as_many_turns_as_one_with_a_thousand() {
        let (mut turns, mut now) = (Turns::default(), Time::ZERO);
        let tenant_of: fn(WorkId) -> u64 = |work| u64::from(work == 1_000);
        (0..=1_000).for_each(|work| turns.wait(work, tenant_of(work), work));
        let served = [(); 8].map(|()| serve_one(&mut turns, &mut now, tenant_of));
        assert_eq!(served, [0, 1_000, 1, 1_000, 2, 1_000, 3, 1_000]);
    }

    #[test]
    fn work_that_was_cancelled_leaves_nothing_behind() {
        let mut turns = Turns::default();
        (0..100).for_each(|work| turns.wait(work, work as u64 % 3, ()));
        while turns.call_next(Time::ZERO).count() > 0 {}
        assert!(turns.positions.is_empty() && turns.last_rounds.is_empty());
        assert!(turns.may_step(Time::ZERO, 0));
    }

    #[test]
    fn a_busy_thread_gives_longer_slices_up_to_a_limit() {
        let slice_after = |busy_millis| {
            let mut turns = Turns::<()>::default();
            turns.may_step(Time::ZERO, 1);
            drop(turns.call_next(SHORTEST_SLICE + Duration::from_millis(busy_millis)));
            turns.slice.as_micros()
        };
        assert_eq!([0, 4, 100].map(slice_after), [500, 2_000, 4_000]);
    }
}
