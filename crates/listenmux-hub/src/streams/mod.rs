//! Clients' streams, and the hubs that hold them.

pub mod endings;
mod held;
mod hub;
mod hubs;
mod inbox;
pub mod legacy;
mod output;
pub mod sink;
mod terms;

use listenmux_wire::Id;

pub use self::hubs::Hubs;
use self::legacy::Legacy;
pub use self::output::Framing;
pub use self::terms::{Reviewer, Terms};
use crate::permit::StreamPermit;
use crate::scope::{Audience, Lease};

/// An admitted stream.
pub struct Stream {
    pub id: Id,
    /// `None` for a stream that the hub only counts, keeps alive and ends.
    pub lease: Option<Lease>,
    pub permit: StreamPermit,
    pub terms: Terms,
    /// A legacy stream has no id, no ack and no closing result.
    pub legacy: Option<Box<Legacy>>,
}

impl Stream {
    fn audience(&self) -> &Audience {
        &self.permit.audience
    }

    fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.lease
            .iter()
            .chain(self.legacy.iter().flat_map(|legacy| legacy.leases.values()))
    }
}
