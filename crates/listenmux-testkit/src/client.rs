//! An MCP client that sends exactly what it is told to.

use std::io::BufRead;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use crate::message::PROTOCOL_VERSION;
use crate::transport::{self, Socket, Task};
use crate::{LISTEN, Stream, filter, in_time, request};

type Multiplexed = OnceCell<(http2::SendRequest<Full<Bytes>>, Task)>;

/// Speaks HTTP/1.1 on one connection per request, or HTTP/2 on one connection that its variants share.
#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    path: String,
    /// Applied last. `None` removes the header.
    headers: Vec<(&'static str, Option<HeaderValue>)>,
    http2: Option<Arc<Multiplexed>>,
    root_pem: Option<String>,
    resets: bool,
}

impl Client {
    /// A client of `/mcp`.
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            path: "/mcp".into(),
            headers: Vec::new(),
            http2: None,
            root_pem: None,
            resets: false,
        }
    }

    /// A variant with a new HTTP/2 connection.
    pub fn http2(&self) -> Self {
        Self {
            http2: Some(Arc::default()),
            ..self.clone()
        }
    }

    /// A variant that speaks TLS and trusts one root.
    pub fn tls(&self, root_pem: &str) -> Self {
        Self {
            root_pem: Some(root_pem.into()),
            ..self.clone()
        }
    }

    /// A variant whose connections end with a reset.
    pub fn resetting(&self) -> Self {
        Self {
            resets: true,
            ..self.clone()
        }
    }

    pub fn at(&self, path: &str) -> Self {
        Self {
            path: path.into(),
            ..self.clone()
        }
    }

    /// A variant that adds a header, or replaces a usual one.
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        self.overriding(name, Some(value.parse().expect("a header value")))
    }

    pub fn without(&self, name: &'static str) -> Self {
        self.overriding(name, None)
    }

    pub fn bearer(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    fn overriding(&self, name: &'static str, value: Option<HeaderValue>) -> Self {
        let mut variant = self.clone();
        variant.headers.push((name, value));
        variant
    }

    /// Makes a modern request and reads its whole answer.
    pub async fn call(&self, method: &str, params: Value) -> Answer {
        self.post(request(method, params).to_string()).await
    }

    pub async fn call_tool(&self, name: &str) -> Answer {
        self.call("tools/call", json!({"name": name, "arguments": {}}))
            .await
    }

    pub async fn post(&self, body: impl Into<Bytes>) -> Answer {
        self.send("POST", body).await.answer().await
    }

    pub async fn get(&self) -> Answer {
        self.send("GET", "").await.answer().await
    }

    /// Opens a stream under an id of its own, and reads the ack.
    pub async fn listen(&self, keys: &[impl AsRef<str>]) -> Stream {
        self.try_listen(keys)
            .await
            .unwrap_or_else(|answer| panic!("the listen was refused: {answer:?}"))
    }

    pub async fn try_listen(&self, keys: &[impl AsRef<str>]) -> Result<Stream, Answer> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = format!(r#""stream-{}""#, NEXT_ID.fetch_add(1, Ordering::Relaxed));
        self.listen_as(&id, json!({"notifications": filter(keys)}))
            .await
    }

    /// Opens a stream with any `params`, under an id given as JSON text. A refusal must carry that id, or none.
    pub async fn listen_as(&self, id: &str, params: Value) -> Result<Stream, Answer> {
        let asked = params["notifications"].clone();
        let body =
            request(LISTEN, params)
                .to_string()
                .replacen(r#""id":1"#, &format!(r#""id":{id}"#), 1);
        Stream::open(self.send("POST", body).await, id, &asked).await
    }

    /// Sends a request with the headers that mirror its body, and returns once the head of the response is in.
    pub async fn send(&self, http_method: &str, body: impl Into<Bytes>) -> Response {
        let body = body.into();
        let scheme = if self.root_pem.is_some() {
            "https"
        } else {
            "http"
        };
        let request = match self.http2 {
            Some(_) => {
                http::Request::builder().uri(format!("{scheme}://{}{}", self.address, self.path))
            }
            None => http::Request::builder()
                .uri(&self.path)
                .header("host", self.address.to_string()),
        };
        let mut request = request
            .method(http_method)
            .body(Full::new(body.clone()))
            .expect("a valid request");
        request.headers_mut().extend(usual_headers(&body));
        for (name, value) in &self.headers {
            match value {
                Some(value) => request.headers_mut().insert(*name, value.clone()),
                None => request.headers_mut().remove(*name),
            };
        }
        let (response, connection) =
            in_time("the head of a response", self.exchange(request)).await;
        let (head, body) = response.expect("a response").into_parts();
        let _connection = (connection, self.http2.clone());
        Response {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
            unread: BytesMut::new(),
            _connection,
        }
    }

    /// Writes bytes on a new connection, and returns all that arrives until the peer closes it.
    pub async fn send_raw(&self, bytes: impl AsRef<[u8]>) -> String {
        let mut socket = self.connect("http/1.1").await.into_inner();
        let mut received = Vec::new();
        // A peer that refuses early may reset the connection, after its answer.
        socket.write_all(bytes.as_ref()).await.ok();
        in_time("the connection to close", socket.read_to_end(&mut received))
            .await
            .ok();
        String::from_utf8_lossy(&received).into_owned()
    }

    async fn exchange(
        &self,
        request: http::Request<Full<Bytes>>,
    ) -> (hyper::Result<http::Response<Incoming>>, Option<Task>) {
        let Some(multiplexed) = &self.http2 else {
            let (mut sender, connection) = http1::handshake(self.connect("http/1.1").await)
                .await
                .expect("HTTP/1.1");
            let connection = Task::spawn(connection);
            return (sender.send_request(request).await, Some(connection));
        };
        let (sender, _) = multiplexed.get_or_init(|| self.connect_http2()).await;
        (sender.clone().send_request(request).await, None)
    }

    async fn connect_http2(&self) -> (http2::SendRequest<Full<Bytes>>, Task) {
        // An unread stream stalls soon, and does not stall its neighbours.
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(65_535)
            .initial_connection_window_size(1 << 30);
        let (sender, connection) = builder
            .handshake(self.connect("h2").await)
            .await
            .expect("HTTP/2");
        (sender, Task::spawn(connection))
    }

    async fn connect(&self, protocol: &str) -> TokioIo<Box<dyn Socket>> {
        let socket = TcpStream::connect(self.address)
            .await
            .expect("a connection");
        socket.set_nodelay(true).expect("a TCP socket");
        socket2::SockRef::from(&socket)
            .set_linger(self.resets.then_some(Duration::ZERO))
            .expect("a TCP socket");
        let Some(root_pem) = &self.root_pem else {
            return TokioIo::new(Box::new(socket));
        };
        let secured = transport::connector(root_pem, protocol)
            .connect(self.address.ip().into(), socket)
            .await;
        TokioIo::new(Box::new(secured.expect("a TLS handshake")))
    }
}

fn usual_headers(body: &[u8]) -> HeaderMap {
    let message: Value = serde_json::from_slice(body).unwrap_or_default();
    let params = &message["params"];
    let version = params["_meta"][PROTOCOL_VERSION].as_str();
    let name = ["name", "uri", "taskId"]
        .into_iter()
        .find_map(|field| params[field].as_str());
    let headers = [
        ("accept", Some("application/json, text/event-stream")),
        (
            "content-type",
            (!body.is_empty()).then_some("application/json"),
        ),
        ("mcp-protocol-version", version),
        ("mcp-method", version.and(message["method"].as_str())),
        ("mcp-name", version.and(name)),
    ];
    headers
        .into_iter()
        .filter_map(|(name, value)| Some((name.parse().ok()?, value?.parse().ok()?)))
        .collect()
}

/// A response whose body is read on demand. Leaving it unread stalls the sender, and dropping it disconnects.
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    body: Incoming,
    unread: BytesMut,
    _connection: (Option<Task>, Option<Arc<Multiplexed>>),
}

