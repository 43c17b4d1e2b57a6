//! What every part of the gateway needs of its process: a clock, threads, and counters that give back what they took.
//!
//! This crate is internal to listenmux. Its items may change in any release.

pub mod clock;
mod counted;
pub mod fingerprint;
pub mod lines;
pub mod threads;

pub use counted::{Raised, Share};
pub use threads::Tasks;

/// The start of a client's text, for a log line or a page.
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}
