//! The gateway as a client of an authorization server: the company's provider, or a server's own.

mod authorization;
mod metadata;
mod tokens;

pub(crate) use self::authorization::{AuthorizationRequest, Awaited};
pub(crate) use self::metadata::Metadata;
pub(crate) use self::tokens::{Registration, TokenEndpoint, Tokens};
