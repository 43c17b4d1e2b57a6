//! The upstream seam: whatever a server really is, it answers calls in the terms of Streamable HTTP.
//!
//! A listen is a call whose response is an event stream.

mod alias;
mod child;
mod client;
mod eras;
pub mod group;
mod http_server;
mod legacy;
pub mod listen;
pub mod messages;
mod replicas;
pub mod rpc;

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Response, StatusCode, Uri};

use listenmux_wire::{Era, header};

use self::child::Child;
pub use self::client::Client;
use self::eras::Eras;
use self::group::Group;
pub use self::http_server::{HttpServer, METADATA_PATH};
pub use self::replicas::MAX_ENDPOINTS;
use self::replicas::Replicas;
use crate::body::Body;
use crate::config::ServerConfig;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::server::Credential;

/// A request, with only the headers that may reach a server.
#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub era: Era,
}

impl Call {
    /// Whether it is a modern list, read or `server/discover`.
    pub fn has_cache_hints(&self) -> bool {
        self.era == Era::Modern
            && header::text(&self.headers, &header::METHOD).is_some_and(listenmux_wire::has_cache_hints)
    }
}

/// `Ok` is whatever the server answered. `Err` is the gateway's account of why there is no such answer.
pub type Answer = Result<Response<Body>, Refusal>;

pub trait Upstream: Send + Sync {
    /// Dropping the future or the response's body cancels the call.
    fn call(&self, call: Call) -> BoxFuture<'_, Answer>;

    /// The server's OAuth protected-resource metadata.
    fn metadata(&self) -> BoxFuture<'_, Answer> {
        Box::pin(async { Err(Refusal::new(StatusCode::NOT_FOUND, "this server has no protected-resource metadata")) })
    }

    /// Whether legacy clients can keep sessions of their own with the server.
    fn is_legacy_over_http<'a>(&'a self, _credential: &'a Credential) -> BoxFuture<'a, Result<bool, Refusal>> {
        Box::pin(async { Ok(false) })
    }

    /// After a gap, another server may be there.
    fn forget_era(&self) {}

    /// A reload has replaced or removed the server. Calls in flight do not keep a child alive.
    fn retire(&self) {}

    /// For a server with several endpoints: how many are up, and how many there are.
    fn endpoints(&self) -> Option<(usize, usize)> {
        None
    }
}

pub fn connect(gateway: &'static Gateway, name: &str, config: &ServerConfig) -> anyhow::Result<Arc<dyn Upstream>> {
    Ok(match &config.url {
        _ if config.group.is_some() => Arc::new(Group::new(gateway, name)),
        _ if config.command.is_some() => {
            Arc::new(Eras::new(gateway, name, config, Arc::new(Child::start(gateway, name, config))))
        }
        Some(url) if config.resolve.is_none() => over_http(gateway, name, config, url, None)?,
        _ => Arc::new(Replicas::start(gateway, name, config)?),
    })
}

/// One endpoint. With an `address`, the URL's host is only its name.
fn over_http(
    gateway: &'static Gateway,
    name: &str,
    config: &ServerConfig,
    url: &Uri,
    address: Option<IpAddr>,
) -> anyhow::Result<Arc<dyn Upstream>> {
    let headers = config.headers.iter().map(|(name, value)| (name.0.clone(), value.0.clone())).collect();
    let client = Client::new(url, &config.tls, gateway.inboxes.len())?.pinned_to(address);
    let transport = HttpServer::new(client, url.clone(), headers, *config.timeout);
    Ok(Arc::new(Eras::new(gateway, name, config, Arc::new(transport))))
}
