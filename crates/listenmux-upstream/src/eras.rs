//! Makes one endpoint or child of either era take modern calls and listens.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http::{StatusCode, Uri};
use listenmux_config::{ChildBackend, EraSetting, HttpBackend};
use listenmux_core::budget::Account;
use listenmux_runtime::Raised;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Method, RpcError, VERSION, code, header};
use parking_lot::Mutex;

use crate::answer::{self, Answer};
use crate::call::{Call, Credential};
use crate::child::Child;
use crate::fault::Fault;
use crate::http_transport::{BadOrigin, Client, HttpServer};
use crate::legacy::{Errand, Sessions, Unserved};
use crate::seams::{self, Ask, Calls, Context, Listen, Source, Upstream};
use crate::{listen, messages, rpc};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_ERROR_BYTES: usize = 4096;
/// How the legacy TypeScript SDK refuses a request that has no session.
const NOT_INITIALIZED: i64 = -32000;

enum Transport {
    Http(Arc<HttpServer>),
    Child(Arc<Child>),
}

pub(crate) struct Eras {
    context: Context,
    transport: Transport,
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
    /// One endpoint. With an `address`, the URL's host is only its name.
    pub(crate) fn over_http(
        context: &Context,
        backend: &HttpBackend,
        url: &Uri,
        address: Option<IpAddr>,
    ) -> Result<Self, BadOrigin> {
        let client = Client::new(url, &backend.tls, context.threads)?.pinned_to(address);
        let server = Arc::new(HttpServer::new(
            client,
            url,
            backend.headers.clone(),
            backend.timeout,
            Some(context.account.clone()),
        ));
        let sessions = backend
            .shares_session
            .then(|| Sessions::new(context, server.clone()));
        Ok(Self::new(
            context,
            Transport::Http(server),
            backend.era,
            sessions,
        ))
    }

    pub(crate) fn of_child(context: &Context, backend: &ChildBackend) -> Self {
        let child = Arc::new(Child::start(context, backend));
        let sessions = Sessions::new(context, child.clone());
        Self::new(
            context,
            Transport::Child(child),
            backend.era,
            Some(sessions),
        )
    }

    fn new(
        context: &Context,
        transport: Transport,
        era: EraSetting,
        sessions: Option<Sessions>,
    ) -> Self {
        Self {
            context: context.clone(),
            transport,
            fixed: match era {
                EraSetting::Auto => None,
                EraSetting::Modern => Some(Era::Modern),
                EraSetting::Legacy => Some(Era::Legacy),
            },
            detected: None.into(),
            shuns_probe: false.into(),
            probing: ().into(),
            sessions,
            has_hinted: false.into(),
        }
    }

    fn transport(&self) -> &dyn Calls {
        match &self.transport {
            Transport::Http(server) => &**server,
            Transport::Child(child) => &**child,
        }
    }

    fn is_child(&self) -> bool {
        matches!(self.transport, Transport::Child(_))
    }

