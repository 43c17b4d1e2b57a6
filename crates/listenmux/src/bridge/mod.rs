//! Legacy clients of modern servers. The gateway plays the legacy server, and is a modern client behind that.

mod call;
mod event_id;
mod lookup;
pub mod mirror;
mod peers;
mod session;
mod session_id;
mod sessions;
mod stream;
mod subscriptions;

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use listenmux_config::LegacyClients;
use listenmux_core::shed::Reason;

use listenmux_upstream::{Answer, Call, Refusal, RequestParts, answer, messages, rpc};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Id, LEGACY_VERSIONS, Method, Request, RpcError, header, meta};

use self::event_id::LastEvent;
pub use self::peers::Peers;
use self::session::Session;
use self::session_id::Description;
pub use self::sessions::Sessions;
use crate::caller::Caller;
use crate::reply::{self, Outcome};

/// Whether a legacy request is the gateway's to answer. Otherwise it is relayed.
pub async fn takes(caller: &Caller, call: &Call) -> Result<bool, Refusal> {
    Ok(match caller.server.config.legacy_clients {
        LegacyClients::Relay => false,
        LegacyClients::Bridge => true,
        LegacyClients::Auto if call.request.is(&Method::Initialize) => {
            !caller
                .server
                .upstream
                .is_legacy_over_http(&caller.credential)
                .await?
        }
        LegacyClients::Auto => {
            header::text(&call.headers, &header::SESSION_ID).is_some_and(session_id::is_ours)
        }
    })
}

fn bridged_session(caller: &Caller, headers: &HeaderMap) -> Option<Description> {
    let (_, description) = named_session(caller, headers).ok()?;
    (caller.server.config.legacy_clients != LegacyClients::Relay).then_some(description)
}

/// Whether the request is on a bridged session.
pub fn has_session(caller: &Caller, headers: &HeaderMap) -> bool {
    bridged_session(caller, headers).is_some()
}

/// Whether the request is on a bridged session of the one revision that has batches.
pub fn takes_batches(caller: &Caller, headers: &HeaderMap) -> bool {
    bridged_session(caller, headers).is_some_and(|description| description.version == "2025-03-26")
}

fn unknown_session() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "unknown session: initialize again")
}

/// Serves bridged sessions.
#[derive(Clone, Copy)]
pub struct Bridge {
    pub sessions: &'static Sessions,
    /// `None` without a shared state.
    pub peers: Option<&'static Peers>,
}

impl Bridge {
    pub async fn serve(self, mut caller: Caller, call: Call) -> Outcome {
        let request = &call.request;
        if request.is_batch() {
            return Err(
                RpcError::invalid_request("only a session of 2025-03-26 may send a batch").into(),
            );
        }
        if let Some(id) = request
            .id()
            .filter(|_| request.is(&Method::Initialize))
            .cloned()
        {
            return initialize(self.sessions, &mut caller, call, &id)
                .await
                .map(reply::with_answer);
        }

        let (session_id, description) = named_session(&caller, &call.headers)?;
        caller.introduce(Some(session_id), || description.capabilities.clone());
        caller.client_name = Some(description.client_name());
        let session = self.session(&caller, session_id, &description).await;
        let answer = match call.verb {
            http::Method::GET => {
                return self
                    .get(&caller, session, &description, &call.headers)
                    .await;
            }
            http::Method::DELETE => {
                let session = session?;
                session.delete();
                if let Some(peers) = self.peers {
                    peers.deleted(&session).await;
                }
                answer::empty(StatusCode::OK)
            }
            _ => self.post(caller, session?, &description, call).await?,
        };
        Ok(reply::with_answer(answer))
    }

    async fn session(
        self,
        caller: &Caller,
        id: &str,
        description: &Description,
    ) -> Result<Arc<Session>, Refusal> {
        let (session, is_new) = self.sessions.find_or_take_up(caller, id, description)?;
        if let Some(peers) = self.peers.filter(|_| is_new) {
            peers.took_up(&session).await;
        }
        Ok(session)
    }

    async fn get(
        self,
        caller: &Caller,
        session: Result<Arc<Session>, Refusal>,
        description: &Description,
        headers: &HeaderMap,
    ) -> Outcome {
        let last = LastEvent::read(headers, &caller.server.name);
        let last = last.map_err(|bad| RpcError::invalid_request(bad.to_string()))?;
        // A legacy client never retries an error on its GET. One that has subscriptions to lose must hear of it.
        let has_nothing_to_lose = !last.had_subscriptions() || last.uris.is_some();
        match session {
            Err(full) if full.status.is_server_error() && has_nothing_to_lose => {
                Ok(stream::come_back_as_before(
                    caller,
                    &last,
                    description.needs_data(),
                    Reason::Overloaded,
                ))
            }
            session => stream::attach(self.peers, caller, session?, &last).await,
        }
    }

    async fn post(
        self,
        caller: Caller,
        session: Arc<Session>,
        description: &Description,
        call: Call,
    ) -> Result<Answer, Refusal> {
        let (Some(id), Some(method)) = (call.request.id().cloned(), call.request.method().cloned())
        else {
            if call.request.is(&Method::RootsChanged) && caller.server.isolates() {
                // Nobody waits for what becomes of a notification.
                let _ = caller
                    .call(Call {
                        era: Era::Modern,
                        ..call
                    })
                    .await;
            } else {
                self.take_note(&session, &call.request).await?;
            }
            return Ok(answer::empty(StatusCode::ACCEPTED));
        };
        let params = call.request.params();
        let outcome = match method {
            Method::Ping => Ok(()),
            Method::SetLogLevel => self.set_log_level(&session, &params).await,
            Method::Subscribe => self.subscribe(&caller, &session, &params).await,
            Method::Unsubscribe => self.unsubscribe(&session, &params).await,
            _ => {
                let request = RequestParts { id, method, params };
                return call::relay(caller, session, description, call.headers, request).await;
            }
        };
        match outcome {
            Ok(()) => Ok(with_result(&id, Object::default())),
            Err(refusal) => refused(&id, refusal),
        }
    }

