//! HTTP/1.1 connections to a server. One has no task: the call that uses it does its reading and writing.
//!
//! A connection carries one request at a time, and is used again only if its response was read to the end. An idle one is
//! closed before its server would close it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, PROXY_AUTHORIZATION, TRANSFER_ENCODING};
use http::{Method, Response, StatusCode};
use hyper::body::{Body as _, Frame, SizeHint};
use listenmux_runtime::threads;
use parking_lot::Mutex;

use super::connect::{Connector, Socket};
use super::outgoing::path_of;
use super::{Outgoing, SendError};
use crate::body::{self, Body, BoxError};
use crate::http1::{BodyDecoder, Framing, Input, Malformed, Output, ResponseHead};

/// The SDK servers close an idle connection after 5 s. Ours must go first, as a call is never retried.
const IDLE_TIMEOUT: Duration = Duration::from_millis(3_500);
const REAP_EVERY: Duration = Duration::from_secs(1);
const MAX_IDLE_PER_THREAD: usize = 1024;

pub(super) struct Connection {
    socket: Socket,
    input: Input,
    output: Output,
    /// Whether it can take another request once this response has ended.
    is_reusable: bool,
    idle_timeout: Duration,
}

impl Connection {
    pub(super) fn new(socket: Socket) -> Box<Self> {
        Box::new(Self {
            socket,
            input: Input::default(),
            output: Output::default(),
            is_reusable: true,
            idle_timeout: IDLE_TIMEOUT,
        })
    }

    /// Resolves at the head of the response. The connection goes to `pool` at the end of its body.
    pub(super) async fn send(
        mut self: Box<Self>,
        connector: &Connector,
        request: &impl Outgoing,
        pool: &Arc<Pool>,
    ) -> Result<Response<Body>, SendError> {
        write_request(&mut self.output, connector, request);
        threads::give_way().await;
        let head = poll_fn(|cx| self.poll_head(cx)).await;
        let head = head.map_err(|error| SendError::new(&error, !self.output.is_untouched()))?;
        self.is_reusable &= head.keeps_alive;
        if let Some(of_server) = head.idle_timeout {
            // The server's time runs from its last write, and the next request takes a while to reach it.
            let margin = (of_server / 2).min(Duration::from_secs(1));
            self.idle_timeout = IDLE_TIMEOUT.min(of_server.saturating_sub(margin));
        }
        let mut decoder = BodyDecoder::new(head.framing);
        let body = match self.input.whole_body(&mut decoder) {
            Some(whole) => {
                pool.put(self);
                body::full(whole)
            }
            None => body::boxed(Pooled {
                connection: Some(self),
                decoder,
                pool: pool.clone(),
            }),
        };
        Ok(Response::from_parts(head.parts, body))
    }

    /// A server may answer before it has read the whole request, and may then close. So only a read can fail a call.
    fn go_on_writing(&mut self, cx: &mut Context<'_>) {
        if let Poll::Ready(Err(_)) = self.output.poll_send(cx, &mut self.socket) {
            self.is_reusable = false;
        }
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<ResponseHead>> {
        self.go_on_writing(cx);
        loop {
            match self.input.response_head()? {
                Some(head) if head.parts.status == StatusCode::SWITCHING_PROTOCOLS => {
                    return Poll::Ready(Err(Malformed::Syntax.into()));
                }
                Some(head) if head.parts.status.is_informational() => continue,
                Some(head) => return Poll::Ready(Ok(head)),
                None => {}
            }
            if ready!(self.input.poll_fill(cx, &mut self.socket))? == 0 {
                let cause = "the connection closed before a response";
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause)));
            }
        }
    }

    /// False if the server has closed its end, or has sent what nobody asked for.
    fn is_quiet(&mut self) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        self.input.poll_fill(cx, &mut self.socket).is_pending()
    }
}

fn write_request(output: &mut Output, connector: &Connector, request: &impl Outgoing) {
    let (method, path, body) = (request.method(), path_of(request), request.body());
    match connector.plain_proxy() {
        Some((origin, credential)) => {
            output.request_line(method, &format!("http://{origin}{path}"));
            if let Some(credential) = credential {
                output.header(&PROXY_AUTHORIZATION, credential);
            }
        }
        None => output.request_line(method, &path),
    }
    let mut has_host = false;
    request.for_each_header(|name, value| {
        has_host |= name == HOST;
        if !matches!(*name, CONTENT_LENGTH | TRANSFER_ENCODING) {
            output.header(name, value);
        }
    });
    if !has_host {
        output.header(&HOST, connector.authority().as_str());
    }
    let framing = Framing::Length(body.len() as u64);
    output.end_head((method == Method::POST || !body.is_empty()).then_some(framing));
    output.piece(body, framing);
}

/// One thread's idle connections to one origin.
#[derive(Default)]
pub(super) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// Oldest first.
    connections: VecDeque<(Instant, Box<Connection>)>,
    has_reaper: bool,
}

impl Pool {
    pub(super) fn take(&self) -> Option<Box<Connection>> {
        let mut idle = self.0.lock();
        while let Some((since, mut connection)) = idle.connections.pop_back() {
            if since.elapsed() < connection.idle_timeout && connection.is_quiet() {
                return Some(connection);
            }
        }
        None
    }

    /// Closes the connection instead, unless it is between two exchanges.
    pub(super) fn put(self: &Arc<Self>, connection: Box<Connection>) {
        let is_clean = connection.input.is_empty() && connection.output.is_empty();
        let mut idle = self.0.lock();
        if connection.is_reusable && is_clean && idle.connections.len() < MAX_IDLE_PER_THREAD {
            idle.connections.push_back((Instant::now(), connection));
            if !std::mem::replace(&mut idle.has_reaper, true) {
                tokio::spawn(Self::reap(Arc::downgrade(self)));
            }
        }
    }

    async fn reap(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(REAP_EVERY).await;
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.0.lock();
            idle.connections
                .retain(|(since, connection)| since.elapsed() < connection.idle_timeout);
            idle.has_reaper = !idle.connections.is_empty();
            if !idle.has_reaper {
                return;
            }
        }
    }
}

/// A response's body, which gives its connection back at its end. Dropped before that, it closes it.
struct Pooled {
    connection: Option<Box<Connection>>,
    decoder: BodyDecoder,
    pool: Arc<Pool>,
}

impl hyper::body::Body for Pooled {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self {
            connection: Some(connection),
            decoder,
            ..
        } = &mut *self
        else {
            return Poll::Ready(None);
        };
        connection.go_on_writing(cx);
        let Connection { input, socket, .. } = &mut **connection;
        let piece = ready!(input.poll_piece(cx, socket, decoder))?;
        if decoder.has_ended()
            && let Some(connection) = self.connection.take()
        {
            self.pool.put(connection);
        }
        Poll::Ready(piece.map(Frame::data).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.decoder.has_ended()
    }

    fn size_hint(&self) -> SizeHint {
        let remaining = self.decoder.remaining();
        remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// A reader that stops at the reply leaves the end of the body unread, which has often arrived with it.
impl Drop for Pooled {
    fn drop(&mut self) {
        if self.connection.is_some() && tokio::runtime::Handle::try_current().is_ok() {
            let _ = Pin::new(self).poll_frame(&mut Context::from_waker(Waker::noop()));
        }
    }
}
