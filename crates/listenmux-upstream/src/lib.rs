//! Reaching servers: over HTTP, as children, on legacy sessions, across replicas and in groups.
//!
//! Whatever a server really is, it has two seams. [`Calls`] answers requests, and a [`Source`] turns a listen into
//! typed events. Only the HTTP transport reads or writes SSE.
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

mod alias;
pub mod answer;
mod backend;
pub mod body;
mod call;
mod cause;
mod child;
mod credential;
mod eras;
mod fault;
pub mod group;
pub mod health;
pub mod http_client;
pub mod http_transport;
mod isolated;
mod legacy;
pub mod listen;
mod merged;
pub mod messages;
mod old_sse;
mod pages;
pub mod payer;
mod pipe;
mod polled;
mod refusal;
mod replicas;
pub mod rpc;
mod seams;
pub mod tokens;
mod user;

pub use answer::{Answer, Content, Item};
pub use backend::{check_backend, reach_child, reach_over_http};
pub use call::{Call, RequestParts};
pub use cause::{Cause, Trouble};
pub use credential::{Credential, IsolatedClient};
pub use fault::Fault;
pub use isolated::Isolated;
pub use pages::{Page, Pages};
pub use polled::Polled;
pub use refusal::Refusal;
pub use seams::{Ask, Calls, Context, Listen, Source, Upstream};
pub use user::{User, Users};
