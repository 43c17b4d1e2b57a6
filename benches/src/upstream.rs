//! A lean MCP server on a thread of the harness. It answers at every path, and counts what it is asked.

mod bulk;
mod events;
mod large;

use std::{collections::HashSet, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Body as _, Frame, Incoming},
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use slab::Slab;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};

use self::bulk::{BulkThread, Exchange};
pub use self::large::Shape;
use crate::{
    client::{Endpoint, Fleet},
    mcp::{ACK, Event, Filter, Key, LISTEN, SUBSCRIPTION_ID, VERSION},
    ticks::{self, Tick},
    wait,
};

/// A tool that takes a second.
pub const SLOW_TOOL: &str = "slow";
/// A tool that answers with as many MiB as its argument `mib` says, and with 8 by default. `shape` is a [`Shape`].
pub const LARGE_TOOL: &str = "large";
/// On one connection. It is what Go's servers allow, and so what a gateway can count on.
const HTTP2_STREAMS: u32 = 250;

/// As with the official SDKs. A gateway closes a listen that it has replaced at the next one.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(15);

/// A request with a longer body is bulky.
const SMALL_BODY: u64 = 64 << 10;

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub open_listens: usize,
    pub most_open_listens: usize,
    pub listens: usize,
    pub uris_named: usize,
    pub tool_lists: usize,
    /// The different paths that got a `server/discover`.
    pub paths_probed: usize,
    /// Every `events/stream` so far, also those that have ended.
    pub event_streams: usize,
    pub event_polls: usize,
}

/// How `tools/list` answers.
#[derive(Clone, Default)]
pub struct ToolList {
    pub description: String,
    pub delay: Duration,
    pub ttl_ms: u64,
}

struct Listen {
    path: String,
    id: Value,
    keys: HashSet<Key>,
    frames: mpsc::Sender<Bytes>,
}

#[derive(Default)]
struct State {
    listens: Slab<Listen>,
    counts: Counts,
    probed: HashSet<String>,
    tool_list: ToolList,
    /// Listed in place of `echo`.
    tools: Option<Vec<Value>>,
    connections: JoinSet<()>,
    /// `None` if the server does not offer the Events extension.
    last_tick: Option<watch::Sender<Tick>>,
    bulk_thread: Option<Arc<BulkThread>>,
}

pub struct Upstream {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Upstream {
    pub fn start() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let address = socket.local_addr()?;
        let listener = socket.listen(4096)?.into_std()?;
        let state = Arc::<Mutex<State>>::default();
        let (stop, stopped) = oneshot::channel();
        let (served, kept_alive) = (state.clone(), state.clone());
        std::thread::spawn(move || {
            let outcome = wait::block_on(async {
                tokio::select! {
                    outcome = accept(TcpListener::from_std(listener)?, served) => outcome,
                    () = keep_alive(&kept_alive) => Ok(()),
                    _ = stopped => Ok(()),
                }
            });
            if let Err(error) = outcome {
                eprintln!("the upstream stopped: {error:#}");
            }
        });
        Ok(Self {
            address,
            state,
            _stop_on_drop: stop,
        })
    }

    /// One that also offers the Events extension, with ticks by push and by poll.
    pub fn with_ticks() -> Result<Self> {
        let upstream = Self::start()?;
        upstream.state.lock().last_tick = Some(watch::Sender::default());
        Ok(upstream)
    }

    /// From now on, listens, large requests and large answers over HTTP/1.1 cannot delay small calls.
    pub fn with_bulk_thread(self) -> Result<Self> {
        self.state.lock().bulk_thread = Some(BulkThread::start()?.into());
        Ok(self)
    }

    /// Emits every tick that is still to come, up to `last`.
    pub fn tick_up_to(&self, last: Tick) {
        let state = self.state.lock();
        let last_tick = state.last_tick.as_ref().expect("this upstream has ticks");
        last_tick.send_replace(last);
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::new(self.address, "/mcp")
    }

    /// The `servers` of a config that has `count` of them, named `s0` and on, each at the path of its name.
    pub fn as_servers(&self, count: usize) -> Value {
        (0..count)
            .map(|index| {
                (
                    format!("s{index}"),
                    json!({"url": format!("http://{}/s{index}", self.address)}),
                )
            })
            .collect()
    }

    pub fn counts(&self) -> Counts {
        let state = self.state.lock();
        Counts {
            open_listens: state.listens.len(),
            paths_probed: state.probed.len(),
            ..state.counts
        }
    }

