//! The bottom of the stack: a listen, a relayed call, or a legacy client.

use std::sync::Arc;

use http::HeaderMap;
use http::StatusCode;
use http::header::USER_AGENT;
use listenmux_hub::Hubs;
use listenmux_runtime::excerpt;
use listenmux_upstream::{Call, answer};
use listenmux_wire::Request;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Id, Method, header, meta};

use super::around::Next;
use super::parse::Parsed;
use crate::bridge::{self, Bridge};
use crate::caller::Caller;
use crate::reply::{self, Outcome};
use crate::shared::SharedState;
use crate::{listen, relay};

/// What serves a request that has passed every layer, besides its server.
#[derive(Clone, Copy)]
pub struct Destinations {
    pub hubs: &'static Hubs,
    pub bridge: Bridge,
    pub shared: Option<&'static SharedState>,
}

/// Marks a request whose client has no way to send `Mcp-Param-*` headers.
#[derive(Clone)]
pub struct Headerless;

/// Without a session, the id that a cancellation names could be another client's.
pub async fn drop_unplaceable_cancellation(
    parsed: Box<Parsed>,
    mut next: impl Next<Box<Parsed>>,
) -> Outcome {
    let has_session =
        || parsed.era == Era::Legacy && parsed.head.headers.contains_key(header::SESSION_ID);
    if parsed.request.is(&Method::Cancelled) && !has_session() {
        return Ok(reply::with_answer(answer::empty(StatusCode::ACCEPTED)));
    }
    next.call(parsed).await
}

/// Who serves a request.
enum Kind {
    Call,
    HeaderlessCall,
    Listen(Id),
    Resume,
    Legacy,
}

fn kind_of(parsed: &Parsed) -> Kind {
    let (head, request) = (&parsed.head, &parsed.request);
    let is_resuming = || {
        *parsed.caller.snapshot.config.resume
            && head.method == http::Method::GET
            && listen::resume::is_resuming(&head.headers)
    };
    match (parsed.era, request.id()) {
        (Era::Modern, Some(id)) if request.is(&Method::Listen) => Kind::Listen(id.clone()),
        (Era::Modern, _) if head.extensions.get::<Headerless>().is_some() => Kind::HeaderlessCall,
        (Era::Modern, _) => Kind::Call,
        (Era::Legacy, _) if is_resuming() => Kind::Resume,
        (Era::Legacy, _) => Kind::Legacy,
    }
}

/// Frees the box now, and not after the call.
fn outgoing(parsed: Box<Parsed>, kind: &Kind) -> (Caller, Call) {
    let Parsed {
        mut caller,
        head,
        request,
        era,
        record,
    } = *parsed;
    if era == Era::Modern {
        caller.introduce(None, || request.meta().object(meta::CLIENT_CAPABILITIES));
    } else if matches!(kind, Kind::Resume) {
        // The GET does not say what its client can do. A call is asked only what it declares itself.
        let declare = |all: Object, name| all.with(name, Object::default());
        caller.introduce(None, || {
            ["elicitation", "sampling", "roots"]
                .into_iter()
                .fold(Object::default(), declare)
        });
    }
    if matches!(kind, Kind::Listen(_)) || head.method == http::Method::GET {
        caller.client_name = client_name(&request, &head.headers);
    }
    let mut call = caller.outgoing(&head, request, era);
    record.propagate(&mut call.headers);
    (caller, call)
}

pub async fn dispatch(to: &Destinations, parsed: Box<Parsed>) -> Outcome {
    let kind = kind_of(&parsed);
    let (caller, call) = outgoing(parsed, &kind);
    let answer = match kind {
        Kind::Call => relay::modern(&caller, call).await,
        Kind::HeaderlessCall => Box::pin(bridge::mirror::call(&caller, call)).await,
        Kind::Listen(id) => {
            return Box::pin(listen::serve(to.hubs, to.shared, &caller, call, id)).await;
        }
        Kind::Resume => return Box::pin(resume(to, caller, call)).await,
        Kind::Legacy => return Box::pin(legacy(to, caller, call)).await,
    };
    answer.map(reply::with_answer)
}

async fn resume(to: &Destinations, caller: Caller, call: Call) -> Outcome {
    listen::resume::serve(to.shared, &caller, &call.headers).await
}

async fn legacy(to: &Destinations, caller: Caller, call: Call) -> Outcome {
    if bridge::takes(&caller, &call).await? {
        return Box::pin(to.bridge.serve(caller, call)).await;
    }
    let answer = relay::legacy(to.hubs, &caller, call).await;
    answer.map(reply::with_answer)
}

/// A GET has no `clientInfo`.
fn client_name(request: &Request, headers: &HeaderMap) -> Option<Arc<str>> {
    let name = request.client_name();
    name.as_deref()
        .or_else(|| header::text(headers, &USER_AGENT))
        .map(|name| excerpt(name).into())
}
