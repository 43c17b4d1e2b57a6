//! Pooled HTTP/1.1 connections to one origin, with or without TLS.
//!
//! A connection has no task. The call that uses it drives it, which saves every call several wake-ups over
//! `hyper-util`'s pool.

use std::collections::VecDeque;
use std::error::Error;
use std::future::poll_fn;

use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::Either;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use listenmux_config::ClientTls;
use listenmux_runtime::{Coalescing, threads};
use parking_lot::Mutex;

use super::connect::{BadOrigin, Connector, Socket};
use crate::body::{Body, BoxError};
use crate::cause::{self, Cause};

/// The SDK servers close an idle connection after 5 s. Ours must go first, as a call is never retried.
const IDLE_TIMEOUT: Duration = Duration::from_millis(3_500);
const REAP_EVERY: Duration = Duration::from_secs(1);
const MAX_IDLE_PER_THREAD: usize = 1024;
/// The largest head of a response, and the most of its body that is read ahead.
const MAX_BUFFER_BYTES: usize = 64 << 10;
/// A chunk above this has made the connection's buffer grow, and hyper does not shrink it.
const LARGE_CHUNK_BYTES: usize = 16 << 10;
/// A pool that has this many takes no connection whose buffer has grown.
const MAX_IDLE_WITH_LARGE_BUFFER: usize = 16;

/// Names the cause, and nothing of the request.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct SendError {
    cause: String,
    pub(crate) kind: Cause,
    /// False only if the request certainly did not reach the server.
    pub was_sent: bool,
    /// Whether the connection had been idle, so that the server may have closed it for that.
    pub was_pooled: bool,
}

impl SendError {
    fn new(error: &(dyn Error + 'static), was_sent: bool) -> Self {
        Self {
            cause: cause::describe(error),
            kind: Cause::of_error(error),
            was_sent,
            was_pooled: false,
        }
    }
}

/// Sends requests to one origin.
pub struct Client {
    connector: Connector,
    host: HeaderValue,
    /// One for each thread, so that a call and its connection stay on one.
    pools: Box<[Arc<Pool>]>,
}

#[derive(Default)]
struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// Oldest first.
    connections: VecDeque<(Instant, Box<Connection>)>,
    has_reaper: bool,
}

type Io = TokioIo<Coalescing<Socket>>;

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has closed. Dropping it is what tells a waiting request or body.
    driver: Option<http1::Connection<Io, Full<Bytes>>>,
    has_large_buffer: bool,
}

impl Connection {
    fn drive(&mut self, cx: &mut Context<'_>) {
        self.driver
            .take_if(|driver| Pin::new(driver).poll(cx).is_ready());
    }

    /// Drives the connection until `poll` has what it feeds. The task's own waker is given out only if that takes
    /// waiting: hyper's channels would otherwise wake it for what it has just read itself.
    fn poll_driven<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let quiet = &mut Context::from_waker(Waker::noop());
        let mut outcome = poll(quiet);
        for waker in [Waker::noop(), cx.waker()] {
            if outcome.is_pending() {
                self.drive(&mut Context::from_waker(waker));
                outcome = poll(quiet);
            }
        }
        if outcome.is_pending() && !tokio::task::coop::has_budget_remaining() {
            cx.waker().wake_by_ref();
        }
        outcome
    }

    /// Also notices a server that has closed its end meanwhile.
    fn is_usable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

impl Pool {
    fn take(&self) -> Option<Box<Connection>> {
        let mut idle = self.0.lock();
        std::iter::from_fn(|| idle.connections.pop_back()).find_map(|(since, mut connection)| {
            (since.elapsed() < IDLE_TIMEOUT && connection.is_usable()).then_some(connection)
        })
    }

    fn put(self: &Arc<Self>, connection: Box<Connection>) {
        let mut idle = self.0.lock();
        let limit = if connection.has_large_buffer {
            MAX_IDLE_WITH_LARGE_BUFFER
        } else {
            MAX_IDLE_PER_THREAD
        };
        if connection.driver.is_some() && idle.connections.len() < limit {
            idle.connections.push_back((Instant::now(), connection));
            if !std::mem::replace(&mut idle.has_reaper, true) {
                tokio::spawn(Self::reap(Arc::downgrade(self)));
            }
        }
    }

    async fn reap(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(REAP_EVERY).await;
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.0.lock();
            while idle
                .connections
                .pop_front_if(|(since, _)| since.elapsed() >= IDLE_TIMEOUT)
                .is_some()
            {}
            idle.has_reaper = !idle.connections.is_empty();
            if !idle.has_reaper {
                return;
            }
        }
    }
}

