//! `auth.login`: the gateway as the authorization server that MCP clients expect.

mod authorize;
mod clients;
mod consent;
mod grants;
mod issuer;
mod redirects;
mod registration;
mod request;
mod server;
mod token_endpoint;
mod user_grants;

pub(crate) use self::authorize::{CALLBACK_PATH, PORTAL_PATH, Visitor};
pub(crate) use self::grants::TABLE as GRANTS;
pub(crate) use self::server::Login;
pub(crate) use self::user_grants::sweep as sweep_user_grants;
