//! Connections to one origin, be it a server or an OAuth provider.

mod client;
mod connect;
mod error;
mod http1;
mod http2;
mod outgoing;

pub use self::client::Client;
pub use self::connect::{BadOrigin, Connector};
pub use self::error::SendError;
pub use self::outgoing::Outgoing;

pub const OWN_AGENT: http::HeaderValue =
    http::HeaderValue::from_static(concat!("listenmux/", env!("CARGO_PKG_VERSION")));
