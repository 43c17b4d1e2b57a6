//! Clients' connections and requests.

mod accept;
mod caller;
pub mod guard;
mod http1;
mod http2;
mod listen;
mod relay;
mod route;
mod session_seal;
mod unshared;

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Response;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

pub use self::accept::{accept, bind};
pub use self::caller::Caller;
pub use self::route::{Headerless, handle};
use crate::admission::Share;
use crate::body::Body;
use crate::gateway::Gateway;
use crate::streams::Stream;

/// The largest request head.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// What rustls holds for a client that does not read.
const TLS_BUFFER_BYTES: usize = 32 << 10;

/// What a connection runs on.
trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sized + 'static {
    fn tcp(&self) -> &TcpStream;

    /// Forgets the wakers of the connection's task, which would keep that task's memory alive.
    fn detached(self) -> io::Result<Self>;
}

impl Transport for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }

    fn detached(self) -> io::Result<Self> {
        Self::from_std(self.into_std()?)
    }
}

impl Transport for Box<TlsStream<TcpStream>> {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0
    }

    /// The socket cannot be taken out of its session. The hub's first read replaces the waker that is left.
    fn detached(self) -> io::Result<Self> {
        Ok(self)
    }
}

/// The body of an answer. A stream leaves its connection's task and goes to the hub.
pub enum Reply {
    Body(Body),
    Stream(Box<Stream>),
}

impl Default for Reply {
    fn default() -> Self {
        Self::Body(Body::default())
    }
}

fn reply(response: Response<Body>) -> Response<Reply> {
    response.map(Reply::Body)
}

pub async fn serve_connection(gateway: &'static Gateway, socket: std::net::TcpStream) {
    let _counted = Share::take(&gateway.admission.connections, 1, usize::MAX);
    if let Err(error) = negotiate(gateway, socket).await {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn negotiate(gateway: &'static Gateway, socket: std::net::TcpStream) -> io::Result<()> {
    let limits = gateway.snapshot.load().config.limits.clone();
    let socket = TcpStream::from_std(socket)?;
    socket.set_nodelay(true)?;
    // Frees what a vanished or frozen peer holds. The hub's own timeout comes first, so that streams are counted.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(*limits.stall_timeout + Duration::from_secs(5)))?;
    let timeout = *limits.request_timeout;
    let acceptor = gateway.snapshot.load().tls.clone();
    if let Some(acceptor) = acceptor {
        let handshake = Box::pin(acceptor.accept_with(socket, |tls| tls.set_buffer_limit(Some(TLS_BUFFER_BYTES))));
        let Some(socket) = gateway.closing.run_until_cancelled(tokio::time::timeout(timeout, handshake)).await else {
            return Ok(());
        };
        let socket = Box::new(socket??);
        let is_http2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
        return serve(gateway, socket, is_http2, timeout).await;
    }
    let sniff = tokio::time::timeout(timeout, starts_with_http2_preface(&socket));
    let Some(is_http2) = gateway.closing.run_until_cancelled(sniff).await else { return Ok(()) };
    serve(gateway, socket, is_http2??, timeout).await
}

/// Boxed, so that a connection pays only for the protocol that it speaks.
fn serve(
    gateway: &'static Gateway,
    transport: impl Transport,
    is_http2: bool,
    timeout: Duration,
) -> BoxFuture<'static, io::Result<()>> {
    if is_http2 {
        Box::pin(http2::serve(gateway, transport, timeout))
    } else {
        Box::pin(http1::serve(gateway, transport, timeout))
    }
}

async fn starts_with_http2_preface(socket: &TcpStream) -> io::Result<bool> {
    const START: &[u8] = b"PRI";
    loop {
        let mut start = [0; START.len()];
        let seen = socket.peek(&mut start).await?;
        if seen == 0 || seen == START.len() || !START.starts_with(&start[..seen]) {
            return Ok(start == START);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
