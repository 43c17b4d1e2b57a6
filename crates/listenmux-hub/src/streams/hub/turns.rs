//! Giving streams their turns to write, and the sweep that finds those whose time has come.

use std::time::Duration;

use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Ending;
use listenmux_core::{Slot, Time};
use listenmux_runtime::clock;

use super::{Hub, SWEEP_STEPS, enqueue};
use crate::streams::held::{Coarse, Held, Turn};
use crate::streams::poller::Poller;

/// The rest after a full batch, in which a client can catch up.
const PAUSE: Duration = Duration::from_millis(10);
/// How long a stream that is being ended may accept no bytes.
const ENDING_STALL: Duration = Duration::from_secs(3);

fn has_stalled_too_long(held: &Held, now: Time) -> bool {
    let Some(since) = held.stalled_since else {
        return false;
    };
    let stall_timeout = held.stream.audience().settings.load().stall_timeout;
    let patience = if held.is_open() {
        stall_timeout
    } else {
        stall_timeout.min(ENDING_STALL)
    };
    since < Coarse::from(now.saturating_sub(patience))
}

impl Hub {
    pub(super) fn take_turn(&mut self, now: Time) {
        let Some(slot) = self.ready.pop_front() else {
            return;
        };
        // Nothing is delivered past a token's expiry, although the sweep has yet to come by.
        if let Some(reason) = self
            .streams
            .get_mut(slot)
            .and_then(|(held, _)| held.stream.conditions.overdue(now))
        {
            self.end(slot, &Ending::Shed(reason));
        }
        if let Some((held, pending)) = self.streams.get_mut(slot) {
            let was_stalled = held.stalled_since.is_some();
            let turn = held.take_turn(pending, &self.backlog, &mut self.batch, self.pace, now);
            held.is_queued = matches!(turn, Turn::Paused | Turn::More);
            let is_stalled = held.stalled_since.is_some();
            if is_stalled != was_stalled {
                self.set_stalled(slot, is_stalled);
            }
            match turn {
                Turn::Idle => {}
                Turn::Paused => self.paused.push_back((now + PAUSE, slot)),
                Turn::More => self.ready.push_back(slot),
                Turn::Over(ending) => _ = self.end(slot, &ending),
                Turn::Done => {
                    self.note_ending(slot, "closed");
                    self.remove(slot);
                }
            }
        }
        if let Some((since, turns)) = self.fanout.take() {
            self.fanout = (turns > 1).then(|| (since, turns - 1));
            if self.fanout.is_none() {
                self.metrics
                    .fanout_duration
                    .observe(clock::now().saturating_sub(since).as_secs_f64());
            }
        }
    }

    pub(super) fn set_stalled(&mut self, slot: Slot, is_stalled: bool) {
        if is_stalled && self.stalled.insert(slot) {
            self.metrics.stalled_streams.inc();
            self.watch_socket(slot, Poller::watch_for_room);
        } else if !is_stalled && self.stalled.remove(&slot) {
            self.metrics.stalled_streams.dec();
        }
    }

    pub(super) fn sweep(&mut self, now: Time) {
        self.backlog.tidy();
        self.streams.shrink();
        let slots = self.streams.slots();
        let from = if self.sweep_from < slots {
            self.sweep_from
        } else {
            0
        };
        // A small table is swept whole.
        self.sweep_from = slots.min(from + slots.div_ceil(SWEEP_STEPS).max(256));
        for slot in from..self.sweep_from {
            let Some((held, _)) = self.streams.get_mut(slot) else {
                continue;
            };
            if has_stalled_too_long(held, now) {
                if held.is_open() {
                    held.stream.audience().metrics.shed(Reason::Stalled);
                    self.note_ending(slot, Reason::Stalled.name());
                }
                self.remove(slot);
            } else if let Some(reason) = held.stream.lapsed(now).filter(|_| held.is_open()) {
                self.end(slot, &Ending::Shed(reason));
            } else if held.keep_alive_at <= now.into() && held.stalled_since.is_none() {
                enqueue(&mut self.ready, slot, held);
            }
        }
    }
}
