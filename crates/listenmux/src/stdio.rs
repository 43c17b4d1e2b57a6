//! `listenmux stdio`: serves one local client on standard input and output.
//!
//! Each line becomes a request to a gateway within the process, so the client gets all of its supervision.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use listenmux_core::Retry;
use listenmux_core::shed::Reason;
use listenmux_wire::{Id, Message, RpcError, header};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use crate::body::Body;
use crate::config::{Config, Count, Flag, LegacyClients, Size};
use crate::downstream::{self, Headerless, Reply};
use crate::gateway::Gateway;
use crate::lifecycle::Stop;
use crate::lines::{self, MAX_LINE_BYTES};
use crate::upstream::{messages, rpc};
use crate::{streams, telemetry};
use listenmux_wire::json::Object;

/// Requests and listens in flight. Beyond it, input waits.
const MAX_IN_FLIGHT: usize = 10_000;
const OUTPUT_QUEUE: usize = 64;

#[derive(Clone)]
struct Local {
    gateway: &'static Gateway,
    output: mpsc::Sender<String>,
    /// A legacy client's session, once it has one.
    session: Option<HeaderValue>,
}

pub async fn serve(mut config: Config) -> anyhow::Result<()> {
    (config.workers, config.limits.max_body_size) = (Some(Count(0)), Size(MAX_LINE_BYTES));
    for server in config.servers.values_mut() {
        // With one client nothing is shared, and the gateway's own session is the one that it can rebuild.
        (server.share_session, server.legacy_clients) = (Flag(true), LegacyClients::Bridge);
    }
    let (mut stop, patience) = (Stop::new()?, *config.drain.timeout);
    telemetry::start_logs(&config.log);
    let gateway = Gateway::start(config)?;
    gateway.is_ready.store(true, Ordering::Relaxed);
    tokio::spawn(streams::run_hub(gateway, 0));

    let (output, mut lines) = mpsc::channel::<String>(OUTPUT_QUEUE);
    let write = async {
        let mut stdout = tokio::io::stdout();
        while let Some(line) = lines.recv().await {
            if stdout.write_all((line + "\n").as_bytes()).await.and(stdout.flush().await).is_err() {
                break;
            }
        }
    };
    let read = async {
        let mut in_flight = Local { gateway, output, session: None }.read_input().await;
        gateway.draining.cancel();
        let finish = async {
            loop {
                gateway.inboxes[0].evict(usize::MAX, Reason::Draining);
                if let Ok(None) = tokio::time::timeout(Duration::from_millis(20), in_flight.join_next()).await {
                    break;
                }
            }
        };
        let _ = tokio::time::timeout(patience, finish).await;
        in_flight.shutdown().await;
        std::future::pending().await
    };
    // Writing ends when everything has been said, or when the client stops reading.
    tokio::select! {
        () = write => {}
        () = read => {}
        () = stop.signalled() => {}
    }
    Ok(())
}

impl Local {
    /// Returns what is still in flight at the end of the input.
    async fn read_input(mut self) -> JoinSet<Option<Id>> {
        let (mut input, mut tasks, mut by_id) =
            (BufReader::new(tokio::io::stdin()), JoinSet::new(), HashMap::<Id, AbortHandle>::new());
        let mut notifications: Option<AbortHandle> = None;
        while let Some(line) = lines::next(&mut input, MAX_LINE_BYTES).await.map(Bytes::from) {
            while let Some(finished) =
                if tasks.len() >= MAX_IN_FLIGHT { tasks.join_next().await } else { tasks.try_join_next() }
            {
                let id = finished.ok().flatten().filter(|id| by_id.get(id).is_some_and(AbortHandle::is_finished));
                id.iter().for_each(|id| drop(by_id.remove(id)));
            }
            if line.len() > MAX_LINE_BYTES {
                while lines::next(&mut input, MAX_LINE_BYTES).await.is_some_and(|piece| piece.len() > MAX_LINE_BYTES) {}
                self.say(
                    RpcError::invalid_request(format!("a line is longer than the limit of {MAX_LINE_BYTES} bytes"))
                        .response(None),
                )
                .await;
                continue;
            }
            let message = match Message::parse(&line) {
                Ok(message) => message,
                Err(_) if line.trim_ascii().is_empty() => continue,
                Err(error) => {
                    self.say(error.response(None)).await;
                    continue;
                }
            };
            if message.is("notifications/cancelled") {
                message
                    .params()
                    .raw("requestId")
                    .and_then(Id::new)
                    .and_then(|id| by_id.remove(&id))
                    .iter()
                    .for_each(AbortHandle::abort);
                continue;
            }
            let request = self.request(Method::POST, mirrored_headers(&message), line.clone());
            let id = message.id.clone().filter(|_| message.method.is_some());
            if message.is("initialize") {
                let response = self.send(request).await;
                self.session = response.headers().get(header::SESSION_ID).cloned();
                self.pass_on(response, id).await;
                let following = self.session.is_some().then(|| tasks.spawn(self.clone().follow_notifications()));
                std::mem::replace(&mut notifications, following).iter().for_each(AbortHandle::abort);
                continue;
            }
            let (local, expects_answer, key) = (self.clone(), id.is_some() || message.is_batch, id.clone());
            let task = tasks.spawn(async move {
                let response = local.send(request).await;
                if expects_answer {
                    local.pass_on(response, id.clone()).await;
                }
                id
            });
            by_id.extend(key.map(|id| (id, task)));
        }
        notifications.iter().for_each(AbortHandle::abort);
        tasks
    }

