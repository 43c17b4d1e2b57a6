//! A stream's place within every limit on streams.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::occupancy::Identity;
use crate::scope::Audience;

/// How many streams there may be.
pub struct StreamLimits {
    pub total: usize,
    pub sockets: usize,
    pub of_server: Option<usize>,
    pub of_identity: Option<usize>,
}

/// Counts one stream until it is dropped.
pub struct StreamPermit {
    pub(crate) audience: Arc<Audience>,
    identity: Identity,
    is_socket: bool,
}

impl StreamPermit {
    /// `None` past any of the limits. `is_socket` says whether the stream holds a descriptor of its own.
    pub fn take(
        audience: &Arc<Audience>,
        limits: &StreamLimits,
        identity: Identity,
        is_socket: bool,
    ) -> Option<Self> {
        // Every counter is raised, whatever the outcome, because dropping the permit lowers every one.
        let occupancy = audience.occupancy;
        let total = occupancy.streams.fetch_add(1, Relaxed);
        let sockets = occupancy.sockets.fetch_add(is_socket.into(), Relaxed);
        let of_server = audience.permits.fetch_add(1, Relaxed);
        let of_identity = identity.map(|identity| occupancy.add_to(identity));
        let permit = Self {
            audience: audience.clone(),
            identity,
            is_socket,
        };

        let fits = total < limits.total
            && (!is_socket || sockets < limits.sockets)
            && limits.of_server.is_none_or(|limit| of_server < limit)
            && of_identity
                .zip(limits.of_identity)
                .is_none_or(|(held, limit)| held < limit);
        fits.then_some(permit)
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        let occupancy = self.audience.occupancy;
        occupancy.streams.fetch_sub(1, Relaxed);
        occupancy.sockets.fetch_sub(self.is_socket.into(), Relaxed);
        self.audience.permits.fetch_sub(1, Relaxed);
        if let Some(identity) = self.identity {
            occupancy.remove_from(identity);
        }
    }
}
