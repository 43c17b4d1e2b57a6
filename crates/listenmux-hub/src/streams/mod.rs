//! Clients' streams, and the hubs that hold them.

mod batch;
mod conditions;
pub mod endings;
mod held;
mod hub;
mod hubs;
mod inbox;
pub mod inspect;
pub mod legacy;
mod moving;
mod output;
mod poller;
pub mod push;
pub mod sink;

use listenmux_wire::{Id, Key};

pub use self::batch::Framing;
pub use self::conditions::{Conditions, Reviewer};
pub use self::hubs::Hubs;
pub use self::inbox::{EndedStream, Found, MAX_FOUND};
use self::legacy::Legacy;
use self::push::Push;
use crate::permit::StreamPermit;
use crate::scope::{Audience, Lease};

/// An admitted stream.
pub struct Stream {
    pub id: Id,
    /// `None` for a stream that the hub only counts, keeps alive and ends.
    pub lease: Option<Lease>,
    pub permit: StreamPermit,
    pub conditions: Conditions,
    /// A legacy stream has no id, no ack and no closing result.
    pub legacy: Option<Box<Legacy>>,
    /// A stream of events has this in place of a lease.
    pub push: Option<Push>,
}

/// What a stream begins with.
pub enum Opening {
    Nothing,
    Frames(String),
    /// Its ack, in an event that also has these SSE fields.
    Ack(String),
    /// These frames, and then a notification for every key.
    Repair(String),
}

impl Stream {
    fn audience(&self) -> &Audience {
        &self.permit.audience
    }

    /// The bytes of the budget that it holds.
    fn charged(&self) -> usize {
        self.leases().map(Lease::charged).sum()
    }

    /// Its keys by position, each with the channel that it is indexed under.
    fn key_at(&self, position: usize) -> Option<(u64, &Key)> {
        let lease = self.lease.as_ref()?;
        let own = lease.honoured().keys();
        let (key, lease) = match own.get(position) {
            Some(key) => (key, lease),
            None => (self.legacy.as_ref()?.leases).get_index(position - own.len())?,
        };
        Some((lease.channel(key), key))
    }

    fn keys(&self) -> impl Iterator<Item = &Key> {
        self.leases().flat_map(|lease| lease.honoured().keys())
    }

    fn key_count(&self) -> usize {
        self.leases()
            .map(|lease| lease.honoured().keys().len())
            .sum()
    }

    fn subject(&self) -> Option<&str> {
        Some(&self.conditions.principal.as_ref()?.subject)
    }

    fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.lease
            .iter()
            .chain(self.legacy.iter().flat_map(|legacy| legacy.leases.values()))
    }
}
