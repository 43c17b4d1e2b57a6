//! Clients' connections.

mod http1;
mod http2;

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use listenmux_hub::Hubs;
use listenmux_runtime::{Raised, threads};
use prometheus::{IntCounter, IntGauge};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use crate::phase::Phase;
use crate::snapshot::Current;
use crate::sockets;
use crate::stack::Stack;

/// Accepted sockets that a worker has yet to take. Beyond it, they wait in the kernel's backlog.
const HANDOFF_QUEUE: usize = 128;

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

/// What a connection needs.
pub struct Downstream {
    pub stack: Stack,
    pub hubs: &'static Hubs,
    pub current: &'static Current,
    pub phase: &'static Phase,
    pub connections: IntGauge,
}

impl Downstream {
    /// Starts the workers. The future gives them connections in turn, until the gateway closes.
    pub fn serve(
        &'static self,
        listener: TcpListener,
        workers: usize,
        accept_errors: IntCounter,
    ) -> io::Result<impl Future<Output = Option<()>>> {
        let workers: Vec<_> = (1..=workers)
            .map(|index| self.start_worker(index))
            .collect::<Result<_, _>>()?;
        Ok(self.phase.closing.run_until_cancelled(async move {
            for worker in workers.iter().cycle() {
                if let Ok(socket) = sockets::accept(&listener, &accept_errors).await.into_std() {
                    let _ = worker.send(socket).await;
                }
            }
        }))
    }

    fn start_worker(&'static self, index: usize) -> io::Result<mpsc::Sender<std::net::TcpStream>> {
        let (sender, mut sockets) = mpsc::channel(HANDOFF_QUEUE);
        threads::spawn_worker(index, async move {
            tokio::spawn(self.hubs.run(self.current));
            while let Some(socket) = sockets.recv().await {
                tokio::spawn(self.serve_connection(socket));
            }
        })?;
        Ok(sender)
    }

    async fn serve_connection(&'static self, socket: std::net::TcpStream) {
        let _counted = Raised::new(&self.connections);
        if let Err(error) = self.negotiate(socket).await {
            tracing::debug!(%error, "a connection failed");
        }
    }

    /// Finds out which protocol the client speaks, and serves it.
    async fn negotiate(&'static self, socket: std::net::TcpStream) -> io::Result<()> {
        let socket = TcpStream::from_std(socket)?;
        socket.set_nodelay(true)?;
        let (patience, acceptor) = {
            let snapshot = self.current.load();
            let limits = &snapshot.config.limits;
            // Frees what a vanished peer holds. The hub's own timeout comes first, so that streams are counted.
            #[cfg(target_os = "linux")]
            socket2::SockRef::from(&socket)
                .set_tcp_user_timeout(Some(*limits.stall_timeout + Duration::from_secs(5)))?;
            (*limits.request_timeout, snapshot.tls.clone())
        };
        let closing = &self.phase.closing;
        let Some(acceptor) = acceptor else {
            let sniff = timeout(patience, starts_with_http2_preface(&socket));
            let Some(is_http2) = closing.run_until_cancelled(sniff).await else {
                return Ok(());
            };
            return self.speak(socket, is_http2??, patience).await;
        };
        let handshake = Box::pin(
            acceptor.accept_with(socket, |tls| tls.set_buffer_limit(Some(TLS_BUFFER_BYTES))),
        );
        let Some(socket) = closing
            .run_until_cancelled(timeout(patience, handshake))
            .await
        else {
            return Ok(());
        };
        let socket = Box::new(socket??);
        let is_http2 = socket.get_ref().1.alpn_protocol() == Some(b"h2");
        self.speak(socket, is_http2, patience).await
    }

    /// Boxed, so that a connection pays only for the protocol that it speaks.
    fn speak(
        &'static self,
        transport: impl Transport,
        is_http2: bool,
        request_timeout: Duration,
    ) -> BoxFuture<'static, io::Result<()>> {
        if is_http2 {
            Box::pin(http2::serve(self, transport, request_timeout))
        } else {
            Box::pin(http1::serve(self, transport, request_timeout))
        }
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
