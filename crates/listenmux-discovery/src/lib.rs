//! Finds servers among Kubernetes Services, and keeps their pods' addresses current.
//!
//! This crate is internal to listenmux. Its items may change in any release.

mod catalog;
mod objects;
mod watch;

pub use watch::start;
