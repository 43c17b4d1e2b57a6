//! The words that a supervisor and its caller exchange.

use std::sync::Arc;
use std::time::Duration;

use listenmux_wire::{Filter, Key};

use crate::Change;
use crate::shed::Reason;

pub type ListenId = u64;
/// Names a client that waits for its ack.
pub type Ticket = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// How long the upstream may take to acknowledge, and how long a client waits for that.
    pub ack_timeout: Duration,
    pub max_listen_age: Duration,
    pub merge_window: Duration,
    /// Whether the listens carry the clients' credential, so that its rejection is final for them.
    pub forwards_credential: bool,
}

/// A stream's hold on the keys that its ack names. It must be given back to `Supervisor::leave`.
#[derive(Debug)]
pub struct Grant {
    pub honoured: Filter,
    pub(super) serial: u64,
}

#[derive(Debug)]
pub enum Join {
    Granted(Grant),
    /// An [`Action::Grant`] or [`Action::Deny`] follows.
    Waiting(Ticket),
    /// The union cannot grow by this much.
    Full,
}

#[derive(Clone, Debug)]
pub enum Denial<R> {
    Refused(R),
    Timeout,
    Shed(Reason),
}

#[derive(Clone, Debug)]
pub enum Ending<R> {
    Shed(Reason),
    /// The upstream rejects one of the stream's keys.
    Rejected(R),
}

#[derive(Debug)]
pub enum Action<R> {
    Open(ListenId, Filter),
    Close(ListenId),
    Grant(Ticket, Grant),
    Deny(Ticket, Denial<R>),
    Publish(Arc<Change>),
    /// Ends every stream that holds one of these keys.
    End(Vec<Key>, Ending<R>),
    /// Changes may have been missed. For the record only.
    Gap(Cause),
    /// This many keys were notified to make up for a gap. For the record only.
    Repaired(usize),
}

/// Why a listen was not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No answer, or a broken one.
    Unreachable,
    /// The upstream is busy or broken: 429, 5xx or -32603.
    Busy,
    /// The upstream will take no listen, whatever its filter.
    Unwilling,
    /// 401.
    Unauthorized,
    /// 403, which may be about the credential or about one key.
    Forbidden,
    /// Any other error, which may be about the filter's content.
    Rejected,
}

/// Why changes may have been missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The upstream sent the closing result.
    Ended,
    Broken,
    /// The stream was compressed, oversized or not valid.
    Malformed,
    /// Two of the usual keep-alives did not come.
    Silent,
    /// A renewal could not connect.
    Unreachable,
    /// The old listen of a hand-over was still busy when it was dropped.
    HandOver,
    Reconfigured,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::Ended,
        Self::Broken,
        Self::Malformed,
        Self::Silent,
        Self::Unreachable,
        Self::HandOver,
        Self::Reconfigured,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ended => "ended",
            Self::Broken => "broken",
            Self::Malformed => "malformed",
            Self::Silent => "silent",
            Self::Unreachable => "unreachable",
            Self::HandOver => "hand_over",
            Self::Reconfigured => "reconfigured",
        }
    }
}
