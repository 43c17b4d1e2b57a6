//! Makes one endpoint or child of either era take modern calls and listens.

mod examine;
mod probe;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http::{StatusCode, Uri};
use listenmux_config::{ChildBackend, EraSetting, Http2Setting, HttpBackend};
use listenmux_core::budget::Account;
use listenmux_runtime::Raised;
use listenmux_wire::{Era, RpcError, code, header};

use self::probe::Detector;
use crate::answer::{self, Answer};
use crate::call::Call;
use crate::child::Child;
use crate::credential::Credential;
use crate::fault::Fault;
use crate::health::Finding;
use crate::http_client::{BadOrigin, Client, Connector};
use crate::http_transport::HttpServer;
use crate::legacy::{Errand, Sessions, Unserved};
use crate::old_sse::OldSse;
use crate::seams::{self, Ask, Calls, Context, Listen, Source, Upstream};
use crate::{listen, messages};

const LARGEST_ERROR_BYTES: usize = 4096;
/// How the legacy TypeScript SDK refuses a request that has no session.
const NOT_INITIALIZED: i64 = -32000;

enum Endpoint {
    Http(Arc<HttpServer>),
    OldSse(Arc<HttpServer>),
    Child(Arc<Child>),
}

pub(crate) struct Eras {
    context: Context,
    endpoint: Endpoint,
    transport: Arc<dyn Calls>,
    detector: Detector,
    sessions: Sessions,
    /// Whether every modern client may use a legacy session. Otherwise only the server's groups do.
    shares_session: bool,
    has_hinted: AtomicBool,
    /// Whether the last examination found a server that keeps sessions.
    keeps_sessions: AtomicBool,
}

impl Eras {
    /// One endpoint. With an `address`, the URL's host is only its name.
    pub(crate) fn over_http(
        context: &Context,
        backend: &HttpBackend,
        url: &Uri,
        address: Option<SocketAddr>,
    ) -> Result<Self, BadOrigin> {
        let http2 = match backend.http2 {
            // Its stream is its session and carries its replies, so a ping that a busy server misses must not end it.
            Http2Setting::Auto if backend.is_old_sse => Http2Setting::Never,
            setting => setting,
        };
        let connector = Connector::new(url, &backend.tls, backend.proxy.as_ref(), http2)?;
        let client = Client::with(connector.pinned_to(address), context.threads);
        let (keyring, account) = (context.keyring.clone(), Some(context.account.clone()));
        let server = Arc::new(HttpServer::new(
            client,
            url,
            keyring,
            backend.timeout,
            account,
        ));
        let (transport, endpoint): (Arc<dyn Calls>, _) = match backend.is_old_sse {
            true => (
                Arc::new(OldSse::new(context, server.clone(), backend.timeout)),
                Endpoint::OldSse(server),
            ),
            false => (server.clone(), Endpoint::Http(server)),
        };
        Ok(Self::new(
            context,
            endpoint,
            transport,
            backend.era,
            backend.shares_session,
        ))
    }

    pub(crate) fn of_child(context: &Context, backend: &ChildBackend) -> Self {
        let child = Arc::new(Child::start(context, backend));
        Self::new(
            context,
            Endpoint::Child(child.clone()),
            child,
            backend.era,
            true,
        )
    }

    fn new(
        context: &Context,
        endpoint: Endpoint,
        transport: Arc<dyn Calls>,
        era: EraSetting,
        shares_session: bool,
    ) -> Self {
        Self {
            context: context.clone(),
            detector: Detector::new(era, matches!(endpoint, Endpoint::Child(_))),
            sessions: Sessions::new(context, transport.clone()),
            endpoint,
            transport,
            shares_session,
            has_hinted: false.into(),
            keeps_sessions: false.into(),
        }
    }

    fn is_child(&self) -> bool {
        matches!(self.endpoint, Endpoint::Child(_))
    }

    fn is_member(&self) -> bool {
        self.context.is_member.load(Relaxed)
    }

    async fn era(&self, credential: &Credential) -> Result<Era, Fault> {
        let era = self.detector.era(&*self.transport, credential).await;
        era.inspect_err(|fault| self.context.health.failed(fault))
    }

    /// A group's member is taken for modern until it refuses something, so that a modern one is never probed.
    fn starts_on_session(&self) -> bool {
        self.shares_session || self.detector.known() == Some(Era::Legacy)
    }

    /// Runs an errand on the scope's session. Returns `None` if the server is modern, and needs none.
    async fn on_session<E: Errand>(
        &self,
        credential: &Credential,
        errand: &E,
    ) -> Result<Option<E::Output>, Fault> {
        let mut has_doubted = false;
        while self.era(credential).await? == Era::Legacy {
            let fault = match self.sessions.run(credential, errand).await {
                Ok(output) => {
                    self.context.health.heard();
                    if !self.shares_session && !self.has_hinted.swap(true, Relaxed) {
                        let server = &*self.context.name;
                        tracing::info!(
                            server,
                            "this is a legacy server, so the clients of its groups share one session"
                        );
                    }
                    return Ok(Some(output));
                }
                Err(Unserved::Failed(fault)) => {
                    self.context.health.failed(&fault);
                    if fault.refusal.status.is_server_error() {
                        self.detector.forget();
                    }
                    return Err(fault);
                }
                Err(Unserved::NoHandshake(fault)) => fault,
            };
            // A modern server refuses `initialize`. It may have been too slow for the probe, or be new.
            self.detector.doubt();
            if has_doubted || self.detector.is_fixed() {
                return Err(fault);
            }
            has_doubted = true;
        }
        Ok(None)
    }

