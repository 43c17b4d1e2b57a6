//! The step that counts the calls of each tool, and notes how a server answers all other requests.

use std::sync::Arc;

use listenmux_call::visit::{Outcome, Visitor};
use listenmux_core::listen::{Blame, Failure};
use listenmux_wire::json::Object;
use listenmux_wire::{Method, code};

use crate::step::{Answering, Next, RoutedCall};
use crate::telemetry::MethodLabel;
use crate::telemetry::server_metrics::ServerMetrics;

/// The codes that servers give when a handler throws: the specification's, JSON-RPC's first for a server, and Python's legacy SDK's.
const CODES_OF_FAILURE: [i64; 3] = [code::INTERNAL_ERROR, -32000, 0];
const LISTS_READ_A_SECOND: usize = 10;

/// To the client, an HTTP error and the gateway's own refusal are errors of the request too.
///
/// A group's call comes by again on its way to a member, and is counted only then.
pub fn count(routed: Box<RoutedCall>, next: Next) -> Answering {
    let (server, request) = (&routed.server, &routed.call.request);
    if !request.is(&Method::CallTool) {
        return note_answer(routed, next);
    }
    let name = request.name().unwrap_or_default();
    if (server.naming.as_ref()).is_some_and(|naming| naming.owner_of_tool(&name).is_some()) {
        return next.run(routed);
    }
    let tool_call = server.tool_metrics.begin(&name, &server.catalog.tools);
    let answering = match server.tool_metrics.is_other(&tool_call) {
        // Its errors may be a client's invention, but a failure of the server is not.
        true => note_answer(routed, next),
        false => next.run(routed),
    };
    Box::pin(async move {
        let mut outcome = answering.await;
        if outcome
            .as_mut()
            .is_ok_and(|answered| answered.head().status().is_success())
        {
            return Ok(outcome?.with(Visitor::of_outcome(|outcome| tool_call.end(outcome))));
        }
        tool_call.end(Outcome::RpcError);
        outcome
    })
}

/// A server may answer its probe, and fail at everything that clients ask.
fn note_answer(routed: Box<RoutedCall>, next: Next) -> Answering {
    let request = &routed.call.request;
    if routed.server.naming.is_some() || request.id().is_none() || request.is(&Method::Listen) {
        return next.run(routed);
    }
    let (metrics, method) = (
        routed.server.metrics.clone(),
        MethodLabel::of(request.method()),
    );
    let is_list = matches!(request.method(), Some(Method::List(_)));
    let answering = next.run(routed);
    Box::pin(async move {
        let mut outcome = answering.await;
        // The errors of other methods may come from a client's arguments.
        if is_list
            && outcome
                .as_mut()
                .is_ok_and(|answered| answered.head().status().is_success())
        {
            return Ok(outcome?.with(note_list(metrics, method)));
        }
        let has_failed = match &mut outcome {
            Ok(answered) => answered.head().status().is_server_error(),
            Err(fault) => fault.blame == Blame::Endpoint && fault.failure != Failure::Unwilling,
        };
        metrics.answered(method, has_failed);
        outcome
    })
}

/// Only the whole reply has an error's code, and reading that costs a copy. An error that is not read counts neither way.
fn note_list(metrics: Arc<ServerMetrics>, method: MethodLabel) -> Visitor {
    if metrics.lists_read.add(()) <= LISTS_READ_A_SECOND {
        return Visitor::of_reply(move |reply| metrics.answered(method, tells_of_failure(reply)));
    }
    Visitor::of_outcome(move |outcome| {
        if outcome != Outcome::RpcError {
            metrics.answered(method, false);
        }
    })
}

/// A list that the server does not have, or a cursor that it does not know, is no failure.
fn tells_of_failure(reply: &Object) -> bool {
    let code = reply.object("error").get::<i64>("code");
    code.is_some_and(|code| CODES_OF_FAILURE.contains(&code))
}
