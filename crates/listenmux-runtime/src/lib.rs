//! What every part of the gateway needs of its process: a clock, threads, and counters that give back what they took.

mod attempts;
pub mod clock;
mod counted;
mod counter;
pub mod fingerprint;
pub mod lines;
mod meter;
mod per_second;
pub mod random;
pub mod reaper;
mod recent;
pub mod threads;
mod timeout;
pub mod turns;

pub use attempts::{Attempts, Tally, Tolerance};
pub use counted::{Raised, Share};
pub use counter::{Counter, Gauge};
pub use meter::Meter;
pub use per_second::PerSecond;
pub use recent::Recent;
pub use threads::Tasks;
pub use timeout::{TimedOut, timeout};

/// The start of a client's text, for a log line or a page.
pub fn excerpt(text: &str) -> &str {
    start_of(text, 256)
}

/// The whole characters within the first `max_bytes`.
pub fn start_of(text: &str, max_bytes: usize) -> &str {
    text.get(..text.floor_char_boundary(max_bytes))
        .unwrap_or(text)
}
