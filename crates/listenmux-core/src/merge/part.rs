//! What a merge knows of one part.

use std::collections::HashSet;
use std::time::Duration;

use listenmux_wire::{Filter, Key};

use crate::listen::{Honoured, PartId};
use crate::liveness::Liveness;
use crate::{Retry, Time};

/// An attempt that follows timeouts gets up to this many times the usual time.
const MAX_PATIENCE: u32 = 8;

/// A replica or a member, as it is added to a merge.
#[derive(Clone, Debug)]
pub struct Part {
    pub id: PartId,
    /// Its share of the merged listen's keys.
    pub keys: Filter,
    /// Whether it is thought to be up. If not, the ack waits only a moment for it.
    pub is_expected: bool,
    /// The time between its keep-alives on earlier listens. It reveals a listen that dies before its first.
    pub rhythm: Option<Duration>,
}

impl Part {
    /// A part of which nothing is known yet.
    pub fn new(id: PartId, keys: Filter) -> Self {
        Self {
            id,
            keys,
            is_expected: true,
            rhythm: None,
        }
    }
}

#[derive(Debug)]
pub(super) enum Phase {
    Opening {
        deadline: Time,
        follows_probe: bool,
    },
    /// It rejected the filter. An empty one shows whether it rejects every listen.
    Probing {
        deadline: Time,
    },
    Heard(Liveness),
    Waiting {
        failed_at: Time,
        retry_at: Time,
    },
    /// It honours none of its keys, so there is nothing to hear.
    Done,
}

#[derive(Debug)]
pub(super) struct Tracked {
    pub(super) keys: Filter,
    pub(super) phase: Phase,
    pub(super) is_expected: bool,
    /// Whether an attempt has failed or been lost.
    pub(super) has_failed: bool,
    /// For a replica that joined after the merged ack: when it is down, if it is still a straggler.
    pub(super) answer_by: Option<Time>,
    /// Its ack, until the merged one is made.
    pub(super) ack: Option<Honoured>,
    /// It said that it takes no listens at all.
    pub(super) is_mute: bool,
    pub(super) rhythm: Option<Duration>,
    pub(super) retry: Retry,
    pub(super) timeouts: u32,
    /// How many keys its last ack deferred. Fewer is progress.
    pub(super) deferred: usize,
}

impl Tracked {
    pub(super) fn new(part: Part, seed: u64) -> Self {
        Self {
            keys: part.keys,
            phase: Phase::Done,
            is_expected: part.is_expected,
            has_failed: false,
            answer_by: None,
            ack: None,
            is_mute: false,
            rhythm: part.rhythm,
            retry: Retry::new(Retry::AFTER_FAILURE, seed),
            timeouts: 0,
            deferred: usize::MAX,
        }
    }

    pub(super) fn is_heard(&self) -> bool {
        matches!(self.phase, Phase::Heard(_))
    }

    pub(super) fn is_being_opened(&self) -> bool {
        matches!(self.phase, Phase::Opening { .. } | Phase::Probing { .. })
    }

    /// Whether it still owes the answer to its first attempt.
    pub(super) fn is_straggler(&self) -> bool {
        self.is_being_opened() && !self.has_failed
    }

    pub(super) fn has_uris(&self) -> bool {
        self.keys.keys().iter().any(|key| key.uri().is_some())
    }

    pub(super) fn keep_only(&mut self, kept: &HashSet<&Key>) {
        self.keys = self.keys.narrowed(|key| kept.contains(key));
    }

    /// No client waits for a part that was left behind, so one that is merely slow gets longer each time.
    pub(super) fn patience(&self, ack_timeout: Duration) -> Duration {
        ack_timeout * 2u32.saturating_pow(self.timeouts).min(MAX_PATIENCE)
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        match &self.phase {
            _ if self.is_straggler() && self.answer_by.is_some() => self.answer_by,
            Phase::Opening { deadline, .. } | Phase::Probing { deadline } => Some(*deadline),
            Phase::Heard(liveness) => liveness.silent_at(self.rhythm),
            Phase::Waiting { retry_at, .. } => Some(*retry_at),
            Phase::Done => None,
        }
    }
}
