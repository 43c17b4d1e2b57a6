//! The words that a supervisor and its caller exchange.

use std::sync::Arc;
use std::time::Duration;

use listenmux_wire::{Filter, Key};

use crate::Change;
pub use crate::listen::{Cause, Failure};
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
#[derive(Debug, Default)]
pub struct Grant {
    pub honoured: Filter,
    pub(super) serial: u64,
}

impl Grant {
    /// Whether it was made after the moment of a `Supervisor::serial`.
    pub fn is_after(&self, serial: u64) -> bool {
        self.serial > serial
    }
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
