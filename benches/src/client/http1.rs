//! An HTTP/1.1 connection that costs one read for each delivery and little else.

use std::{
    fmt::Write,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};
use tokio_rustls::TlsConnector;

use crate::mcp::Request;

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub path: String,
    pub bearer: Option<String>,
    pub tls: Option<TlsConnector>,
    /// The loopback address to connect from, if not the usual one.
    pub source: Option<Ipv4Addr>,
}

impl Endpoint {
    pub fn new(address: SocketAddr, path: &str) -> Self {
        Self {
            address,
            path: path.to_owned(),
            bearer: None,
            tls: None,
            source: None,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.path)
    }

    pub async fn socket(&self) -> Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        if let Some(source) = self.source {
            socket.bind((source, 0).into())?;
        }
        let socket = socket
            .connect(self.address)
            .await
            .with_context(|| format!("connecting to {}", self.url()))?;
        socket.set_nodelay(true)?;
        // Closing with a reset leaves no TIME_WAIT, which would use up the ports within a few rounds.
        socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        Ok(socket)
    }

    pub async fn connect(&self) -> Result<Connection> {
        let socket = self.socket().await?;
        let io: Box<dyn Io> = match &self.tls {
            Some(tls) => Box::new(tls.connect(self.address.ip().into(), socket).await?),
            None => Box::new(socket),
        };
        Ok(Connection {
            io,
            buffer: BytesMut::new(),
            framing: Framing::Length(0),
            session: None,
        })
    }

    pub fn encode(&self, method: &str, headers: &[(&str, String)], body: &str) -> String {
        let mut text = format!(
            "{method} {} HTTP/1.1\r\nhost: {}\r\n",
            self.path, self.address
        );
        let authorization = self
            .bearer
            .as_ref()
            .map(|token| ("authorization", format!("Bearer {token}")));
        for (name, value) in headers.iter().chain(&authorization) {
            let _ = write!(text, "{name}: {value}\r\n");
        }
        let _ = write!(text, "content-length: {}\r\n\r\n{body}", body.len());
        text
    }

    pub fn post(&self, request: &Request) -> String {
        self.encode("POST", &request.headers, &request.body)
    }
}

trait Io: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

enum Framing {
    Length(usize),
    Chunked,
    UntilClose,
}

pub struct Connection {
    io: Box<dyn Io>,
    buffer: BytesMut,
    framing: Framing,
    /// The last `Mcp-Session-Id` that a response had.
    pub session: Option<String>,
}

impl Connection {
    /// Sends a request and reads the head of its response, which must be a success.
    pub async fn send(&mut self, request: &str) -> Result<()> {
        self.io.write_all(request.as_bytes()).await?;
        self.io.flush().await?;
        let status = loop {
            if let Some(status) = self.take_head()? {
                break status;
            }
            ensure!(
                self.fill().await?,
                "the connection closed before a response"
            );
        };
        if !(200..300).contains(&status) {
            bail!("HTTP {status}: {}", self.body().await?);
        }
        Ok(())
    }

    /// Sends a request and reads all of its response.
    pub async fn exchange(&mut self, request: &str) -> Result<String> {
        self.send(request).await?;
        self.body().await
    }

    /// The next piece of the body, or `None` at its proper end. A body that is cut short is an error.
    pub async fn piece(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.framing {
                Framing::Length(0) => return Ok(None),
                Framing::Length(length) if self.buffer.len() >= length => {
                    self.framing = Framing::Length(0);
                    return Ok(Some(self.buffer.split_to(length).freeze()));
                }
                Framing::UntilClose if !self.buffer.is_empty() => {
                    return Ok(Some(self.buffer.split().freeze()));
                }
                Framing::Chunked => {
                    if let Some(chunk) = self.take_chunk()? {
                        return Ok((!chunk.is_empty()).then_some(chunk));
                    }
                }
                Framing::Length(_) | Framing::UntilClose => {}
            }
            if !self.fill().await? {
                ensure!(
                    matches!(self.framing, Framing::UntilClose),
                    "the connection closed within a body"
                );
                return Ok(None);
            }
        }
    }

    async fn body(&mut self) -> Result<String> {
        let mut body = Vec::new();
        while let Some(piece) = self.piece().await? {
            body.extend_from_slice(&piece);
        }
        Ok(String::from_utf8(body)?)
    }

    async fn fill(&mut self) -> Result<bool> {
        self.buffer.reserve(4096);
        Ok(self.io.read_buf(&mut self.buffer).await? > 0)
    }

    fn take_head(&mut self) -> Result<Option<u16>> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Response::new(&mut headers);
        let Status::Complete(length) = head.parse(&self.buffer)? else {
            return Ok(None);
        };
        self.framing = Framing::UntilClose;
        for header in &*head.headers {
            if header.name.eq_ignore_ascii_case("transfer-encoding") {
                self.framing = Framing::Chunked;
            } else if header.name.eq_ignore_ascii_case("content-length") {
                self.framing = Framing::Length(str::from_utf8(header.value)?.parse()?);
            } else if header.name.eq_ignore_ascii_case("mcp-session-id") {
                self.session = Some(str::from_utf8(header.value)?.to_owned());
            }
        }
        let status = head.code;
        self.buffer.advance(length);
        Ok(status)
    }

    fn take_chunk(&mut self) -> Result<Option<Bytes>> {
        let size = httparse::parse_chunk_size(&self.buffer)
            .map_err(|_| anyhow!("a malformed chunk size"))?;
        let Status::Complete((start, length)) = size else {
            return Ok(None);
        };
        let end = start + usize::try_from(length)?;
        let Some(terminator) = self.buffer.get(end..end + 2) else {
            return Ok(None);
        };
        ensure!(terminator == b"\r\n", "a chunk is longer than it says");
        Ok(Some(
            self.buffer.split_to(end + 2).freeze().slice(start..end),
        ))
    }
}
