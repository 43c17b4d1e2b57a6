//! What is yet to be written to a socket.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderName, Method, StatusCode, Version};
use listenmux_runtime::turns;
use tokio::io::AsyncWrite;

use super::Framing;
use crate::PACKET_BYTES;

/// A piece up to this size is copied behind its head, since one plain write costs the kernel less than a vectored one.
const COPIED_BYTES: usize = 4 << 10;
/// A piece above this is written in turns. A relayed one is smaller, and has had its turn when it was read.
const WRITTEN_IN_TURNS_BYTES: usize = 128 << 10;
/// Enough for the head and the body of a small message.
const FIRST_CAPACITY: usize = 1 << 10;

/// It holds no memory once all is written.
#[derive(Default)]
pub struct Output {
    copied: Vec<u8>,
    /// The pieces that are too large to copy, each with its place in `copied`.
    large: Vec<(usize, Bytes)>,
    /// How much of both, in their order, has been written.
    written: usize,
}

impl Output {
    /// Whether another piece of a body may be added before the next write. Pieces are gathered to fill a packet.
    pub fn has_room(&self) -> bool {
        self.copied.len() < COPIED_BYTES && self.large_bytes() <= PACKET_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.copied.is_empty() && self.large.is_empty()
    }

    /// Whether nothing of what it holds has been written.
    pub fn is_untouched(&self) -> bool {
        self.written == 0 && !self.is_empty()
    }

    /// Counts the next bytes as written, since they have gone another way.
    pub fn skip(&mut self, count: usize) {
        self.written += count;
    }

    fn large_bytes(&self) -> usize {
        self.large.iter().map(|(_, piece)| piece.len()).sum()
    }

    /// All that it holds, in order.
    fn parts(&self) -> Vec<&[u8]> {
        let (mut parts, mut from) = (Vec::with_capacity(2 * self.large.len() + 1), 0);
        for (place, piece) in &self.large {
            parts.extend([self.copied.get(from..*place).unwrap_or_default(), piece]);
            from = *place;
        }
        parts.extend(self.copied.get(from..));
        parts
    }

    fn end(&mut self) -> &mut Vec<u8> {
        if self.copied.capacity() == 0 {
            self.copied = Vec::with_capacity(FIRST_CAPACITY);
        }
        &mut self.copied
    }

    #[inline(always)]
    fn push<const N: usize>(&mut self, parts: [&[u8]; N]) {
        let end = self.end();
        for part in parts {
            end.extend_from_slice(part);
        }
    }

    pub fn request_line(&mut self, method: &Method, target: &str) {
        let method = method.as_str().as_bytes();
        self.push([method, b" ", target.as_bytes(), b" HTTP/1.1\r\n"]);
    }

    pub fn status_line(&mut self, version: Version, status: StatusCode) {
        let version = match version {
            Version::HTTP_10 => b"HTTP/1.0 ",
            _ => b"HTTP/1.1 ",
        };
        let code = status.as_str().as_bytes();
        let reason = status.canonical_reason().unwrap_or_default().as_bytes();
        self.push([version, code, b" ", reason, b"\r\n"]);
    }

    /// `value` must be valid as a `HeaderValue`, which holds no line end.
    pub fn header(&mut self, name: &HeaderName, value: impl AsRef<[u8]>) {
        self.push([name.as_str().as_bytes(), b": ", value.as_ref(), b"\r\n"]);
    }

    /// Ends a head with the header that tells how its body ends. `None` if the message can have no body.
    pub fn end_head(&mut self, framing: Option<Framing>) {
        match framing {
            Some(Framing::Length(length)) => {
                self.header(&CONTENT_LENGTH, itoa::Buffer::new().format(length));
            }
            Some(Framing::Chunked) => self.push([b"transfer-encoding: chunked\r\n"]),
            Some(Framing::UntilClose) | None => {}
        }
        self.push([b"\r\n"]);
    }

    pub fn piece(&mut self, piece: &Bytes, framing: Framing) {
        // An empty chunk would end the body.
        let is_chunk = framing == Framing::Chunked && !piece.is_empty();
        if is_chunk {
            // Writing to memory cannot fail.
            let _ = write!(self.end(), "{:x}\r\n", piece.len());
        }
        if piece.len() > COPIED_BYTES {
            self.large.push((self.copied.len(), piece.clone()));
        } else {
            self.push([piece]);
        }
        if is_chunk {
            self.push([b"\r\n"]);
        }
    }

    pub fn end_body(&mut self, framing: Framing) {
        if framing == Framing::Chunked {
            self.push([b"0\r\n\r\n"]);
        }
    }

    /// All that it holds, for a writer of another kind.
    pub fn into_bytes(self) -> Vec<u8> {
        match self.large.is_empty() {
            true => self.copied,
            false => self.parts().concat(),
        }
    }

    /// Ready once all is written and flushed.
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        if self.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let mut socket = Pin::new(socket);
        let total = self.copied.len() + self.large_bytes();
        while self.written < total {
            let count = ready!(if self.large.is_empty() {
                let rest = self.copied.get(self.written..).unwrap_or_default();
                socket.as_mut().poll_write(cx, rest)
            } else {
                if (self.large.iter()).any(|(_, piece)| piece.len() > WRITTEN_IN_TURNS_BYTES) {
                    ready!(turns::poll_turn(cx));
                }
                let mut parts = Vec::from_iter(self.parts().into_iter().map(IoSlice::new));
                let mut rest = &mut parts[..];
                IoSlice::advance_slices(&mut rest, self.written);
                socket.as_mut().poll_write_vectored(cx, rest)
            })?;
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.written += count;
        }
        ready!(socket.poll_flush(cx))?;
        *self = Self::default();
        Poll::Ready(Ok(()))
    }
}
