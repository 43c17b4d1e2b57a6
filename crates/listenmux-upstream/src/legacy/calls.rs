//! Modern calls, translated for a legacy session.

use std::sync::Arc;

use futures_util::StreamExt;
use http::StatusCode;
use listenmux_core::budget::Account;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, LOG_LEVELS, Method, RpcError, VERSION, code, meta};

use super::{Errand, Session, SessionError};
use crate::alias::{Alias, cancellation};
use crate::answer::{self, Answer};
use crate::call::{Call, RequestParts};
use crate::fault::Fault;
use crate::{listen, messages};

const LEGACY_RESOURCE_NOT_FOUND: i64 = -32002;
/// What a modern request says of its client, which on a session is said once.
const PER_REQUEST_META: [&str; 4] = [
    meta::PROTOCOL_VERSION,
    meta::CLIENT_INFO,
    meta::CLIENT_CAPABILITIES,
    meta::LOG_LEVEL,
];

impl Errand for Call {
    type Output = Answer;

    fn payer(&self) -> Option<&Account> {
        self.payer.as_ref()
    }

    async fn run(&self, session: &Arc<Session>) -> Result<Answer, SessionError> {
        let Some(request) = self.parts().map_err(Fault::from)? else {
            return Ok(answer::empty(StatusCode::ACCEPTED));
        };
        let reply = match request.method {
            Method::Listen => {
                let listen = listen::ask_in(self)?.run(session).await?;
                return Ok(listen::into_answer(request.id, listen));
            }
            Method::Discover => {
                // A session that is gone may have been another server's.
                session.check().await?;
                messages::result(&request.id, discovery(&session.greeting))
            }
            // These would change the session for every client that shares it.
            Method::Initialize
            | Method::SetLogLevel
            | Method::Subscribe
            | Method::Unsubscribe
            | Method::ListTasks => {
                let error = RpcError::new(
                    code::METHOD_NOT_FOUND,
                    "this method is not part of the revision",
                );
                messages::error(&request.id, &error)
            }
            _ => return relay(session, request, self).await,
        };
        Ok(messages::with_status(reply, Era::Modern))
    }
}

fn discovery(greeting: &Object) -> Object {
    let mut capabilities = greeting.object("capabilities");
    capabilities.remove("tasks");
    let mut result = Object::default()
        .with("supportedVersions", [VERSION])
        .with("capabilities", capabilities);
    if let Some(instructions) = greeting.raw("instructions") {
        result.set("instructions", instructions);
    }
    result.set(
        "_meta",
        Object::default().with(meta::SERVER_INFO, greeting.object("serverInfo")),
    );
    modernize(&mut result, &Method::Discover);
    result
}

/// One call on a session. If its client goes away first, it is cancelled at the server.
struct Relayed {
    session: Arc<Session>,
    alias: Alias,
    method: Method,
    /// The least severity of the log messages that the client asked for.
    log_level: Option<usize>,
    is_over: bool,
}

impl Drop for Relayed {
    fn drop(&mut self) {
        if !self.is_over {
            let link = &self.session.link;
            link.aside(link.post(&cancellation(self.alias.number)));
        }
    }
}

async fn relay(
    session: &Arc<Session>,
    request: RequestParts,
    original: &Call,
) -> Result<Answer, SessionError> {
    let RequestParts {
        id,
        method,
        mut params,
    } = request;
    let log_level = params.edit("_meta", |meta| {
        let log_level = severity(meta, meta::LOG_LEVEL);
        meta.0
            .retain(|key, _| !PER_REQUEST_META.contains(&key.as_str()));
        log_level
    });
    let mut message = messages::notification(method.name(), params);
    let alias = Alias::give(id.clone(), &mut message);
    let mut call = session.link.post(&message).paid_by(original.payer.clone());
    let trace = original
        .headers
        .iter()
        .filter(|(name, _)| meta::TRACE_CONTEXT.contains(&name.as_str()));
    call.headers
        .extend(trace.map(|(name, value)| (name.clone(), value.clone())));

    let mut relayed = Relayed {
        session: session.clone(),
        alias,
        method,
        log_level,
        is_over: false,
    };
    let answer = session
        .link
        .send(call)
        .await
        .inspect_err(|_| relayed.is_over = true)?;
    let translated = messages::of(answer)
        .filter_map(move |message| std::future::ready(relayed.translate(message)));
    let broken = format!("server {} stopped before it answered", session.link.name);
    Ok(messages::respond(
        messages::until_reply(translated.boxed(), id, broken),
        Era::Modern,
    )
    .await)
}

impl Relayed {
    /// The message as the client should get it, if it should.
    fn translate(&mut self, mut message: Object) -> Option<Object> {
        let is_for_client = match message.string("method").as_deref() {
            None => {
                self.is_over = true;
                modernize_reply(&mut message, &self.method);
                true
            }
            Some("notifications/progress") => Alias::named_in(&message) == Some(self.alias.number),
            Some("notifications/message") => {
                self.log_level.is_some()
                    && severity(&message.object("params"), "level") >= self.log_level
            }
            Some(_) => {
                self.session.feed.overhear(message);
                return None;
            }
        };
        if is_for_client {
            self.alias.restore(message)
        } else {
            None
        }
    }
}

fn severity(object: &Object, field: &str) -> Option<usize> {
    let level = object.string(field)?;
    LOG_LEVELS.iter().position(|known| *known == level)
}

fn modernize(result: &mut Object, method: &Method) {
    result.set("resultType", "complete");
    if method.has_cache_hints() {
        result.set("ttlMs", 0);
        result.set("cacheScope", "private");
    }
}

fn modernize_reply(reply: &mut Object, method: &Method) {
    if reply.has("result") {
        reply.edit("result", |result| modernize(result, method));
    } else if reply.object("error").get("code") == Some(LEGACY_RESOURCE_NOT_FOUND) {
        reply.edit("error", |error| error.set("code", code::INVALID_PARAMS));
    }
}
