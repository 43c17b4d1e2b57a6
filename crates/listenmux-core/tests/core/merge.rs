//! When a merge says that a replica should get no calls.

use std::time::Duration;

use listenmux_core::listen::{Blame, Failure, PartId};
use listenmux_core::merge::{Action, Kind, Part};
use listenmux_core::{Merge, Time};
use listenmux_wire::Filter;

use crate::sim::parts::LIST;
use crate::sim::{millis, secs};

const ACK_TIMEOUT: Duration = Duration::from_secs(10);
const WELL: PartId = 0;
const SLOW: PartId = 1;

#[derive(Debug, PartialEq)]
enum Said {
    Ack,
    Down(PartId),
    Up(PartId),
}

struct Replicas {
    merge: Merge<()>,
    now: Time,
}

fn keys() -> Filter {
    [LIST].into_iter().collect()
}

impl Replicas {
    /// `WELL` has acknowledged, and the others have not.
    fn with(others: &[PartId]) -> Self {
        let now = Time::ZERO;
        let merge = Merge::new(now, Kind::Replicas, keys(), ACK_TIMEOUT, 1);
        let mut replicas = Self { merge, now };
        for id in [WELL].iter().chain(others) {
            replicas.add(*id);
        }
        replicas.ack(WELL);
        replicas
    }

    /// A listen that was acknowledged before `SLOW` joined it.
    fn joined_late() -> Self {
        let mut replicas = Self::with(&[]);
        assert_eq!(replicas.after(secs(1)), [Said::Up(WELL), Said::Ack]);
        replicas.add(SLOW);
        replicas
    }

    fn add(&mut self, id: PartId) {
        self.merge.add(self.now, Part::new(id, keys()));
    }

    fn ack(&mut self, id: PartId) {
        self.merge.acked(self.now, id, keys().into());
    }

    /// Ticks only where the merge asks for it, so that a deadline which it forgets is missed here too.
    fn after(&mut self, wait: Duration) -> Vec<Said> {
        let until = self.now + wait;
        self.merge.tick(self.now);
        while let Some(due) = self.merge.next_deadline().filter(|due| *due <= until) {
            self.merge.tick(due);
        }
        self.now = until;
        let said = |action| match action {
            Action::Ack(_) => Some(Said::Ack),
            Action::Down(id) => Some(Said::Down(id)),
            Action::Up(id) => Some(Said::Up(id)),
            _ => None,
        };
        let actions = std::iter::from_fn(|| self.merge.next_action());
        actions.filter_map(said).collect()
    }
}

#[test]
fn a_straggler_is_down_before_any_client_has_the_ack() {
    let mut replicas = Replicas::with(&[SLOW]);
    assert_eq!(replicas.after(millis(1999)), [Said::Up(WELL)]);
    assert_eq!(replicas.after(millis(1)), [Said::Down(SLOW), Said::Ack]);
}

#[test]
fn a_replica_that_joins_late_is_down_from_two_seconds_on_until_it_acknowledges() {
    let mut replicas = Replicas::joined_late();
    assert_eq!(replicas.after(millis(1999)), []);
    assert_eq!(replicas.after(millis(1)), [Said::Down(SLOW)]);
    assert_eq!(replicas.after(secs(5)), []);
    replicas.ack(SLOW);
    assert_eq!(replicas.after(secs(60)), [Said::Up(SLOW)]);
}

#[test]
fn a_replica_that_joins_late_and_acknowledges_in_time_is_never_down() {
    let mut replicas = Replicas::joined_late();
    assert_eq!(replicas.after(secs(1)), []);
    replicas.ack(SLOW);
    assert_eq!(replicas.after(secs(60)), [Said::Up(SLOW)]);
}

#[test]
fn a_replica_that_refused_a_credential_is_down_only_once_an_attempt_times_out() {
    let mut replicas = Replicas::joined_late();
    let (failure, blame) = (Failure::Unauthorized, Blame::Credential);
    (replicas.merge).failed(replicas.now, SLOW, failure, blame, ());
    assert_eq!(replicas.after(ACK_TIMEOUT), []);
    assert_eq!(replicas.after(secs(5)), [Said::Down(SLOW)]);
}
