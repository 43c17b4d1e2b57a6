//! Listens on a legacy session: one GET stream, and subscriptions that are counted.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use http::{Method, Response, StatusCode};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Filter, Key, code, header};
use tokio::sync::{broadcast, oneshot};
use tokio_util::sync::CancellationToken;

use super::link::{Fault, Link};
use super::offers;
use super::session::Session;
use crate::body::{Body, Events};
use crate::upstream::{Call, messages, rpc};
use listenmux_wire::sse::Item;

/// Some servers send the head of a GET stream only with its first event.
const HEAD_WAIT: Duration = Duration::from_secs(2);
const REQUESTS_AT_ONCE: usize = 16;
const SECOND_TRY: Duration = Duration::from_millis(250);
/// The least silence that ends a GET stream which has had keep-alive comments.
const SILENCE: Duration = Duration::from_secs(45);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// A change notification of the server's.
pub(super) struct Heard {
    key: Key,
    message: Object,
}

/// The session's GET stream.
pub(super) enum Feed {
    Closed,
    /// The token is cancelled when it ends.
    Open(CancellationToken),
    NotOffered,
}

/// Takes a message that belongs to no request of a client's. Returns the answer, if it calls for one.
pub(super) fn overhear(link: &Link, changes: &broadcast::Sender<Arc<Heard>>, message: &Object) -> Option<Call> {
    let method = message.string("method")?;
    if message.has("id") {
        return Some(link.answer(message));
    }
    let key = Key::of_notification(&method, &message.object("params"))?;
    // Without a listen, nobody needs to know.
    let _ = changes.send(Arc::new(Heard { key, message: message.clone() }));
    None
}

