//! The sink seam: whatever carries a stream, it takes bytes and tells when its reader has gone.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

/// Where a hub writes one stream.
pub trait Sink: Send {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>>;

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Ends the body properly. Dropping a sink without this is an abrupt end.
    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;

    /// Ready once the reader has gone.
    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// The socket that the hub must watch, for a sink that wakes nobody itself.
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// A connection that carries one stream and nothing else, with whatever must last as long.
///
/// It is a [`HubSocket`], or runs on one.
pub struct Socket<T, Guard>(pub T, pub Guard);

impl<T: AsyncRead + AsyncWrite + AsFd + Unpin + Send, Guard: Send> Sink for Socket<T, Guard> {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // A stray line or a pipelined request is ignored. A client that keeps talking is treated as gone.
        let mut scratch = [std::mem::MaybeUninit::uninit(); 1024];
        for _ in 0..16 {
            let mut ignored = ReadBuf::uninit(&mut scratch);
            if ready!(Pin::new(&mut self.0).poll_read(cx, &mut ignored)).is_err()
                || ignored.filled().is_empty()
            {
                break;
            }
        }
        Poll::Ready(())
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }
}

/// A socket that has left tokio. While it is pending it wakes no task, so only a hub can use it.
pub struct HubSocket(TcpStream);

impl HubSocket {
    pub fn new(socket: tokio::net::TcpStream) -> io::Result<Self> {
        socket.into_std().map(Self)
    }
}

fn pending_if_blocked<T>(outcome: io::Result<T>) -> Poll<io::Result<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}

impl AsFd for HubSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsyncRead for HubSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = self.0.read(buffer.initialize_unfilled());
        pending_if_blocked(read).map_ok(|count| buffer.advance(count))
    }
}

impl AsyncWrite for HubSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        pending_if_blocked(self.0.write(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.shutdown(Shutdown::Write))
    }
}

/// One stream of an HTTP/2 connection.
pub struct Http2(pub h2::SendStream<Bytes>);

impl Http2 {
    /// Waits until flow control allows some of `wanted` bytes, and returns how many.
    pub fn poll_room(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        self.0.reserve_capacity(wanted);
        loop {
            match self.0.capacity() {
                0 => ready!(self.0.poll_capacity(cx))
                    .ok_or(io::ErrorKind::BrokenPipe)?
                    .map_err(io::Error::other)?,
                room => return Poll::Ready(Ok(room.min(wanted))),
            };
        }
    }
}

impl Sink for Http2 {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let room = ready!(self.poll_room(cx, bytes.len()))?;
        self.0
            .send_data(
                Bytes::copy_from_slice(bytes.get(..room).unwrap_or(bytes)),
                false,
            )
            .map_err(io::Error::other)?;
        Poll::Ready(Ok(room))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(
            self.0
                .send_data(Bytes::new(), true)
                .map_err(io::Error::other),
        )
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_reset(cx).map(drop)
    }
}

/// A reader within the process, which takes each write whole.
pub(super) struct Channel {
    sender: PollSender<Bytes>,
    closed: BoxFuture<'static, ()>,
}

impl Channel {
    pub(super) fn new() -> (Self, mpsc::Receiver<Bytes>) {
        let (sender, batches) = mpsc::channel(1);
        let watcher = sender.clone();
        let closed = Box::pin(async move { watcher.closed().await });
        (
            Self {
                sender: PollSender::new(sender),
                closed,
            },
            batches,
        )
    }
}

impl Sink for Channel {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let gone = |_| io::ErrorKind::BrokenPipe;
        ready!(self.sender.poll_reserve(cx)).map_err(gone)?;
        self.sender
            .send_item(Bytes::copy_from_slice(bytes))
            .map_err(gone)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.closed.as_mut().poll(cx)
    }
}
