//! `events/subscribe` and `events/unsubscribe`.

use std::time::Duration;

use http::StatusCode;
use http::header::AUTHORIZATION;
use listenmux_auth::Principal;
use listenmux_call::{Answer, Call, Fault, Refusal, answer, messages};
use listenmux_events::Webhooks;
use listenmux_events::webhooks::{Address, Approval, Subscriber, Wish};
use listenmux_runtime::clock;
use listenmux_wire::events::{EventRequest, Mode, errors};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Id, Method, RpcError, code};

use crate::caller::Caller;
use crate::server::Server;
use crate::step::Client;

const LONGEST_FOR_KEY: Duration = Duration::from_secs(86_400);
/// Only a refresh shows that the provider still knows the user.
const LONGEST_FOR_TOKEN: Duration = Duration::from_secs(3_600);

/// Who sends a caller's webhooks.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Gateway,
    /// It knows the caller, so it keeps the caller's subscriptions apart by itself.
    Server,
    Nobody,
}

/// `server` is the route, or the member that has the event.
pub fn sender_for(caller: &Caller, server: &Server) -> Sender {
    let config = &caller.snapshot.config;
    let credential = caller.server.credential_for(server, &caller.credential);
    let is_forwarded = credential
        .headers()
        .any(|(name, _)| server.config.forwarded.contains(name));
    let is_known = credential.user().is_some() || credential.account().is_some();
    let has_one_user = config.auth.is_none() && config.bind.ip().is_loopback();
    match config.webhooks {
        Some(_) => Sender::Gateway,
        None if is_forwarded || is_known || has_one_user => Sender::Server,
        None => Sender::Nobody,
    }
}

fn address_in<'a>(
    caller: &'a Caller,
    request: &EventRequest,
) -> Result<(Address, &'a Principal), RpcError> {
    let Some(principal) = caller
        .principal
        .as_deref()
        .filter(|_| caller.snapshot.config.webhooks.is_some())
    else {
        return Err(errors::unsupported(
            Mode::Webhook,
            "this gateway sends no webhooks: see its `webhooks` setting",
        ));
    };
    Ok((
        Address::parse(principal.identity(), &caller.server.name, request)?,
        principal,
    ))
}

pub async fn subscribe(
    webhooks: &Webhooks,
    client: &Client,
    call: &Call,
    id: &Id,
) -> Result<Answer, Fault> {
    let (caller, request) = (&client.caller, super::parse(call)?);
    let (address, principal) = address_in(caller, &request).map_err(Refusal::in_band)?;
    let trust = (caller.snapshot.config.webhooks.as_ref())
        .and_then(|allowed| allowed.trust_in(&address.url));
    let not_allowed = || {
        Refusal::in_band(RpcError::invalid_params(
            "params.delivery.url is not allowed: see the gateway's `webhooks` setting",
        ))
    };
    let trust = trust.ok_or_else(not_allowed)?;
    let wish = Wish::parse(address, &request).map_err(Refusal::in_band)?;

    let (target, reader) = super::join(caller, call, &request).await?;
    let subscriber = subscriber_of(client, principal, &request.subscription.name);
    let longest_lifetime = longest_lifetime(principal, &subscriber);
    let result = webhooks
        .subscribe(
            wish,
            Approval {
                subscriber,
                target,
                reader,
                trust,
                longest_lifetime,
            },
        )
        .await?;
    Ok(answer::one(StatusCode::OK, messages::result(id, result)))
}

/// Whether a call has that method, and is for the gateway's own webhooks. No server gets such a call.
pub fn is_for_gateway(caller: &Caller, call: &Call, method: &Method) -> bool {
    call.request.is(method) && call.era == Era::Modern && caller.snapshot.config.webhooks.is_some()
}

/// Ends the subscription that a forbidden `events/subscribe` would have refreshed.
///
/// Its record has the claims of an earlier token, by which it would go on until it expires.
pub async fn end_if_forbidden(
    webhooks: &Webhooks,
    caller: &Caller,
    call: &Call,
) -> Result<(), Fault> {
    let Ok(request) = super::parse(call) else {
        return Ok(());
    };
    let resolved = (caller.server).resolve_event(&request.subscription, caller.rights.as_ref());
    let is_forbidden = resolved.is_err_and(|error| error.code == code::FORBIDDEN);
    match address_in(caller, &request) {
        Ok((address, principal)) if is_forbidden => {
            webhooks.reconsider(&address, principal.remembered()).await
        }
        _ => Ok(()),
    }
}

pub async fn unsubscribe(
    webhooks: &Webhooks,
    caller: &Caller,
    call: &Call,
    id: &Id,
) -> Result<Answer, Fault> {
    let (address, _) = address_in(caller, &super::parse(call)?).map_err(Refusal::in_band)?;
    webhooks.unsubscribe(&address).await?;
    let result = Object::default().with("resultType", "complete");
    Ok(answer::one(StatusCode::OK, messages::result(id, result)))
}

/// It keeps a header only if the event's server is asked with it.
fn subscriber_of(
    Client { caller, head, .. }: &Client,
    principal: &Principal,
    event: &str,
) -> Subscriber {
    let source = caller
        .server
        .source_of_event(event)
        .map(|(server, _)| server);
    let source = source.filter(|server| {
        caller
            .server
            .credential_for(server, &caller.credential)
            .identifies_caller()
    });
    let is_needed = |name| {
        source.is_some_and(|server| {
            server.config.forwarded.contains(name)
                || (server.config.exchanges() && name == AUTHORIZATION)
        })
    };
    let needed = head.headers.iter().filter(|(name, _)| is_needed(*name));
    Subscriber {
        principal: principal.remembered(),
        route: caller.server.name.to_string(),
        is_via_default: caller.is_via_default,
        headers: needed
            .map(|(name, value)| {
                (
                    name.to_string(),
                    String::from_utf8_lossy(value.as_bytes()).into_owned(),
                )
            })
            .collect(),
        wanted_headers: caller.server.headers_wanted_for(event),
        query: caller.credential.query().map(ToString::to_string),
    }
}

/// A subscription that needs its token ends with it.
fn longest_lifetime(principal: &Principal, subscriber: &Subscriber) -> Duration {
    let needs_token = subscriber
        .headers
        .iter()
        .any(|(name, _)| name == AUTHORIZATION.as_str());
    match principal.expires_at() {
        None => LONGEST_FOR_KEY,
        Some(at) if needs_token => Duration::try_from_secs_f64(at - clock::unix_seconds())
            .unwrap_or_default()
            .min(LONGEST_FOR_TOKEN),
        Some(_) => LONGEST_FOR_TOKEN,
    }
}
