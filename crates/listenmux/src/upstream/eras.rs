//! Makes a server of either era answer modern calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Response;
use http::header::CONTENT_LENGTH;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, RpcError, VERSION, code, header};
use parking_lot::Mutex;

use super::legacy::Sessions;
use super::{Answer, Call, Upstream, rpc};
use crate::body::{self, Body};
use crate::config::{EraSetting, ServerConfig};
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::server::Credential;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_ERROR_BYTES: usize = 4096;

pub struct Eras {
    name: String,
    transport: Arc<dyn Upstream>,
    is_child: bool,
    fixed: Option<Era>,
    detected: Mutex<Option<Era>>,
    /// A child that ignored the probe, or died of it, is not probed again until it refuses `initialize`.
    shuns_probe: AtomicBool,
    /// Held during a probe, so that a crowd causes one.
    probing: tokio::sync::Mutex<()>,
    /// `None` unless clients may share a legacy session.
    sessions: Option<Sessions>,
    has_hinted: AtomicBool,
}

impl Eras {
    pub fn new(gateway: &'static Gateway, name: &str, config: &ServerConfig, transport: Arc<dyn Upstream>) -> Self {
        let is_child = config.command.is_some();
        Self {
            name: name.to_owned(),
            sessions: (is_child || *config.share_session).then(|| Sessions::new(gateway, name, transport.clone())),
            transport,
            is_child,
            fixed: match config.era {
                EraSetting::Auto => None,
                EraSetting::Modern => Some(Era::Modern),
                EraSetting::Legacy => Some(Era::Legacy),
            },
            detected: None.into(),
            shuns_probe: false.into(),
            probing: ().into(),
            has_hinted: false.into(),
        }
    }

    async fn era(&self, credential: &Credential) -> Result<Era, Refusal> {
        let known = || self.fixed.or(*self.detected.lock());
        if let Some(era) = known() {
            return Ok(era);
        }
        let detect = async {
            let _probing = self.probing.lock().await;
            if let Some(era) = known() {
                return Ok(era);
            }
            let era = self.probe(credential).await?;
            tracing::debug!(server = self.name, ?era, "detected the server's era");
            Ok(*self.detected.lock().insert(era))
        };
        tokio::time::timeout(PROBE_TIMEOUT * 2, detect).await.unwrap_or_else(|_| Err(self.silent()))
    }

    fn silent(&self) -> Refusal {
        Refusal::too_slow(format!("server {} did not answer server/discover", self.name))
    }

    /// Only `server/discover` is a safe probe: a legacy child runs a modern `tools/call`.
    async fn probe(&self, credential: &Credential) -> Result<Era, Refusal> {
        let asked = rpc::ask(&*self.transport, credential, "server/discover", Object::default());
        let era_of = |versions: Option<Vec<String>>| match versions
            .unwrap_or_default()
            .iter()
            .any(|version| version.as_str() >= VERSION)
        {
            true => Era::Modern,
            false => Era::Legacy,
        };
        let refusal = match tokio::time::timeout(PROBE_TIMEOUT, asked).await {
            Ok(Ok(result)) => return Ok(era_of(result.get("supportedVersions"))),
            Ok(Err(refusal)) => refusal,
            Err(_) => self.silent(),
        };
        match (refusal.status.as_u16(), refusal.error.code) {
            (_, code::HEADER_MISMATCH | code::MISSING_CAPABILITY) => Ok(Era::Modern),
            (_, code::UNSUPPORTED_VERSION) => {
                let data = refusal.error.data.and_then(|data| Object::parse(data.get().as_bytes()));
                Ok(era_of(data.and_then(|data| data.get("supported"))))
            }
            (401 | 403 | 408 | 429 | 500.., _) if !self.is_child => Err(refusal),
            (status, _) => {
                self.shuns_probe.store(status >= 500, Relaxed);
                Ok(Era::Legacy)
            }
        }
    }

    async fn observe(&self, answering: BoxFuture<'_, Answer>, era: Era) -> Answer {
        let answer = answering.await;
        // Each of these may be the first sign that another server has taken this one's place.
        match (answer.as_ref().map_or_else(|refusal| refusal.status, Response::status).as_u16(), era) {
            (400, Era::Modern) if !self.is_child => return Box::pin(self.look_for_legacy_refusal(answer?)).await,
            (400 | 404, Era::Legacy) | (502, _) => self.forget_era(),
            _ => {}
        }
        answer
    }

    async fn adapt(&self, sessions: &Sessions, call: Call) -> Answer {
        let credential = Credential::in_call(&call);
        let mut has_doubted = false;
        while self.era(&credential).await? == Era::Legacy {
            let refusal = match sessions.call(&credential, &call).await {
                Ok(answer) => return answer,
                Err(refusal) => refusal,
            };
            // A modern server refuses `initialize`. It may have been too slow for the probe, or be new.
            self.shuns_probe.store(false, Relaxed);
            self.forget_era();
            if std::mem::replace(&mut has_doubted, true) || self.fixed.is_some() {
                return Err(refusal);
            }
        }
        self.transport.call(call).await
    }

    /// The legacy SDKs refuse a modern request with one of two codes, and a modern one has no cause to.
    async fn look_for_legacy_refusal(&self, response: Response<Body>) -> Answer {
        let length = header::text(response.headers(), &CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok());
        if length > Some(LARGEST_ERROR_BYTES) || header::is_event_stream(response.headers()) {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let bytes = body::collect(body, rpc::MAX_ANSWER_BYTES)
            .await
            .map_err(|_| Refusal::bad_gateway("the upstream's answer broke off"))?;
        let error = Object::parse(&bytes).and_then(|reply| reply.get::<RpcError>("error"));
        if error.is_some_and(|error| matches!(error.code, -32000 | code::INVALID_REQUEST)) {
            self.forget_era();
            if self.sessions.is_none() && !self.has_hinted.swap(true, Relaxed) {
                tracing::warn!(
                    server = self.name,
                    "this looks like a legacy server: modern clients need `share_session: true`"
                );
            }
        }
        Ok(Response::from_parts(head, body::full(bytes)))
    }
}

impl Upstream for Eras {
    fn call(&self, call: Call) -> BoxFuture<'_, Answer> {
        let era = call.era;
        let answering = match &self.sessions {
            Some(sessions) if era == Era::Modern => Box::pin(self.adapt(sessions, call)),
            _ => self.transport.call(call),
        };
        Box::pin(self.observe(answering, era))
    }

    fn metadata(&self) -> BoxFuture<'_, Answer> {
        self.transport.metadata()
    }

    fn is_legacy_over_http<'a>(&'a self, credential: &'a Credential) -> BoxFuture<'a, Result<bool, Refusal>> {
        Box::pin(async { Ok(!self.is_child && self.era(credential).await? == Era::Legacy) })
    }

    fn forget_era(&self) {
        if !self.shuns_probe.load(Relaxed) {
            *self.detected.lock() = None;
        }
    }

    fn retire(&self) {
        self.transport.retire();
    }
}
