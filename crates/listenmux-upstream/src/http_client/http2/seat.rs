//! Counting the requests of one connection.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// Servers take many resets for an attack, and close the connection. Netty allows 200 in 30 s.
const MAX_CANCELLED: usize = 100;

#[derive(Default)]
struct Counts {
    cancelled: AtomicUsize,
    bulky: AtomicUsize,
}

/// What a connection's pool holds. Each request holds a clone of the inner value.
#[derive(Default)]
pub(super) struct Seats(Arc<Counts>);

/// One request's place. It counts as cancelled if it is dropped before it is finished.
pub(super) struct Seat {
    counts: Arc<Counts>,
    pub(super) is_finished: bool,
    is_bulky: bool,
}

/// Names some [`Seats`] without taking one.
pub(super) struct Row(Weak<Counts>);

impl Seats {
    pub(super) fn take(&self) -> Seat {
        Seat {
            counts: self.0.clone(),
            is_finished: false,
            is_bulky: false,
        }
    }

    pub(super) fn taken(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    /// Whether the connection must take no more requests, ever.
    pub(super) fn are_worn_out(&self) -> bool {
        self.0.cancelled.load(Relaxed) >= MAX_CANCELLED
    }

    pub(super) fn has_bulky_answer(&self) -> bool {
        self.0.bulky.load(Relaxed) > 0
    }

    pub(super) fn row(&self) -> Row {
        Row(Arc::downgrade(&self.0))
    }
}

impl Seat {
    /// Keeps new requests off the connection until this one ends. They would wait behind its bytes, and Node refuses
    /// them while it holds 10 MB for one connection.
    pub(super) fn set_bulky(&mut self) {
        if !std::mem::replace(&mut self.is_bulky, true) {
            self.counts.bulky.fetch_add(1, Relaxed);
        }
    }

    /// The server has said that the connection asks too much of it.
    pub(super) fn wear_out(&self) {
        self.counts.cancelled.fetch_add(MAX_CANCELLED, Relaxed);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if !self.is_finished {
            self.counts.cancelled.fetch_add(1, Relaxed);
        }
        if self.is_bulky {
            self.counts.bulky.fetch_sub(1, Relaxed);
        }
    }
}

impl Row {
    pub(super) fn is(&self, seats: &Seats) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&seats.0)
    }

    /// Whether the pool or some request still has them.
    pub(super) fn is_in_use(&self) -> bool {
        self.0.strong_count() > 0
    }
}
