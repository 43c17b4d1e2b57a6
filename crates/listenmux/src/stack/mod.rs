//! From a request to its answer: every layer, in order.
//!
//! What a call holds while it waits has left the processor's cache when it goes on, and an `async fn` holds its
//! arguments to its end. So large values are taken apart in plain functions, and rare branches are boxed.

mod answer_body;
mod apps;
mod around;
mod authenticate;
mod authorize;
mod batch;
mod browsers;
mod dispatch;
mod limit;
mod negotiate;
mod parse;
mod record;
mod request_body;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};

use tower::{Service, ServiceBuilder};

use self::around::{around, seal};
pub use self::dispatch::{Destinations, Headerless};
pub use self::request_body::{BodyFeed, Inbound, RequestBody};
use crate::admission::Admission;

use crate::metrics::Metrics;
use crate::reply::Reply;
use crate::snapshot::Current;

type Handler = dyn Fn(Request<Inbound>) -> BoxFuture<'static, Response<Reply>> + Send + Sync;

/// Answers requests, whatever carried them.
#[derive(Clone, Copy)]
pub struct Stack(&'static Handler);

impl Stack {
    /// A request passes the layers from top to bottom. Below `dispatch`, each server has its cache as one more layer.
    pub fn new(
        current: &'static Current,
        admission: &'static Admission,
        destinations: &'static Destinations,
        metrics: &'static Metrics,
    ) -> Self {
        let audit = &metrics.audit;
        let service = ServiceBuilder::new()
            // Outermost, so that a page can also read a refusal.
            .layer(around(move |request, next| {
                browsers::allow_origins(current, request, next)
            }))
            // Every refusal from below becomes a response here.
            .layer(around(move |request, next| {
                record::record(current, metrics, request, next)
            }))
            .layer(around(browsers::guard))
            // A client reads the metadata to learn how to log in, so that comes first.
            .layer(around(move |arrived, next| {
                authenticate::serve_metadata(admission, arrived, next)
            }))
            // Before the body is read, so that a stranger costs no memory.
            .layer(around(move |arrived, next| {
                authenticate::authenticate(admission, audit, arrived, next)
            }))
            .layer(around(parse::parse))
            .layer(around(negotiate::negotiate))
            .layer_fn(seal)
            .layer(around(batch::split_batch))
            .layer(around(apps::prefix_app_tool))
            .layer(around(move |parsed, next| {
                authorize::authorize(audit, parsed, next)
            }))
            .layer(around(dispatch::drop_unplaceable_cancellation))
            // After authorizing, so that what is denied uses up no rate.
            .layer(around(limit::limit))
            .service_fn(move |parsed| dispatch::dispatch(destinations, parsed));
        let handler = move |request| {
            service
                .clone()
                .call(request)
                .map(|Ok(response)| response)
                .boxed()
        };
        Self(Box::leak(Box::new(handler)))
    }

    pub fn handle(self, request: Request<Inbound>) -> BoxFuture<'static, Response<Reply>> {
        self.0(request)
    }
}