impl Response {
    /// The lines of the next SSE event or comment, `None` at a proper end, or the error of a broken body.
    pub async fn next_block(&mut self) -> hyper::Result<Option<String>> {
        let mut searched = 0;
        loop {
            if let Some(offset) = end_of_block(&self.unread[searched..]) {
                let block = self.unread.split_to(searched + offset);
                self.unread.advance(2);
                return Ok(Some(String::from_utf8(block.into()).expect("UTF-8")));
            }
            searched = self.unread.len().saturating_sub(1);
            let Some(frame) = self.body.frame().await.transpose()? else {
                assert!(
                    self.unread.is_empty(),
                    "the body ended inside an event: {:?}",
                    self.unread
                );
                return Ok(None);
            };
            self.unread
                .extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }

    /// Reads the rest of the body.
    pub async fn answer(mut self) -> Answer {
        let rest = in_time("the end of a body", (&mut self.body).collect())
            .await
            .expect("a whole body");
        self.unread.extend_from_slice(&rest.to_bytes());
        let text = String::from_utf8_lossy(&self.unread);
        let last_event = text
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix("data:"));
        let json = serde_json::from_str(last_event.unwrap_or(&text)).unwrap_or_default();
        Answer {
            status: self.status,
            headers: Box::new(self.headers),
            body: self.unread.freeze(),
            json,
        }
    }
}

/// Where the first `\n\n` starts. The standard library's search is fast even in a debug build.
fn end_of_block(bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    while rest.skip_until(b'\n').ok()? > 0 {
        if rest.starts_with(b"\n") {
            return Some(bytes.len() - rest.len() - 1);
        }
    }
    None
}

/// A whole response.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    headers: Box<HeaderMap>,
    pub body: Bytes,
    /// The body or its last SSE event, or null if that is not JSON.
    pub json: Value,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The JSON-RPC result, which there must be.
    #[track_caller]
    pub fn result(&self) -> &Value {
        assert!(
            self.status == 200 && self.json["result"].is_object(),
            "expected a result: {self:?}"
        );
        &self.json["result"]
    }

    /// The status and the code of the JSON-RPC error, which there must be.
    #[track_caller]
    pub fn error(&self) -> (u16, i64) {
        let code = self.json["error"]["code"]
            .as_i64()
            .filter(|_| self.json["jsonrpc"] == "2.0");
        let Some(code) = code else {
            panic!("expected a JSON-RPC error: {self:?}")
        };
        (self.status, code)
    }

    /// The message of the JSON-RPC error, or nothing.
    pub fn cause(&self) -> &str {
        self.json["error"]["message"].as_str().unwrap_or_default()
    }
}
