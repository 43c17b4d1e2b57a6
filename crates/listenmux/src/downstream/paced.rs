//! A reader that waits for its turn while much is arriving.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use listenmux_runtime::turns;
use tokio::io::{AsyncRead, ReadBuf};

/// For `h2`, which would otherwise read a whole window at once.
pub(super) struct Paced<R> {
    reader: R,
    /// Whether the last read was large, so that the next probably is.
    is_bulk: bool,
}

impl<R> Paced<R> {
    pub(super) fn new(reader: R) -> Self {
        let is_bulk = false;
        Self { reader, is_bulk }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Paced<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.is_bulk {
            ready!(turns::poll_turn(cx));
        }
        let room = buffer.remaining();
        let outcome = Pin::new(&mut self.reader).poll_read(cx, buffer);
        self.is_bulk = room - buffer.remaining() >= turns::BULK_BYTES;
        outcome
    }
}
