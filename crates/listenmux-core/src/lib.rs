//! Who hears what. Nothing here does I/O or reads a clock: time and randomness are arguments.
//!
//! A [`Supervisor`] keeps one scope's union covered by upstream listens and turns what it hears into [`Change`]s.
//! A [`Merge`] makes one such listen out of several, for replicas and for groups.
//! A [`Fanout`] holds one worker's streams and gives each the changes that it asked for.
//! An [`events::History`] gives each subscriber the events after its cursor.
//! A [`budget::Budget`] says who may hold how much memory, and what gives way when there is too little.

pub mod backlog;
pub mod budget;
pub mod caller_check;
mod change;
mod comparisons;
mod damper;
pub mod events;
mod fanout;
mod flaps;
pub mod grant;
pub mod health;
pub mod listen;
mod liveness;
pub mod merge;
mod pending;
pub mod resume;
mod retry;
mod rotation;
pub mod shed;
mod small_map;
pub mod supervisor;
pub mod turns;
mod view_baseline;
mod window;

pub use change::Change;
pub use comparisons::Comparisons;
pub use fanout::{Fanout, Recipient, Slot};
pub use flaps::Flaps;
pub use merge::Merge;
pub use pending::Pending;
pub use retry::Retry;
pub use rotation::Rotation;
pub use small_map::SmallMap;
pub use supervisor::Supervisor;
pub use view_baseline::{PageFingerprints, ViewBaseline};

/// A moment, as the time since an epoch of the caller's choice.
pub type Time = std::time::Duration;

/// A span shortened at random by up to a fifth, so that what began together does not recur together.
pub fn jittered(span: std::time::Duration, rng: &mut fastrand::Rng) -> std::time::Duration {
    span.mul_f64(1.0 - rng.f64() / 5.0)
}

/// The capacity that a collection should shrink to, if a crowd has left it mostly empty.
pub fn smaller_capacity(len: usize, capacity: usize) -> Option<usize> {
    (capacity > 4 * len + 1024).then_some(2 * len)
}