/// Returns when the stream ends, is malformed, or misses two of its usual keep-alives. No renewal would replace it.
async fn read_feed(link: &Link, changes: &broadcast::Sender<Arc<Heard>>, mut events: Events) {
    let (mut comment_at, mut patience) = (Instant::now(), Duration::MAX);
    while let Ok(Ok(Some(item))) = tokio::time::timeout(patience, events.next()).await {
        let Item::Data(data) = item else {
            let interval = std::mem::replace(&mut comment_at, Instant::now()).elapsed();
            if interval >= Duration::from_secs(1) {
                patience = SILENCE.max(interval * 3);
            }
            continue;
        };
        let Some(message) = Object::parse(&data) else { return };
        if let Some(answer) = overhear(link, changes, &message) {
            let _ = tokio::time::timeout(RELEASE_TIMEOUT, link.send(answer)).await;
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// The URIs that one listen has a count on.
struct Subscribed {
    session: Arc<Session>,
    keys: Vec<Key>,
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        let (session, keys) = (self.session.clone(), std::mem::take(&mut self.keys));
        self.session.link.gateway.control.spawn(async move { session.release(keys).await });
    }
}

fn about(key: &Key) -> Object {
    Object::default().with("uri", key.uri())
}

impl Session {
    /// Returns a token that is cancelled when the stream ends, or `None` if the server offers none.
    pub(super) async fn open_feed(&self) -> Result<Option<CancellationToken>, Fault> {
        let mut feed = self.feed.lock().await;
        match &*feed {
            Feed::Open(ended) if !ended.is_cancelled() => return Ok(Some(ended.clone())),
            Feed::NotOffered => return Ok(None),
            _ => {}
        }
        let (link, changes, ended) = (self.link.clone(), self.changes.clone(), self.ended.child_token());
        let (head_sender, head) = oneshot::channel();
        let on_end = ended.clone().drop_guard();
        self.link.gateway.control.spawn(ended.clone().run_until_cancelled_owned(async move {
            let _on_end = on_end;
            match link.send(link.bodiless(Method::GET)).await {
                Ok(response) if header::is_event_stream(response.headers()) => {
                    let _ = head_sender.send(Ok(true));
                    read_feed(&link, &changes, Events::new(response.into_body(), rpc::MAX_ANSWER_BYTES)).await;
                }
                other => drop(head_sender.send(other.map(|_| false))),
            }
        }));
        *feed = Feed::Open(ended.clone());
        match tokio::time::timeout(HEAD_WAIT, head).await {
            Err(_) | Ok(Ok(Ok(true))) => return Ok(Some(ended)),
            Ok(Ok(Ok(false))) => {}
            Ok(Ok(Err(Fault::Refused(refusal)))) if refusal.status == StatusCode::METHOD_NOT_ALLOWED => {}
            // The server still counts the stream that was lost, and allows only one.
            Ok(Ok(Err(Fault::Refused(refusal)))) if refusal.status == StatusCode::CONFLICT => {
                return Err(Fault::Forgotten);
            }
            Ok(Ok(Err(fault))) => return Err(fault),
            Ok(Err(_)) => return Err(Fault::Forgotten),
        }
        *feed = Feed::NotOffered;
        Ok(None)
    }

    pub(super) async fn listen(self: &Arc<Self>, request: rpc::Request) -> Result<Response<Body>, Fault> {
        let (id, asked) = (request.id.clone(), request.filter()?);
        let mut changes = self.changes.subscribe();
        // A renewal must notice a revoked credential or a lost session, even if it has nothing new to subscribe to.
        let _ = self.link.ask("ping", Object::default()).await?;
        let ended = self.open_feed().await?;
        let capabilities = self.greeting.object("capabilities");
        let offered = asked.narrowed(|key| {
            let (capability, flag) = match key {
                Key::List(list) => (list.name(), "listChanged"),
                Key::Uri(_) => ("resources", "subscribe"),
            };
            ended.is_some() && offers(&capabilities, capability, flag)
        });
        let subscribed = self.subscribe(&offered).await?;
        let mut honoured: HashSet<Key> = subscribed.keys.iter().cloned().collect();
        honoured.extend(offered.keys().iter().filter(|key| key.uri().is_none()).cloned());
        let ack = messages::ack(&id, &offered.narrowed(|key| honoured.contains(key)));

        let notifications = messages::generate(|out| async move {
            let _subscribed = subscribed;
            let Some(ended) = ended else { return };
            while let Some(Ok(heard)) = ended.run_until_cancelled(changes.recv()).await {
                if honoured.contains(&heard.key) || heard.key.ancestors().any(|ancestor| honoured.contains(&ancestor)) {
                    let _ = out.send(messages::tagged(heard.message.clone(), &id)).await;
                }
            }
        });
        Ok(messages::respond(stream::iter([ack]).chain(notifications).boxed(), Era::Modern).await)
    }

    /// A URI that the server refuses is left out, and so not honoured.
    async fn subscribe(self: &Arc<Self>, filter: &Filter) -> Result<Subscribed, Fault> {
        let mut subscribed = Subscribed { session: self.clone(), keys: Vec::new() };
        let mut counts = self.subscriptions.lock().await;
        let (held, new): (Vec<_>, Vec<_>) =
            filter.keys().iter().filter(|key| key.uri().is_some()).cloned().partition(|key| counts.contains_key(key));
        let mut count = |key: Key| {
            *counts.entry(key.clone()).or_default() += 1;
            subscribed.keys.push(key);
        };
        held.into_iter().for_each(&mut count);
        let ask = async |key: Key| {
            let mut answer = self.link.ask("resources/subscribe", about(&key)).await;
            // An internal error may pass, but it is also how many servers say that they do not know a URI.
            if matches!(&answer, Ok(Err(refusal)) if refusal.error.code == code::INTERNAL_ERROR) {
                tokio::time::sleep(SECOND_TRY).await;
                answer = self.link.ask("resources/subscribe", about(&key)).await;
            }
            (answer, key)
        };
        let mut answers = stream::iter(new).map(ask).buffer_unordered(REQUESTS_AT_ONCE).boxed();
        while let Some((answer, key)) = answers.next().await {
            if answer?.is_ok() {
                count(key);
            }
        }
        Ok(subscribed)
    }

    async fn release(&self, mut keys: Vec<Key>) {
        // Held to the end, so that a new subscription cannot overtake the end of an old one.
        let mut counts = self.subscriptions.lock().await;
        keys.retain(|key| {
            let remaining = counts.remove(key).unwrap_or(1) - 1;
            counts.extend((remaining > 0).then(|| (key.clone(), remaining)));
            remaining == 0 && !self.ended.is_cancelled()
        });
        let unsubscribe = async |key: Key| drop(self.link.ask("resources/unsubscribe", about(&key)).await);
        let _ = tokio::time::timeout(
            RELEASE_TIMEOUT,
            stream::iter(keys).for_each_concurrent(REQUESTS_AT_ONCE, unsubscribe),
        )
        .await;
    }
}
