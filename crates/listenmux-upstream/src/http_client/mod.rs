//! Connections to one origin, be it a server or an OAuth provider.

mod client;
mod connect;

pub use self::client::{Client, SendError};
pub use self::connect::{BadOrigin, Connector};

pub const OWN_AGENT: http::HeaderValue =
    http::HeaderValue::from_static(concat!("listenmux/", env!("CARGO_PKG_VERSION")));