    /// Whether a member refused a modern request because it is legacy.
    async fn turns_out_legacy(&self, credential: &Credential) -> bool {
        self.era(credential)
            .await
            .is_ok_and(|era| era == Era::Legacy)
    }

    async fn adapt(&self, call: Call) -> Result<Answer, Fault> {
        let credential = &call.credential;
        let mut refused = None;
        if !self.starts_on_session() {
            let answer = self.send(call.clone()).await?;
            // After any other status the server may have run the call.
            let can_repeat = match answer.status().as_u16() {
                400 | 404..=406 => true,
                500 | 501 => call.has_no_effect(),
                _ => false,
            };
            if !can_repeat || !self.turns_out_legacy(credential).await {
                return Ok(answer);
            }
            refused = Some(answer);
        }
        // A notification names nothing that could be told apart on a shared session.
        let is_unplaceable = call.request.id().is_none() && credential.client().is_none();
        if is_unplaceable && self.era(credential).await? == Era::Legacy {
            return Ok(answer::empty(StatusCode::ACCEPTED));
        }
        match (self.on_session(credential, &call).await, refused) {
            (Ok(Some(answer)), _) => Ok(answer),
            (_, Some(refused)) => Ok(refused),
            (Err(fault), None) => Err(fault),
            (Ok(None), None) => self.send(call).await,
        }
    }

    /// Sends a call as it is, and watches for the first sign that another server has taken this one's place.
    fn send(&self, call: Call) -> impl Future<Output = Result<Answer, Fault>> {
        let era = call.era;
        self.learn_from(era, self.transport.call(call))
    }

    async fn learn_from(
        &self,
        era: Era,
        answering: BoxFuture<'_, Result<Answer, Fault>>,
    ) -> Result<Answer, Fault> {
        let outcome = answering.await;
        self.context.health.observe(&outcome);
        let status = (outcome.as_ref()).map_or_else(|fault| fault.refusal.status, Answer::status);
        match (status.as_u16(), era) {
            (400, Era::Modern) if !self.is_child() => {
                return Ok(Box::pin(self.look_for_legacy_refusal(outcome?)).await);
            }
            (400 | 404 | 500, Era::Legacy) | (502, _) => self.detector.forget(),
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
            self.detector.forget();
            if !self.shares_session && !self.is_member() && !self.has_hinted.swap(true, Relaxed) {
                tracing::warn!(
                    server = &*self.context.name,
                    "this looks like a legacy server: modern clients need `share_session: true`"
                );
            }
        }
        answer
    }

    async fn open(&self, ask: Ask) -> Result<Listen, Fault> {
        let may_use_session = self.shares_session || self.is_member();
        if may_use_session
            && self.starts_on_session()
            && let Some(listen) = self.on_session(&ask.credential, &ask).await?
        {
            return Ok(listen);
        }
        let fault = match listen::open(&Plainly(self), &ask).await {
            Ok(listen) => return Ok(listen),
            Err(fault) => fault,
        };
        let may_be_legacy = matches!(
            fault.refusal.status.as_u16(),
            200 | 400 | 404..=406 | 500 | 501
        );
        if may_use_session
            && may_be_legacy
            && self.turns_out_legacy(&ask.credential).await
            && let Ok(Some(listen)) = self.on_session(&ask.credential, &ask).await
        {
            return Ok(listen);
        }
        Err(fault)
    }
}

/// The server without its sessions.
struct Plainly<'a>(&'a Eras);

impl Calls for Plainly<'_> {
    fn account(&self) -> Option<&Account> {
        self.0.account()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(self.0.send(call))
    }
}

impl Calls for Eras {
    fn account(&self) -> Option<&Account> {
        Some(&self.context.account)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        let may_use_session = self.shares_session || (!call.is_direct && self.is_member());
        if call.era == Era::Modern && may_use_session {
            Box::pin(self.adapt(call))
        } else {
            Box::pin(self.send(call))
        }
    }
}

impl Source for Eras {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(async {
            let Listen { honoured, events } = self.open(ask).await?;
            // Counted here, where it is one real listen, however many are merged above.
            let counted = Raised::new(&self.context.listens);
            let events = events.map(move |event| (&counted, event).1).boxed();
            Ok(Listen { honoured, events })
        })
    }
}

impl Upstream for Eras {
    fn metadata(&self) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async {
            match &self.endpoint {
                Endpoint::Http(server) | Endpoint::OldSse(server) => server.metadata().await,
                Endpoint::Child(_) => Err(seams::no_metadata()),
            }
        })
    }

    fn is_legacy_over_http<'a>(
        &'a self,
        credential: &'a Credential,
    ) -> BoxFuture<'a, Result<bool, Fault>> {
        Box::pin(async { Ok(!self.is_child() && self.era(credential).await? == Era::Legacy) })
    }

    fn examine(&self) -> Option<BoxFuture<'_, Finding>> {
        Some(Box::pin(self.find_out()))
    }

    fn forget_era(&self) {
        self.detector.forget();
    }

    fn retire(&self) {
        if let Endpoint::Child(child) = &self.endpoint {
            child.stop();
        }
    }
}
