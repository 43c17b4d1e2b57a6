//! One legacy session: its handshake, and modern calls translated for it.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, Method, Response};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Key, LEGACY_VERSIONS, LOG_LEVELS, RpcError, VERSION, code, has_cache_hints, header, meta};
use serde_json::json;
use tokio::sync::{Mutex, broadcast};
use tokio_util::sync::CancellationToken;

use super::link::{Fault, Link};
use super::listen::{Feed, Heard};
use crate::body::Body;
use crate::refusal::Refusal;
use crate::upstream::alias::{Alias, cancellation};
use crate::upstream::{messages, rpc};

/// A listen that falls this far behind is ended, which is a gap.
const BACKLOG: usize = 512;
const LEGACY_RESOURCE_NOT_FOUND: i64 = -32002;
/// These would change the session for every client that shares it.
const SESSION_METHODS: [&str; 5] =
    ["initialize", "logging/setLevel", "resources/subscribe", "resources/unsubscribe", "tasks/list"];

pub(super) struct Session {
    pub(super) link: Link,
    /// The result of `initialize`.
    pub(super) greeting: Object,
    pub(super) changes: broadcast::Sender<Arc<Heard>>,
    pub(super) feed: Mutex<Feed>,
    /// How many listens hold each URI that the session is subscribed to.
    pub(super) subscriptions: Mutex<HashMap<Key, usize>>,
    pub(super) ended: CancellationToken,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.ended.cancel();
        if self.link.headers.contains_key(header::SESSION_ID) {
            self.link.aside(self.link.bodiless(Method::DELETE));
        }
    }
}

/// Cancels a request at the server if its client goes away first.
struct Unanswered(Option<(Arc<Session>, u64)>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some((session, number)) = self.0.take() {
            session.link.aside(rpc::post(session.link.headers.clone(), &cancellation(number)));
        }
    }
}

impl Session {
    pub(super) async fn open(mut link: Link) -> Result<Arc<Self>, Fault> {
        let hello =
            json!({"protocolVersion": LEGACY_VERSIONS[0], "capabilities": {}, "clientInfo": rpc::implementation()});
        let response = link.post(&messages::notification("initialize", hello).with("id", rpc::next_id())).await?;
        let id = response.headers().get(header::SESSION_ID).and_then(|id| HeaderValue::from_bytes(id.as_bytes()).ok());
        let greeting = rpc::result_of(response).await?;
        link.headers.extend(id.map(|id| (header::SESSION_ID, id)));
        link.headers.extend(
            greeting.string("protocolVersion").map(|version| (header::PROTOCOL_VERSION, header::encode(&version))),
        );
        let session = Arc::new(Self {
            link,
            greeting,
            changes: broadcast::Sender::new(BACKLOG),
            feed: Feed::Closed.into(),
            subscriptions: Mutex::default(),
            ended: CancellationToken::new(),
        });
        // The GET stream comes first, because `initialized` makes some servers announce a change.
        // Calls work without it, and a listen tries again.
        let _ = session.open_feed().await;
        session.link.post(&messages::notification("notifications/initialized", Object::default())).await?;
        tracing::info!(server = &*session.link.name, "opened a shared legacy session");
        Ok(session)
    }

    /// Ends the session's listens, which makes a gap.
    pub(super) fn abandon(&self) {
        self.ended.cancel();
    }

    pub(super) async fn serve(
        self: &Arc<Self>,
        request: rpc::Request,
        headers: &HeaderMap,
    ) -> Result<Response<Body>, Fault> {
        let reply = match request.method.as_str() {
            "subscriptions/listen" => return self.listen(request).await,
            "server/discover" => {
                // A session that is gone may have been another server's.
                let _ = self.link.ask("ping", Object::default()).await?;
                messages::result(&request.id, self.discovery())
            }
            method if SESSION_METHODS.contains(&method) => messages::error(
                &request.id,
                &RpcError::new(code::METHOD_NOT_FOUND, "this method is not part of the revision"),
            ),
            _ => return self.call(request, headers).await,
        };
        Ok(messages::respond(futures_util::stream::iter([reply]).boxed(), Era::Modern).await)
    }

    fn discovery(&self) -> Object {
        let mut capabilities = self.greeting.object("capabilities");
        capabilities.remove("tasks");
        let mut result = Object::default().with("supportedVersions", [VERSION]).with("capabilities", capabilities);
        if let Some(instructions) = self.greeting.raw("instructions") {
            result.set("instructions", instructions);
        }
        result.set("_meta", Object::default().with(meta::SERVER_INFO, self.greeting.object("serverInfo")));
        modernize(&mut result, true);
        result
    }

    async fn call(self: &Arc<Self>, request: rpc::Request, headers: &HeaderMap) -> Result<Response<Body>, Fault> {
        let rpc::Request { id, method, mut params } = request;
        let log_level = params.edit("_meta", |meta| {
            let log_level = meta.string(meta::LOG_LEVEL).and_then(|wanted| severity(&wanted));
            let per_request = [meta::PROTOCOL_VERSION, meta::CLIENT_INFO, meta::CLIENT_CAPABILITIES, meta::LOG_LEVEL];
            meta.0.retain(|key, _| !per_request.contains(&key.as_str()));
            log_level
        });
        let mut message = messages::notification(&method, params);
        let alias = Alias::give(id.clone(), &mut message);
        let mut call = rpc::post(self.link.headers.clone(), &message);
        let trace = headers.iter().filter(|(name, _)| meta::TRACE_CONTEXT.contains(&name.as_str()));
        call.headers.extend(trace.map(|(name, value)| (name.clone(), value.clone())));

        let mut unanswered = Unanswered(Some((self.clone(), alias.number)));
        let response = self.link.send(call).await.inspect_err(|_| unanswered.0 = None)?;
        let session = self.clone();
        let translated = messages::of(response).filter_map(move |mut message| {
            let is_for_client = match message.string("method").as_deref() {
                None => {
                    unanswered.disarm();
                    modernize_reply(&mut message, &method);
                    true
                }
                Some("notifications/progress") => Alias::named_in(&message) == Some(alias.number),
                Some("notifications/message") => {
                    let level = message.object("params").string("level").and_then(|level| severity(&level));
                    log_level.is_some() && level >= log_level
                }
                Some(_) => {
                    super::listen::overhear(&session.link, &session.changes, &message)
                        .into_iter()
                        .for_each(|answer| session.link.aside(answer));
                    false
                }
            };
            std::future::ready(is_for_client.then(|| alias.restore(message)).flatten())
        });
        let broken = format!("server {} stopped before it answered", self.link.name);
        Ok(messages::respond(messages::until_reply(translated.boxed(), id, broken), Era::Modern).await)
    }
}

impl Unanswered {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl From<RpcError> for Fault {
    fn from(error: RpcError) -> Self {
        Refusal::from(error).into()
    }
}

fn severity(level: &str) -> Option<usize> {
    LOG_LEVELS.iter().position(|known| *known == level)
}

fn modernize(result: &mut Object, has_hints: bool) {
    result.set("resultType", "complete");
    if has_hints {
        result.set("ttlMs", 0);
        result.set("cacheScope", "private");
    }
}

fn modernize_reply(reply: &mut Object, method: &str) {
    if reply.has("result") {
        reply.edit("result", |result| modernize(result, has_cache_hints(method)));
    } else if reply.object("error").get("code") == Some(LEGACY_RESOURCE_NOT_FOUND) {
        reply.edit("error", |error| error.set("code", code::INVALID_PARAMS));
    }
}
