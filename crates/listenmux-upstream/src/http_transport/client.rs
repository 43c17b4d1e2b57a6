//! Pooled HTTP/1.1 connections to one origin, with or without TLS.
//!
//! A connection has no task. The call that uses it drives it, which saves every call several wake-ups over
//! `hyper-util`'s pool.

use std::collections::VecDeque;
use std::error::Error;
use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::client::conn::http1;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use listenmux_config::{ClientTls, InvalidKey, tls};
use listenmux_runtime::{Coalescing, threads};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tower::ServiceExt;

use crate::body::{Body, BoxError};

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
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Names the cause, and nothing of the request.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct SendError {
    cause: String,
    /// False only if the request certainly did not reach the server.
    pub was_sent: bool,
}

impl SendError {
    fn new(error: &(dyn Error + 'static), was_sent: bool) -> Self {
        let root = std::iter::successors(Some(error), |error| Error::source(*error)).last();
        Self {
            cause: root.map(ToString::to_string).unwrap_or_default(),
            was_sent,
        }
    }
}

/// Why no client can be made for a URL.
#[derive(Debug, thiserror::Error)]
pub enum BadOrigin {
    #[error(transparent)]
    Tls(#[from] InvalidKey),
    #[error("the URL's host is not a valid name")]
    Host,
}

/// Sends requests to one origin.
pub struct Client {
    /// Where to connect.
    origin: Uri,
    host: HeaderValue,
    tls: Option<(TlsConnector, ServerName<'static>)>,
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

type Io = TokioIo<Coalescing<Either<TcpStream, Box<TlsStream<TcpStream>>>>>;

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
    /// `threads` is how many will use it.
    pub fn new(url: &Uri, tls: &ClientTls, threads: usize) -> Result<Self, BadOrigin> {
        let tls = if url.scheme_str() == Some("https") {
            let name = url
                .host()
                .unwrap_or_default()
                .trim_matches(['[', ']'])
                .to_owned();
            let name = ServerName::try_from(name).map_err(|_| BadOrigin::Host)?;
            Some((Arc::new(tls::for_server(tls, true)?).into(), name))
        } else {
            None
        };
        let authority = url.authority().map_or("", |authority| authority.as_str());
        let host = authority.try_into().map_err(|_| BadOrigin::Host)?;
        let pools = (0..threads.max(1)).map(|_| Arc::default()).collect();
        Ok(Self {
            origin: url.clone(),
            host,
            tls,
            pools,
        })
    }

    /// Connects to this address, whatever the URL's host resolves to.
    pub(crate) fn pinned_to(mut self, address: Option<IpAddr>) -> Self {
        let Some(address) = address else { return self };
        let port = self
            .origin
            .port_u16()
            .unwrap_or(if self.tls.is_some() { 443 } else { 80 });
        if let Ok(pinned) = format!("http://{}", SocketAddr::new(address, port)).parse() {
            self.origin = pinned;
        }
        self
    }

    /// Only the path and the query of the request's URI count.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        if request.uri().authority().is_some() {
            *request.uri_mut() = request
                .uri()
                .path_and_query()
                .cloned()
                .map(Uri::from)
                .unwrap_or_default();
        }
        request
            .headers_mut()
            .entry(HOST)
            .or_insert_with(|| self.host.clone());
        #[expect(clippy::indexing_slicing, reason = "there is at least one")]
        let pool = &self.pools[threads::index() % self.pools.len()];
        let mut connection = match pool.take() {
            Some(connection) => connection,
            None => Box::pin(self.connect())
                .await
                .map_err(|error| SendError::new(&*error, false))?,
        };
        let mut sent = pin!(connection.sender.try_send_request(request.map(Full::new)));
        let response = poll_fn(|cx| connection.poll_driven(cx, |cx| sent.as_mut().poll(cx)));
        let response = response
            .await
            .map_err(|error| SendError::new(error.error(), error.message().is_none()))?;
        let mut response = response.map(|incoming| Pooled {
            incoming,
            connection: Some(connection),
            pool: pool.clone(),
        });
        response.body_mut().release_if_done(false);
        Ok(response.map(BodyExt::boxed_unsync))
    }

    async fn connect(&self) -> Result<Box<Connection>, BoxError> {
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        // A peer that vanishes without a word is noticed within 30 s, even if it never sent keep-alive comments.
        connector.set_keepalive(Some(Duration::from_secs(15)));
        connector.set_keepalive_interval(Some(Duration::from_secs(5)));
        connector.set_keepalive_retries(Some(3));
        let open = async {
            let tcp = connector.oneshot(self.origin.clone()).await?.into_inner();
            Ok::<_, BoxError>(match &self.tls {
                Some((tls, name)) => Either::Right(Box::new(tls.connect(name.clone(), tcp).await?)),
                None => Either::Left(tcp),
            })
        };
        let io = tokio::time::timeout(CONNECT_TIMEOUT, open)
            .await
            .map_err(|_| "connecting timed out")??;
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
