//! Response bodies, and reading them as events.

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, TryFutureExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::Frame;
use listenmux_wire::header;
use listenmux_wire::sse::{Decoder, Item};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(BoxError::from).boxed_unsync()
}

pub fn from_stream(chunks: impl Stream<Item = Result<Bytes, BoxError>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))).boxed_unsync()
}

/// Keeps `guard` alive for as long as the body.
pub fn holding(body: Body, guard: impl Send + 'static) -> Body {
    // Unlike `map_frame`, `map_err` keeps the body's size hint.
    body.map_err(move |error| (&guard, error).1).boxed_unsync()
}

/// Reads a whole body of at most `limit` bytes.
pub fn collect(body: Body, limit: usize) -> BoxFuture<'static, Result<Bytes, BoxError>> {
    Box::pin(Limited::new(body, limit).collect().map_ok(|collected| collected.to_bytes()))
}

pub fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub fn typed(status: StatusCode, content_type: HeaderValue, bytes: impl Into<Bytes>) -> Response<Body> {
    let mut response = empty(status).map(|_| full(bytes));
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

pub fn json(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    typed(status, header::JSON, text)
}

/// A response of Server-Sent Events that proxies on the way will not hold back.
pub fn event_stream<B>(body: B) -> Response<B> {
    let mut response = Response::new(body);
    response.headers_mut().extend([
        (CONTENT_TYPE, header::EVENT_STREAM),
        (CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform")),
        (header::ACCEL_BUFFERING, HeaderValue::from_static("no")),
    ]);
    response
}

/// An SSE body, read one item at a time.
pub struct Events {
    body: Body,
    unread: Bytes,
    pub decoder: Decoder,
}

impl Events {
    pub fn new(body: Body, max_event_bytes: usize) -> Self {
        Self { body, unread: Bytes::new(), decoder: Decoder::new(max_event_bytes) }
    }

    /// The next item among the bytes already read.
    pub fn buffered(&mut self) -> Result<Option<Item>, BoxError> {
        let mut rest = &self.unread[..];
        let item = self.decoder.next(&mut rest)?;
        self.unread.advance(self.unread.len() - rest.len());
        Ok(item)
    }

    /// Reads more, once [`Events::buffered`] has given all it had. Returns false at the end of the body.
    pub async fn fill(&mut self) -> Result<bool, BoxError> {
        let Some(frame) = self.body.frame().await else { return Ok(false) };
        self.unread = frame?.into_data().unwrap_or_default();
        Ok(true)
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Item>, BoxError> {
        loop {
            if let Some(item) = self.buffered()? {
                return Ok(Some(item));
            }
            if !self.fill().await? {
                return Ok(None);
            }
        }
    }

    /// The data of the next event, past any comments. Safe to cancel.
    pub async fn next_data(&mut self) -> Result<Option<Vec<u8>>, BoxError> {
        loop {
            match self.next().await? {
                Some(Item::Comment) => {}
                Some(Item::Data(data)) => return Ok(Some(data)),
                None => return Ok(None),
            }
        }
    }
}
