//! What has been read from a socket, and is yet to be used.

use std::io;
use std::mem::{MaybeUninit, replace, take};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use listenmux_runtime::turns;
use memchr::memmem;
use tokio::io::{AsyncRead, ReadBuf};

use super::{BodyDecoder, MAX_HEAD_BYTES, Malformed, RequestHead, ResponseHead, request, response};
use crate::PACKET_BYTES;

/// One read takes at most this, onto the stack. What it got is then copied to memory of its own size.
const SMALL_READ_BYTES: usize = 8 << 10;
/// A long body is read in pieces of this size, without that copy. A relayed piece is then one write.
const BULK_READ_BYTES: usize = 2 * PACKET_BYTES;

type Parser<Head> = fn(&Bytes) -> Result<Option<(Head, usize)>, Malformed>;

/// It holds no memory while it is empty.
#[derive(Default)]
pub struct Input {
    bytes: Bytes,
    /// How much of `bytes` is known not to hold a whole head.
    searched: usize,
    /// Whether the last read was large, so that the next probably is.
    is_bulk: bool,
}

impl Input {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Reads once. Returns how many bytes came, which is 0 when the peer has finished sending.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<usize>> {
        if self.is_empty() {
            // An empty rest would keep the whole buffer that it is the end of.
            self.bytes = Bytes::new();
        }
        let mut room = [const { MaybeUninit::uninit() }; SMALL_READ_BYTES];
        let mut room = ReadBuf::uninit(&mut room);
        ready!(Pin::new(socket).poll_read(cx, &mut room))?;
        self.is_bulk = room.remaining() == 0;
        self.append(room.filled());
        Poll::Ready(Ok(room.filled().len()))
    }

    fn poll_fill_in_bulk(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<usize>> {
        self.bytes = Bytes::new();
        ready!(turns::poll_turn(cx));
        let mut room = Vec::with_capacity(BULK_READ_BYTES);
        let count = ready!(tokio_util::io::poll_read_buf(
            Pin::new(socket),
            cx,
            &mut room
        ))?;
        self.is_bulk = count >= SMALL_READ_BYTES;
        // Whoever holds a piece is charged for its length, so it must not keep much more.
        self.bytes = match count < BULK_READ_BYTES / 2 {
            true => Bytes::copy_from_slice(&room),
            false => room.into(),
        };
        Poll::Ready(Ok(count))
    }

    fn append(&mut self, more: &[u8]) {
        if self.is_empty() {
            self.bytes = Bytes::copy_from_slice(more);
        } else {
            let mut joined = BytesMut::from(take(&mut self.bytes));
            joined.extend_from_slice(more);
            self.bytes = joined.freeze();
        }
    }

    /// Drops the empty lines that some clients send between requests.
    pub fn skip_empty_lines(&mut self) {
        while self.bytes.starts_with(b"\r\n") {
            self.bytes.advance(2);
            self.searched = 0;
        }
    }

    /// Takes the next request's head, if it is whole.
    pub fn request_head(&mut self) -> Result<Option<RequestHead>, Malformed> {
        self.head(request::parse)
    }

    /// Takes the next response's head, if it is whole.
    pub fn response_head(&mut self) -> Result<Option<ResponseHead>, Malformed> {
        self.head(response::parse)
    }

    fn head<Head>(&mut self, parse: Parser<Head>) -> Result<Option<Head>, Malformed> {
        self.skip_empty_lines();
        if self.is_empty() {
            return Ok(None);
        }
        // The first bytes are always parsed, so that another protocol is refused at once. After that only an empty line
        // is worth it: a head that came byte by byte would take quadratic time.
        let searched = replace(&mut self.searched, self.bytes.len());
        let news = self.bytes.get(searched.saturating_sub(2)..);
        let has_empty_line =
            |news| memmem::find(news, b"\n\r\n").is_some() || memmem::find(news, b"\n\n").is_some();
        let parsed = match searched == 0 || news.is_some_and(has_empty_line) {
            true => parse(&self.bytes)?,
            false => None,
        };
        match parsed {
            Some((head, size)) if size <= MAX_HEAD_BYTES => {
                self.bytes.advance(size);
                self.searched = 0;
                Ok(Some(head))
            }
            None if self.len() < MAX_HEAD_BYTES => Ok(None),
            _ => Err(Malformed::HeadTooLarge),
        }
    }

    /// Takes the rest of a body of known length, if all of it has arrived.
    pub fn whole_body(&mut self, body: &mut BodyDecoder) -> Option<Bytes> {
        (body.remaining()? <= self.len() as u64).then_some(())?;
        self.piece(body).ok().map(Option::unwrap_or_default)
    }

    /// Takes the next piece of a body, as far as it has arrived.
    pub fn piece(&mut self, body: &mut BodyDecoder) -> Result<Option<Bytes>, Malformed> {
        let piece = body.next(&mut self.bytes);
        if self.is_empty() {
            self.bytes = Bytes::new();
        }
        piece
    }

    /// The next piece of a body, or `None` at its end.
    pub fn poll_piece(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncRead + Unpin),
        body: &mut BodyDecoder,
    ) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            let piece = self.piece(body)?;
            if piece.is_some() || body.has_ended() {
                return Poll::Ready(Ok(piece));
            }
            let count = ready!(match self.is_bulk && self.is_empty() {
                true => self.poll_fill_in_bulk(cx, socket),
                false => self.poll_fill(cx, socket),
            })?;
            if count == 0 && !body.close() {
                let cause = "the connection closed in the middle of a body";
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause)));
            }
        }
    }
}

impl AsRef<[u8]> for Input {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
