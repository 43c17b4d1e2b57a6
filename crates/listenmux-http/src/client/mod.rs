//! Connections to one origin, be it a server or an OAuth provider.

mod connect;
mod error;
mod http1;
mod http2;
mod origin;
mod outgoing;
pub mod public;

pub use self::connect::{BadOrigin, Connector};
pub use self::error::{SendError, SendErrorKind};
pub use self::origin::{Client, OWN_AGENT};
pub use self::outgoing::Outgoing;
