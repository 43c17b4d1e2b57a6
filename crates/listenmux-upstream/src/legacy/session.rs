//! One legacy session, from its handshake to its end.

use std::sync::Arc;

use http::HeaderValue;
use listenmux_wire::json::Object;
use listenmux_wire::{LEGACY_VERSIONS, Method, header};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::feed::Feed;
use super::link::{Link, SessionError};
use super::subscriptions::Subscriptions;
use crate::{messages, rpc};

pub(crate) struct Session {
    pub(super) link: Link,
    /// The result of `initialize`.
    pub(super) greeting: Object,
    pub(super) feed: Feed,
    pub(super) subscriptions: Arc<Subscriptions>,
    ended: CancellationToken,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.ended.cancel();
        if self.link.headers.contains_key(header::SESSION_ID) {
            self.link.aside(self.link.bodiless(http::Method::DELETE));
        }
    }
}

impl Session {
    pub(super) async fn open(mut link: Link) -> Result<Arc<Self>, SessionError> {
        let hello = json!({"protocolVersion": LEGACY_VERSIONS[0], "capabilities": {}, "clientInfo": rpc::implementation()});
        let answer = link.send(link.request(&Method::Initialize, hello)).await?;
        // Copied, since the value points into the connection's read buffer.
        let id = answer
            .headers()
            .get(header::SESSION_ID)
            .map(|id| HeaderValue::from_bytes(id.as_bytes()));
        if let Some(Ok(id)) = id {
            link.headers.insert(header::SESSION_ID, id);
        }
        let greeting = rpc::result_of(answer).await?;
        if let Some(version) = greeting.string("protocolVersion") {
            link.headers
                .insert(header::PROTOCOL_VERSION, header::encode(&version));
        }
        let ended = CancellationToken::new();
        let session = Arc::new(Self {
            feed: Feed::new(link.clone(), ended.clone()),
            subscriptions: Subscriptions::new(link.clone(), ended.clone()),
            link,
            greeting,
            ended,
        });
        // The GET stream comes first, because `initialized` makes some servers announce a change.
        // Calls work without it, and a listen tries again.
        let _ = session.feed.open().await;
        let initialized = messages::notification(Method::Initialized.name(), Object::default());
        session.link.send(session.link.post(&initialized)).await?;
        tracing::info!(
            server = &*session.link.name,
            "opened a shared legacy session"
        );
        Ok(session)
    }

    /// Ends the session's listens, which makes a gap.
    pub(super) fn abandon(&self) {
        self.ended.cancel();
    }

    /// Notices a revoked credential or a lost session. A server without `ping` has still answered.
    pub(super) async fn check(&self) -> Result<(), SessionError> {
        self.link
            .ask(&Method::Ping, Object::default())
            .await
            .map(drop)
    }
}
