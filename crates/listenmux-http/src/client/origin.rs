//! Requests to one origin, over whichever version of HTTP it speaks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, Request, Response, Uri};
use listenmux_config::{ClientTls, Http2Setting};
use listenmux_runtime::threads;

use super::connect::{BadOrigin, Connector};
use super::outgoing::head_size;
use super::{Outgoing, SendError, http1, http2};
use crate::body::Body;
use crate::inflate::inflate;

pub const OWN_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("listenmux/", env!("CARGO_PKG_VERSION")));

/// How often a request is made while the server turns it away unread, as it does when it closes a connection.
const MAX_HTTP2_TRIES: usize = 4;
/// For a header over its limit, which is 8 KiB in nginx, a server may end a whole HTTP/2 connection. So a request with a
/// larger head than this shares none.
const MAX_SHARING_HEAD_BYTES: usize = 7 << 10;

/// Sends requests to one origin.
pub struct Client {
    connector: Arc<Connector>,
    /// False once the server has chosen HTTP/1.1.
    tries_http2: AtomicBool,
    /// One for each thread, so that a call and its connection stay on one. Each is made at its thread's first request.
    pools: Box<[OnceLock<Box<Pools>>]>,
}

#[derive(Default)]
struct Pools {
    http1: Arc<http1::Pool>,
    http2_calls: http2::Pool,
    /// Apart from calls, so that a listen never waits behind their bytes.
    http2_streams: http2::Pool,
}

impl Client {
    /// Connects directly, with HTTP/1.1. `threads` is how many will use it.
    pub fn new(url: &Uri, tls: &ClientTls, threads: usize) -> Result<Self, BadOrigin> {
        let connector = Connector::new(url, tls, None, Http2Setting::Never)?;
        Ok(Self::with(connector, threads))
    }

    pub fn with(connector: Connector, threads: usize) -> Self {
        Self {
            tries_http2: connector.may_speak_http2().into(),
            connector: connector.into(),
            pools: (0..threads.max(1)).map(|_| OnceLock::new()).collect(),
        }
    }

    #[expect(clippy::indexing_slicing, reason = "there is at least one")]
    fn pools(&self) -> &Pools {
        self.pools[threads::index() % self.pools.len()].get_or_init(Box::default)
    }

    pub async fn send(&self, request: &impl Outgoing) -> Result<Response<Body>, SendError> {
        if self.tries_http2.load(Relaxed)
            && let Some(outcome) = self.send_over_http2(request).await
        {
            return outcome;
        }
        let pool = &self.pools().http1;
        let Some(connection) = pool.take() else {
            return Box::pin(self.send_on_new_http1(request)).await;
        };
        let outcome = connection.send(&self.connector, request, pool).await;
        outcome.map_err(|error| error.pooled(true))
    }

    /// For a request that does no harm twice. The peer may have closed an idle connection just as it was sent.
    pub async fn send_repeatable(
        &self,
        request: &impl Outgoing,
    ) -> Result<Response<Body>, SendError> {
        match self.send(request).await {
            Err(error) if error.was_pooled => self.send_afresh(request).await,
            outcome => outcome,
        }
    }

    /// Asks a question that does no harm twice, in JSON. `headers` replace the usual ones of the same names.
    pub async fn ask_in_json(
        &self,
        url: &Uri,
        headers: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
        question: String,
    ) -> Result<Response<Body>, SendError> {
        const JSON: HeaderValue = HeaderValue::from_static("application/json");
        let mut request = Request::new(Bytes::from(question));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = url.clone();
        let usual = [
            (CONTENT_TYPE, JSON),
            (ACCEPT, JSON),
            (USER_AGENT, OWN_AGENT),
        ];
        for (name, value) in usual.into_iter().chain(headers) {
            request.headers_mut().insert(name, value);
        }
        let mut response = self.send_repeatable(&request).await?;
        inflate(&mut response);
        Ok(response)
    }

    /// Sends after a connection has failed, without one that may have failed unnoticed.
    pub async fn send_afresh(&self, request: &impl Outgoing) -> Result<Response<Body>, SendError> {
        match self.tries_http2.load(Relaxed) {
            true => self.send(request).await,
            false => self.send_on_new_http1(request).await,
        }
    }

    async fn send_on_new_http1(
        &self,
        request: &impl Outgoing,
    ) -> Result<Response<Body>, SendError> {
        let socket = self.connector.open_for_http1().await.map_err(|error| {
            // The server that comes back may be another.
            let may_speak_http2 = self.connector.may_speak_http2();
            self.tries_http2.store(may_speak_http2, Relaxed);
            SendError::new(&*error, false)
        })?;
        let connection = http1::Connection::new(socket);
        (connection.send(&self.connector, request, &self.pools().http1)).await
    }

    /// `None` if the request has to go over HTTP/1.1.
    async fn send_over_http2(
        &self,
        request: &impl Outgoing,
    ) -> Option<Result<Response<Body>, SendError>> {
        let pools = self.pools();
        let own_pool;
        let pool = match head_size(request) {
            MAX_SHARING_HEAD_BYTES.. if self.connector.may_speak_http1() => return None,
            MAX_SHARING_HEAD_BYTES.. => {
                own_pool = http2::Pool::default();
                &own_pool
            }
            _ if request.is_stream() => &pools.http2_streams,
            _ => &pools.http2_calls,
        };
        let mut tries = 0;
        loop {
            tries += 1;
            match pool.send(&self.connector, request, &pools.http1).await {
                Ok(response) => return Some(Ok(response)),
                Err(http2::Failure::Unread(_)) if tries < MAX_HTTP2_TRIES => {}
                Err(http2::Failure::NeedsHttp1(_)) if self.connector.may_speak_http1() => {
                    self.tries_http2.store(false, Relaxed);
                    return None;
                }
                Err(failure) => return Some(Err(failure.into_error())),
            }
        }
    }
}
