//! From an HTTP request to a call whose client is known and whose body is parsed, and from its outcome to a response.
//!
//! What a call holds while it waits has left the processor's cache when it goes on, and an `async fn` holds its
//! arguments to its end. So large values are boxed or taken apart early, and rare branches are boxed.

mod address;
mod answer_body;
mod authenticate;
mod dispatch;
mod negotiate;
mod oauth;
mod origins;
mod parse;
mod portal;
mod query;
mod request_body;
mod respond;
mod returning;
mod server_webhooks;

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use listenmux_call::{Call, Refusal};
use listenmux_events::Webhooks;
use tower::{Layer, ServiceExt, service_fn};

pub use self::address::owner_of;
pub use self::dispatch::Headerless;
pub use self::origins::check_host;
use self::request_body::Arrived;
pub use self::request_body::{BodyFeed, Inbound, RequestBody};
use crate::admission::Admission;
use crate::bridge::Bridge;
use crate::events::Receiving;
use crate::listen::Listens;
use crate::portal::Portal;
use crate::record::Record;
use crate::reply::{self, Outcome, Reply};
use crate::snapshot::Current;
use crate::step::Client;
use crate::telemetry::Metrics;

/// Answers requests, whatever carried them.
pub struct Front {
    pub current: &'static Current,
    pub admission: &'static Admission,
    pub metrics: &'static Metrics,
    pub listens: Listens,
    pub bridge: Bridge,
    pub receiving: &'static Receiving,
    pub webhooks: &'static Webhooks,
}

impl Front {
    /// CORS is outermost, so that a page can also read a refusal. Its origins can change, so each request is asked.
    pub fn handle(&'static self, request: Request<Inbound>) -> BoxFuture<'static, Response<Reply>> {
        let (head, inbound) = request.into_parts();
        let gets_cors = origins::gets_cors(self.current, &head);
        let request = Request::from_parts(head, inbound);
        if !gets_cors {
            return self.respond(request).boxed();
        }
        let respond = service_fn(|request| self.respond(request).map(Ok::<_, Infallible>));
        let responding = origins::cors().layer(respond).oneshot(request);
        responding.map(|Ok(response)| response).boxed()
    }

    /// Every refusal becomes a response here.
    fn respond(&'static self, request: Request<Inbound>) -> impl Future<Output = Response<Reply>> {
        let (snapshot, (head, mut inbound)) = (self.current.load_full(), request.into_parts());
        let is_within_process = matches!(inbound.body, RequestBody::Whole(_));
        address::look_past_proxies(&snapshot.config, &head, &mut inbound);
        let record = Record::new(&snapshot.config.log, &head, inbound.address);
        let arrived = Box::new(Arrived {
            snapshot,
            head,
            inbound,
            record: record.clone(),
        });
        (self.serve(arrived))
            .map(move |outcome| respond::with(self.metrics, &record, outcome, is_within_process))
    }

    async fn serve(&'static self, arrived: Box<Arrived>) -> Outcome {
        if oauth::is_for_it(&arrived) {
            return Box::pin(oauth::serve(arrived))
                .await
                .map(reply::with_answer);
        }
        if portal::is_for_it(&arrived) {
            return Box::pin(portal::serve(self.portal(), arrived)).await;
        }
        origins::check(&arrived.snapshot.config, &arrived.head)?;
        // A client reads the metadata to learn how to log in, so that comes first.
        if authenticate::asks_for_metadata(&arrived.head) {
            let answer = Box::pin(authenticate::metadata(self.admission, arrived)).await;
            return answer.map(reply::with_answer);
        }
        if server_webhooks::is_one(&arrived.head) {
            let answer = Box::pin(server_webhooks::receive(self.receiving, arrived)).await;
            return answer.map(reply::with_answer);
        }
        if let Some(returning) = returning::Returning::of(&arrived.head) {
            return Box::pin(self.serve_returning(arrived, returning)).await;
        }
        let (answering, fit) = {
            let (client, mut call) = self.understand(arrived).await?;
            let fit = negotiate::Fit::of(&client, &mut call);
            (self.dispatch(client, call), fit)
        };
        fit.apply(answering).await
    }

    fn portal(&'static self) -> Portal {
        Portal {
            admission: self.admission,
            audit: &self.metrics.audit,
            listens: &self.listens,
            webhooks: self.webhooks,
        }
    }

    /// The body is read after the credential is checked, so that a stranger costs no memory.
    async fn understand(&self, mut arrived: Box<Arrived>) -> Result<(Client, Call), Refusal> {
        let audit = &self.metrics.audit;
        let caller = authenticate::caller(self.admission, audit, &mut arrived).await?;
        let (request, era) = parse::body(&caller, audit, &mut arrived).await?;
        let Arrived { head, record, .. } = *arrived;
        let call = caller.outgoing(&head, request, era);
        let head = Arc::new(head);
        Ok((
            Client {
                caller,
                head,
                record,
            },
            call,
        ))
    }
}
