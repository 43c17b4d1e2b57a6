//! Makes one endpoint or child of either era take modern calls and listens.
//!
//! A modern server is never probed while it answers: a call is sent as it is, and repeated on a session only after a
//! refusal that shows that it did not run. A legacy client's calls pass unchanged. Callers without an identity get a
//! session only where a setting or a group allows them to share it.

mod classify;
mod detector;
mod examine;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use http::{StatusCode, Uri};
use listenmux_call::{Answer, Ask, Call, Calls, Credential, Fault, Listen, Source, answer, listen};
use listenmux_config::{ChildBackend, EraSetting, Http2Setting, HttpBackend};
use listenmux_core::budget::Account;
use listenmux_http::client::{BadOrigin, Client, Connector};
use listenmux_runtime::Raised;
use listenmux_wire::{Era, Method, header};

use self::classify::Reply;
pub(crate) use self::classify::discover;
use self::detector::Detector;
use crate::health::Finding;
use crate::secrets::{Lent, Redaction};
use crate::session::{SessionRequest, Sessions, refuses_initialize};
use crate::transport::child::{Assignment, Child, roots};
use crate::transport::http_server::HttpServer;
use crate::transport::old_sse::OldSse;
use crate::upstream::{self, Context, Upstream};

enum Endpoint {
    Http(Arc<HttpServer>),
    OldSse(Arc<HttpServer>),
    Child(Arc<Child>),
}

pub(crate) struct EraAdapter {
    pub(crate) context: Context,
    endpoint: Endpoint,
    transport: Arc<dyn Calls>,
    detector: Detector,
    sessions: Sessions,
    /// Whether every modern client may use a legacy session, and the era is found out before the first does.
    shares_session: bool,
    /// Whether even a request without a credential is made for a caller with an identity.
    knows_every_caller: bool,
    /// A child's secrets. Those of an HTTP server are masked by its transport.
    lent: Lent,
    has_hinted: AtomicBool,
    /// How many examinations in a row have found a legacy server.
    legacy_findings: AtomicU8,
}

