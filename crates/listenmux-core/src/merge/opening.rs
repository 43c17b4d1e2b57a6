//! The parts' answers to a listen, and the one answer that is made of them.

use std::collections::HashSet;
use std::time::Duration;

use listenmux_wire::{Filter, Key};

use super::part::Phase;
use super::{Action, Kind, Merge, Stage};
use crate::Time;
use crate::listen::{Blame, Cause, Event, Failure, Honoured, PartId};
use crate::liveness::Liveness;

/// How long an ack that could be given waits for more parts.
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);
/// The same for parts that were down. One that has recovered and is left behind costs its clients a notification.
const UNEXPECTED_WAIT: Duration = Duration::from_millis(200);

/// Half of `ack_timeout` is the most, or one hung part would time out the listen for all.
pub(super) fn deadline(now: Time, since: Time, ack_timeout: Duration) -> Time {
    (now + STRAGGLER_WAIT).min(since + ack_timeout / 2)
}

/// Which refusal speaks for replicas that all fail. One that may pass outranks one that would blame a key.
fn rank(failure: Failure) -> u8 {
    match failure {
        Failure::Rejected => 0,
        Failure::Unwilling => 1,
        Failure::Unreachable => 2,
        Failure::Busy => 3,
        Failure::Forbidden => 4,
        Failure::Unauthorized => 5,
    }
}

impl<R> Merge<R> {
    /// A part acknowledged the listen that it was last asked for.
    pub fn acked(&mut self, now: Time, id: PartId, honoured: Honoured) {
        let part = self.parts.get_mut(&id);
        let Some(part) = part.filter(|part| part.is_being_opened()) else {
            return;
        };
        // The part may just have recovered, so the filter is blamed only if it is rejected again.
        if matches!(part.phase, Phase::Probing { .. }) {
            self.close(id);
            return self.open(now, id, true);
        }
        part.phase = Phase::Heard(Liveness::new(now, honoured.continuity));
        self.has_new_continuity = true;
        part.is_mute = false;
        part.timeouts = 0;
        let silent_at = part.deadline();
        self.wake_by(silent_at);
        match &mut self.stage {
            Stage::Opening {
                since,
                deadline: answer_by,
            } => {
                answer_by.get_or_insert(deadline(now, *since, self.ack_timeout));
                self.note_heard(id, &honoured.keys);
                self.parts
                    .entry(id)
                    .and_modify(|part| part.ack = Some(honoured));
            }
            _ => self.returned(now, id, &honoured),
        }
    }

    /// A part did not acknowledge the listen that it was last asked for.
    pub fn failed(&mut self, now: Time, id: PartId, failure: Failure, blame: Blame, refusal: R) {
        let part = self.parts.get_mut(&id);
        let Some(part) = part.filter(|part| part.is_being_opened()) else {
            return;
        };
        let may_be_about_a_key =
            matches!(failure, Failure::Rejected | Failure::Forbidden) && part.has_uris();
        if may_be_about_a_key && let Phase::Opening { follows_probe, .. } = part.phase {
            return if follows_probe {
                self.filter_rejected(now, id, refusal)
            } else {
                self.probe(now, id)
            };
        }

        let was_mute = std::mem::replace(&mut part.is_mute, failure == Failure::Unwilling);
        let has_changed_tune = part.is_mute != was_mute;
        // No key is at fault by now, so a rejection that blames the request would meet every request.
        if blame != Blame::Credential {
            self.actions.push_back(Action::Down(id));
        }
        if self
            .refusal
            .as_ref()
            .is_none_or(|(kept, _)| rank(*kept) <= rank(failure))
        {
            self.refusal = Some((failure, refusal));
        }
        self.retry_later(now, id);
        if self.kind == Kind::Members && self.stage == Stage::Live && has_changed_tune {
            self.withdraw_uris_if_mute(id);
            self.report_absent(id, Cause::Unreachable);
        }
    }

    fn probe(&mut self, now: Time, id: PartId) {
        let deadline = now + self.ack_timeout;
        self.parts
            .entry(id)
            .and_modify(|part| part.phase = Phase::Probing { deadline });
        self.close(id);
        self.actions.push_back(Action::Open(id, Filter::default()));
        self.wake_by(Some(deadline));
    }

