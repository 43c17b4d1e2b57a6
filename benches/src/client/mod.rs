//! The clients. They are lean, because they share the machine with what they measure.

pub mod calls;
mod fleet;
mod http1;
mod http2;
mod pacer;
mod poller;
mod stream;
pub mod webhook;

pub use fleet::{Fleet, JOINING_AT_ONCE, concurrently};
pub use http1::{Connection, Endpoint};
pub use http2::Multiplexer;
pub use pacer::Pacer;
pub use poller::Poller;
pub use stream::Stream;