    fn request(&self, method: Method, mut headers: HeaderMap, body: Bytes) -> Request<Full<Bytes>> {
        headers.insert(CONTENT_TYPE, header::JSON);
        headers.insert(ACCEPT, header::JSON_OR_EVENT_STREAM);
        if !headers.contains_key(header::PROTOCOL_VERSION) {
            headers.extend(self.session.clone().map(|session| (header::SESSION_ID, session)));
        }
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (method, Uri::from_static("/mcp"), headers);
        request.extensions_mut().insert(Headerless);
        request
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Response<Body> {
        downstream::handle(self.gateway, request).await.map(|reply| match reply {
            Reply::Body(body) => body,
            Reply::Stream(stream) => stream.into_body(),
        })
    }

    async fn say(&self, line: String) {
        // If the client has stopped reading, the program is about to end.
        let _ = self.output.send(line).await;
    }

    /// A request always gets a reply, under its own id, whatever the remote end made of it.
    async fn pass_on(&self, response: Response<Body>, id: Option<Id>) {
        let broken = format!("the upstream answered {} and no reply", response.status());
        let answers = messages::of(response).filter(|message| std::future::ready(message.has("jsonrpc"))).boxed();
        let mut answers = match &id {
            Some(id) => messages::until_reply(answers, id.clone(), broken),
            None => answers,
        };
        while let Some(message) = answers.next().await {
            self.say(if message.has("method") { message } else { message.with("id", &id) }.to_line()).await;
        }
    }

    /// A legacy client on stdio expects notifications without asking, so its GET stream is held for it.
    async fn follow_notifications(self) -> Option<Id> {
        let mut told = None;
        loop {
            let response = self.send(self.request(Method::GET, HeaderMap::new(), Bytes::new())).await;
            if response.status() == StatusCode::METHOD_NOT_ALLOWED {
                return None;
            }
            // A legacy client has no way to learn that a subscription has ended, so it is told in words.
            if response.status().is_client_error() {
                let cause = rpc::refusal_of(response).await.error.message;
                if told.replace(cause.clone()).as_ref() != Some(&cause) {
                    tracing::warn!("notifications have stopped: the client was told why");
                    let log = Object::default().with("level", "error").with("logger", "listenmux").with("data", cause);
                    self.say(messages::notification("notifications/message", log).to_line()).await;
                }
                tokio::time::sleep(Retry::AFTER_CLEAN_END).await;
                continue;
            }
            told = None;
            let mut heard = messages::of(response);
            while let Some(message) = heard.next().await {
                if message.has("method") && !message.has("id") {
                    self.say(message.to_line()).await;
                }
            }
            tokio::time::sleep(Retry::AFTER_CLEAN_END).await;
        }
    }
}

/// The headers that a modern request would have had over HTTP.
fn mirrored_headers(message: &Message<'_>) -> HeaderMap {
    let mirrored = [
        (header::PROTOCOL_VERSION, message.version.clone()),
        (header::METHOD, message.method.clone()),
        (header::NAME, message.name()),
    ];
    let mirrored = mirrored.into_iter().filter(|_| message.version.is_some());
    mirrored.filter_map(|(name, value)| Some((name, header::encode(&value?)))).collect()
}
