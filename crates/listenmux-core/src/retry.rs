use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Jittered, doubling delays that stay within 30 s.
#[derive(Debug)]
pub struct Retry(ExponentialBackoff);

impl Retry {
    /// The first delay after a failure.
    pub const AFTER_FAILURE: Duration = Duration::from_millis(100);
    /// The first delay after a peer chose to end a listen.
    pub const AFTER_CLEAN_END: Duration = Duration::from_secs(1);
    const LONGEST: Duration = Duration::from_secs(30);

    pub fn new(first: Duration, seed: u64) -> Self {
        // Jitter adds up to the whole delay again.
        let delays = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(Self::LONGEST / 2);
        Self(
            delays
                .with_jitter()
                .with_jitter_seed(seed)
                .without_max_times()
                .build(),
        )
    }

    pub fn next_delay(&mut self) -> Duration {
        self.0.next().unwrap_or(Self::LONGEST)
    }
}
