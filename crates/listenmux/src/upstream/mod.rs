//! The upstream seam: whatever a server really is, it answers calls in the terms of Streamable HTTP.
//!
//! A listen is a call whose response is an event stream.

mod alias;
mod child;
mod client;
mod eras;
mod http_server;
mod legacy;
pub mod listen;
pub mod messages;
pub mod rpc;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Response, StatusCode};

use listenmux_wire::Era;

use self::child::Child;
pub use self::client::Client;
use self::eras::Eras;
pub use self::http_server::{HttpServer, METADATA_PATH};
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
}

pub fn connect(gateway: &'static Gateway, name: &str, config: &ServerConfig) -> anyhow::Result<Arc<dyn Upstream>> {
    let transport: Arc<dyn Upstream> = match &config.url {
        Some(url) => {
            let headers = config.headers.iter().map(|(name, value)| (name.0.clone(), value.0.clone())).collect();
            let client = Client::new(url, &config.tls, gateway.inboxes.len())?;
            Arc::new(HttpServer::new(client, url.0.clone(), headers, *config.timeout))
        }
        None => Arc::new(Child::start(gateway, name, config)),
    };
    Ok(Arc::new(Eras::new(gateway, name, config, transport)))
}