    async fn set_log_level(self, session: &Session, params: &Object) -> Result<(), Refusal> {
        let level = params
            .string("level")
            .and_then(|name| session.set_log_level(&name));
        let level =
            level.ok_or_else(|| RpcError::invalid_params("params.level must be a log level"))?;
        if let Some(peers) = self.peers {
            peers.log_level_set(session, level).await;
        }
        Ok(())
    }

    async fn subscribe(
        self,
        caller: &Caller,
        session: &Arc<Session>,
        params: &Object,
    ) -> Result<(), Refusal> {
        subscriptions::subscribe(caller, session, &subscriptions::uri_in(params)?).await?;
        if let Some(peers) = self.peers {
            peers.subscribed(session).await;
        }
        Ok(())
    }

    async fn unsubscribe(self, session: &Session, params: &Object) -> Result<(), Refusal> {
        let uri = subscriptions::uri_in(params)?;
        subscriptions::unsubscribe(session, &uri).await;
        if let Some(peers) = self.peers {
            peers.unsubscribed(session, &[uri]).await;
        }
        Ok(())
    }

    /// Takes a notification, or the client's answer to a question. What it is about may be on another replica.
    async fn take_note(self, session: &Session, message: &Request) -> Result<(), RpcError> {
        match (message.method(), message.id()) {
            (None, None) => {
                return Err(RpcError::invalid_request(
                    "a message needs a method or an id",
                ));
            }
            (None, Some(_)) => {
                if let (Err(response), Some(peers)) =
                    (session.answered(message.to_object()), self.peers)
                {
                    peers.answered(session, response).await;
                }
            }
            (Some(Method::Cancelled), _) => {
                if let Some(raw) = message.params().raw("requestId")
                    && Id::new(raw).is_some_and(|id| !session.cancel(&id))
                    && let Some(peers) = self.peers
                {
                    peers.cancelled(session, raw).await;
                }
            }
            (Some(_), _) => {}
        }
        Ok(())
    }
}

fn named_session<'a>(
    caller: &Caller,
    headers: &'a HeaderMap,
) -> Result<(&'a str, Description), Refusal> {
    let missing =
        || RpcError::invalid_request("the Mcp-Session-Id header is missing: initialize first");
    let session_id = header::text(headers, &header::SESSION_ID).ok_or_else(missing)?;
    let description = Description::read(session_id, caller).ok_or_else(unknown_session)?;
    let version = header::text(headers, &header::PROTOCOL_VERSION);
    if version.is_some_and(|version| !LEGACY_VERSIONS.contains(&version)) {
        return Err(RpcError::invalid_request(
            "the MCP-Protocol-Version header names an unsupported revision",
        )
        .into());
    }
    Ok((session_id, description))
}

/// A legacy client expects an error about its request with 200, and takes 404 for the end of its session.
fn refused(id: &Id, refusal: Refusal) -> Result<Answer, Refusal> {
    match refusal.status.as_u16() {
        401 | 403 | 429 | 500.. => Err(refusal),
        _ => Ok(answer::one(
            StatusCode::OK,
            messages::error(id, &refusal.error),
        )),
    }
}

fn with_result(id: &Id, result: Object) -> Answer {
    answer::one(StatusCode::OK, messages::result(id, result))
}

async fn initialize(
    sessions: &Sessions,
    caller: &mut Caller,
    call: Call,
    id: &Id,
) -> Result<Answer, Refusal> {
    let description = Description::new(&call.request.params());
    let session_id = description.write(caller);
    caller.introduce(Some(&session_id), || description.capabilities.clone());
    caller.client_name = Some(description.client_name());
    let params = Object::default().with("_meta", description.meta(Object::default()));
    let discover = rpc::modern(call.headers, rpc::next_id(), &Method::Discover, params);
    let discovery = match rpc::result_of(caller.call(discover).await?).await {
        Ok(discovery) => discovery,
        Err(refusal) => return refused(id, refusal),
    };
    let (session, _) = sessions.find_or_take_up(caller, &session_id, &description)?;
    session.state.lock().has_history = false;
    let mut answer = with_result(id, greeting(&description, &discovery));
    answer
        .headers_mut()
        .insert(header::SESSION_ID, header::encode(&session_id));
    Ok(answer)
}

/// The result of `initialize`, from that of `server/discover`.
fn greeting(description: &Description, discovery: &Object) -> Object {
    let mut capabilities = discovery.object("capabilities");
    // Extensions, tasks among them, work differently in this era.
    capabilities.remove("extensions");
    let server = discovery
        .object("_meta")
        .get(meta::SERVER_INFO)
        .unwrap_or_else(rpc::implementation);
    let mut greeting = Object::default()
        .with("protocolVersion", &description.version)
        .with("capabilities", capabilities)
        .with("serverInfo", server);
    if let Some(instructions) = discovery.raw("instructions") {
        greeting.set("instructions", instructions);
    }
    greeting
}
