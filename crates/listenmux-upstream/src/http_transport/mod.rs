//! Streamable HTTP: the only code that reads or writes Server-Sent Events, apart from the hub's frames.

mod server;
pub(crate) mod sse;

pub use self::server::{HttpServer, METADATA_PATH};
pub use self::sse::into_body;
