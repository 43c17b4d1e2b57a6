//! How many streams the gateway holds, and whose.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::num::NonZeroU64;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use listenmux_core::budget::Account;
use parking_lot::Mutex;

/// A keyed hash of a subject or a forwarded credential. Anonymous clients have none.
pub type Identity = Option<NonZeroU64>;

/// Counts the streams of all servers, including those that wait for their ack.
pub struct Occupancy {
    pub streams: AtomicUsize,
    /// Streams that hold a descriptor of their own.
    pub sockets: AtomicUsize,
    /// Each has a listen, and so a descriptor.
    pub scopes: AtomicUsize,
    /// How many descriptors streams and scopes may hold together.
    pub max_descriptors: usize,
    by_identity: Mutex<HashMap<NonZeroU64, usize>>,
}

impl Occupancy {
    pub(crate) fn new(max_descriptors: usize) -> Self {
        Self {
            streams: 0.into(),
            sockets: 0.into(),
            scopes: 0.into(),
            max_descriptors,
            by_identity: Mutex::default(),
        }
    }

    /// Whether there is one that `payer` may take. There is no payer where a group's clients have paid.
    pub fn has_descriptor_for(&self, payer: Option<&Account>) -> bool {
        let held = self.sockets.load(Relaxed) + self.scopes.load(Relaxed);
        let free = self.max_descriptors.saturating_sub(held);
        payer.map_or(free > 0, |payer| payer.may_hold_descriptor(free))
    }

    /// Returns how many streams the identity had before.
    pub(crate) fn add_to(&self, identity: NonZeroU64) -> usize {
        let mut by_identity = self.by_identity.lock();
        let held = by_identity.entry(identity).or_default();
        std::mem::replace(held, *held + 1)
    }

    pub(crate) fn remove_from(&self, identity: NonZeroU64) {
        if let Entry::Occupied(mut held) = self.by_identity.lock().entry(identity) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}
