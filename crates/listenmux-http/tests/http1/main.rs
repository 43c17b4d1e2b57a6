//! HTTP/1.1 framing, by example and beside hyper's.

#![allow(
    clippy::disallowed_methods,
    clippy::restriction,
    clippy::too_many_lines,
    reason = "it serves nobody"
)]

mod beside_hyper;
mod examples;
mod generated;
mod writing;
