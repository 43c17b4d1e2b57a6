//! Holding and writing clients' streams.
//!
//! Each server has an [`Audience`], whose scopes keep their unions covered by upstream listens. Each thread has a hub,
//! one task that holds all of that thread's streams: an idle stream has no task, timer or buffer of its own.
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

mod metrics;
mod occupancy;
mod permit;
mod scope;
mod streams;

pub use metrics::{HubMetrics, Incident, StreamMetrics};
pub use occupancy::{Identity, Occupancy};
pub use permit::{StreamLimits, StreamPermit};
pub use scope::{Audience, Lease, Reload, Scope, Settings, Summary};
pub use streams::{
    Found, Framing, Hubs, MAX_FOUND, Opening, Reviewer, Stream, Terms, endings, legacy, sink, who,
};
