//! The upstream seam: whatever a server really is, it answers calls in the terms of Streamable HTTP.
//!
//! A listen is a call whose response is an event stream.

mod client;
mod http_server;
pub mod listen;
pub mod messages;
pub mod rpc;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Response, StatusCode};

pub use self::client::Client;
pub use self::http_server::{HttpServer, METADATA_PATH};
use crate::body::Body;
use crate::config::ServerConfig;
use crate::gateway::Gateway;
use crate::refusal::Refusal;

/// A request, with only the headers that may reach a server.
#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// `Ok` is whatever the server answered. `Err` means that it did not.
pub type Answer = Result<Response<Body>, Refusal>;

pub trait Upstream: Send + Sync {
    /// Dropping the future or the response's body cancels the call.
    fn call(&self, call: Call) -> BoxFuture<'_, Answer>;

    /// The server's OAuth protected-resource metadata.
    fn metadata(&self) -> BoxFuture<'_, Answer> {
        Box::pin(async { Err(Refusal::new(StatusCode::NOT_FOUND, "this server has no protected-resource metadata")) })
    }
}

pub fn connect(gateway: &'static Gateway, name: &str, config: &ServerConfig) -> anyhow::Result<Arc<dyn Upstream>> {
    let url = config.url.as_ref().ok_or_else(|| anyhow::anyhow!("servers.{name}.url: expected the server's URL"))?;
    let headers = config.headers.iter().map(|(name, value)| (name.0.clone(), value.0.clone())).collect();
    let client = Client::new(url, &config.tls, gateway.inboxes.len())?;
    Ok(Arc::new(HttpServer::new(client, url.0.clone(), headers, *config.timeout)))
}
