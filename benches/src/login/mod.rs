//! Logins at a gateway with `auth.login`, made as a client makes them.

mod browser;
mod client;
mod provider;

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub use self::client::{Client, Tokens};
use self::provider::{CLIENT_ID, Provider};
use crate::credentials::Credentials;

/// It is never connected to. The gateway's port is not known until it has read its config.
const PUBLIC_URL: &str = "http://localhost:1";

pub struct Login {
    provider: Provider,
    challenge: String,
}

impl Login {
    pub async fn start() -> Result<Self> {
        Ok(Self {
            provider: Provider::start().await?,
            challenge: Credentials::new()?.sha256(client::VERIFIER)?,
        })
    }

    /// The top-level keys of a gateway that uses this provider.
    pub fn config(&self, token_lifetime: Duration) -> Value {
        let login = json!({
            "issuer": self.provider.issuer,
            "client_id": CLIENT_ID,
            "client_secret": "unchecked",
            "token_lifetime": format!("{}s", token_lifetime.as_secs()),
        });
        json!({"public_url": PUBLIC_URL, "auth": {"login": login}})
    }

    pub async fn register(&self, gateway: SocketAddr) -> Result<Client> {
        Client::register(gateway, &self.challenge).await
    }
}

/// A value of a query or a form, still percent-encoded.
fn parameter<'a>(query: &'a str, name: &str) -> Result<&'a str> {
    query
        .split('&')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        .with_context(|| format!("no {name} in {query}"))
}
