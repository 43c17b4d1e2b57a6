//! A histogram of how long calls take.

use std::time::Duration;

use listenmux_runtime::Counter;

/// The upper bounds of the buckets, in microseconds. One more bucket has all that is longer.
const BOUNDS: [u64; 14] = [
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    60_000_000,
    300_000_000,
];

/// The count is the sum of the buckets, so the two always agree. The sum of the times may lag by the calls that are
/// just ending.
#[derive(Default)]
pub struct Timings {
    buckets: [Counter; BOUNDS.len() + 1],
    /// Nanoseconds would overflow in three weeks with 10,000 calls in flight.
    microseconds: Counter,
}

fn seconds(microseconds: u64) -> f64 {
    microseconds as f64 / 1e6
}

impl Timings {
    /// The upper bounds of the buckets, in seconds.
    pub fn bounds() -> [f64; BOUNDS.len()] {
        BOUNDS.map(seconds)
    }

    pub fn observe(&self, taken: Duration) {
        let microseconds = u64::try_from(taken.as_micros()).unwrap_or(u64::MAX);
        let shorter = BOUNDS.iter().take_while(|bound| **bound < microseconds);
        if let Some(bucket) = self.buckets.get(shorter.count()) {
            bucket.inc();
        }
        self.microseconds.inc_by(microseconds);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(Counter::get).sum()
    }

    pub fn seconds(&self) -> f64 {
        seconds(self.microseconds.get())
    }

    /// How many took no longer than each bound, and last of all how many there were.
    pub fn cumulative(&self) -> [u64; BOUNDS.len() + 1] {
        let mut so_far = 0;
        self.buckets.each_ref().map(|bucket| {
            so_far += bucket.get();
            so_far
        })
    }
}
