//! Pooled HTTP/1.1 connections, with or without TLS.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::body::{Body, BoxError};
use crate::config::ClientTls;
use crate::{tls, worker};

/// The SDK servers close an idle connection after 5 s. Ours must go first, as a call is never retried.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Pool = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

#[derive(Debug)]
pub struct Client {
    connector: HttpsConnector<HttpConnector>,
    /// One for each thread, so that a call and its connection stay on one.
    pools: Box<[OnceLock<Pool>]>,
}

impl Client {
    pub fn new(url: &Uri, tls: &ClientTls, threads: usize) -> anyhow::Result<Self> {
        let tls = tls::connector(tls, url.scheme_str() == Some("https"))?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        // A peer that vanishes without a word is noticed within 30 s, even if it never sent keep-alive comments.
        tcp.set_keepalive(Some(Duration::from_secs(15)));
        tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
        tcp.set_keepalive_retries(Some(3));
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
        Ok(Self { connector, pools: (0..threads.max(1)).map(|_| OnceLock::new()).collect() })
    }

    /// The error names the cause, and nothing of the request.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, String> {
        let pool = self.pools[worker::index() % self.pools.len()].get_or_init(|| {
            let mut builder = legacy::Client::builder(TokioExecutor::new());
            builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).build(self.connector.clone())
        });
        match pool.request(request.map(Full::new)).await {
            Ok(response) => Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync())),
            Err(error) => {
                let causes = std::iter::successors(Some(&error as &dyn Error), |error| Error::source(*error));
                Err(causes.last().map(ToString::to_string).unwrap_or_default())
            }
        }
    }
}