    /// The part takes listens, but not this one. The supervisor finds the key at fault, which costs one client.
    fn filter_rejected(&mut self, now: Time, id: PartId, refusal: R) {
        if self.stage == Stage::Live {
            self.retry_later(now, id);
            self.emit(Event::Outdated);
        } else {
            self.finish(Action::Refuse(Some(refusal)));
        }
    }

    pub(super) fn note_heard(&mut self, id: PartId, honoured: &Filter) {
        self.actions.push_back(Action::Up(id));
        // Some servers end a listen of which they honour nothing, and that must not look like a loss.
        if honoured.is_empty() {
            self.parts
                .entry(id)
                .and_modify(|part| part.phase = Phase::Done);
            self.close(id);
        }
    }

    pub(super) fn answer_if_ready(&mut self, now: Time) {
        let Stage::Opening { since, deadline } = self.stage else {
            return;
        };
        let is_overdue = deadline.is_some_and(|deadline| deadline <= now);
        let unanswered = || {
            self.parts
                .values()
                .filter(|part| part.ack.is_none() && !part.has_failed)
        };
        let has_an_ack = self.parts.values().any(|part| part.ack.is_some());
        if has_an_ack || self.kind == Kind::Members {
            if is_overdue || unanswered().next().is_none() {
                self.acknowledge();
            } else if unanswered().all(|part| !part.is_expected) {
                let deadline = deadline.min(Some(now + UNEXPECTED_WAIT));
                self.stage = Stage::Opening { since, deadline };
            }
        } else if self.parts.values().all(|part| part.has_failed) {
            let refusal = self.refusal.take().map(|(_, refusal)| refusal);
            self.finish(Action::Refuse(refusal));
        } else {
            // The replica whose ack set the deadline has been lost since.
            self.stage = Stage::Opening {
                since,
                deadline: None,
            };
        }
    }

    fn acknowledge(&mut self) {
        let mut honoured = match self.kind {
            Kind::Replicas => self.honoured_by_all(),
            Kind::Members => self.honoured_by_owners(),
        };
        honoured.continuity = Some(self.continuity());
        self.has_new_continuity = false;
        self.keys = honoured.keys.clone();
        self.stage = Stage::Live;
        self.refusal = None;
        // Before the ack, since a client may call as soon as it has that.
        let stragglers = self.parts.iter().filter(|(_, part)| part.is_straggler());
        self.actions
            .extend(stragglers.map(|(id, _)| Action::Down(*id)));
        self.actions.push_back(Action::Ack(honoured));

        let promised: HashSet<&Key> = self.keys.keys().iter().collect();
        let mut absent = Vec::new();
        for (id, part) in &mut self.parts {
            part.keep_only(&promised);
            if part.ack.take().is_none() {
                absent.push(*id);
            }
        }
        for id in absent {
            self.report_absent(id, Cause::Unreachable);
        }
        // An event that began before the ack holds up the changes behind it, so a hand-over must wait for it too.
        if !self.mid_event.is_empty() {
            self.report_activity();
        }
    }

    fn honoured_by_all(&self) -> Honoured {
        let (mut covered, mut possible) = (self.keys.clone(), self.keys.clone());
        for ack in self.parts.values().filter_map(|part| part.ack.as_ref()) {
            let mut named: HashSet<&Key> = ack.keys.keys().iter().collect();
            covered = covered.narrowed(|key| named.contains(key));
            named.extend(ack.deferred.keys());
            possible = possible.narrowed(|key| named.contains(key));
        }
        let is_covered: HashSet<&Key> = covered.keys().iter().collect();
        let deferred = possible.narrowed(|key| !is_covered.contains(key));
        Honoured {
            deferred,
            ..covered.into()
        }
    }

    /// A group honours every list, since it announces a change of its members itself. An absent member is taken to
    /// honour its URIs.
    fn honoured_by_owners(&self) -> Honoured {
        let mut uris: HashSet<&Key> = HashSet::new();
        for part in self.parts.values() {
            match &part.ack {
                Some(ack) => uris.extend(ack.keys.keys()),
                None if part.is_mute => {}
                None => uris.extend(part.keys.keys()),
            }
        }
        self.keys
            .narrowed(|key| key.uri().is_none() || uris.contains(key))
            .into()
    }
}
