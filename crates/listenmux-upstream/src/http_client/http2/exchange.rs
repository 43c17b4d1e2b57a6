//! One request and its response, on a connection that has room for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use h2::client::{ResponseFuture, SendRequest};
use http::header::{CONTENT_LENGTH, HOST};
use http::uri::{Authority, Parts};
use http::{HeaderMap, Method, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use listenmux_core::budget::{Account, Charge, Kind};
use listenmux_wire::header;

use super::Failure;
use super::connection::STREAM_WINDOW_BYTES;
use super::failure::in_own_words;
use crate::body::{Body, BoxError};
use crate::http_client::{Connector, Outgoing};

/// Enough for the headers of a call.
const USUAL_HEADERS: usize = 12;
/// A call's own charge covers an answer of this size.
const INCLUDED_BYTES: u64 = 8 << 10;

pub(super) fn head_of(
    connector: &Connector,
    request: &impl Outgoing,
) -> Result<Request<()>, Failure> {
    let mut authority = Some(connector.authority().clone());
    let mut headers = HeaderMap::try_with_capacity(USUAL_HEADERS).unwrap_or_default();
    request.for_each_header(|name, value| {
        if name == HOST {
            authority = Authority::try_from(value.as_bytes()).ok();
        } else if name != CONTENT_LENGTH && !header::is_hop_by_hop(name) {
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
    address.path_and_query = request.target().path_and_query().cloned();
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
    seat: Arc<()>,
    request: &impl Outgoing,
) -> Response<Body> {
    let length = header::text(response.headers(), &CONTENT_LENGTH);
    let length = length.and_then(|length| length.parse().ok());
    let may_be_large = length.is_none_or(|length| length > INCLUDED_BYTES);
    let payer = request
        .payer()
        .filter(|_| may_be_large && !request.is_stream());
    response.map(|stream| {
        let received = Received {
            length: if stream.is_end_stream() {
                Some(0)
            } else {
                length
            },
            stream,
            taken: 0,
            payer: payer.cloned(),
            _charge: None,
            _seat: seat,
        };
        received.boxed_unsync()
    })
}

/// A response's body. Dropped before its end, it resets its stream, which cancels the call.
struct Received {
    stream: RecvStream,
    length: Option<u64>,
    taken: u64,
    /// Who is charged for the stream's window, once the answer turns out to be large.
    payer: Option<Account>,
    _charge: Option<Charge>,
    _seat: Arc<()>,
}

impl hyper::body::Body for Received {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(piece) = ready!(self.stream.poll_data(cx)) else {
            return Poll::Ready(None);
        };
        let piece = piece.map_err(in_own_words)?;
        self.taken += piece.len() as u64;
        let is_large = self.taken > INCLUDED_BYTES;
        if let Some(payer) = self.payer.take_if(|_| is_large) {
            let window = STREAM_WINDOW_BYTES as u64;
            let most_unread = self.length.map_or(window, |length| length.min(window));
            self._charge = Some(payer.charge(Kind::Answers, most_unread as usize)?);
        }
        // It fails only for more than was received.
        let _ = self.stream.flow_control().release_capacity(piece.len());
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.length == Some(self.taken)
    }

    fn size_hint(&self) -> SizeHint {
        let remaining = self.length.map(|length| length.saturating_sub(self.taken));
        remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
