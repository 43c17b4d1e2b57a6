//! Reaching servers: over HTTP, as children, on legacy sessions, across replicas and in groups.

mod alias;
mod backend;
mod era;
pub mod group;
pub mod health;
pub mod isolated;
mod last_seen;
mod merged;
mod polled;
mod replicas;
mod secrets;
mod session;
mod timeout;
pub mod tokens;
mod transport;
mod upstream;

pub use backend::{check_backend, reach_child, reach_over_http};
pub use last_seen::LastSeen;
pub use polled::PolledSource;
pub use secrets::{Patterns, Redaction};
pub use timeout::Timeout;
pub use transport::http_server;
pub use upstream::{Context, Upstream};