impl EraAdapter {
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
            context.timeout.clone(),
            account,
        ));
        let (transport, endpoint): (Arc<dyn Calls>, _) = match backend.is_old_sse {
            true => (
                Arc::new(OldSse::new(context, server.clone())),
                Endpoint::OldSse(server),
            ),
            false => (server.clone(), Endpoint::Http(server)),
        };
        Ok(Self {
            shares_session: backend.shares_session,
            knows_every_caller: backend.knows_every_caller,
            ..Self::new(context, endpoint, transport, backend.era)
        })
    }

    pub(crate) fn of_child(
        context: &Context,
        backend: &ChildBackend,
        assignment: Assignment,
    ) -> Self {
        let lent = Lent::to_child(backend, &assignment.caller_id);
        let child = Arc::new(Child::start(context, backend, assignment));
        Self {
            lent,
            ..Self::new(context, Endpoint::Child(child.clone()), child, backend.era)
        }
    }

    fn new(
        context: &Context,
        endpoint: Endpoint,
        transport: Arc<dyn Calls>,
        era: EraSetting,
    ) -> Self {
        let is_child = matches!(endpoint, Endpoint::Child(_));
        let detector = Detector::new(era, transport.clone(), is_child);
        if detector.fixed.is_some() {
            context.last_seen.note_era(detector.fixed);
        }
        Self {
            context: context.clone(),
            detector,
            sessions: Sessions::new(context, transport.clone(), is_child),
            endpoint,
            transport,
            shares_session: true,
            knows_every_caller: false,
            lent: Lent::default(),
            has_hinted: false.into(),
            legacy_findings: AtomicU8::new(0),
        }
    }

    /// Not even the DELETE of a session goes to an address that has left the server.
    pub(crate) fn cut_off(&self) {
        if let Endpoint::Http(server) | Endpoint::OldSse(server) = &self.endpoint {
            server.cut_off();
        }
    }

    pub(crate) fn is_known_as_legacy(&self) -> bool {
        self.detector.known() == Some(Era::Legacy)
    }

    fn is_child(&self) -> bool {
        matches!(self.endpoint, Endpoint::Child(_))
    }

    /// The name would get a session of its own. On a child, closing that would undo the shared one's subscriptions.
    fn drop_stale_instance(&self, credential: &mut Credential) {
        if !self.context.has_instances && credential.instance().is_some() {
            *credential = credential.clone().with_instance(None);
        }
    }

    fn redaction(&self) -> Option<Redaction> {
        Redaction::new(&self.lent, &self.context.patterns)
    }

    fn is_member(&self) -> bool {
        self.context.is_member.load(Relaxed)
    }

    async fn era(&self, credential: &Credential) -> Result<Era, Fault> {
        let era = self.detector.era(&self.sessions, credential).await;
        era.inspect(|era| self.context.last_seen.note_era(Some(*era)))
            .inspect_err(|fault| self.context.health.failed(fault))
            .map_err(Fault::of_handshake)
    }

    /// A caller without an identity would share the session's state with strangers, so only a setting or a group allows it.
    fn may_use_session(&self, credential: &Credential, is_direct: bool) -> bool {
        let has_identity =
            self.knows_every_caller || !credential.clone().with_query(None).is_empty();
        self.shares_session || has_identity || (!is_direct && self.is_member())
    }

    /// Any other server is taken for modern until it refuses something, so that a modern one is never probed.
    fn starts_on_session(&self, credential: &Credential) -> bool {
        let is_for_instance = credential.instance().is_some();
        self.shares_session
            || self.is_known_as_legacy()
            || (is_for_instance && self.context.last_seen.is_legacy())
    }

    /// Runs a request on the scope's session. Returns `None` if the server is modern, and needs none.
    async fn on_session<E: SessionRequest>(
        &self,
        credential: &Credential,
        request: &E,
    ) -> Result<Option<E::Output>, Fault> {
        let mut has_doubted = false;
        while self.era(credential).await? == Era::Legacy {
            if request.shuns_shared_session() {
                return Err(Fault::needing_instance(&self.context.name));
            }
            let fault = match self.sessions.run(credential, request).await {
                Ok(output) => {
                    self.context.health.heard();
                    return Ok(Some(output));
                }
                Err(fault) if refuses_initialize(&fault) => fault,
                Err(fault) => {
                    self.context.health.failed(&fault);
                    if fault.refusal.status.is_server_error() {
                        self.detector.forget();
                    }
                    return Err(fault);
                }
            };
            // A modern server refuses `initialize`. It may have been too slow for the probe, or be new.
            self.detector.doubt();
            if has_doubted || self.detector.fixed.is_some() {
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

    fn answer(&self, mut call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        if matches!(&self.endpoint, Endpoint::Child(child) if !child.forwards_roots) {
            call = roots::withheld_from(call);
        }
        let has_events = call.request.is_about_event();
        // This spares most calls of a gateway with `auth` the copy that `adapt` keeps.
        let is_plain = call.is_direct
            && !self.shares_session
            && self.context.is_surely_modern()
            && call.credential.instance().is_none();
        let may_use_session = !is_plain && self.may_use_session(&call.credential, call.is_direct);
        let answering = match !call.is_legacy() && may_use_session {
            true => self.adapt(call).boxed(),
            false => self.send(call).boxed(),
        };
        match self.redaction() {
            Some(redaction) => redaction.apply(answering, has_events).boxed(),
            None => answering,
        }
    }

    /// Webhooks do not come back this way, so the answer says what their receiver must hide.
    async fn subscribe_to_webhooks(&self, call: Call) -> Result<Answer, Fault> {
        let credential = call.credential.clone();
        let mut answer = self.answer(call).await?;
        let lent = match &self.endpoint {
            Endpoint::Http(server) | Endpoint::OldSse(server) => {
                server.lent_with(&credential).await?
            }
            Endpoint::Child(_) => self.lent.clone(),
        };
        if let Some(redaction) = Redaction::new(&lent, &self.context.patterns) {
            answer.extensions_mut().insert(redaction);
        }
        Ok(answer)
    }

    async fn adapt(&self, call: Call) -> Result<Answer, Fault> {
        let mut refused = None;
        if !self.starts_on_session(&call.credential) {
            let answer = self.send(call.clone()).await?;
            // After any other status the server may have run the call.
            let can_repeat = match answer.status().as_u16() {
                400 | 404..=406 | 415 | 422 => true,
                500 | 501 => call.has_no_effect(),
                _ => false,
            };
            if !can_repeat {
                return Ok(answer);
            }
            refused = Some(answer);
        }
        // Boxed, since it is large and a modern server's calls never get here.
        Box::pin(self.call_on_session(call, refused)).await
    }

    /// `refused` is what the server has said to the call as it is, if it was sent so.
    async fn call_on_session(&self, call: Call, refused: Option<Answer>) -> Result<Answer, Fault> {
        let credential = &call.credential;
        let is_modern = refused.is_some() && !self.turns_out_legacy(credential).await;
        let refused = match refused {
            Some(answer) if is_modern => return Ok(answer),
            refused => refused,
        };
        // A notification names nothing that could be told apart on a shared session.
        let is_unplaceable = call.request.id().is_none() && !credential.has_private_instance();
        if is_unplaceable && self.era(credential).await? == Era::Legacy {
            return Ok(answer::empty(StatusCode::ACCEPTED));
        }
        match (self.on_session(credential, &call).await, refused) {
            (Ok(Some(answer)), _) => Ok(answer),
            // The first refusal stands only if the server is not legacy after all.
            (Err(fault), Some(refused)) if refuses_initialize(&fault) => Ok(refused),
            (Ok(None), Some(refused)) => Ok(refused),
            (Err(fault), _) => Err(fault),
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
                self.doubt_modern();
                return Ok(Box::pin(self.look_for_legacy_refusal(outcome?)).await);
            }
            (200, Era::Modern) => self.context.last_seen.note_era(Some(Era::Modern)),
            (404..=406 | 415 | 422 | 500 | 501, Era::Modern) => self.doubt_modern(),
            (400 | 404 | 500, Era::Legacy) | (502, _) => self.detector.forget(),
            _ => {}
        }
        outcome
    }

    /// The next call is then kept until it is answered, in case it has to be sent again on a session.
    fn doubt_modern(&self) {
        let last_seen = &self.context.last_seen;
        if last_seen.is_modern() && self.detector.known() != Some(Era::Modern) {
            last_seen.note_era(None);
        }
    }

    async fn look_for_legacy_refusal(&self, answer: Answer) -> Answer {
        if header::is_event_stream(answer.headers()) {
            return answer;
        }
        let (answer, reply) = Reply::peek(answer).await;
        if reply.era() == Some(Era::Legacy) {
            self.detector.forget();
            self.doubt_modern();
            let is_refused = !self.may_use_session(&Credential::default(), false);
            if is_refused && !self.has_hinted.swap(true, Relaxed) {
                tracing::warn!(
                    server = &*self.context.name,
                    "this looks like a legacy server: modern clients without an identity need `share_session: true`"
                );
            }
        }
        answer
    }

    async fn open(&self, ask: Ask) -> Result<Listen, Fault> {
        let may_use_session = self.may_use_session(&ask.credential, false);
        if may_use_session
            && self.starts_on_session(&ask.credential)
            && let Some(listen) = self.on_session(&ask.credential, &ask).await?
        {
            return Ok(listen);
        }
        let fault = match listen::open(&WithoutSessions(self), &ask).await {
            Ok(listen) => return Ok(listen),
            Err(fault) => fault,
        };
        let may_be_legacy = matches!(
            fault.refusal.status.as_u16(),
            200 | 400 | 404..=406 | 415 | 422 | 500 | 501
        );
        if !(may_use_session && may_be_legacy && self.turns_out_legacy(&ask.credential).await) {
            return Err(fault);
        }
        match self.on_session(&ask.credential, &ask).await {
            Ok(Some(listen)) => Ok(listen),
            Err(on_session) if !refuses_initialize(&on_session) => Err(on_session),
            _ => Err(fault),
        }
    }
}

/// The server without its sessions.
struct WithoutSessions<'a>(&'a EraAdapter);

