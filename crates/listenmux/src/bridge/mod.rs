//! Legacy clients of modern servers. The gateway plays the legacy server, and is a modern client behind that.

mod call;
pub mod mirror;
mod session_id;
mod sessions;
mod stream;

use http::{Method, Response, StatusCode};
use listenmux_wire::json::Object;
use listenmux_wire::{Id, LEGACY_VERSIONS, Message, RpcError, header, meta};

use self::session_id::Description;
pub use self::sessions::{Sessions, expire_sessions};
use crate::body::{self, Body};
use crate::config::LegacyClients;
use crate::downstream::{Caller, Reply};
use crate::refusal::Refusal;
use crate::streams;
use crate::upstream::{Answer, Call, messages, rpc};
use listenmux_core::shed::Reason;

/// Whether a legacy request is the gateway's to answer. Otherwise it is relayed.
pub async fn takes(caller: &Caller, call: &Call, message: &Message<'_>) -> Result<bool, Refusal> {
    Ok(match caller.settings.config.legacy_clients() {
        LegacyClients::Relay => false,
        LegacyClients::Bridge => true,
        LegacyClients::Auto if message.is("initialize") => {
            !caller.settings.upstream.is_legacy_over_http(&caller.credential).await?
        }
        LegacyClients::Auto => header::text(&call.headers, &header::SESSION_ID).is_some_and(session_id::is_ours),
    })
}

fn unknown_session() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "unknown session: initialize again")
}

pub async fn serve(caller: Caller, call: Call, message: &Message<'_>) -> Result<Response<Reply>, Refusal> {
    if message.is_batch {
        return Err(RpcError::invalid_request("batches are not supported").into());
    }
    if let Some(id) = message.id.clone().filter(|_| message.is("initialize")) {
        return Ok(initialize(&caller, call, id, message.params()).await?.map(Reply::Body));
    }
    let named = header::text(&call.headers, &header::SESSION_ID);
    let named =
        named.ok_or_else(|| RpcError::invalid_request("the Mcp-Session-Id header is missing: initialize first"))?;
    let description = Description::read(named, &caller).ok_or_else(unknown_session)?;
    if header::text(&call.headers, &header::PROTOCOL_VERSION).is_some_and(|version| !LEGACY_VERSIONS.contains(&version))
    {
        return Err(RpcError::invalid_request("the MCP-Protocol-Version header names an unsupported revision").into());
    }
    let session = match caller.server.gateway.sessions.resume(&caller, named) {
        // A legacy client never retries an error on its GET. One that has subscriptions to lose must hear of it.
        Err(full)
            if full.status.is_server_error()
                && call.method == Method::GET
                && !stream::had_subscriptions(&call.headers) =>
        {
            return Ok(body::event_stream(Reply::Body(body::full(streams::legacy_farewell(
                &caller.server,
                Reason::Overloaded,
            )))));
        }
        session => session?,
    };
    let response = match (&call.method, message.method.as_deref(), message.id.clone()) {
        (&Method::GET, ..) => return stream::attach(caller, session, &description, &call.headers).await,
        (&Method::DELETE, ..) => {
            session.delete();
            body::empty(StatusCode::OK)
        }
        (_, None, Some(id)) => {
            session.answered(&id, Object::parse(&call.body).unwrap_or_default());
            body::empty(StatusCode::ACCEPTED)
        }
        (_, None, None) => return Err(RpcError::invalid_request("a message needs a method or an id").into()),
        (_, Some(method), None) => {
            if let Some(id) =
                message.params().raw("requestId").and_then(Id::new).filter(|_| method == "notifications/cancelled")
            {
                session.cancel(&id);
            }
            body::empty(StatusCode::ACCEPTED)
        }
        (_, Some(method), Some(id)) => {
            let params = message.params();
            match method {
                "ping" => done(&id, Ok(()))?,
                "logging/setLevel" => done(&id, session.set_log_level(&params))?,
                "resources/subscribe" => done(&id, stream::subscribe(&caller, &session, &description, &params).await)?,
                "resources/unsubscribe" => done(&id, stream::unsubscribe(&session, &description, &params).await)?,
                _ => {
                    call::relay(
                        caller,
                        session,
                        &description,
                        call.headers,
                        rpc::Request { id, method: method.to_owned(), params },
                    )
                    .await?
                }
            }
        }
    };
    Ok(response.map(Reply::Body))
}

/// A legacy client expects an error about its request with 200, and takes 404 for the end of its session.
fn refused(id: &Id, refusal: Refusal) -> Answer {
    match refusal.status.as_u16() {
        401 | 403 | 429 | 500.. => Err(refusal),
        _ => Ok(body::json(StatusCode::OK, refusal.error.response(Some(id)))),
    }
}

fn done(id: &Id, outcome: Result<(), Refusal>) -> Answer {
    outcome.map_or_else(|refusal| refused(id, refusal), |()| Ok(json_result(id, Object::default())))
}

fn json_result(id: &Id, result: Object) -> Response<Body> {
    body::json(StatusCode::OK, messages::result(id, result).to_line())
}

async fn initialize(caller: &Caller, call: Call, id: Id, hello: Object) -> Answer {
    let description = Description::new(&hello);
    let params = Object::default().with("_meta", description.meta(Object::default()));
    let discovery =
        rpc::result_of(caller.call(rpc::modern(call.headers, rpc::next_id(), "server/discover", params)).await?).await;
    let discovery = match discovery {
        Ok(discovery) => discovery,
        Err(refusal) => return refused(&id, refusal),
    };
    let mut capabilities = discovery.object("capabilities");
    // Extensions, tasks among them, work differently in this era.
    capabilities.remove("extensions");
    let server =
        discovery.object("_meta").get::<serde_json::Value>(meta::SERVER_INFO).unwrap_or_else(rpc::implementation);
    let mut greeting = Object::default()
        .with("protocolVersion", &description.version)
        .with("capabilities", capabilities)
        .with("serverInfo", server);
    if let Some(instructions) = discovery.raw("instructions") {
        greeting.set("instructions", instructions);
    }
    let session_id = description.write(caller);
    caller.server.gateway.sessions.begin(caller, &session_id)?;
    let mut response = json_result(&id, greeting);
    response.headers_mut().insert(header::SESSION_ID, header::encode(&session_id));
    Ok(response)
}
