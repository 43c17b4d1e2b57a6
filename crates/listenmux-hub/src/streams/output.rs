//! Writing to a sink that may take only part, with HTTP/1.1 chunks where they are needed.

use std::io::{self, Write};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use listenmux_wire::{Id, Notice, frame};

use super::sink::Sink;

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// How a stream's messages are written.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// As Server-Sent Events.
    Events,
    /// The same, in HTTP/1.1 chunks.
    ChunkedEvents,
    /// One to a line, as on stdio.
    Lines,
}

impl Framing {
    fn around(self) -> (&'static str, &'static str) {
        if self == Self::Lines {
            ("", "\n")
        } else {
            (frame::OPEN, frame::CLOSE)
        }
    }

    pub(super) fn message(self, line: &str) -> String {
        let (open, close) = self.around();
        [open, line, close].concat()
    }

    /// A legacy stream has no id.
    pub(super) fn write(self, notice: &Notice, id: Option<&Id>, out: &mut Vec<u8>) {
        let (open, close) = self.around();
        let [head, id, tail] = notice.pieces(id);
        for piece in [open, head, id, tail, close] {
            out.extend_from_slice(piece.as_bytes());
        }
    }

    /// Frames that only steer an SSE client, such as its event id and when to come back.
    pub(super) fn steering(self, frames: String) -> String {
        if self == Self::Lines {
            String::new()
        } else {
            frames
        }
    }

    pub(super) fn keep_alive(self) -> &'static [u8] {
        if self == Self::Lines {
            b"\n"
        } else {
            frame::KEEP_ALIVE
        }
    }
}

pub(super) struct Output {
    pub(super) sink: Box<dyn Sink>,
    /// The rest of a batch that the sink did not take whole. Boxed, since it is nearly always absent.
    unsent: Option<Box<Bytes>>,
    pub(super) framing: Framing,
    needs_flush: bool,
}

/// The frames of one write. A hub has one, and uses it for every stream.
#[derive(Default)]
pub(super) struct Batch(pub(super) Vec<u8>);

impl Batch {
    /// Room for a chunk's size line, which is known only afterwards.
    const PREFIX: usize = 18;

    pub(super) fn reset(&mut self) {
        self.0.clear();
        self.0.resize(Self::PREFIX, 0);
    }

    pub(super) fn len(&self) -> usize {
        self.0.len() - Self::PREFIX
    }

    fn encoded(&mut self, framing: Framing, is_last: bool) -> &[u8] {
        let is_chunked = framing == Framing::ChunkedEvents;
        let (length, mut start) = (self.len(), Self::PREFIX);
        if is_chunked && length > 0 {
            start -= length.ilog(16) as usize + 3;
            // The slice has exactly the room that the line needs.
            let _ = write!(&mut self.0[start..Self::PREFIX], "{length:x}\r\n");
            self.0.extend_from_slice(b"\r\n");
        }
        if is_chunked && is_last {
            self.0.extend_from_slice(LAST_CHUNK);
        }
        &self.0[start..]
    }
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
        batch.0.extend_from_slice(first);
        head.extend_from_slice(batch.encoded(framing, false));
        Self {
            sink,
            unsent: (!head.is_empty()).then(|| Box::new(head.into())),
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
        while let Some(unsent) = &mut self.unsent {
            match ready!(self.sink.poll_write(cx, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written if written < unsent.len() => unsent.advance(written),
                _ => self.unsent = None,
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
        let bytes = batch.encoded(self.framing, is_last);
        if bytes.is_empty() {
            return Ok(());
        }
        let written = match self.sink.poll_write(cx, bytes) {
            Poll::Ready(written) => written?,
            Poll::Pending => 0,
        };
        self.unsent =
            (written < bytes.len()).then(|| Box::new(Bytes::copy_from_slice(&bytes[written..])));
        self.needs_flush = true;
        Ok(())
    }
}
