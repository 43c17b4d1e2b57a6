//! The layer that admits calls. A stream is admitted where it is made, since it is shed and not refused.

use listenmux_wire::{Era, Method};

use super::around::Next;
use super::parse::Parsed;
use crate::admission::Allowance;
use crate::reply::Outcome;

pub async fn limit(parsed: Box<Parsed>, mut next: impl Next<Box<Parsed>>) -> Outcome {
    if let Some(allowance) = allowance_of(&parsed) {
        let admitted = parsed.caller.admit_call(allowance).await;
        parsed.record.count_as_call(admitted)?;
    }
    next.call(parsed).await
}

/// `None` for a stream.
fn allowance_of(parsed: &Parsed) -> Option<Allowance> {
    let request = &parsed.request;
    let expects_an_answer =
        request.is_batch() || (request.id().is_some() && request.method().is_some());
    match (parsed.era, request.method()) {
        (Era::Modern, Some(Method::Listen)) => None,
        (Era::Modern, Some(Method::Discover)) => Some(Allowance::Reserved),
        (Era::Modern, _) => Some(Allowance::Calls),
        (Era::Legacy, _) if parsed.head.method == http::Method::GET => None,
        (Era::Legacy, _) if expects_an_answer => Some(Allowance::Calls),
        (Era::Legacy, _) => Some(Allowance::Reserved),
    }
}
