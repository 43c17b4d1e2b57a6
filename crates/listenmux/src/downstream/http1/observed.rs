//! A transport as hyper gets it: lent, and with its reads and writes noted.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;

pub(super) struct Observed<'a, T> {
    pub(super) transport: &'a mut T,
    /// What an earlier hyper connection had read ahead.
    pub(super) unread: Bytes,
    pub(super) activity: &'a Activity,
}

impl<T: AsyncRead + Unpin> AsyncRead for Observed<'_, T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let outcome = if self.unread.is_empty() {
            Pin::new(&mut *self.transport).poll_read(cx, buffer)
        } else {
            let count = room.min(self.unread.len());
            buffer.put_slice(&self.unread.split_to(count));
            Poll::Ready(Ok(()))
        };
        let activity = self.activity;
        let before = activity.bytes_read.load(Relaxed);
        let after = before.saturating_add(room - buffer.remaining());
        activity.bytes_read.store(after, Relaxed);
        activity.is_drained.store(outcome.is_pending(), Relaxed);
        outcome
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Observed<'_, T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.activity.is_flushed.store(false, Relaxed);
        Pin::new(&mut *self.transport).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.activity.is_flushed.store(false, Relaxed);
        Pin::new(&mut *self.transport).poll_write_vectored(cx, pieces)
    }

    /// hyper flushes only once it has written all that it holds.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut *self.transport).poll_flush(cx);
        self.activity.is_flushed.store(outcome.is_ready(), Relaxed);
        outcome
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.transport).poll_shutdown(cx)
    }
}