impl Client {
    /// Connects directly. `threads` is how many will use it.
    pub fn new(url: &Uri, tls: &ClientTls, threads: usize) -> Result<Self, BadOrigin> {
        Self::with(Connector::new(url, tls, None)?, url, threads)
    }

    pub fn with(connector: Connector, url: &Uri, threads: usize) -> Result<Self, BadOrigin> {
        let authority = url.authority().map_or("", |authority| authority.as_str());
        let host = authority.try_into().map_err(|_| BadOrigin::Host)?;
        let pools = (0..threads.max(1)).map(|_| Arc::default()).collect();
        Ok(Self {
            connector,
            host,
            pools,
        })
    }

    #[expect(clippy::indexing_slicing, reason = "there is at least one")]
    fn pool(&self) -> &Arc<Pool> {
        &self.pools[threads::index() % self.pools.len()]
    }

    /// Only the path and the query of the request's URI count.
    pub fn send(
        &self,
        request: Request<Bytes>,
    ) -> impl Future<Output = Result<Response<Body>, SendError>> {
        let Some(connection) = self.pool().take() else {
            return Either::Left(Box::pin(self.send_afresh(request)));
        };
        let as_pooled = |error| SendError {
            was_pooled: true,
            ..error
        };
        Either::Right(self.send_on(connection, request).map_err(as_pooled))
    }

    /// The same on a new connection.
    pub(crate) async fn send_afresh(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, SendError> {
        let connection = self
            .connect()
            .await
            .map_err(|error| SendError::new(&*error, false))?;
        self.send_on(connection, request).await
    }

    fn address(&self, request: &mut Request<Bytes>) {
        let path = request.uri().path_and_query().cloned();
        if let Some((origin, credential)) = self.connector.plain_proxy() {
            let mut parts = origin.clone().into_parts();
            parts.path_and_query = path;
            *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
            request
                .headers_mut()
                .extend(credential.map(|value| (PROXY_AUTHORIZATION, value.clone())));
        } else if request.uri().authority().is_some() {
            *request.uri_mut() = path.map(Uri::from).unwrap_or_default();
        }
        request
            .headers_mut()
            .entry(HOST)
            .or_insert_with(|| self.host.clone());
    }

    /// No `async fn`, which would keep room for the request while it waits.
    fn send_on(
        &self,
        mut connection: Box<Connection>,
        mut request: Request<Bytes>,
    ) -> impl Future<Output = Result<Response<Body>, SendError>> {
        self.address(&mut request);
        let sent = connection.sender.try_send_request(request.map(Full::new));
        async move {
            let mut sent = pin!(sent);
            let response = poll_fn(|cx| connection.poll_driven(cx, |cx| sent.as_mut().poll(cx)));
            let response = response
                .await
                .map_err(|error| SendError::new(error.error(), error.message().is_none()))?;
            let mut response = response.map(|incoming| Pooled {
                incoming,
                connection: Some(connection),
                pool: self.pool().clone(),
            });
            response.body_mut().release_if_done(false);
            Ok(response.map(BodyExt::boxed_unsync))
        }
    }

    async fn connect(&self) -> Result<Box<Connection>, BoxError> {
        let io = self.connector.open().await?;
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(TokioIo::new(Coalescing(io)))
            .await?;
        Ok(Box::new(Connection {
            sender,
            driver: Some(driver),
            has_large_buffer: false,
        }))
    }
}

/// A response's body, which gives its connection back at its end. Dropped before that, it closes it.
struct Pooled {
    incoming: Incoming,
    connection: Option<Box<Connection>>,
    pool: Arc<Pool>,
}

impl Pooled {
    fn release_if_done(&mut self, has_ended: bool) {
        let is_done = has_ended || hyper::body::Body::is_end_stream(&self.incoming);
        if let Some(connection) = self.connection.take_if(|_| is_done) {
            self.pool.put(connection);
        }
    }
}

impl hyper::body::Body for Pooled {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self {
            incoming,
            connection: Some(connection),
            ..
        } = &mut *self
        else {
            return Poll::Ready(None);
        };
        let frame =
            ready!(connection.poll_driven(cx, |cx| Pin::new(&mut *incoming).poll_frame(cx)))
                .transpose()?;
        let chunk = frame.as_ref().and_then(Frame::data_ref);
        connection.has_large_buffer |= chunk.is_some_and(|chunk| chunk.len() > LARGE_CHUNK_BYTES);
        self.release_if_done(frame.is_none());
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

/// A reader that stops at the reply leaves the end of the body unread, which has often arrived with it.
impl Drop for Pooled {
    fn drop(&mut self) {
        if self.connection.is_some() && tokio::runtime::Handle::try_current().is_ok() {
            let _ = hyper::body::Body::poll_frame(
                Pin::new(self),
                &mut Context::from_waker(Waker::noop()),
            );
        }
    }
}
