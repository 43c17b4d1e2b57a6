//! The task that reads and writes one connection, and notices when it is dead.
//!
//! It stops taking requests once it is idle, and closes after its last. A missed ping takes it out of its pool.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, Connection, SendRequest};
use h2::{Ping, PingPong};
use listenmux_runtime::timeout;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::sleep;

use super::Failure;
use crate::client::SendError;
use crate::http1::MAX_HEAD_BYTES;
use crate::{PACKET_BYTES, READ_AHEAD_BYTES};

/// One connection takes no more requests, whatever its server allows. It bounds what one broken connection costs.
pub(super) const MAX_STREAMS: usize = 1000;
/// The most of one answer that arrives before it is read. At 30 ms a round trip, it allows 8 MB a second.
const STREAM_WINDOW_BYTES: usize = READ_AHEAD_BYTES;
/// A frame of an answer is passed on to its client as it is.
const MAX_FRAME_BYTES: u32 = PACKET_BYTES as u32;
/// What many tiny frames may cost besides their bytes.
const FRAME_OVERHEAD_BYTES: usize = 64 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const PING_EVERY: Duration = Duration::from_secs(10);
const PONG_TIMEOUT: Duration = Duration::from_secs(10);

/// Whoever gives a connection its requests.
pub(super) trait PoolEntry {
    /// Whether the connection has requests, or has had one since this was last asked.
    fn is_wanted(&self) -> bool;

    fn has_requests(&self) -> bool;

    /// Gives it no more requests. It closes after its last.
    fn leave(&self);
}

pub(super) struct Driver<T> {
    connection: Connection<Unvectored<T>>,
    pings: PingPong,
}

/// Resolves once the server has said how many streams it allows.
pub(super) async fn handshake<T: AsyncRead + AsyncWrite + Unpin>(
    socket: T,
) -> Result<(SendRequest<Bytes>, Driver<T>), Failure> {
    let greet = async {
        let (sender, mut connection) = Builder::new()
            .enable_push(false)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .initial_window_size(STREAM_WINDOW_BYTES as u32)
            // Room for every stream's window, so that an answer that is not read holds up no other.
            .initial_connection_window_size((STREAM_WINDOW_BYTES * MAX_STREAMS) as u32)
            .max_frame_size(MAX_FRAME_BYTES)
            .data_frame_budget(FRAME_OVERHEAD_BYTES)
            .handshake(Unvectored(socket))
            .await
            .ok()?;
        let mut pings = connection.ping_pong()?;
        // A server's settings come before anything else that it sends.
        tokio::select! {
            biased;
            pong = pings.ping(Ping::opaque()) => pong.ok()?,
            _ = &mut connection => return None,
        };
        Some((sender, Driver { connection, pings }))
    };
    let error = match timeout(HANDSHAKE_TIMEOUT, greet).await {
        Ok(Some(opened)) => return Ok(opened),
        Ok(None) => io::Error::other("the server did not take up HTTP/2: see `http2`"),
        Err(_) => io::Error::new(io::ErrorKind::TimedOut, "starting HTTP/2 timed out"),
    };
    Err(Failure::Other(SendError::new(&error, false)))
}

impl<T: AsyncRead + AsyncWrite + Unpin> Driver<T> {
    /// A connection that misses a ping gets no more requests. If it carries streams, it is also closed, so that they
    /// are opened again. Calls are left to their timeouts, since their server may only be busy with one of them.
    pub(super) async fn run(self, entry: impl PoolEntry, carries_streams: bool) {
        let Self {
            connection,
            mut pings,
        } = self;
        let watch = async {
            loop {
                sleep(PING_EVERY).await;
                if !entry.is_wanted() {
                    entry.leave();
                }
                let pong = timeout(PONG_TIMEOUT, pings.ping(Ping::opaque())).await;
                if !matches!(pong, Ok(Ok(_))) {
                    break;
                }
            }
            tracing::debug!("an HTTP/2 connection to a server has not answered a ping");
            entry.leave();
            while !carries_streams && entry.has_requests() {
                sleep(PING_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            _ = connection => {}
            () = watch => {}
        }
    }
}

/// Hides vectored writes. With them, `h2` makes a write of its own for every body above 256 bytes.
struct Unvectored<T>(T);

impl<T: AsyncRead + Unpin> AsyncRead for Unvectored<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Unvectored<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use h2::client::ResponseFuture;
    use tokio::sync::oneshot;
    use tokio::time::Instant;

    use super::*;

    impl PoolEntry for Arc<AtomicBool> {
        fn is_wanted(&self) -> bool {
            true
        }

        fn has_requests(&self) -> bool {
            true
        }

        fn leave(&self) {
            self.store(true, Relaxed);
        }
    }

    /// A request to a server that answers pings for a minute and then hangs, and whether its connection has left.
    async fn request_to_hanging_server(is_stream: bool) -> (ResponseFuture, Arc<AtomicBool>) {
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(async {
            let mut server = h2::server::handshake(far).await.unwrap();
            let _request = server.accept().await;
            assert!(
                timeout(Duration::from_secs(61), server.accept())
                    .await
                    .is_err()
            );
            let (_never, hang) = oneshot::channel::<()>();
            hang.await.unwrap();
        });
        let (mut sender, driver) = handshake(near).await.ok().unwrap();
        let has_left = Arc::new(AtomicBool::new(false));
        tokio::spawn(driver.run(has_left.clone(), is_stream));
        let request = http::Request::get("http://server/").body(()).unwrap();
        (sender.send_request(request, true).unwrap().0, has_left)
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_breaks_at_the_first_ping_that_is_not_answered() {
        let start = Instant::now();
        let (response, _) = request_to_hanging_server(true).await;
        assert!(response.await.is_err());
        assert_eq!(start.elapsed().as_secs(), 80);
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_outlives_a_missed_ping_but_its_connection_takes_no_other() {
        let (mut response, has_left) = request_to_hanging_server(false).await;
        assert!(
            timeout(Duration::from_secs(79), &mut response)
                .await
                .is_err()
        );
        assert!(!has_left.load(Relaxed));
        assert!(timeout(Duration::from_secs(600), response).await.is_err());
        assert!(has_left.load(Relaxed));
    }
}
