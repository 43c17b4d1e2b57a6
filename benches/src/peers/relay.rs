//! A program that relays calls to a server: the gateway, or another proxy.

use anyhow::Result;
use serde_json::json;

use super::{Gateway, Peer};
use crate::{
    Setup,
    client::Endpoint,
    process::{self, Process},
    upstream::Upstream,
};

pub struct Relay {
    /// Its row in a table.
    pub name: String,
    pub process: Process,
    pub endpoint: Endpoint,
}

impl Relay {
    pub async fn start(peer: Peer, setup: &Setup, upstream: &Upstream) -> Result<Self> {
        if matches!(
            peer,
            Peer::Listenmux | Peer::ListenmuxHttp2 | Peer::Baseline
        ) {
            let gateway =
                Gateway::build_before(peer, setup, &upstream.endpoint(), json!({})).await?;
            return Ok(Self::of_gateway(peer, gateway));
        }
        let address = process::free_address()?;
        Ok(Self {
            name: peer.to_string(),
            process: peer.relay(setup, address, upstream.address).await?,
            endpoint: Endpoint::new(address, "/mcp"),
        })
    }

    pub fn of_gateway(name: impl ToString, gateway: Gateway) -> Self {
        Self {
            name: name.to_string(),
            process: gateway.process,
            endpoint: gateway.endpoint,
        }
    }
}