    async fn era(&self, credential: &Credential) -> Result<Era, Fault> {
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
            tracing::debug!(
                server = &*self.context.name,
                ?era,
                "detected the server's era"
            );
            Ok(*self.detected.lock().insert(era))
        };
        tokio::time::timeout(PROBE_TIMEOUT * 2, detect)
            .await
            .unwrap_or_else(|_| Err(self.silent()))
    }

    fn silent(&self) -> Fault {
        Fault::too_slow(format!(
            "server {} did not answer server/discover",
            self.context.name
        ))
    }

    /// Only `server/discover` is a safe probe: a legacy child runs a modern `tools/call`.
    async fn probe(&self, credential: &Credential) -> Result<Era, Fault> {
        let asked = rpc::ask(
            self.transport(),
            credential,
            &Method::Discover,
            Object::default(),
        );
        let fault = match tokio::time::timeout(PROBE_TIMEOUT, asked).await {
            Ok(Ok(result)) => return Ok(era_of(&result, "supportedVersions")),
            Ok(Err(fault)) => fault,
            Err(_) => self.silent(),
        };
        let error = &fault.refusal.error;
        match (fault.refusal.status.as_u16(), error.code) {
            (_, code::HEADER_MISMATCH | code::MISSING_CAPABILITY) => Ok(Era::Modern),
            (_, code::UNSUPPORTED_VERSION) => {
                let data = error
                    .data
                    .as_ref()
                    .and_then(|data| Object::parse(data.get().as_bytes()));
                Ok(era_of(&data.unwrap_or_default(), "supported"))
            }
            (401 | 403 | 408 | 429 | 500.., _) if !self.is_child() => Err(fault),
            (status, _) => {
                self.shuns_probe.store(status >= 500, Relaxed);
                Ok(Era::Legacy)
            }
        }
    }

    /// Runs an errand on the scope's shared session. Returns `None` if the server is modern, and needs none.
    async fn on_session<E: Errand>(
        &self,
        sessions: &Sessions,
        credential: &Credential,
        errand: &E,
    ) -> Result<Option<E::Output>, Fault> {
        let mut has_doubted = false;
        while self.era(credential).await? == Era::Legacy {
            let fault = match sessions.run(credential, errand).await {
                Ok(output) => return Ok(Some(output)),
                Err(Unserved::Failed(fault)) => return Err(fault),
                Err(Unserved::NoHandshake(fault)) => fault,
            };
            // A modern server refuses `initialize`. It may have been too slow for the probe, or be new.
            self.shuns_probe.store(false, Relaxed);
            self.forget_era();
            if has_doubted || self.fixed.is_some() {
                return Err(fault);
            }
            has_doubted = true;
        }
        Ok(None)
    }

    async fn adapt(&self, sessions: &Sessions, call: Call) -> Result<Answer, Fault> {
        let credential = Credential::in_call(&call);
        // A notification names nothing that could be told apart on a shared session.
        if call.request.id().is_none() && self.era(&credential).await? == Era::Legacy {
            return Ok(answer::empty(StatusCode::ACCEPTED));
        }
        match self.on_session(sessions, &credential, &call).await? {
            Some(answer) => Ok(answer),
            None => self.transport().call(call).await,
        }
    }

    async fn observe(
        &self,
        answering: BoxFuture<'_, Result<Answer, Fault>>,
        era: Era,
    ) -> Result<Answer, Fault> {
        let outcome = answering.await;
        let status = outcome
            .as_ref()
            .map_or_else(|fault| fault.refusal.status, Answer::status);
        // Each of these may be the first sign that another server has taken this one's place.
        match (status.as_u16(), era) {
            (400, Era::Modern) if !self.is_child() => {
                return Ok(Box::pin(self.look_for_legacy_refusal(outcome?)).await);
            }
            (400 | 404, Era::Legacy) | (502, _) => self.forget_era(),
            _ => {}
        }
        outcome
    }

    /// The legacy SDKs refuse a modern request with one of two codes, and a modern one has no cause to.
    async fn look_for_legacy_refusal(&self, answer: Answer) -> Answer {
        if header::is_event_stream(answer.headers()) {
            return answer;
        }
        let (answer, reply) = messages::peek_reply(answer, LARGEST_ERROR_BYTES).await;
        let error = reply.and_then(|reply| reply.get::<RpcError>("error"));
        if error.is_some_and(|error| matches!(error.code, NOT_INITIALIZED | code::INVALID_REQUEST))
        {
            self.forget_era();
            if self.sessions.is_none() && !self.has_hinted.swap(true, Relaxed) {
                tracing::warn!(
                    server = &*self.context.name,
                    "this looks like a legacy server: modern clients need `share_session: true`"
                );
            }
        }
        answer
    }

    async fn open(&self, ask: Ask) -> Result<Listen, Fault> {
        if let Some(sessions) = &self.sessions {
            match self.on_session(sessions, &ask.credential, &ask).await {
                Ok(Some(listen)) => return Ok(listen),
                Ok(None) => {}
                Err(fault) => {
                    if fault.refusal.status == StatusCode::BAD_GATEWAY {
                        self.forget_era();
                    }
                    return Err(fault);
                }
            }
        }
        listen::open(self, &ask).await
    }
}

/// The era of a server that names its revisions in `field`. Revisions are dates, so they sort as text.
fn era_of(said: &Object, field: &str) -> Era {
    let versions: Vec<String> = said.get(field).unwrap_or_default();
    if versions.iter().any(|version| version.as_str() >= VERSION) {
        Era::Modern
    } else {
        Era::Legacy
    }
}

impl Calls for Eras {
    fn account(&self) -> Option<&Account> {
        Some(&self.context.account)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        let era = call.era;
        let answering = match &self.sessions {
            Some(sessions) if era == Era::Modern => Box::pin(self.adapt(sessions, call)),
            _ => self.transport().call(call),
        };
        Box::pin(self.observe(answering, era))
    }
}

impl Source for Eras {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(async {
            let Listen { honoured, events } = self.open(ask).await?;
            // Counted here, where it is one real listen, however many are merged above.
            let counted = Raised::new(&self.context.listens);
            Ok(Listen {
                honoured,
                events: events.map(move |event| (&counted, event).1).boxed(),
            })
        })
    }
}

impl Upstream for Eras {
    fn metadata(&self) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async {
            match &self.transport {
                Transport::Http(server) => server.metadata().await,
                Transport::Child(_) => Err(seams::no_metadata()),
            }
        })
    }

    fn is_legacy_over_http<'a>(
        &'a self,
        credential: &'a Credential,
    ) -> BoxFuture<'a, Result<bool, Fault>> {
        Box::pin(async { Ok(!self.is_child() && self.era(credential).await? == Era::Legacy) })
    }

    fn forget_era(&self) {
        if !self.shuns_probe.load(Relaxed) {
            *self.detected.lock() = None;
        }
    }

    fn retire(&self) {
        if let Transport::Child(child) = &self.transport {
            child.stop();
        }
    }
}
