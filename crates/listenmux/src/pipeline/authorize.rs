//! The step that applies access rules to a request's body.

use listenmux_auth::{Audit, Denial, metadata, target};
use listenmux_call::{Call, Refusal};
use listenmux_config::Search;
use listenmux_wire::events::errors;
use listenmux_wire::{Era, Method};

use super::audit::{note_denial, refuse_if_ambiguous};
use super::links::reached_only_for_linking;
use crate::bridge;
use crate::events::webhooks;
use crate::step::{Answering, Client, Next, RoutedCall, finish};

pub fn judge(audit: &Audit, routed: Box<RoutedCall>, next: Next) -> Answering {
    match (routed.client.as_ref()).map_or(Ok(()), |client| check(audit, client, &routed.call)) {
        Ok(()) => next.run(routed),
        Err(refusal) => finish(Err(refusal)),
    }
}

/// The answer is the same whether or not what the request names exists.
pub fn check(audit: &Audit, client: &Client, call: &Call) -> Result<(), Refusal> {
    let Client { caller, head, .. } = client;
    let is_post = call.verb == http::Method::POST;
    let Some(rights) = caller
        .rights
        .as_ref()
        .filter(|rights| is_post || rights.is_banned())
        // Whoever has lost a right must still be able to stop their own webhooks.
        .filter(|_| !webhooks::is_for_gateway(caller, call, &Method::UnsubscribeEvents))
    else {
        return Ok(());
    };
    let (request, principal) = (&call.request, caller.principal.as_deref());
    let forbidden = |needed_scope| match needed_scope {
        None if call.era == Era::Modern && request.is_about_event() => {
            Refusal::in_band(errors::revoked())
        }
        _ => metadata::forbidden(&caller.snapshot.config, head, needed_scope),
    };
    let deny = |needed_scope| {
        let target = target(request);
        let rule = rights.denying(target.as_ref().map(|(list, name)| (*list, name.as_str())));
        let key = rule.as_ref().and_then(|rule| rule.key.0.as_deref());
        let mut refusal = forbidden(needed_scope);
        if let Some(reason) = rule.as_ref().and_then(|rule| rule.reason.as_ref()) {
            refusal.error.message += &format!(": {reason}");
        }
        note_denial(
            audit,
            client,
            request,
            (Denial::Forbidden, &refusal.error.message),
            key,
        );
        refusal
    };
    if rights.is_banned() {
        return Err(deny(None));
    }
    refuse_if_ambiguous(audit, client, request)?;
    // A search finds only what the rules allow.
    let is_search = caller.server.is_own_tool(request, Search::SEARCH_TOOLS);
    if is_search
        || rights.allows_request(request)
        || reached_only_for_linking(caller, request).is_some()
    {
        return Ok(());
    }
    let known = caller.server.rules.as_ref().zip(principal);
    let needed_scope =
        known.and_then(|(rules, principal)| rules.scope_needed_for(principal, request));
    let mut refusal = deny(needed_scope.as_deref());
    // A 403 ends some clients' sessions, so they get one only where logging in again would help.
    let is_bridged = call.era == Era::Legacy && bridge::has_session(caller, &call.headers);
    if needed_scope.is_none() && request.id().is_some() && is_bridged {
        refusal.status = http::StatusCode::OK;
    }
    Err(refusal)
}
