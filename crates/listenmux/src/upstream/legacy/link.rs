//! The legacy transport, from the client's side.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderMap, Method, Response};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, RpcError, code, header};

use crate::body::Body;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::server::Credential;
use crate::upstream::{Call, Upstream, messages, rpc};

/// How long a message that nobody waits for may take.
const ASIDE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum Fault {
    /// The server does not know the session, and did not act on the message.
    Forgotten,
    Refused(Refusal),
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

#[derive(Clone)]
pub(super) struct Link {
    pub(super) gateway: &'static Gateway,
    pub(super) name: Arc<str>,
    transport: Arc<dyn Upstream>,
    /// The scope's credential, and once there is a session, its id and revision.
    pub(super) headers: HeaderMap,
}

impl Link {
    pub(super) fn new(gateway: &'static Gateway, name: &str, transport: Arc<dyn Upstream>) -> Self {
        Self { gateway, name: name.into(), transport, headers: HeaderMap::new() }
    }

    pub(super) fn for_scope(&self, credential: &Credential) -> Self {
        Self { headers: credential.detached().headers().collect(), ..self.clone() }
    }

    pub(super) fn forgetful(&self) -> Refusal {
        Refusal::bad_gateway(format!("server {} does not keep its sessions", self.name))
    }

    /// Any status but success is a fault.
    pub(super) async fn send(&self, call: Call) -> Result<Response<Body>, Fault> {
        let is_post = call.method == Method::POST;
        let response = self.transport.call(call).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let refusal = rpc::refusal_of(response).await;
        if !self.may_mean_forgotten(&refusal) {
            return Err(refusal.into());
        }
        // One client's bad request must not cost everybody the session.
        if is_post {
            let ping = messages::notification("ping", Object::default()).with("id", rpc::next_id());
            let pinged = rpc::result_of(self.transport.call(rpc::post(self.headers.clone(), &ping)).await?).await;
            if !pinged.is_err_and(|refusal| self.may_mean_forgotten(&refusal)) {
                return Err(refusal.into());
            }
        }
        Err(Fault::Forgotten)
    }

    /// The specification has 404 for a lost session, and the SDK servers 400.
    fn may_mean_forgotten(&self, refusal: &Refusal) -> bool {
        matches!(refusal.status.as_u16(), 400 | 404)
            && self.headers.contains_key(header::SESSION_ID)
            && !matches!(refusal.error.code, code::METHOD_NOT_FOUND | code::INVALID_PARAMS | code::PARSE_ERROR)
    }

    pub(super) async fn post(&self, message: &Object) -> Result<Response<Body>, Fault> {
        self.send(rpc::post(self.headers.clone(), message)).await
    }

    /// The inner error is the server's answer to this very request.
    pub(super) async fn ask(&self, method: &str, params: Object) -> Result<Result<Object, Refusal>, Fault> {
        let response = self.post(&messages::notification(method, params).with("id", rpc::next_id())).await?;
        match rpc::result_of(response).await {
            Err(refusal) if refusal.status.is_server_error() => Err(refusal.into()),
            answer => Ok(answer),
        }
    }

    pub(super) fn bodiless(&self, method: Method) -> Call {
        let mut headers = self.headers.clone();
        headers.insert(ACCEPT, header::EVENT_STREAM);
        Call { method, headers, body: Bytes::new(), era: Era::Legacy }
    }

    /// Sends something whose fate changes nothing for the gateway.
    pub(super) fn aside(&self, call: Call) {
        let link = self.clone();
        self.gateway.control.spawn(async move { tokio::time::timeout(ASIDE_TIMEOUT, link.send(call)).await.is_ok() });
    }

    /// Answers a request of the server's. The gateway declared no capabilities, so only `ping` is in order.
    pub(super) fn answer(&self, request: &Object) -> Call {
        let reply = match request.string("method").as_deref() {
            Some("ping") => messages::result(request.raw("id"), Object::default()),
            _ => messages::error(
                request.raw("id"),
                &RpcError::new(code::METHOD_NOT_FOUND, "a shared session takes no requests"),
            ),
        };
        rpc::post(self.headers.clone(), &reply)
    }
}
