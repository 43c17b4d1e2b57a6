//! One legacy session, from its handshake to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::HeaderValue;
use listenmux_wire::Era;
use listenmux_wire::json::Object;
use listenmux_wire::{LEGACY_VERSIONS, LOG_LEVELS, Method, header};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::desk::{Desk, Parking};
use super::feed::Feed;
use super::link::{Link, SessionError};
use super::subscriptions::Subscriptions;
use crate::health::Profile;
use crate::{messages, rpc};

pub(crate) struct Session {
    pub(super) link: Link,
    /// The result of `initialize`.
    pub(crate) greeting: Object,
    pub(super) feed: Feed,
    pub(super) subscriptions: Arc<Subscriptions>,
    /// `None` unless the session is one client's own.
    pub(super) desk: Option<Arc<Desk>>,
    pub(super) parked: Parking,
    /// The least severity that the server was asked to log.
    log_level: AtomicUsize,
    pub(super) ended: CancellationToken,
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
        let capabilities = link
            .credential
            .client()
            .map(|client| client.capabilities.clone());
        let desk = capabilities.is_some().then(Arc::<Desk>::default);
        let hello = json!({"protocolVersion": LEGACY_VERSIONS[0], "capabilities": capabilities.unwrap_or_default(), "clientInfo": rpc::implementation()});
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
        link.health.introduce(Profile::of(Era::Legacy, &greeting));
        if let Some(version) = greeting.string("protocolVersion") {
            link.headers
                .insert(header::PROTOCOL_VERSION, header::encode(&version));
        }
        let ended = CancellationToken::new();
        let session = Arc::new(Self {
            feed: Feed::new(link.clone(), desk.clone(), ended.clone()),
            desk,
            parked: Parking::default(),
            log_level: usize::MAX.into(),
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
        tracing::info!(server = &*session.link.name, "opened a legacy session");
        Ok(session)
    }

    /// Has the server log at least from this severity on. Each call then takes what it asked for.
    pub(super) async fn ask_for_logs(&self, severity: Option<usize>) -> Result<(), SessionError> {
        if let Some(severity) = severity
            && self.greeting.object("capabilities").has("logging")
            && severity < self.log_level.fetch_min(severity, Relaxed)
        {
            let params = Object::default().with("level", LOG_LEVELS.get(severity));
            // A server that refuses logs as it sees fit.
            let _ = self.link.ask(&Method::SetLogLevel, params).await?;
        }
        Ok(())
    }

    /// Ends the session's listens, which makes a gap.
    pub(super) fn abandon(&self) {
        self.ended.cancel();
    }

    /// Notices a revoked credential or a lost session. A server without `ping` has still answered.
    pub(crate) async fn check(&self) -> Result<(), SessionError> {
        self.link
            .ask(&Method::Ping, Object::default())
            .await
            .map(drop)
    }
}
