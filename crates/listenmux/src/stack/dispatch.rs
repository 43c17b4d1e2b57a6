//! The bottom of the stack: a listen, a relayed call, or a legacy client.

use std::sync::Arc;

use http::HeaderMap;
use http::StatusCode;
use http::header::USER_AGENT;
use listenmux_hub::Hubs;
use listenmux_runtime::excerpt;
use listenmux_upstream::answer;
use listenmux_wire::Request;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Method, header, meta};

use super::around::Next;
use super::parse::Parsed;
use crate::bridge::{self, Bridge};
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

/// All but the commonest branch are boxed, or every call would pay to move their state.
pub async fn dispatch(to: &Destinations, parsed: Box<Parsed>) -> Outcome {
    let Destinations {
        hubs,
        bridge,
        shared,
    } = *to;
    let Parsed {
        mut caller,
        head,
        request,
        era,
        record,
    } = *parsed;
    let is_resuming = *caller.snapshot.config.resume
        && head.method == http::Method::GET
        && listen::resume::is_resuming(&head.headers);
    if era == Era::Modern {
        caller.introduce(None, || request.meta().object(meta::CLIENT_CAPABILITIES));
    } else if is_resuming {
        // The GET does not say what its client can do. A call is asked only what it declares itself.
        let declare = |all: Object, name| all.with(name, Object::default());
        caller.introduce(None, || {
            ["elicitation", "sampling", "roots"]
                .into_iter()
                .fold(Object::default(), declare)
        });
    }
    let listen_id = request
        .id()
        .filter(|_| request.is(&Method::Listen))
        .cloned();
    if listen_id.is_some() || head.method == http::Method::GET {
        caller.client_name = client_name(&request, &head.headers);
    }
    let is_headerless = head.extensions.get::<Headerless>().is_some();
    let mut call = caller.outgoing(&head, request, era);
    record.propagate(&mut call.headers);
    // Freed while it is still in the processor's cache.
    drop(head);

    let answer = match (era, listen_id) {
        (Era::Modern, Some(id)) => {
            return Box::pin(listen::serve(hubs, shared, &caller, call, id)).await;
        }
        (Era::Modern, None) if is_headerless => Box::pin(bridge::mirror::call(&caller, call)).await,
        (Era::Modern, None) => relay::modern(&caller, call).await,
        (Era::Legacy, _) if is_resuming => {
            return Box::pin(listen::resume::serve(shared, &caller, &call.headers)).await;
        }
        (Era::Legacy, _) => {
            if Box::pin(bridge::takes(&caller, &call)).await? {
                return Box::pin(bridge.serve(caller, call)).await;
            }
            Box::pin(relay::legacy(hubs, &caller, call)).await
        }
    };
    answer.map(reply::with_answer)
}

/// A GET has no `clientInfo`.
fn client_name(request: &Request, headers: &HeaderMap) -> Option<Arc<str>> {
    let info = request.meta().object(meta::CLIENT_INFO);
    let name = info.string("name");
    name.as_deref()
        .or_else(|| header::text(headers, &USER_AGENT))
        .map(|name| excerpt(name).into())
}