    /// Breaks every connection, as a restart does.
    pub fn drop_connections(&self) {
        self.state.lock().connections.abort_all();
    }

    pub fn set_tools(&self, tools: Vec<Value>) {
        self.state.lock().tools = Some(tools);
    }

    pub fn set_tool_list(&self, tool_list: ToolList) {
        self.state.lock().tool_list = tool_list;
    }

    /// Sends to every listen that asks for the key, waiting for any that is full. Returns the bytes sent.
    pub async fn emit(&self, event: &Event) -> usize {
        self.emit_at(None, event).await
    }

    /// The same for the listens at one path, if one is given.
    pub async fn emit_at(&self, path: Option<&str>, event: &Event) -> usize {
        let sends: Vec<_> = (self.state.lock().listens.iter())
            .filter(|(_, listen)| {
                listen.keys.contains(&event.key) && path.is_none_or(|path| path == listen.path)
            })
            .map(|(_, listen)| (listen.frames.clone(), sse(&event.notification(&listen.id))))
            .collect();
        let mut sent = 0;
        for (frames, frame) in sends {
            let length = frame.len();
            sent += frames.send(frame).await.map_or(0, |()| length);
        }
        sent
    }

    /// Changes `key` and waits until the whole fleet has heard. Returns the latencies.
    pub async fn notify(&self, fleet: &Fleet, key: Key) -> Result<Vec<Duration>> {
        self.emit(&fleet.expect(key)).await;
        fleet.settle().await
    }

    pub async fn folded_to(&self, listens: usize) -> Result<()> {
        let what = format!("the upstream to have {listens} listens");
        wait::until(&what, async || {
            Ok((self.counts().open_listens == listens).then_some(()))
        })
        .await
    }
}

fn sse(message: &Value) -> Bytes {
    format!("event: message\ndata: {message}\n\n").into()
}

async fn keep_alive(state: &Mutex<State>) {
    loop {
        tokio::time::sleep(KEEP_ALIVE_EVERY).await;
        for (_, listen) in &state.lock().listens {
            // A listen that is full needs none.
            let _ = listen
                .frames
                .try_send(Bytes::from_static(b": keep-alive\n\n"));
        }
    }
}

async fn accept(listener: TcpListener, state: Arc<Mutex<State>>) -> Result<()> {
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        // A real server has another kernel. Here, its unread answers would use up the memory of every socket.
        socket2::SockRef::from(&socket).set_tcp_notsent_lowat(128 << 10)?;
        let connection = serve(socket, state.clone());
        let connections = &mut state.lock().connections;
        while connections.try_join_next().is_some() {}
        connections.spawn_local(async { drop(connection.await) });
    }
}

/// Speaks the version of HTTP that the first bytes show.
async fn serve(socket: TcpStream, state: Arc<Mutex<State>>) -> Result<()> {
    let mut start = [0; 3];
    socket.peek(&mut start).await?;
    let (socket, is_http2) = (TokioIo::new(socket), start == *b"PRI");
    let bulk_thread = state.lock().bulk_thread.clone();
    if let Some(bulk_thread) = bulk_thread.filter(|_| !is_http2) {
        let exchange = Exchange::default();
        let marked = exchange.clone();
        let service =
            service_fn(move |request| respond_by_size(state.clone(), request, marked.clone()));
        let connection = http1::Builder::new().serve_connection(socket, service);
        bulk_thread.share(connection, exchange).await;
        return Ok(());
    }
    let service = service_fn(move |request| respond(state.clone(), request));
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_concurrent_streams(HTTP2_STREAMS);
        Ok(builder.serve_connection(socket, service).await?)
    } else {
        Ok(http1::Builder::new()
            .serve_connection(socket, service)
            .await?)
    }
}

#[derive(Deserialize)]
struct Call {
    #[serde(default)]
    id: Value,
    method: String,
    #[serde(default)]
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    notifications: Filter,
    name: String,
    arguments: Value,
    cursor: Option<String>,
    max_events: Option<u64>,
}

async fn respond_by_size(
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
    exchange: Exchange,
) -> Result<Response<Body>> {
    let has = |name, value| (request.headers().get(name)).is_some_and(|found| found == value);
    let is_bulky = request.body().size_hint().lower() > SMALL_BODY
        || has("mcp-method", LISTEN)
        || has("mcp-name", LARGE_TOOL);
    if !is_bulky {
        return respond(state, request).await;
    }
    let bulky = exchange.become_bulky().await;
    let response = respond(state, request).await?;
    Ok(response.map(|body| bulky.until_the_end_of(body)))
}

