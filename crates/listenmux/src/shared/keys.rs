//! The names in the shared state. They are a stored format, described in `docs/reference/formats.md`.

use aws_lc_rs::digest::{SHA256, digest};

/// The channel on which replicas tell each other about legacy sessions.
pub const NOTES: &str = "listenmux:1:notes";

/// Stands for text that is long or that must not be stored, and is the same in every replica.
pub fn name_of(text: &[u8]) -> u128 {
    let hash = digest(&SHA256, text);
    u128::from_be_bytes(hash.as_ref().first_chunk().copied().unwrap_or_default())
}

pub fn subscriptions(session: u128) -> String {
    format!("listenmux:1:subscriptions:{session:032x}")
}

pub fn log_level(session: u128) -> String {
    format!("listenmux:1:level:{session:032x}")
}

pub fn filter(name: u128) -> String {
    format!("listenmux:1:filter:{name:032x}")
}

pub fn rate(counter: &str) -> String {
    format!("listenmux:1:rate:{counter}")
}
