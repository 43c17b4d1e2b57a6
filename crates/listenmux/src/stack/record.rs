//! The layer that notes each request, and turns refusals into responses.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use http::request::Parts;
use http::{Request, Response};
use listenmux_core::budget::Account;
use listenmux_upstream::Refusal;

use super::around::Next;
use super::{Inbound, RequestBody, answer_body};
use crate::metrics::Metrics;
use crate::reply::{self, Outcome, Reply};
use crate::snapshot::{Current, Snapshot};
use crate::telemetry::Record;

/// A request of which only the head is known. It is boxed, since every layer would otherwise keep a copy.
pub struct Arrived {
    pub snapshot: Arc<Snapshot>,
    pub head: Parts,
    pub body: RequestBody,
    /// The account of the client's address.
    pub from: Account,
    pub address: IpAddr,
    pub record: Record,
}

pub fn record<N: Next<Box<Arrived>>>(
    current: &Current,
    metrics: &'static Metrics,
    request: Request<Inbound>,
    mut next: N,
) -> impl Future<Output = Result<Response<Reply>, Infallible>> + use<N> {
    let snapshot = current.load_full();
    let (
        head,
        Inbound {
            body,
            from,
            address,
        },
    ) = request.into_parts();
    let is_within_process = matches!(body, RequestBody::Whole(_));
    let record = Record::new(&snapshot.config.log, &head);
    let arrived = Box::new(Arrived {
        snapshot,
        head,
        body,
        from,
        address,
        record: record.clone(),
    });
    next.call(arrived)
        .map(move |outcome| Ok(respond(metrics, &record, outcome, is_within_process)))
}

fn respond(
    metrics: &Metrics,
    record: &Record,
    outcome: Outcome,
    is_within_process: bool,
) -> Response<Reply> {
    let refuse = |refusal: Refusal| {
        metrics.refused(refusal.status);
        reply::with_answer(refusal.into_answer(record.id().as_ref()))
    };
    let (mut head, reply) = outcome.unwrap_or_else(refuse).into_parts();
    // A request is in flight, and charged for, until the end of its answer.
    let reply = match (reply, record.answered(head.status)) {
        (Reply::Content(content), _) if is_within_process => {
            Ok(Reply::Content(content.holding(record.clone())))
        }
        (Reply::Content(content), Some(payer)) => {
            answer_body::charged(&mut head, content, payer, record.clone()).map(Reply::Content)
        }
        (reply, _) => Ok(reply),
    };
    match reply {
        Ok(reply) => Response::from_parts(head, reply),
        Err(refusal) => {
            record.answered(refusal.status);
            refuse(refusal)
        }
    }
}
