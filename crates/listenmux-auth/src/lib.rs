//! Who is calling, and what they may do.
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

mod audit;
mod authenticator;
mod claims;
mod dot_segments;
mod introspection;
mod jwks;
mod jwt;
pub mod metadata;
mod narrow;
mod principal;
mod reading;
mod rights;
mod seal;

pub use audit::{Attempt, Audit, Denial};
pub use authenticator::Authenticator;
pub use narrow::narrow;
pub use principal::Principal;
pub use reading::check_one_reading;
pub use rights::{Rights, Rules, target};
pub use seal::Seal;
