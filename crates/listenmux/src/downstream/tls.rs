//! A client's TLS session, on rustls's unbuffered interface. The buffered one keeps 4 KiB for every idle stream.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::ServerConfig;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// The most that one write takes, and so the most that is held for a client that does not read.
const MAX_WRITE_BYTES: usize = 32 << 10;
/// One read takes a whole record of the largest size.
const READ_BYTES: usize = 18 << 10;
/// The most that may wait for the rest of its record or handshake message, as in rustls's own buffer.
const MAX_INCOMPLETE_BYTES: usize = 64 << 10;
/// Enough for the headers and tags of one write's records.
const RECORD_OVERHEAD_BYTES: usize = 128;

/// None of its buffers holds memory while it is empty.
pub(super) struct Tls {
    socket: TcpStream,
    session: UnbufferedServerConnection,
    /// From the socket, and not yet a whole record.
    incoming: Vec<u8>,
    /// Decrypted, and not yet read.
    plain: Vec<u8>,
    /// Encrypted, and not yet taken by the socket.
    outgoing: Vec<u8>,
    has_peer_closed: bool,
    has_closed: bool,
    /// rustls must not be given input again after an error.
    has_failed: bool,
}

/// What to send once the session is ready for it.
#[derive(Clone, Copy)]
enum Sending<'a> {
    Nothing,
    Data(&'a [u8]),
    Close,
}

impl Tls {
    pub(super) async fn accept(
        config: Arc<ServerConfig>,
        socket: TcpStream,
    ) -> io::Result<Box<Self>> {
        let mut tls = Box::new(Self {
            socket,
            session: UnbufferedServerConnection::new(config).map_err(io::Error::other)?,
            incoming: Vec::new(),
            plain: Vec::new(),
            outgoing: Vec::new(),
            has_peer_closed: false,
            has_closed: false,
            has_failed: false,
        });
        poll_fn(|cx| tls.poll_handshake(cx)).await?;
        Ok(tls)
    }

    pub(super) fn tcp(&self) -> &TcpStream {
        &self.socket
    }

    pub(super) fn has_chosen_http2(&self) -> bool {
        self.session.alpn_protocol() == Some(b"h2")
    }

