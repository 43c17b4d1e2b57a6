//! Makes a server of either era answer modern calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};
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
            // A legacy child may ignore the probe, or even die of it.
            (401 | 403 | 408 | 429 | 500.., _) if !self.is_child => Err(refusal),
            _ => Ok(Era::Legacy),
        }
    }

    async fn send(&self, call: Call) -> Answer {
        match &self.sessions {
            Some(sessions) if call.era == Era::Modern => Box::pin(self.adapt(sessions, call)).await,
            None if call.era == Era::Modern => match self.transport.call(call).await {
                Ok(response) if response.status() == StatusCode::BAD_REQUEST => {
                    Box::pin(self.hint_if_legacy(response)).await
                }
                answer => answer,
            },
            _ => self.transport.call(call).await,
        }
    }

    async fn adapt(&self, sessions: &Sessions, call: Call) -> Answer {
        let credential = Credential::in_call(&call);
        match self.era(&credential).await? {
            Era::Modern => self.transport.call(call).await,
            Era::Legacy => sessions.call(credential, call).await,
        }
    }

    /// The legacy SDKs refuse a modern request with one of two codes, and a modern one has no cause to.
    async fn hint_if_legacy(&self, response: Response<Body>) -> Answer {
        let length = header::text(response.headers(), &CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok());
        if self.has_hinted.load(Relaxed)
            || length > Some(LARGEST_ERROR_BYTES)
            || header::is_event_stream(response.headers())
        {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let bytes = body::collect(body, rpc::MAX_ANSWER_BYTES)
            .await
            .map_err(|_| Refusal::bad_gateway("the upstream's answer broke off"))?;
        let error = Object::parse(&bytes).and_then(|reply| reply.get::<RpcError>("error"));
        if error.is_some_and(|error| matches!(error.code, -32000 | code::INVALID_REQUEST))
            && !self.has_hinted.swap(true, Relaxed)
        {
            tracing::warn!(
                server = self.name,
                "this looks like a legacy server: modern clients need `share_session: true`"
            );
        }
        Ok(Response::from_parts(head, body::full(bytes)))
    }
}

impl Upstream for Eras {
    fn call(&self, call: Call) -> BoxFuture<'_, Answer> {
        Box::pin(async {
            let answer = self.send(call).await;
            // Any of these may be the first sign that another server has taken this one's place.
            if !answer.as_ref().is_ok_and(|response| !matches!(response.status().as_u16(), 400 | 404 | 405 | 502)) {
                self.forget_era();
            }
            answer
        })
    }

    fn metadata(&self) -> BoxFuture<'_, Answer> {
        self.transport.metadata()
    }

    fn is_legacy_over_http<'a>(&'a self, credential: &'a Credential) -> BoxFuture<'a, Result<bool, Refusal>> {
        Box::pin(async { Ok(!self.is_child && self.era(credential).await? == Era::Legacy) })
    }

    fn forget_era(&self) {
        *self.detected.lock() = None;
    }
}
