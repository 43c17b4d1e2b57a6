//! HTTP/1.1 framing, by example and beside hyper's.

#![allow(clippy::unwrap_used)]

mod beside_hyper;
mod examples;
mod generated;