    fn poll_handshake(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_send(cx))?;
            if !self.session.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if self.has_peer_closed {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            ready!(self.poll_receive(cx))?;
        }
    }

    /// Reads once, and decrypts what is then whole.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut room = [const { MaybeUninit::uninit() }; READ_BYTES];
        let mut room = ReadBuf::uninit(&mut room);
        ready!(Pin::new(&mut self.socket).poll_read(cx, &mut room))?;
        if room.filled().is_empty() {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        self.incoming.extend_from_slice(room.filled());
        let outcome = self.advance(Sending::Nothing);
        if outcome.is_err() {
            // The alert tells the client what went wrong, if it can leave at once.
            let _ = self.poll_send(cx);
        }
        Poll::Ready(outcome)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outgoing.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.outgoing))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => discard(&mut self.outgoing, count),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Lets the session work through all that has come in, and then encrypts `sending`.
    fn advance(&mut self, sending: Sending<'_>) -> io::Result<()> {
        if self.has_failed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let mut used = 0;
        let outcome = loop {
            match self.step(&mut used, sending) {
                Ok(true) => {}
                outcome => break outcome,
            }
        };
        self.has_failed = outcome.is_err();
        while self.has_failed && self.session.wants_write() {
            if !matches!(self.step(&mut used, Sending::Nothing), Ok(true)) {
                break;
            }
        }
        discard(&mut self.incoming, used);
        if self.incoming.len() > MAX_INCOMPLETE_BYTES {
            return Err(io::Error::other("a TLS message is too large"));
        }
        outcome.map(drop)
    }

    /// Returns whether there is more to do. `used` counts the bytes of `incoming` that are done with.
    fn step(&mut self, used: &mut usize, sending: Sending<'_>) -> io::Result<bool> {
        let incoming = self.incoming.get_mut(*used..).unwrap_or_default();
        let UnbufferedStatus { discard, state } = self.session.process_tls_records(incoming);
        *used += discard;
        match state.map_err(io::Error::other)? {
            ConnectionState::ReadTraffic(mut traffic) => {
                while let Some(record) = traffic.next_record() {
                    let record = record.map_err(io::Error::other)?;
                    self.plain.extend_from_slice(record.payload);
                    *used += record.discard;
                }
            }
            ConnectionState::EncodeTlsData(record) => encode(record, &mut self.outgoing)?,
            ConnectionState::TransmitTlsData(records) => records.done(),
            ConnectionState::PeerClosed => self.has_peer_closed = true,
            ConnectionState::WriteTraffic(traffic) => {
                encrypt(traffic, sending, &mut self.outgoing)?;
                return Ok(false);
            }
            _ if matches!(sending, Sending::Data(_)) => {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// Removes bytes from the front, and frees the buffer with the last of them.
fn discard(buffer: &mut Vec<u8>, count: usize) {
    if count < buffer.len() {
        buffer.drain(..count);
    } else {
        *buffer = Vec::new();
    }
}

/// Lets `write` fill up to `room` more bytes at the end of a buffer.
fn append_with<E>(
    buffer: &mut Vec<u8>,
    room: usize,
    write: impl FnOnce(&mut [u8]) -> Result<usize, E>,
) -> Result<(), E> {
    let start = buffer.len();
    buffer.resize(start + room, 0);
    let written = write(buffer.get_mut(start..).unwrap_or_default());
    buffer.truncate(start + written.as_ref().map_or(0, |count| *count));
    written.map(drop)
}

fn encode(
    mut record: EncodeTlsData<'_, ServerConnectionData>,
    outgoing: &mut Vec<u8>,
) -> io::Result<()> {
    let Err(EncodeError::InsufficientSize(needed)) = record.encode(&mut []) else {
        return Ok(());
    };
    append_with(outgoing, needed.required_size, |room| record.encode(room))
        .map_err(io::Error::other)
}

fn encrypt(
    mut traffic: WriteTraffic<'_, ServerConnectionData>,
    sending: Sending<'_>,
    outgoing: &mut Vec<u8>,
) -> io::Result<()> {
    let size = match sending {
        Sending::Nothing => return Ok(()),
        Sending::Data(data) => data.len(),
        Sending::Close => 0,
    };
    let mut write = |room: &mut [u8]| match sending {
        Sending::Data(data) => traffic.encrypt(data, room),
        _ => traffic.queue_close_notify(room),
    };
    match append_with(outgoing, size + RECORD_OVERHEAD_BYTES, &mut write) {
        // A key update goes first, or the client has asked for small records.
        Err(EncryptError::InsufficientSize(needed)) => {
            append_with(outgoing, needed.required_size, write)
        }
        outcome => outcome,
    }
    .map_err(io::Error::other)
}

impl AsyncRead for Tls {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.plain.is_empty() && !self.has_peer_closed {
            ready!(self.poll_receive(cx))?;
        }
        let taken = self.plain.get(..buffer.remaining()).unwrap_or(&self.plain);
        buffer.put_slice(taken);
        let count = taken.len();
        discard(&mut self.plain, count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tls {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        let taken = bytes.get(..MAX_WRITE_BYTES).unwrap_or(bytes);
        self.advance(Sending::Data(taken))?;
        // What the socket does not take now goes with the next write or flush.
        let _ = self.poll_send(cx)?;
        Poll::Ready(Ok(taken.len()))
    }

    /// Joins the pieces, so that a short one costs no record and no write of its own.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        let mut joined = Vec::with_capacity(MAX_WRITE_BYTES);
        for piece in pieces {
            let room = MAX_WRITE_BYTES - joined.len();
            joined.extend_from_slice(piece.get(..room).unwrap_or(piece));
        }
        self.poll_write(cx, &joined)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.has_closed, true) {
            self.advance(Sending::Close)?;
        }
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
