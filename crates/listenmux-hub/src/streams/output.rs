//! Writing to a sink that may take only part.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};

use super::batch::{Batch, Encoded, Framing};
use super::sink::Sink;

pub(super) struct Output {
    pub(super) sink: Box<dyn Sink>,
    /// Boxed, since it is nearly always absent.
    unsent: Option<Box<Unsent>>,
    pub(super) framing: Framing,
    needs_flush: bool,
}

/// The rest of a batch that the sink did not take whole. No piece is empty.
struct Unsent(VecDeque<Bytes>);

fn unsent(bytes: impl Into<Bytes>) -> Option<Box<Unsent>> {
    let bytes = bytes.into();
    (!bytes.is_empty()).then(|| Box::new(Unsent([bytes].into())))
}

impl Output {
    /// `head` is written as it is, and `first` as the first frames.
    pub(super) fn new(
        sink: Box<dyn Sink>,
        mut head: Vec<u8>,
        first: &[u8],
        framing: Framing,
    ) -> Self {
        let mut batch = Batch::default();
        batch.reset();
        batch.push(first);
        if let Encoded::Whole(first) = batch.encode(framing, false) {
            head.extend_from_slice(first);
        }
        Self {
            sink,
            unsent: unsent(head),
            framing,
            needs_flush: false,
        }
    }

    /// Ready once nothing is left over. `progressed` is set if the sink took any bytes.
    pub(super) fn poll_drain(
        &mut self,
        cx: &mut Context<'_>,
        progressed: &mut bool,
    ) -> Poll<io::Result<()>> {
        while let Some(Unsent(pieces)) = self.unsent.as_deref_mut() {
            let Some(piece) = pieces.front_mut() else {
                self.unsent = None;
                break;
            };
            match ready!(self.sink.poll_write(cx, piece))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written if written < piece.len() => piece.advance(written),
                _ => drop(pieces.pop_front()),
            }
            (*progressed, self.needs_flush) = (true, true);
        }
        if self.needs_flush {
            ready!(self.sink.poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Writes a batch, and keeps what the sink does not take. Nothing may be left over from before.
    pub(super) fn send(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut Batch,
        is_last: bool,
    ) -> io::Result<()> {
        let bytes = match batch.encode(self.framing, is_last) {
            Encoded::Whole([]) => return Ok(()),
            Encoded::Whole(bytes) => bytes,
            Encoded::Pieces(pieces) => {
                self.unsent = Some(Box::new(Unsent(pieces)));
                return Ok(());
            }
        };
        let written = match self.sink.poll_write(cx, bytes) {
            Poll::Ready(written) => written?,
            Poll::Pending => 0,
        };
        self.unsent = match bytes.get(written..) {
            None | Some([]) => None,
            Some(rest) => unsent(rest.to_vec()),
        };
        self.needs_flush = true;
        Ok(())
    }
}
