//! The steps that answer polls and webhook subscriptions from the shared upstream subscriptions.

use bytes::Bytes;
use http::StatusCode;
use listenmux_call::{Answer, Call, Fault, Refusal, answer};
use listenmux_events::Webhooks;
use listenmux_wire::events::ChangeEvent;
use listenmux_wire::{Catalog, Era, Method, Request, RpcError, code};
use serde_json::value::RawValue;

use crate::bridge;
use crate::events::{self, webhooks};
use crate::step::{Answering, Client, Next, RoutedCall, finish};

/// It leaves the refusal to the steps below.
pub fn end_forbidden_webhook(
    webhooks: &'static Webhooks,
    routed: Box<RoutedCall>,
    next: Next,
) -> Answering {
    let subscribes = |client: &&Client| {
        webhooks::is_for_gateway(&client.caller, &routed.call, &Method::SubscribeEvents)
    };
    let Some(client) = routed.client.as_ref().filter(subscribes) else {
        return next.run(routed);
    };
    let caller = client.caller.clone();
    Box::pin(async move {
        webhooks::end_if_forbidden(webhooks, &caller, &routed.call).await?;
        next.run(routed).await
    })
}

pub fn serve(webhooks: &'static Webhooks, mut routed: Box<RoutedCall>, next: Next) -> Answering {
    let RoutedCall { call, client, .. } = &mut *routed;
    if client
        .as_ref()
        .is_some_and(|client| batch_evades_policy(client, &call.request))
    {
        let problem = "a request for webhooks or for a stream cannot be part of a batch";
        return finish(Err(Refusal::from(RpcError::invalid_request(problem))));
    }
    if call.era == Era::Legacy {
        let is_of_extension =
            call.request.is_about_event() || call.request.is(&Method::List(Catalog::Events));
        let is_refused = |client: &Client| {
            bridge::has_session(&client.caller, &call.headers)
                || evades_policy(client, &call.request)
        };
        return match is_of_extension && client.as_ref().is_some_and(is_refused) {
            true => finish(Err(Refusal::in_band(RpcError::new(
                code::METHOD_NOT_FOUND,
                "events need revision 2026-07-28 or later",
            )))),
            false => next.run(routed),
        };
    }
    match client
        .take_if(|client| call.request.is_about_event() && !is_for_server(client, &call.request))
    {
        Some(client) => {
            Box::pin(async move { Ok(answer(webhooks, &client, &routed.call).await?.into()) })
        }
        None => next.run(routed),
    }
}

fn is_of_webhooks(request: &Request) -> bool {
    request.is(&Method::SubscribeEvents) || request.is(&Method::UnsubscribeEvents)
}

/// Relayed, such a request would go under the gateway's own credential, whatever `webhooks` allows.
fn evades_policy(client: &Client, request: &Request) -> bool {
    is_of_webhooks(request) && !is_for_server(client, request)
}

/// A batch that is still whole here is relayed as it is, and nothing would end a stream in its answer.
fn batch_evades_policy(client: &Client, batch: &Request) -> bool {
    let parts = || serde_json::from_slice::<Vec<&RawValue>>(batch.body()).unwrap_or_default();
    let evades = |part: &RawValue| {
        Request::parse(Bytes::copy_from_slice(part.get().as_bytes()))
            .is_ok_and(|part| part.is_stream() || evades_policy(client, &part))
    };
    batch.is_batch() && parts().into_iter().any(evades)
}

/// Whether the caller uses the server's own webhooks.
fn is_for_server(Client { caller, .. }: &Client, request: &Request) -> bool {
    let source = || caller.server.source_of_event(&request.name()?);
    is_of_webhooks(request)
        && source().is_some_and(|(server, name)| {
            let is_gateways =
                server.config.has_change_events && ChangeEvent::named(&name).is_some();
            !is_gateways && webhooks::sender_for(caller, server) == webhooks::Sender::Server
        })
}

async fn answer(webhooks: &Webhooks, client: &Client, call: &Call) -> Result<Answer, Fault> {
    let Some(id) = call.request.id() else {
        return Ok(answer::empty(StatusCode::ACCEPTED));
    };
    match call.request.method() {
        Some(Method::SubscribeEvents) => webhooks::subscribe(webhooks, client, call, id).await,
        Some(Method::UnsubscribeEvents) => {
            webhooks::unsubscribe(webhooks, &client.caller, call, id).await
        }
        // A stream is not a call, and never comes here with an id.
        _ => events::poll(&client.caller, call, id).await,
    }
}
