//! The config of what replicas have in common.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::auth::ClientTls;
use crate::values::Secret;

/// A Valkey or Redis server, through which replicas share legacy sessions and rate limits.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SharedState {
    /// `redis://HOST:PORT/DATABASE`, or `rediss://` for TLS. It may have a user and a password.
    pub url: Secret,
    /// A password, in place of one in the URL.
    pub password: Option<Secret>,
    /// TLS to that server.
    #[serde(default)]
    pub tls: ClientTls,
}