impl Calls for WithoutSessions<'_> {
    fn account(&self) -> Option<&Account> {
        self.0.account()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(self.0.send(call))
    }
}

impl Calls for EraAdapter {
    fn account(&self) -> Option<&Account> {
        Some(&self.context.account)
    }

    fn call(&self, mut call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        self.drop_stale_instance(&mut call.credential);
        match call.request.is(&Method::SubscribeEvents) {
            true => Box::pin(self.subscribe_to_webhooks(call)),
            false => self.answer(call),
        }
    }
}

impl Source for EraAdapter {
    fn listen(&self, mut ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        self.drop_stale_instance(&mut ask.credential);
        Box::pin(async {
            let redacted = |fault| match self.redaction() {
                Some(redaction) => redaction.in_fault(fault),
                None => fault,
            };
            let Listen { honoured, events } = self.open(ask).await.map_err(redacted)?;
            // Counted here, where it is one real listen, however many are merged above.
            let counted = Raised::new(&self.context.listens);
            let events = events.map(move |event| (&counted, event).1).boxed();
            Ok(Listen { honoured, events })
        })
    }
}

impl Upstream for EraAdapter {
    fn metadata(&self) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async {
            match &self.endpoint {
                Endpoint::Http(server) | Endpoint::OldSse(server) => server.metadata().await,
                Endpoint::Child(_) => Err(upstream::no_metadata()),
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
            child.retire();
        }
    }

    fn end_sessions_of(&self, instance: u64) {
        self.sessions.end_those_of(instance);
    }
}
