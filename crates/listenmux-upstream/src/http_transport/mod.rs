//! Streamable HTTP: the only code that reads or writes Server-Sent Events, apart from the hub's frames.

mod client;
mod connect;
mod server;
pub(crate) mod sse;

pub use self::client::{Client, SendError};
pub use self::connect::{BadOrigin, Connector};
pub use self::server::{HttpServer, METADATA_PATH, OWN_AGENT};
pub use self::sse::into_body;
