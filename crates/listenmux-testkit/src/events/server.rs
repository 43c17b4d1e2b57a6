//! A server that emits numbered events.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::log::{Log, Reader, Selector, Step};
use super::sender::Webhooks;
use super::{EXTENSION, HEADER_MISMATCH, INVALID_PARAMS, Mode, NOT_FOUND, TICK, UNSUPPORTED};
use crate::transport::Task;
use crate::{Feed, LISTEN, Reply, Request, SUBSCRIPTION_ID, Server, VERSION};

/// A [`Server`] with the event types [`TICK`] and [`super::ALARM`], whose `data.number` counts from 0 across both.
///
/// Their arguments are `topic`, which filters; `region`, which must be mirrored in `Mcp-Param-Region`; and `labels`,
/// which is any object. A restart keeps the events, and loses every stream and webhook subscription.
pub struct EventServer {
    /// Records the requests, and answers those that are not about events.
    pub http: Server,
    log: watch::Sender<Log>,
    process: Arc<Mutex<Process>>,
}

/// What one replica holds in memory.
struct Process {
    modes: Vec<Mode>,
    log: watch::Receiver<Log>,
    streams: Vec<Task>,
    webhooks: Webhooks,
}

impl EventServer {
    pub fn start(modes: &[Mode]) -> Self {
        Self::on(watch::Sender::new(Log::new(true)), modes)
    }

    /// Every cursor is null, so a poll finds nothing.
    pub fn without_replay(modes: &[Mode]) -> Self {
        Self::on(watch::Sender::new(Log::new(false)), modes)
    }

    /// Another server, at another address, with the same events and cursors.
    pub fn replica(&self) -> Self {
        let process = self.process.lock();
        let replica = Self::on(self.log.clone(), &process.modes);
        replica.process.lock().webhooks.route = process.webhooks.route.clone();
        replica
    }

    fn on(log: watch::Sender<Log>, modes: &[Mode]) -> Self {
        let process = Arc::new(Mutex::new(Process {
            modes: modes.into(),
            log: log.subscribe(),
            streams: Vec::new(),
            webhooks: Webhooks::default(),
        }));
        let (http, answering) = (Server::start(), process.clone());
        http.intercept(move |request| answering.lock().answer(request));
        Self { http, log, process }
    }

    /// Sends each webhook to this address in the clear, as the load balancer at a gateway's `public_url` would.
    pub fn route_webhooks_to(&self, address: SocketAddr) {
        *self.process.lock().webhooks.route.lock() = Some(address);
    }

    pub async fn go_down(&mut self) {
        self.http.go_down().await;
        let mut process = self.process.lock();
        process.streams.clear();
        process.webhooks.clear();
    }

    /// As after a restart between two requests.
    pub fn forget_webhooks(&self) {
        self.process.lock().webhooks.clear();
    }

    pub fn come_back(&mut self) {
        self.http.come_back();
    }

    /// Emits at least one [`TICK`], and returns the number of the last.
    pub fn emit(&self, count: usize) -> usize {
        let numbers = (0..count).map(|_| self.emit_named(TICK));
        numbers.max().expect("at least one event")
    }

    pub fn emit_named(&self, name: &str) -> usize {
        self.append(Selector::named(name), |_| {})
    }

    pub fn emit_about(&self, topic: &str) -> usize {
        let mut about = Selector::named(TICK);
        about.topic = Some(topic.into());
        self.append(about, |_| {})
    }

    /// Emits an event that only subscriptions with this bearer token get.
    pub fn emit_for(&self, token: &str) -> usize {
        let mut about = Selector::named(TICK);
        about.credential = Some(format!("Bearer {token}"));
        self.append(about, |_| {})
    }

    /// Emits whatever object `edit` makes of a well-formed event.
    pub fn emit_edited(&self, edit: impl FnOnce(&mut Value)) -> usize {
        self.append(Selector::named(TICK), edit)
    }

