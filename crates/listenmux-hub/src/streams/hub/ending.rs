//! Ending a stream: its last frame, and giving back what it holds.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use listenmux_call::Fault;
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Ending;
use listenmux_core::{Pending, Slot};
use listenmux_runtime::clock;

use super::{Hub, enqueue, open_stream};
use crate::streams::endings::{closing_line, come_back, farewell};
use crate::streams::held::{Held, Stage};
use crate::streams::push::{EVENTS, terminated_line};

fn reason_of(ending: &Ending<Arc<Fault>>) -> Reason {
    match ending {
        Ending::Shed(reason) => *reason,
        Ending::Rejected(_) => Reason::UpstreamRefused,
    }
}

/// The frame that ends a stream, which may be empty.
fn last_frame(held: &Held, ending: &Ending<Arc<Fault>>) -> String {
    let (audience, id) = (held.stream.audience(), &held.stream.id);
    let framing = held.framing();
    let reason = reason_of(ending);
    if held.stream.push.is_some() {
        let lines = [
            terminated_line(id, ending),
            Some(closing_line(audience, id, reason)),
        ];
        return lines
            .iter()
            .flatten()
            .map(|line| framing.message(line))
            .collect();
    }
    let is_resumable = held.stream.conditions.is_resumable;
    if held.stream.legacy.is_some() && reason == Reason::Operator {
        audience.metrics.shed(reason);
        return String::new();
    }
    if held.stream.legacy.is_some() || (is_resumable && reason.invites_return()) {
        return framing.steering(come_back(audience, reason));
    }
    let line = match ending {
        // Without its result, the client would come back.
        Ending::Shed(_) if is_resumable || reason == Reason::Operator => {
            Some(closing_line(audience, id, reason))
        }
        Ending::Shed(_) => farewell(audience, id, reason),
        Ending::Rejected(fault) => {
            audience.metrics.shed(reason);
            Some(fault.refusal.error.response(Some(id)))
        }
    };
    line.map(|line| framing.message(&line)).unwrap_or_default()
}

impl Hub {
    /// Begins a clean end. Returns false if the slot has no open stream.
    pub(super) fn end(&mut self, slot: Slot, ending: &Ending<Arc<Fault>>) -> bool {
        self.note_ending(slot, reason_of(ending).name());
        let Some((held, pending)) = open_stream(&mut self.streams, slot) else {
            return false;
        };
        if matches!(
            ending,
            Ending::Shed(Reason::Expired | Reason::Revoked | Reason::Operator)
        ) {
            *pending = Pending::default();
        }
        held.stalled_since = held.stalled_since.map(|_| clock::now().into());
        held.end_with(last_frame(held, ending));
        enqueue(&mut self.ready, slot, held);
        self.release(slot, Stage::Ending);
        true
    }

    /// Takes an open stream out of the index and out of its scope.
    pub(super) fn release(&mut self, slot: Slot, stage: Stage) {
        let Some((held, _)) = open_stream(&mut self.streams, slot) else {
            return;
        };
        held.stage = stage;
        self.inbox.open_streams.fetch_sub(1, Ordering::Relaxed);
        let mut leases = Vec::from_iter(held.stream.lease.take());
        if let Some(legacy) = &mut held.stream.legacy {
            leases.extend(std::mem::take(&mut legacy.leases).into_values());
        }
        if let Some(push) = held.stream.push.take() {
            self.streams
                .unwatch(slot, push.channel(), &EVENTS, &mut self.backlog);
        }
        for lease in leases {
            self.unwatch(slot, &lease);
        }
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        self.release(slot, Stage::Finishing);
        self.set_stalled(slot, false);
        if let Some(held) = self.streams.remove(slot) {
            held.stream.audience().metrics.streams.dec();
        }
        // An empty hub has no sweeps.
        if self.streams.is_empty() {
            self.backlog.tidy();
            self.streams.shrink();
        }
    }
}
