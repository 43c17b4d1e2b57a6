//! A transport as hyper gets it: lent, and with its reads and writes noted.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;
use super::half_closed::HalfClosed;
use crate::downstream::Transport;

pub(super) struct Observed<'a, T> {
    pub(super) transport: &'a mut T,
    /// What an earlier hyper connection had read ahead.
    pub(super) unread: Bytes,
    pub(super) activity: &'a Activity,
    pub(super) half_closed: Option<Box<HalfClosed>>,
}

impl<T> Observed<'_, T> {
    /// How much of these bytes has been written already.
    fn skip(&mut self, bytes: &[u8]) -> Option<usize> {
        let ahead = &mut self.half_closed.as_mut()?.written_ahead;
        let skipped = bytes.len().min(*ahead);
        *ahead -= skipped;
        (skipped > 0).then_some(skipped)
    }
}

impl<T: Transport> AsyncRead for Observed<'_, T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self {
            transport,
            activity,
            half_closed,
            ..
        } = &mut *self;
        if let Some(half_closed) = half_closed {
            return half_closed.poll_gone(&**transport, activity.is_mid_body.load(Relaxed), cx);
        }
        let room = buffer.remaining();
        let outcome = if self.unread.is_empty() {
            Pin::new(&mut *self.transport).poll_read(cx, buffer)
        } else {
            let count = room.min(self.unread.len());
            buffer.put_slice(&self.unread.split_to(count));
            Poll::Ready(Ok(()))
        };
        let activity = self.activity;
        let is_end = matches!(outcome, Poll::Ready(Ok(()))) && room == buffer.remaining();
        if is_end && activity.is_unanswered.load(Relaxed) && activity.is_flushed.load(Relaxed) {
            self.half_closed = HalfClosed::test(self.transport, cx);
            if self.half_closed.is_some() {
                activity.is_half_closed.store(true, Relaxed);
                return self.poll_read(cx, buffer);
            }
        }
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
        if let Some(skipped) = self.skip(bytes) {
            return Poll::Ready(Ok(skipped));
        }
        Pin::new(&mut *self.transport).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.activity.is_flushed.store(false, Relaxed);
        if let Some(skipped) = pieces.first().and_then(|first| self.skip(first)) {
            return Poll::Ready(Ok(skipped));
        }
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