    /// Emits an event that nobody gets, because all so far have fallen out of the log's retention.
    pub fn emit_and_forget(&self) {
        self.log.send_modify(|log| {
            log.append(Selector::named(TICK), |_| {});
            log.forget_all();
        });
    }

    fn append(&self, about: Selector, edit: impl FnOnce(&mut Value)) -> usize {
        let mut number = 0;
        self.log.send_modify(|log| number = log.append(about, edit));
        number
    }

    /// How many events there have been, which is the number of the next.
    pub fn emitted(&self) -> usize {
        self.log.borrow().len()
    }

    /// Ends the streams and webhook subscriptions of an event type.
    pub fn terminate(&self, name: &str, code: i64) {
        let error = json!({"code": code, "message": "ended by the server"});
        self.log
            .send_modify(|log| log.terminations.push((name.into(), error)));
    }

    pub fn add_type(&self, name: &str) {
        self.log.send_modify(|log| log.types.push(name.into()));
    }

    pub fn remove_type(&self, name: &str) {
        self.log
            .send_modify(|log| log.types.retain(|known| known != name));
        self.terminate(name, NOT_FOUND);
    }

    pub fn open_streams(&self) -> usize {
        let streams = self.http.requests_for(Mode::Push.method());
        streams.iter().filter(|stream| stream.is_open()).count()
    }

    pub fn polls(&self) -> usize {
        self.http.requests_for(Mode::Poll.method()).len()
    }

    pub fn webhook_subscriptions(&self) -> usize {
        self.process.lock().webhooks.count()
    }

    /// How many subscriptions there have ever been. A poll without a cursor begins one.
    pub fn subscriptions_begun(&self) -> usize {
        let mut polls = self.http.requests_for(Mode::Poll.method());
        polls.retain(|poll| poll.json["params"]["cursor"].is_null());
        let streams = self.http.requests_for(Mode::Push.method());
        polls.len() + streams.len() + self.process.lock().webhooks.begun
    }
}

impl Process {
    fn answer(&mut self, request: &Request) -> Option<Reply> {
        let filter = &request.json["params"]["notifications"];
        Some(match request.method() {
            "server/discover" => cacheable(json!({
                "supportedVersions": [VERSION],
                "capabilities": {"tools": {}, "extensions": {EXTENSION: {"listChanged": true}}},
            })),
            LISTEN if filter["eventsListChanged"] == true => self.listen(request),
            "events/list" => {
                let log = self.log.borrow();
                let events: Value = log.types.iter().map(|name| self.describe(name)).collect();
                cacheable(json!({"events": events}))
            }
            "events/unsubscribe" => self
                .refusal(request, Mode::Webhook)
                .unwrap_or_else(|| self.webhooks.unsubscribe(request)),
            method => {
                let mode = Mode::ALL.into_iter().find(|mode| mode.method() == method)?;
                self.refusal(request, mode)
                    .unwrap_or_else(|| self.subscribe(request, mode))
            }
        })
    }

    fn describe(&self, name: &str) -> Value {
        json!({
            "name": name,
            "description": "A numbered event",
            "delivery": Vec::from_iter(self.modes.iter().map(|mode| mode.name())),
            "inputSchema": {"type": "object", "additionalProperties": false, "properties": {
                "topic": {"type": "string"},
                "region": {"type": "string", "x-mcp-header": "Region"},
                "labels": {"type": "object"},
            }},
            "payloadSchema": {"type": "object", "properties": {"number": {"type": "integer"}}},
        })
    }

    fn refusal(&self, request: &Request, mode: Mode) -> Option<Reply> {
        let params = &request.json["params"];
        let name = params["name"].as_str();
        let is_mirrored = request.header("mcp-name") == name
            && request.header("mcp-param-region") == params["arguments"]["region"].as_str();
        let is_known = (self.log.borrow().types.iter()).any(|known| Some(known.as_str()) == name);
        if !is_mirrored {
            Some(Reply::error(400, HEADER_MISMATCH, "a header differs"))
        } else if !is_known {
            Some(Reply::error(200, NOT_FOUND, "no such event type"))
        } else if !self.modes.contains(&mode) {
            Some(Reply::error(200, UNSUPPORTED, "no such delivery mode"))
        } else {
            None
        }
    }