async fn respond(state: Arc<Mutex<State>>, request: Request<Incoming>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let Call { id, method, params } = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let mut result = match method.as_str() {
        LISTEN => {
            return event_stream(listen(state, head.uri.path(), id, &params.notifications)?);
        }
        ticks::STREAM => return event_stream(events::stream(&mut state.lock(), id, &params)?),
        ticks::POLL => events::poll(&mut state.lock(), &params)?,
        "events/list" => events::list(),
        "tools/call" if params.name == LARGE_TOOL => {
            return large::answer(&id, &params.arguments);
        }
        "tools/call" if params.name == SLOW_TOOL => {
            tokio::time::sleep(Duration::from_secs(1)).await;
            json!({"content": []})
        }
        "tools/call" => json!({"content": [{"type": "text", "text": params.arguments["text"]}]}),
        "tools/list" => list_tools(&state).await,
        "prompts/list" => json!({"prompts": []}),
        "resources/list" => json!({"resources": []}),
        "resources/templates/list" => json!({"resourceTemplates": []}),
        "server/discover" => discover(&mut state.lock(), head.uri.path()),
        _ => {
            return answer(
                &json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "unknown method"}}),
            );
        }
    };
    result["resultType"] = "complete".into();
    answer(&json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

fn discover(state: &mut State, path: &str) -> Value {
    state.probed.insert(path.to_owned());
    let mut capabilities = json!({
        "tools": {"listChanged": true},
        "prompts": {"listChanged": true},
        "resources": {"listChanged": true, "subscribe": true},
    });
    if state.last_tick.is_some() {
        capabilities["extensions"] = json!({"io.modelcontextprotocol/events": {}});
    }
    json!({"supportedVersions": [VERSION], "capabilities": capabilities, "ttlMs": 0, "cacheScope": "private"})
}

fn event_stream(frames: Body) -> Result<Response<Body>> {
    Ok(Response::builder()
        .header(CONTENT_TYPE, "text/event-stream")
        .body(frames)?)
}

fn answer(message: &Value) -> Result<Response<Body>> {
    let body = Full::from(serde_json::to_vec(message)?).boxed_unsync();
    Ok(Response::builder()
        .header(CONTENT_TYPE, "application/json")
        .body(body)?)
}

async fn list_tools(state: &Mutex<State>) -> Value {
    let ToolList {
        description,
        delay,
        ttl_ms,
    } = {
        let mut state = state.lock();
        state.counts.tool_lists += 1;
        state.tool_list.clone()
    };
    tokio::time::sleep(delay).await;
    let tool =
        json!({"name": "echo", "description": description, "inputSchema": {"type": "object"}});
    let tools = state.lock().tools.clone().unwrap_or_else(|| vec![tool]);
    json!({"tools": tools, "ttlMs": ttl_ms, "cacheScope": "private"})
}

/// Forgets a listen when hyper drops its body.
struct Registration {
    state: Arc<Mutex<State>>,
    slot: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // A large filter takes long to free, so that happens outside the lock.
        let _listen = self.state.lock().listens.remove(self.slot);
    }
}

fn listen(state: Arc<Mutex<State>>, path: &str, id: Value, filter: &Filter) -> Result<Body> {
    let (frames, mut queued) = mpsc::channel(256);
    let params = json!({"_meta": {SUBSCRIPTION_ID: id}, "notifications": filter});
    frames.try_send(sse(
        &json!({"jsonrpc": "2.0", "method": ACK, "params": params}),
    ))?;
    let listen = Listen {
        path: path.to_owned(),
        id,
        keys: filter.keys().into_iter().collect(),
        frames,
    };
    let slot = {
        let State {
            listens, counts, ..
        } = &mut *state.lock();
        counts.listens += 1;
        counts.uris_named += filter.resource_subscriptions.len();
        counts.most_open_listens = counts.most_open_listens.max(listens.len() + 1);
        listens.insert(listen)
    };
    let registration = Registration { state, slot };
    let body = stream::poll_fn(move |context| {
        let _held_by_the_body = &registration;
        queued
            .poll_recv(context)
            .map(|frame| frame.map(|frame| Ok(Frame::data(frame))))
    });
    Ok(StreamBody::new(body).boxed_unsync())
}
