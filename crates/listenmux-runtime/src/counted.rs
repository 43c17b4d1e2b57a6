//! Guards that count something for as long as they live.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use prometheus::IntGauge;

/// Raises a counter by one.
pub struct Share(&'static AtomicUsize);

impl Share {
    /// Returns the share, and how many there were before it.
    pub fn take(counter: &'static AtomicUsize) -> (Self, usize) {
        (Self(counter), counter.fetch_add(1, Relaxed))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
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
