//! One request and its response, on a connection that has room for it.

use std::borrow::Cow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::client::{ResponseFuture, SendRequest};
use http::header::{CONTENT_LENGTH, HOST};
use http::uri::{Authority, Parts};
use http::{HeaderMap, Method, Request, Response, Uri};
use hyper::body::{Frame, SizeHint};
use listenmux_runtime::turns;

use super::Failure;
use super::failure::in_own_words;
use super::permit::RequestPermit;
use crate::body::{self, Body, BoxError};
use crate::client::outgoing::path_of;
use crate::client::{Connector, Outgoing};
use crate::http1::content_length;

/// HTTP/2 forbids these (RFC 9113, 8.2.2).
const CONNECTION_HEADERS: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
/// Enough for the headers of a call.
const USUAL_HEADERS: usize = 12;
/// How long an answer that its reader has left may take to end by itself. Many readers stop at the reply.
const LAST_FRAME_WAIT: Duration = Duration::from_millis(100);
/// An answer above this gets its connection to itself.
const BULKY_BYTES: u64 = 256 << 10;

pub(super) fn head_of(
    connector: &Connector,
    request: &impl Outgoing,
) -> Result<Request<()>, Failure> {
    let mut authority = Some(connector.authority().clone());
    let mut headers = HeaderMap::try_with_capacity(USUAL_HEADERS).unwrap_or_default();
    request.for_each_header(|name, value| {
        if name == HOST {
            authority = Authority::try_from(value.as_bytes()).ok();
        } else if name != CONTENT_LENGTH && !CONNECTION_HEADERS.contains(&name.as_str()) {
            // The limit on a request's head keeps it far below the size at which a map is full.
            let _ = headers.try_append(name, value.clone());
        }
    });
    if request.method() == Method::POST {
        let _ = headers.try_append(CONTENT_LENGTH, request.body().len().into());
    }
    let mut address = Parts::default();
    address.scheme = Some(connector.scheme());
    address.authority = authority;
    address.path_and_query = match path_of(request) {
        Cow::Borrowed(_) => request.target().path_and_query().cloned(),
        Cow::Owned(path) => path.try_into().ok(),
    };
    let bad_host = |_| Failure::Other(Failure::unsent("the Host in `headers` is not a host"));

    let mut head = Request::new(());
    *head.uri_mut() = Uri::from_parts(address).map_err(bad_host)?;
    *head.method_mut() = request.method().clone();
    *head.headers_mut() = headers;
    Ok(head)
}

/// An error means that the connection takes no more requests, and that this one was not sent.
pub(super) fn start(
    sender: &SendRequest<Bytes>,
    head: Request<()>,
    body: &Bytes,
) -> Result<ResponseFuture, h2::Error> {
    // A sender may keep a handle to its last stream, which could then not be cancelled.
    let (responding, mut stream) = sender.clone().send_request(head, body.is_empty())?;
    if !body.is_empty() {
        // If this fails, so does the response.
        let _ = stream.send_data(body.clone(), true);
    }
    Ok(responding)
}

pub(super) fn with_body(
    response: Response<RecvStream>,
    permit: RequestPermit,
    is_stream: bool,
) -> Response<Body> {
    let length = content_length(response.headers());
    response.map(|stream| {
        let received = Received {
            remaining: if stream.is_end_stream() {
                Some(0)
            } else {
                length
            },
            open: Some((stream, permit)),
            taken: 0,
            is_stream,
        };
        body::boxed(received)
    })
}

/// A response's body. Dropped before its end, it resets its stream, which cancels the call.
struct Received {
    /// `None` once the server has ended or reset it.
    open: Option<(RecvStream, RequestPermit)>,
    remaining: Option<u64>,
    taken: u64,
    is_stream: bool,
}

impl hyper::body::Body for Received {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = &mut *self;
        let Some((stream, permit)) = &mut this.open else {
            return Poll::Ready(None);
        };
        if !this.is_stream && this.taken > turns::BULK_BYTES as u64 {
            ready!(turns::poll_turn(cx));
        }
        let piece = ready!(stream.poll_data(cx)).transpose();
        let Ok(Some(piece)) = piece else {
            permit.is_finished = true;
            this.open = None;
            return Poll::Ready(piece.err().map(|error| Err(in_own_words(error).into())));
        };
        // It fails only for more than was received.
        let _ = stream.flow_control().release_capacity(piece.len());
        let size = piece.len() as u64;
        this.taken += size;
        this.remaining = this.remaining.map(|before| before.saturating_sub(size));
        if !this.is_stream && this.taken.saturating_add(this.remaining.unwrap_or(0)) > BULKY_BYTES {
            permit.set_bulky();
        }
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        let Some((mut stream, mut permit)) = self.open.take() else {
            return;
        };
        permit.is_finished = stream.is_end_stream();
        if !permit.is_finished
            && !self.is_stream
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(LAST_FRAME_WAIT, async move {
                while let Some(Ok(_)) = stream.data().await {}
                permit.is_finished = true;
                drop(permit);
            }));
        }
    }
}
