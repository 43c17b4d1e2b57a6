//! The legacy transport, from the client's side.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::ACCEPT;
use listenmux_wire::json::Object;
use listenmux_wire::{Method, RpcError, code, header};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::cookies::Jar;
use crate::answer::Answer;
use crate::call::Call;
use crate::credential::Credential;
use crate::fault::Fault;
use crate::health::Health;
use crate::refusal::Refusal;
use crate::seams::{Calls, Context};
use crate::{messages, rpc};

/// How long a message that nobody waits for may take.
const ASIDE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many of those one server may have in flight. A server can cause one with each request of its own.
const MAX_ASIDES: usize = 256;

const LARGEST_ERROR_BYTES: usize = 4096;

/// Why a message on a session got no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SessionError {
    /// The server did not act on the message.
    #[error("the server does not know the session")]
    Forgotten,
    /// The session is of no more use, and the server may have acted on the message.
    #[error(transparent)]
    Lost(Fault),
    #[error(transparent)]
    Failed(#[from] Fault),
}

impl SessionError {
    pub(super) fn into_fault(self, link: &Link) -> Fault {
        match self {
            Self::Forgotten => link.forgetful(),
            Self::Lost(fault) | Self::Failed(fault) => fault,
        }
    }
}

impl From<Refusal> for SessionError {
    fn from(refusal: Refusal) -> Self {
        Self::Failed(refusal.into())
    }
}

#[derive(Clone)]
pub(super) struct Link {
    pub(super) control: Handle,
    pub(super) name: Arc<str>,
    pub(super) health: Arc<Health>,
    unfinished: TaskTracker,
    transport: Arc<dyn Calls>,
    asides: Arc<Semaphore>,
    pub(super) credential: Credential,
    cookies: Arc<Jar>,
    /// Once there is a session, its id and revision.
    pub(super) headers: HeaderMap,
}

impl Link {
    pub(super) fn new(context: &Context, transport: Arc<dyn Calls>) -> Self {
        let control = context.tasks.control.clone();
        Self {
            control,
            name: context.name.clone(),
            health: context.health.clone(),
            unfinished: context.tasks.asides.clone(),
            transport,
            asides: Arc::new(Semaphore::new(MAX_ASIDES)),
            credential: Credential::default(),
            cookies: Arc::default(),
            headers: HeaderMap::new(),
        }
    }

    pub(super) fn for_scope(&self, credential: &Credential) -> Self {
        Self {
            credential: credential.detached(),
            cookies: Arc::default(),
            ..self.clone()
        }
    }

    pub(super) fn forgetful(&self) -> Fault {
        Fault::unreachable(format!("server {} does not keep its sessions", self.name))
    }

    async fn exchange(&self, mut call: Call) -> Result<Answer, Fault> {
        self.cookies.add_to(&mut call.headers);
        let answer = self.transport.call(call.made_as(&self.credential)).await?;
        self.cookies.take_from(answer.headers());
        Ok(answer)
    }

    /// Any status but success is an error.
    pub(super) async fn send(&self, call: Call) -> Result<Answer, SessionError> {
        let (is_post, can_repeat) = (call.verb == http::Method::POST, call.has_no_effect());
        let mut answer = self.exchange(call).await?;
        if answer.status().is_success() {
            let is_complaint;
            (answer, is_complaint) = self.look_for_complaint(answer).await;
            return match is_complaint && self.is_ping_refused().await? {
                true => Err(SessionError::Forgotten),
                false => Ok(answer),
            };
        }
        let refusal = rpc::refusal_of(answer).await;
        let is_plain = !is_post && matches!(refusal.status.as_u16(), 400 | 404 | 410);
        // One client's bad request must not cost everybody the session, so a ping has the last word.
        if !self.may_mean_forgotten(&refusal) || !(is_plain || self.is_ping_refused().await?) {
            Err(refusal.into())
        } else if refusal.status.is_server_error() && !can_repeat {
            Err(SessionError::Lost(refusal.into()))
        } else {
            Err(SessionError::Forgotten)
        }
    }

    /// Whether a successful answer is an error about the session.
    async fn look_for_complaint(&self, answer: Answer) -> (Answer, bool) {
        if header::is_event_stream(answer.headers()) {
            return (answer, false);
        }
        let (answer, reply) = messages::peek_reply(answer, LARGEST_ERROR_BYTES).await;
        let error = reply.and_then(|reply| reply.get("error"));
        let refusal = error.map(|error| Refusal::rpc(answer.status(), error));
        let is_complaint = refusal.is_some_and(|refusal| self.may_mean_forgotten(&refusal));
        (answer, is_complaint)
    }

    async fn is_ping_refused(&self) -> Result<bool, Fault> {
        let answer = self
            .exchange(self.request(&Method::Ping, Object::default()))
            .await?;
        Ok(rpc::result_of(answer)
            .await
            .is_err_and(|refusal| self.may_mean_forgotten(&refusal)))
    }

    /// The specification has 404 for a lost session, the SDK servers have 400, and others whatever came to mind.
    fn may_mean_forgotten(&self, refusal: &Refusal) -> bool {
        let is_possible = match refusal.status.as_u16() {
            200 => refusal.error.message.to_lowercase().contains("session"),
            405 | 408 | 413 | 429 | 501.. => false,
            _ => !matches!(
                refusal.error.code,
                code::METHOD_NOT_FOUND | code::INVALID_PARAMS | code::PARSE_ERROR
            ),
        };
        is_possible && self.headers.contains_key(header::SESSION_ID)
    }

    pub(super) fn post(&self, message: &Object) -> Call {
        rpc::post(self.headers.clone(), message)
    }

    pub(super) fn request(&self, method: &Method, params: impl serde::Serialize) -> Call {
        self.post(&messages::notification(method.name(), params).with("id", rpc::next_id()))
    }

    /// The inner error is the server's answer to this very request.
    pub(super) async fn ask(
        &self,
        method: &Method,
        params: Object,
    ) -> Result<Result<Object, Refusal>, SessionError> {
        let answer = self.send(self.request(method, params)).await?;
        match rpc::result_of(answer).await {
            Err(refusal) if refusal.status.is_server_error() => Err(refusal.into()),
            reply => Ok(reply),
        }
    }

    pub(super) fn bodiless(&self, verb: http::Method) -> Call {
        let mut headers = self.headers.clone();
        headers.insert(ACCEPT, header::EVENT_STREAM);
        Call::bodiless(verb, headers)
    }

    /// Sends something whose fate changes nothing for the gateway.
    pub(super) fn aside(&self, call: Call) {
        let Ok(place) = self.asides.clone().try_acquire_owned() else {
            return;
        };
        let link = self.clone();
        let sending = async move {
            let _place = place;
            tokio::time::timeout(ASIDE_TIMEOUT, link.send(call))
                .await
                .is_ok()
        };
        self.unfinished.spawn_on(sending, &self.control);
    }

    /// Answers a request of the server's. Only `ping` needs no client.
    pub(super) fn answer(&self, request: &Object) -> Call {
        let id = request.raw("id");
        if request.string("method").as_deref() == Some(Method::Ping.name()) {
            return self.post(&messages::result(id, Object::default()));
        }
        let error = RpcError::new(code::METHOD_NOT_FOUND, "no client can answer this now");
        self.post(&messages::error(id, &error))
    }
}
