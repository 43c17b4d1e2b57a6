//! A client's TLS session on its socket.

mod buffers;
mod records;
#[cfg(test)]
mod tests;
mod unbuffered;

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use listenmux_hub::sink::HubSocket;
use rustls::ServerConfig;
use rustls::server::UnbufferedServerConnection;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use self::buffers::{Buffers, Sending, discard};
use self::records::Records;

/// The most that one write takes, and so the most that is held for a client that does not read.
const MAX_WRITE_BYTES: usize = 32 << 10;
/// One read takes a whole record of the largest size.
const READ_BYTES: usize = 18 << 10;
/// The most that may wait for the rest of its record or handshake message, as in rustls's own buffer.
const MAX_INCOMPLETE_BYTES: usize = 64 << 10;

pub(super) struct Tls<S = TcpStream> {
    socket: S,
    session: Session,
    buffers: Buffers,
    has_closed: bool,
    is_stream: bool,
}

enum Session {
    Rustls(Box<UnbufferedServerConnection>),
    /// A stream's on TLS 1.3, from its first write.
    Records(Box<Records>),
    /// A session must not be given input again after an error.
    Failed,
}

impl Tls {
    pub(super) async fn accept(
        config: Arc<ServerConfig>,
        socket: TcpStream,
    ) -> io::Result<Box<Self>> {
        let mut tls = Box::new(Self::new(config, socket)?);
        poll_fn(|cx| tls.poll_handshake(cx)).await?;
        Ok(tls)
    }

    pub(super) fn tcp(&self) -> &TcpStream {
        &self.socket
    }

    pub(super) fn has_chosen_http2(&self) -> bool {
        matches!(&self.session, Session::Rustls(session) if session.alpn_protocol() == Some(b"h2"))
    }

    /// For a hub, which ignores what the client sends.
    pub(super) fn into_stream(self) -> io::Result<Tls<HubSocket>> {
        // The socket would not tell of that again.
        if self.buffers.has_peer_closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let buffers = Buffers {
            plain: Vec::new(),
            ..self.buffers
        };
        Ok(Tls {
            socket: HubSocket::new(self.socket)?,
            session: self.session,
            buffers,
            has_closed: self.has_closed,
            is_stream: true,
        })
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Tls<S> {
    fn new(config: Arc<ServerConfig>, socket: S) -> io::Result<Self> {
        let session = UnbufferedServerConnection::new(config).map_err(io::Error::other)?;
        Ok(Self {
            socket,
            session: Session::Rustls(session.into()),
            buffers: Buffers::default(),
            has_closed: false,
            is_stream: false,
        })
    }

    fn poll_handshake(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_send(cx))?;
            if matches!(&self.session, Session::Rustls(session) if !session.is_handshaking()) {
                return Poll::Ready(Ok(()));
            }
            if self.buffers.has_peer_closed {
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
        self.buffers.incoming.extend_from_slice(room.filled());
        let outcome = self.advance(Sending::Nothing);
        if outcome.is_err() {
            // The alert tells the client what went wrong, if it can leave at once.
            let _ = self.poll_send(cx);
        }
        Poll::Ready(outcome)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outgoing = &mut self.buffers.outgoing;
        while !outgoing.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, outgoing))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => discard(outgoing, count),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Lets the session work through all that has come in, and then encrypts `sending`.
    fn advance(&mut self, sending: Sending<'_>) -> io::Result<()> {
        let outcome = match &mut self.session {
            Session::Rustls(session) => unbuffered::advance(session, &mut self.buffers, sending),
            Session::Records(records) => records.advance(&mut self.buffers, sending),
            Session::Failed => Err(io::ErrorKind::BrokenPipe.into()),
        };
        if outcome.is_err() {
            self.session = Session::Failed;
        }
        if self.buffers.incoming.len() > MAX_INCOMPLETE_BYTES {
            return Err(io::Error::other("a TLS message is too large"));
        }
        outcome
    }

    /// Call it only after data was encrypted. Until then rustls may hold back a key update, which would be lost.
    fn leave_rustls(&mut self) -> io::Result<()> {
        let is_between_messages = self.buffers.incoming.is_empty();
        self.session = match std::mem::replace(&mut self.session, Session::Failed) {
            Session::Rustls(session) if is_between_messages && Records::can_replace(&session) => {
                Session::Records(
                    Records::replacing(*session)
                        .map_err(io::Error::other)?
                        .into(),
                )
            }
            session => session,
        };
        Ok(())
    }
}

impl AsFd for Tls<HubSocket> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Tls<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.buffers.plain.is_empty() && !self.buffers.has_peer_closed {
            ready!(self.poll_receive(cx))?;
        }
        let plain = &mut self.buffers.plain;
        let taken = plain.get(..buffer.remaining()).unwrap_or(plain);
        buffer.put_slice(taken);
        let count = taken.len();
        discard(plain, count);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Tls<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        let taken = bytes.get(..MAX_WRITE_BYTES).unwrap_or(bytes);
        self.advance(Sending::Data(taken))?;
        if self.is_stream && !taken.is_empty() {
            self.leave_rustls()?;
        }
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