    fn subscribe(&mut self, request: &Request, mode: Mode) -> Reply {
        let Some(reader) = Reader::open(self.log.clone(), request) else {
            return Reply::error(200, INVALID_PARAMS, "not a cursor of this server");
        };
        let params = &request.json["params"];
        match mode {
            Mode::Poll => poll(reader, params["maxEvents"].as_u64().unwrap_or(100)),
            Mode::Webhook => self.webhooks.subscribe(request, reader),
            Mode::Push => {
                let (reply, outlet) = Outlet::answering(request);
                let heartbeat_ms = params["heartbeatMs"].as_u64().unwrap_or(30_000);
                let pushing = push(reader, outlet, heartbeat_ms.clamp(100, 30_000));
                self.streams.push(Task::spawn(pushing));
                reply
            }
        }
    }

    fn listen(&mut self, request: &Request) -> Reply {
        let (reply, outlet) = Outlet::answering(request);
        let honoured = json!({"eventsListChanged": true});
        outlet.feed.acknowledge(request, &honoured);
        let (mut log, mut types) = (self.log.clone(), self.log.borrow().types.clone());
        self.streams.push(Task::spawn(async move {
            while log.wait_for(|log| log.types != types).await.is_ok() {
                types = log.borrow().types.clone();
                outlet.notify("list_changed", json!({}));
            }
        }));
        reply
    }
}

fn cacheable(mut result: Value) -> Reply {
    (result["ttlMs"], result["cacheScope"]) = (json!(0), json!("private"));
    Reply::result(result)
}

fn poll(mut reader: Reader, max_events: u64) -> Reply {
    let truncated = reader.skip_forgotten();
    let events: Value = (0..max_events).map_while(|_| reader.next_event()).collect();
    Reply::result(json!({
        "events": events,
        "cursor": reader.cursor(),
        "truncated": truncated,
        "hasMore": reader.is_behind(),
        "nextPollMs": 100,
    }))
}

async fn push(mut reader: Reader, outlet: Outlet, heartbeat_ms: u64) {
    let activate = |cursor: Value, truncated: bool| {
        let params = json!({"cursor": cursor, "truncated": truncated, "heartbeatMs": heartbeat_ms});
        outlet.notify("active", params);
    };
    let truncated = reader.skip_forgotten();
    activate(reader.cursor(), truncated);
    loop {
        match tokio::time::timeout(Duration::from_millis(heartbeat_ms), reader.next()).await {
            Ok(Step::Event(event)) => outlet.notify("event", event),
            Ok(Step::Gap) => activate(reader.cursor(), true),
            Ok(Step::Terminated(error)) => {
                outlet.notify("terminated", json!({"error": error}));
                return outlet.close();
            }
            Err(_) => outlet.notify("heartbeat", json!({"cursor": reader.cursor()})),
        }
    }
}

/// The stream that answers one request.
struct Outlet {
    id: Value,
    feed: Feed,
}

impl Outlet {
    fn answering(request: &Request) -> (Reply, Self) {
        let (id, (reply, feed)) = (request.json["id"].clone(), Reply::stream());
        (reply, Self { id, feed })
    }

    fn notify(&self, kind: &str, mut params: Value) {
        params["_meta"][SUBSCRIPTION_ID] = self.id.clone();
        let method = format!("notifications/events/{kind}");
        self.feed
            .send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    fn close(&self) {
        let result = json!({"resultType": "complete", "_meta": {SUBSCRIPTION_ID: self.id}});
        self.feed
            .send(&json!({"jsonrpc": "2.0", "id": self.id, "result": result}));
    }
}
