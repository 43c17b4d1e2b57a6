//! What every part of the gateway needs of its process: a clock, threads, and counters that give back what they took.
//!
//! This crate is internal to listenmux. Its items may change in any release.

#![cfg_attr(
    not(test),
    warn(
        clippy::disallowed_methods,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::print_stderr,
        clippy::print_stdout,
        clippy::string_slice,
        clippy::unreachable
    )
)]

pub mod clock;
mod counted;
pub mod fingerprint;
pub mod lines;
mod meter;
pub mod reaper;
mod recent;
pub mod threads;

pub use counted::{Raised, Share};
pub use meter::Meter;
pub use recent::Recent;
pub use threads::Tasks;

/// The start of a client's text, for a log line or a page.
pub fn excerpt(text: &str) -> &str {
    start_of(text, 256)
}

/// The whole characters within the first `max_bytes`.
pub fn start_of(text: &str, max_bytes: usize) -> &str {
    text.get(..text.floor_char_boundary(max_bytes))
        .unwrap_or(text)
}
