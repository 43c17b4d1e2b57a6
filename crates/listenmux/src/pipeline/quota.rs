//! The step that admits calls. A stream is admitted where it is made, since it is shed and not refused.

use http::StatusCode;
use listenmux_call::{Call, Refusal};
use listenmux_core::budget::Counted;
use listenmux_core::turns::CROWD_OF_CALLS;
use listenmux_runtime::turns;
use listenmux_wire::{Era, Method};

use crate::admission::Allowance;
use crate::server::Server;
use crate::step::{Answering, Next, RoutedCall};
use crate::telemetry::turned_away::{Asked, Asker, Why};

pub fn admit(routed: Box<RoutedCall>, next: Next) -> Answering {
    Box::pin(async move {
        let (client, allowance) = match (&routed.client, allowance_of(&routed.call)) {
            (Some(client), Some(allowance)) => (client, allowance),
            // The group has admitted it under every wider limit, and has counted a list once for all its pages.
            (None, _) if routed.call.touches_state() => {
                routed.server.count_request().await?;
                return next.run(routed).await;
            }
            _ => return next.run(routed).await,
        };
        let (server, mut asker) = (routed.server.clone(), client.caller.asker());
        let admitted = client.caller.admit_call(allowance).await;
        if let Err(refusal) = client.record.count_as_call(admitted) {
            asker.client = client.name(&routed.call);
            note_limit(&server, &asker, Some(&refusal));
            return Err(refusal.into());
        }
        if client.caller.tenant.account.count(Counted::Calls) > CROWD_OF_CALLS {
            turns::take().await;
        }
        // A member's rate and the server's own are met further down.
        let mut outcome = next.run(routed).await;
        let (status, refusal) = match &mut outcome {
            Ok(answered) => (answered.head().status(), None),
            Err(fault) => (fault.refusal.status, Some(&fault.refusal)),
        };
        if status == StatusCode::TOO_MANY_REQUESTS {
            note_limit(&server, &asker, refusal);
        }
        outcome
    })
}

/// Each of the gateway's own refusals names its limit after the word "over", or else is about descriptors.
fn note_limit(server: &Server, asker: &Asker, refusal: Option<&Refusal>) {
    let own = refusal.filter(|refusal| refusal.is_gateways());
    let named = own.and_then(|own| own.error.message.split_once(": over "));
    let is_rate = refusal.is_none_or(|it| it.status == StatusCode::TOO_MANY_REQUESTS);
    let (reason, unnamed) = match is_rate {
        true => ("rate_limited", "a limit at the server itself"),
        false => ("overloaded", "the limit on file descriptors"),
    };
    let limit = Some(named.map_or(unnamed, |(_, limit)| limit));
    let why = Why {
        limit,
        ..reason.into()
    };
    server.turned_away.note(asker, Asked::Call, None, why);
}

/// `None` for a stream.
fn allowance_of(call: &Call) -> Option<Allowance> {
    let request = &call.request;
    let expects_an_answer =
        request.is_batch() || (request.id().is_some() && request.method().is_some());
    match (call.era, request.method()) {
        (Era::Modern, Some(Method::Listen)) => None,
        (Era::Modern, Some(Method::Discover)) => Some(Allowance::Reserved),
        (Era::Modern, _) => Some(Allowance::Calls),
        (Era::Legacy, _) if call.verb == http::Method::GET => None,
        (Era::Legacy, _) if expects_an_answer && request.is_stream() => None,
        (Era::Legacy, _) if expects_an_answer => Some(Allowance::Calls),
        (Era::Legacy, _) => Some(Allowance::Reserved),
    }
}
