//! Guards that count something for as long as they live.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use prometheus::IntGauge;

/// An amount taken from a counter, and given back on drop.
pub struct Share {
    counter: &'static AtomicUsize,
    amount: usize,
}

impl Share {
    /// `None` if that would take the counter past `limit`.
    pub fn take(counter: &'static AtomicUsize, amount: usize, limit: usize) -> Option<Self> {
        let mut share = Self { counter, amount: 0 };
        share.grow(amount, limit).then_some(share)
    }

    /// Returns whether the counter is still within `limit`.
    pub fn grow(&mut self, amount: usize, limit: usize) -> bool {
        self.amount += amount;
        self.counter.fetch_add(amount, Relaxed) + amount <= limit
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.amount, Relaxed);
    }
}

/// Raises a gauge by one.
pub struct Raised(IntGauge);

impl Raised {
    pub fn new(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.dec();
    }
}
