//! The layer that notes each request, and turns refusals into responses.

use std::convert::Infallible;
use std::sync::Arc;

use http::request::Parts;
use http::{Request, Response};

use super::RequestBody;
use super::around::Next;
use crate::metrics::Metrics;
use crate::reply::{self, Reply};
use crate::snapshot::{Current, Snapshot};
use crate::telemetry::Record;

/// A request of which only the head is known. It is boxed, since every layer would otherwise keep a copy.
pub struct Arrived {
    pub snapshot: Arc<Snapshot>,
    pub head: Parts,
    pub body: RequestBody,
    pub record: Record,
}

pub async fn record(
    current: &Current,
    metrics: &Metrics,
    request: Request<RequestBody>,
    mut next: impl Next<Box<Arrived>>,
) -> Result<Response<Reply>, Infallible> {
    let snapshot = current.load_full();
    let (head, body) = request.into_parts();
    let record = Record::new(*snapshot.config.log.access, &head);
    let arrived = Box::new(Arrived {
        snapshot,
        head,
        body,
        record: record.clone(),
    });
    let response = next.call(arrived).await.unwrap_or_else(|refusal| {
        metrics.refused(refusal.status);
        reply::with_answer(refusal.into_answer(record.id().as_ref()))
    });
    let is_call = record.answered(response.status());
    Ok(response.map(|reply| match reply {
        // A call is in flight until the end of its answer.
        Reply::Content(content) if is_call => Reply::Content(content.holding(record)),
        reply => reply,
    }))
}
