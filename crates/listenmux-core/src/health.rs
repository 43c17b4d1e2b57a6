//! Whether a server is up, and when to ask it.
//!
//! Where a server is probed, only a probe decides: one slow tool does not make a server down. Traffic then only moves
//! the next probe. Where it is not, traffic is all that there is to go by.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Time;

/// However much fails, probes are at least this far apart.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const KEPT_SPELLS: usize = 20;

/// A time in which a server was up, or down for one kind of cause.
#[derive(Clone, Debug, PartialEq)]
pub struct Spell<Cause> {
    pub since: Time,
    /// `None` if it was up.
    pub cause: Option<Cause>,
}

/// A change that is worth a line in the log.
#[derive(Debug, PartialEq)]
pub enum Turn {
    WentDown,
    /// It was down for this long.
    Recovered(Duration),
}

/// What is known of one server. Causes that are equal are of one kind, though their words may differ.
#[derive(Debug)]
pub struct Vitals<Cause> {
    /// Oldest first.
    spells: VecDeque<Spell<Cause>>,
    down_since: Option<Time>,
    /// `None` if it is not probed.
    interval: Option<Duration>,
    probed_at: Option<Time>,
    heard_at: Time,
    is_doubted: bool,
}

impl<Cause> Default for Vitals<Cause> {
    fn default() -> Self {
        Self {
            spells: VecDeque::new(),
            down_since: None,
            interval: None,
            probed_at: None,
            heard_at: Time::ZERO,
            is_doubted: false,
        }
    }
}

impl<Cause: PartialEq> Vitals<Cause> {
    pub fn probe_every(&mut self, interval: Option<Duration>) {
        self.interval = interval;
    }

    /// `None` until anything is known.
    pub fn is_up(&self) -> Option<bool> {
        self.spells.back().map(|spell| spell.cause.is_none())
    }

    /// When the present outage began, whatever its causes have been.
    pub fn down_since(&self) -> Option<Time> {
        self.down_since
    }

    /// The latest spells, oldest first.
    pub fn spells(&self) -> &VecDeque<Spell<Cause>> {
        &self.spells
    }

    /// `None` if it is not probed.
    pub fn next_probe(&self) -> Option<Time> {
        let interval = self.interval?;
        Some(match self.probed_at {
            None => Time::ZERO,
            Some(at) if self.is_doubted => at + interval.min(SHORTEST_PAUSE),
            Some(at) => at.max(self.heard_at) + interval,
        })
    }

    /// A request has had a good answer.
    pub fn heard(&mut self, now: Time) -> Option<Turn> {
        self.heard_at = now;
        if self.interval.is_none() {
            return self.settle(now, None);
        }
        self.is_doubted |= self.down_since.is_some();
        None
    }

    /// A request has failed. It has a `cause` if the server is certainly to blame.
    pub fn failed(&mut self, now: Time, cause: Option<Cause>) -> Option<Turn> {
        if self.interval.is_none() {
            return self.settle(now, Some(cause?));
        }
        self.is_doubted |= self.down_since.is_none();
        None
    }

    /// Another server may be there now.
    pub fn doubt(&mut self) {
        self.is_doubted = true;
    }

    /// A probe has found the server up, or down for this cause.
    pub fn probed(&mut self, now: Time, cause: Option<Cause>) -> Option<Turn> {
        self.probed_at = Some(now);
        self.is_doubted = false;
        self.settle(now, cause)
    }

    /// The server is known to be up, or down for this cause.
    pub fn settle(&mut self, now: Time, cause: Option<Cause>) -> Option<Turn> {
        let is_down = cause.is_some();
        match self.spells.back_mut() {
            Some(spell) if spell.cause == cause => spell.cause = cause,
            _ => self.spells.push_back(Spell { since: now, cause }),
        }
        if self.spells.len() > KEPT_SPELLS {
            self.spells.pop_front();
        }
        match (self.down_since, is_down) {
            (None, true) => {
                self.down_since = Some(now);
                Some(Turn::WentDown)
            }
            (Some(since), false) => {
                self.down_since = None;
                Some(Turn::Recovered(now.saturating_sub(since)))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn at(seconds: u64) -> Time {
        Time::from_secs(seconds)
    }

    fn probed_at_zero(cause: Option<&'static str>) -> Vitals<&'static str> {
        let mut vitals = Vitals::default();
        vitals.probe_every(Some(at(15)));
        assert_eq!(vitals.next_probe(), Some(Time::ZERO));
        vitals.probed(at(0), cause);
        vitals
    }

    #[test]
    fn a_server_that_is_heard_is_not_probed() {
        let mut vitals = probed_at_zero(None);
        assert_eq!(vitals.next_probe(), Some(at(15)));
        vitals.heard(at(14));
        assert_eq!(vitals.next_probe(), Some(at(29)));
    }

    #[test]
    fn a_failed_request_only_brings_the_probe_forward() {
        let mut vitals = probed_at_zero(None);
        assert_eq!(vitals.failed(at(0), Some("timeout")), None);
        assert_eq!(vitals.is_up(), Some(true));
        assert_eq!(vitals.next_probe(), Some(at(1)));
    }

    #[test]
    fn a_server_that_is_down_is_probed_sooner_only_for_good_news() {
        let mut vitals = probed_at_zero(Some("refused"));
        vitals.failed(at(2), Some("refused"));
        assert_eq!(vitals.next_probe(), Some(at(15)));
        vitals.heard(at(3));
        assert_eq!(vitals.next_probe(), Some(at(1)));
    }

    #[test]
    fn an_outage_turns_twice_whatever_its_causes() {
        let mut vitals = probed_at_zero(None);
        let turns = [
            vitals.probed(at(10), Some("refused")),
            vitals.probed(at(20), Some("refused")),
            vitals.probed(at(30), Some("timeout")),
            vitals.probed(at(40), None),
        ];
        let recovered = Some(Turn::Recovered(at(30)));
        assert_eq!(turns, [Some(Turn::WentDown), None, None, recovered]);
        let starts: Vec<_> = vitals.spells().iter().map(|spell| spell.since).collect();
        assert_eq!(starts, [0, 10, 30, 40].map(at));
    }

    #[test]
    fn without_probes_traffic_decides() {
        let mut vitals = Vitals::default();
        assert_eq!(vitals.failed(at(1), None), None);
        assert_eq!((vitals.is_up(), vitals.next_probe()), (None, None));
        assert_eq!(vitals.failed(at(2), Some("dns")), Some(Turn::WentDown));
        assert_eq!(vitals.heard(at(5)), Some(Turn::Recovered(at(3))));
    }

    #[test]
    fn a_server_that_flaps_keeps_a_bounded_history() {
        let mut vitals = Vitals::default();
        for second in 0..1000 {
            vitals.settle(at(second), (second % 2 == 0).then_some("refused"));
        }
        assert_eq!(vitals.spells().len(), KEPT_SPELLS);
    }
}
