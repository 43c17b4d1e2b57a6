//! Writing to a sink that may take only part, with HTTP/1.1 chunks where they are needed.

use std::io::{self, Write};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};

use super::sink::Sink;

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

pub struct Output {
    pub(super) sink: Box<dyn Sink>,
    /// The rest of a batch that the sink did not take whole. Boxed, since it is nearly always absent.
    unsent: Option<Box<Bytes>>,
    is_chunked: bool,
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

    fn encoded(&mut self, is_chunked: bool, is_last: bool) -> &[u8] {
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
    pub(super) fn new(sink: Box<dyn Sink>, mut head: Vec<u8>, first: &[u8], is_chunked: bool) -> Self {
        let mut batch = Batch::default();
        batch.reset();
        batch.0.extend_from_slice(first);
        head.extend_from_slice(batch.encoded(is_chunked, false));
        Self { sink, unsent: (!head.is_empty()).then(|| Box::new(head.into())), is_chunked, needs_flush: false }
    }

    /// Ready once nothing is left over. `progressed` is set if the sink took any bytes.
    pub(super) fn poll_drain(&mut self, cx: &mut Context<'_>, progressed: &mut bool) -> Poll<io::Result<()>> {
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
    pub(super) fn send(&mut self, cx: &mut Context<'_>, batch: &mut Batch, is_last: bool) -> io::Result<()> {
        let bytes = batch.encoded(self.is_chunked, is_last);
        if bytes.is_empty() {
            return Ok(());
        }
        let written = match self.sink.poll_write(cx, bytes) {
            Poll::Ready(written) => written?,
            Poll::Pending => 0,
        };
        self.unsent = (written < bytes.len()).then(|| Box::new(Bytes::copy_from_slice(&bytes[written..])));
        self.needs_flush = true;
        Ok(())
    }
}
