//! What comes back from a call.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use listenmux_core::budget::NoRoom;
use listenmux_http::body::{self, Body};
use listenmux_wire::header;
use listenmux_wire::json::Object;

/// An answer has HTTP's status and headers whatever carried it, since that is what a client gets.
pub type Answer = Response<Content>;

/// Messages stay bytes until something needs to look at them, and are not made bytes again until they are written.
pub enum Content {
    /// As an HTTP server sent them.
    Bytes(Body),
    One(Object),
    Many(BoxStream<'static, Result<Item, ReadError>>),
}

/// One step of an answer that comes in pieces.
pub enum Item {
    Message(Object),
    KeepAlive,
    /// All that has arrived is read. It may have stopped in the middle of a message.
    Drained {
        is_mid_event: bool,
    },
}

/// Why the rest of an answer cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Broken(body::BoxError),
    #[error("an event is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("an event is not a valid message")]
    Malformed,
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
}

impl Default for Content {
    fn default() -> Self {
        Self::Bytes(Body::default())
    }
}

impl Content {
    /// Keeps `guard` alive until the content has been read.
    pub fn holding(self, guard: impl Send + 'static) -> Self {
        match self {
            // Unlike `map_frame`, `map_err` keeps the body's size hint.
            Self::Bytes(body) => {
                Self::Bytes(body::boxed(body.map_err(move |error| (&guard, error).1)))
            }
            Self::One(message) => Self::One(message),
            Self::Many(items) => Self::Many(items.map(move |item| (&guard, item).1).boxed()),
        }
    }

    /// Cuts a stream short once `end` has come.
    pub fn until(self, end: impl Future<Output = ()> + Send + 'static) -> Self {
        match self {
            Self::Bytes(body) => {
                Self::Bytes(body::from_stream(body.into_data_stream().take_until(end)))
            }
            Self::One(message) => Self::One(message),
            Self::Many(items) => Self::Many(items.take_until(end).boxed()),
        }
    }
}

/// An answer without a body.
pub fn empty(status: StatusCode) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = status;
    answer
}

/// An answer whose body is ready.
pub fn typed(status: StatusCode, content_type: HeaderValue, bytes: impl Into<Bytes>) -> Answer {
    let mut answer = empty(status).map(|_| Content::Bytes(body::full(bytes)));
    answer.headers_mut().insert(CONTENT_TYPE, content_type);
    answer
}

/// An answer of JSON that is already text.
pub fn json(status: StatusCode, text: impl Into<Bytes>) -> Answer {
    typed(status, header::JSON, text)
}

/// An answer of one message.
pub fn one(status: StatusCode, message: Object) -> Answer {
    let mut answer = empty(status).map(|_| Content::One(message));
    answer.headers_mut().insert(CONTENT_TYPE, header::JSON);
    answer
}

/// An answer of several messages.
pub fn many(messages: impl Stream<Item = Object> + Send + 'static) -> Answer {
    event_stream(Content::Many(messages.map(Item::Message).map(Ok).boxed()))
}

/// The head of an event stream that proxies on the way will not hold back.
pub fn event_stream<B>(body: B) -> Response<B> {
    let mut response = Response::new(body);
    response.headers_mut().extend([
        (CONTENT_TYPE, header::EVENT_STREAM),
        (
            CACHE_CONTROL,
            HeaderValue::from_static("no-cache, no-transform"),
        ),
        (header::ACCEL_BUFFERING, HeaderValue::from_static("no")),
    ]);
    response
}
