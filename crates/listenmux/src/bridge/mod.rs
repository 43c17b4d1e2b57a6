//! Legacy clients of modern servers. The gateway plays the legacy server, and is a modern client behind that.

mod call;
pub mod mirror;
mod session_id;
mod sessions;
mod stream;

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use listenmux_config::LegacyClients;
use listenmux_core::shed::Reason;
use listenmux_hub::endings;
use listenmux_upstream::{Answer, Call, Refusal, RequestParts, answer, messages, rpc};
use listenmux_wire::json::Object;
use listenmux_wire::{Id, LEGACY_VERSIONS, Method, Request, RpcError, header, meta};

use self::session_id::Description;
use self::sessions::Session;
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

fn unknown_session() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "unknown session: initialize again")
}

pub async fn serve(sessions: &'static Sessions, caller: Caller, call: Call) -> Outcome {
    let request = &call.request;
    if request.is_batch() {
        return Err(RpcError::invalid_request("batches are not supported").into());
    }
    if let Some(id) = request
        .id()
        .filter(|_| request.is(&Method::Initialize))
        .cloned()
    {
        return initialize(sessions, &caller, call, &id)
            .await
            .map(reply::with_answer);
    }
    let (session_id, description) = named_session(&caller, &call.headers)?;
    let session = sessions.resume(&caller, session_id);
    let answer = match call.verb {
        http::Method::GET => {
            // A legacy client never retries an error on its GET. One that has subscriptions to lose must hear of it.
            let is_full = session
                .as_ref()
                .is_err_and(|refusal| refusal.status.is_server_error());
            if is_full && !stream::had_subscriptions(&call.headers) {
                return Ok(stream::only(endings::legacy_farewell(
                    &caller.server.audience,
                    Reason::Overloaded,
                )));
            }
            return stream::attach(caller, session?, &description, &call.headers).await;
        }
        http::Method::DELETE => {
            session?.delete();
            answer::empty(StatusCode::OK)
        }
        _ => post(caller, session?, &description, call).await?,
    };
    Ok(reply::with_answer(answer))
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

async fn post(
    caller: Caller,
    session: Arc<Session>,
    description: &Description,
    call: Call,
) -> Result<Answer, Refusal> {
    let (Some(id), Some(method)) = (call.request.id().cloned(), call.request.method().cloned())
    else {
        take_note(&session, &call.request)?;
        return Ok(answer::empty(StatusCode::ACCEPTED));
    };
    let params = call.request.params();
    let outcome = match method {
        Method::Ping => Ok(()),
        Method::SetLogLevel => session.set_log_level(&params),
        Method::Subscribe => stream::subscribe(&caller, &session, description, &params).await,
        Method::Unsubscribe => stream::unsubscribe(&session, description, &params).await,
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

/// Takes a notification, or the client's answer to a question.
fn take_note(session: &Session, message: &Request) -> Result<(), RpcError> {
    match (message.method(), message.id()) {
        (None, None) => {
            return Err(RpcError::invalid_request(
                "a message needs a method or an id",
            ));
        }
        (None, Some(id)) => session.answered(id, message.to_object()),
        (Some(Method::Cancelled), _) => {
            if let Some(id) = message.params().raw("requestId").and_then(Id::new) {
                session.cancel(&id);
            }
        }
        (Some(_), _) => {}
    }
    Ok(())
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
    caller: &Caller,
    call: Call,
    id: &Id,
) -> Result<Answer, Refusal> {
    let description = Description::new(&call.request.params());
    let params = Object::default().with("_meta", description.meta(Object::default()));
    let discover = rpc::modern(call.headers, rpc::next_id(), &Method::Discover, params);
    let discovery = match rpc::result_of(caller.call(discover).await?).await {
        Ok(discovery) => discovery,
        Err(refusal) => return refused(id, refusal),
    };
    let session_id = description.write(caller);
    sessions.begin(caller, &session_id)?;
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
