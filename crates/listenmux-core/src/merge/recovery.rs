//! A part that is lost, tried again, and heard again.

use std::collections::HashSet;
use std::time::Duration;

use listenmux_wire::{Filter, Key};

use super::part::Phase;
use super::{Action, Kind, Merge, Stage};
use crate::listen::{Absence, Cause, End, Event, Honoured, PartId};
use crate::{Retry, Time};

/// A listen that dies younger than this does not reset the backoff.
const FLAP: Duration = Duration::from_millis(500);
/// The longest wait for a member, whose own supervisor already spares its server. Also the least between nudges.
const SOON: Duration = Duration::from_secs(1);

impl<R> Merge<R> {
    /// There is a sign that a part is back, so its backoff is cut short.
    pub fn nudge(&mut self, now: Time, id: PartId) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        if let Phase::Waiting {
            failed_at,
            retry_at,
        } = &mut part.phase
        {
            *retry_at = now.max(*failed_at + SOON).min(*retry_at);
        }
        let deadline = part.deadline();
        self.wake_by(deadline);
    }

    pub(super) fn act_if_due(&mut self, now: Time, id: PartId) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        let deadline = part.deadline();
        if deadline.is_none_or(|deadline| now < deadline) {
            return self.wake_by(deadline);
        }
        match part.phase {
            Phase::Waiting { .. } => self.open(now, id, false),
            Phase::Heard(_) => {
                // A new version of the server may have another rhythm, or none.
                part.rhythm = None;
                self.actions.push_back(Action::Rhythm(id, None));
                self.lost(now, id, Cause::Silent);
            }
            // The attempt goes on, since the replica may only be slow.
            _ if part.is_straggler() && part.answer_by.is_some() => {
                part.answer_by = None;
                self.actions.push_back(Action::Down(id));
                self.act_if_due(now, id);
            }
            _ => {
                part.timeouts += 1;
                if self.stage == Stage::Live {
                    self.actions.push_back(Action::Down(id));
                }
                self.retry_later(now, id);
            }
        }
    }

    pub(super) fn lost(&mut self, now: Time, id: PartId, cause: Cause) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        let Phase::Heard(liveness) = part.phase else {
            return;
        };
        if now.saturating_sub(liveness.acked_at) >= FLAP {
            let first = if cause == Cause::Ended {
                Retry::AFTER_CLEAN_END
            } else {
                Retry::AFTER_FAILURE
            };
            part.retry = Retry::new(first, self.rng.u64(..));
        }
        part.ack = None;
        let keys = part.keys.clone();
        self.retry_later(now, id);
        self.actions.push_back(Action::Down(id));
        if self.stage == Stage::Live && self.kind == Kind::Replicas {
            self.make_up_for(keys, cause);
        }
        self.report_absent(id, cause);
    }

    /// A replica may have had changes on the way. The others can show them, so clients need not wait for its return.
    pub(super) fn make_up_for(&mut self, keys: Filter, cause: Cause) {
        if self.kind == Kind::Members || self.parts.values().any(|part| part.is_heard()) {
            self.emit(Event::Gap(keys, cause));
        } else {
            let end = End::new(cause, "no replica is heard any more");
            self.finish(Action::Emit(Event::Ended(end)));
        }
    }

    pub(super) fn retry_later(&mut self, now: Time, id: PartId) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        let mut delay = part.retry.next_delay();
        if self.kind == Kind::Members && !part.is_mute {
            delay = delay.min(SOON);
        }
        part.phase = Phase::Waiting {
            failed_at: now,
            retry_at: now + delay,
        };
        part.has_failed = true;
        self.close(id);
        self.wake_by(Some(now + delay));
    }

    pub(super) fn report_absent(&mut self, id: PartId, cause: Cause) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        let is_deaf = self.kind == Kind::Members && !part.is_mute;
        let absence = Absence {
            part: id,
            keys: part.keys.clone(),
            gap: is_deaf.then_some(cause),
        };
        // A mute member that was asked only for URIs has nothing left to be asked for.
        if self.stage == Stage::Live && part.keys.is_empty() {
            part.phase = Phase::Done;
            self.close(id);
            self.actions.push_back(Action::Up(id));
        }
        self.emit(Event::Absent(absence));
    }

    /// An absent part acknowledged.
    pub(super) fn returned(&mut self, now: Time, id: PartId, honoured: &Honoured) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        let deferred = honoured.deferred.keys().len();
        let deferred_before = std::mem::replace(&mut part.deferred, deferred);
        if deferred > 0 {
            // The part keeps what it has covered for a moment, so the next attempt goes on from there.
            if deferred < deferred_before {
                part.retry = Retry::new(Retry::AFTER_FAILURE, self.rng.u64(..));
            }
            return self.retry_later(now, id);
        }
        part.deferred = usize::MAX;
        let named: HashSet<&Key> = honoured.keys.keys().iter().collect();
        let is_replica = self.kind == Kind::Replicas;
        let withdrawn = part
            .keys
            .narrowed(|key| !named.contains(key) && (is_replica || key.uri().is_some()));
        self.withdraw(withdrawn);
        self.note_heard(id, &honoured.keys);
        self.emit(Event::Back(id));
    }

    pub(super) fn withdraw_uris_if_mute(&mut self, id: PartId) {
        if let Some(part) = self.parts.get(&id).filter(|part| part.is_mute) {
            self.withdraw(part.keys.narrowed(|key| key.uri().is_some()));
        }
    }

    /// Takes back keys that the merged ack named.
    fn withdraw(&mut self, withdrawn: Filter) {
        if withdrawn.is_empty() {
            return;
        }
        let is_withdrawn: HashSet<&Key> = withdrawn.keys().iter().collect();
        self.keys = self.keys.narrowed(|key| !is_withdrawn.contains(key));
        let promised: HashSet<&Key> = self.keys.keys().iter().collect();
        for part in self.parts.values_mut() {
            part.keep_only(&promised);
        }
        self.emit(Event::Narrowed(withdrawn));
    }
}
