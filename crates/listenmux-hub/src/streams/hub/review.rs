//! Judging streams by the configuration in force.

use listenmux_core::supervisor::Ending;
use listenmux_core::{Recipient, Slot, Time};
use listenmux_runtime::clock;
use listenmux_wire::{Key, List};

use super::{Hub, STREAMS_PER_LOOK, open_stream};

impl Hub {
    /// Goes on with the review after a reload, if there is one. Returns whether it was over before `until`.
    pub(super) fn review_all(&mut self, review_from: &mut Option<Slot>, until: Time) -> bool {
        let Some(from) = review_from.take() else {
            return true;
        };
        let now = clock::now();
        self.pace.longest_silence = self.reviewer.longest_silence();
        for (reviewed, slot) in (from..self.streams.slots()).enumerate() {
            if reviewed > 0 && reviewed.is_multiple_of(STREAMS_PER_LOOK) && clock::now() >= until {
                *review_from = Some(slot);
                return false;
            }
            if let Some((held, _)) = self.streams.get_mut(slot) {
                held.keep_alive_at = held.keep_alive_at.min(self.pace.next_keep_alive(now));
            }
            self.review(slot);
            self.move_if_due(slot);
        }
        true
    }

    /// Ends a stream that the configuration no longer allows, and notifies one whose view it changed.
    pub(super) fn review(&mut self, slot: Slot) {
        let Some((held, _)) = open_stream(&mut self.streams, slot) else {
            return;
        };
        if let Err(reason) = held.stream.review(self.reviewer) {
            self.end(slot, &Ending::Shed(reason));
            return;
        }
        let rights = held.stream.conditions.rights.clone();
        let Some(mut lease) = held
            .stream
            .lease
            .take_if(|lease| !lease.looks_through(rights.as_ref()))
        else {
            return;
        };
        // Only a list can move to another channel.
        let lists = List::ALL.map(Key::List);
        for list in &lists {
            self.streams
                .unwatch(slot, lease.channel(list), list, &mut self.backlog);
        }
        let is_behind = self
            .streams
            .get_mut(slot)
            .is_some_and(|(held, _)| held.is_behind());
        let mut changed = lease.look_through(rights.as_ref());
        if is_behind {
            // What the backlog has for it under the old channel would not be found.
            changed = lease.lists().collect();
        }
        self.index(slot, &lease);
        if let Some((held, _)) = self.streams.get_mut(slot) {
            held.stream.lease = Some(lease);
        }
        self.notify(slot, changed.into_iter().map(Key::List));
    }
}
