//! The bottom of the stack: a listen, a relayed call, or a legacy client.

use http::StatusCode;
use listenmux_hub::Hubs;
use listenmux_upstream::answer;
use listenmux_wire::{Era, Method, header};

use super::around::Next;
use super::parse::Parsed;
use crate::bridge::{self, Sessions};
use crate::reply::{self, Outcome};
use crate::{listen, relay};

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
pub async fn dispatch(hubs: &Hubs, sessions: &'static Sessions, parsed: Box<Parsed>) -> Outcome {
    let Parsed {
        caller,
        head,
        request,
        era,
        record,
    } = *parsed;
    let listen_id = request
        .id()
        .filter(|_| request.is(&Method::Listen))
        .cloned();
    let is_headerless = head.extensions.get::<Headerless>().is_some();
    let mut call = caller.outgoing(&head, request, era);
    record.propagate(&mut call.headers);
    // Freed while it is still in the processor's cache.
    drop(head);

    let answer = match (era, listen_id) {
        (Era::Modern, Some(id)) => return Box::pin(listen::serve(hubs, &caller, call, id)).await,
        (Era::Modern, None) if is_headerless => Box::pin(bridge::mirror::call(&caller, call)).await,
        (Era::Modern, None) => relay::modern(&caller, call).await,
        (Era::Legacy, _) => {
            if Box::pin(bridge::takes(&caller, &call)).await? {
                return Box::pin(bridge::serve(sessions, caller, call)).await;
            }
            Box::pin(relay::legacy(hubs, &caller, call)).await
        }
    };
    answer.map(reply::with_answer)
}
