//! One request to the scripted server, and its reply.

use std::io;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Framing;
use crate::message::{ACKNOWLEDGED, notification};
use crate::{LISTEN, SUBSCRIPTION_ID, keys_of};

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A request as the server received it.
#[derive(Debug)]
pub struct Request {
    pub http_method: Method,
    /// The path and the query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The body, or null if it is not JSON.
    pub json: Value,
    pub(super) in_progress: Weak<()>,
}

impl Request {
    /// The JSON-RPC method, or nothing.
    pub fn method(&self) -> &str {
        self.json["method"].as_str().unwrap_or_default()
    }

    pub fn is_listen(&self) -> bool {
        self.method() == LISTEN
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The keys that a listen asks for, sorted.
    pub fn keys(&self) -> Vec<String> {
        keys_of(&self.json["params"]["notifications"])
    }

    /// Whether the reply is unfinished and the peer still waits for it.
    pub fn is_open(&self) -> bool {
        self.in_progress.strong_count() > 0
    }
}

/// What the server does with a request.
pub struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    content: Content,
}

enum Content {
    Bytes(Bytes),
    /// A JSON-RPC response that lacks the request's id.
    Message(Value),
    Fed(mpsc::UnboundedReceiver<io::Result<Bytes>>),
    HangUp,
}

impl Reply {
    fn of(status: u16, content: Content) -> Self {
        Self {
            status: StatusCode::from_u16(status).expect("an HTTP status"),
            headers: HeaderMap::new(),
            content,
        }
    }

    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        Self::of(status, Content::Bytes(body.into()))
    }

    /// A JSON-RPC result under the request's id. It is `complete` unless it has a `resultType`.
    pub fn result(mut result: Value) -> Self {
        if result["resultType"].is_null() {
            result["resultType"] = json!("complete");
        }
        Self::message(200, json!({"jsonrpc": "2.0", "result": result}))
    }

    /// A JSON-RPC error under the request's id.
    pub fn error(status: u16, code: i64, message: &str) -> Self {
        Self::message(
            status,
            json!({"jsonrpc": "2.0", "error": {"code": code, "message": message}}),
        )
    }

    fn message(status: u16, message: Value) -> Self {
        Self::of(status, Content::Message(message)).header("content-type", "application/json")
    }

    /// An event stream, which lasts until every clone of its feed is dropped.
    pub fn stream() -> (Self, Feed) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let reply =
            Self::of(200, Content::Fed(receiver)).header("content-type", "text/event-stream");
        (
            reply,
            Feed {
                sender,
                framing: Framing::Plain,
            },
        )
    }

    /// Closes the connection without a response.
    pub fn hang_up() -> Self {
        Self::of(500, Content::HangUp)
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers
            .insert(name, HeaderValue::from_str(value).expect("a header value"));
        self
    }

    /// The body holds `in_progress` for as long as it lives.
    pub(super) fn into_response(
        self,
        id: &Value,
        in_progress: Arc<()>,
    ) -> io::Result<http::Response<Body>> {
        let whole = |bytes: Bytes| Full::new(bytes).map_err(io::Error::other).boxed_unsync();
        let body = match self.content {
            Content::Bytes(bytes) => whole(bytes),
            Content::Message(mut message) => {
                message["id"] = id.clone();
                whole(message.to_string().into())
            }
            Content::Fed(mut receiver) => {
                StreamBody::new(futures_util::stream::poll_fn(move |context| {
                    let _held = &in_progress;
                    receiver.poll_recv(context).map_ok(Frame::data)
                }))
                .boxed_unsync()
            }
            Content::HangUp => return Err(io::ErrorKind::ConnectionAborted.into()),
        };
        let mut response = http::Response::new(body);
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        Ok(response)
    }
}

/// Writes the body of a streaming reply. Writing to a peer that has left does nothing.
#[derive(Clone)]
pub struct Feed {
    sender: mpsc::UnboundedSender<io::Result<Bytes>>,
    pub(super) framing: Framing,
}

impl Feed {
    /// Sends a message as an SSE event.
    pub fn send(&self, message: &Value) {
        self.framing
            .chunks(message)
            .into_iter()
            .for_each(|chunk| self.send_raw(chunk));
    }

    /// Acknowledges a listen with the given `notifications`.
    pub fn acknowledge(&self, listen: &Request, honoured: &Value) {
        self.notify(listen, json!({"jsonrpc": "2.0", "method": ACKNOWLEDGED, "params": {"notifications": honoured}}));
    }

    /// Announces a change on this one listen.
    pub fn emit(&self, listen: &Request, key: &str) {
        self.notify(listen, notification(key, json!({})));
    }

    pub(super) fn notify(&self, listen: &Request, mut notification: Value) {
        notification["params"]["_meta"][SUBSCRIPTION_ID] = listen.json["id"].clone();
        self.send(&notification);
    }

    pub fn send_raw(&self, bytes: impl Into<Bytes>) {
        self.sender.send(Ok(bytes.into())).ok();
    }

    /// Breaks the connection in the middle of the body.
    pub fn crash(&self) {
        self.sender
            .send(Err(io::ErrorKind::ConnectionAborted.into()))
            .ok();
    }
}
