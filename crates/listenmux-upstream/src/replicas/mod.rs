//! One server with several endpoints. Calls are balanced across those that are up, and listens go to all.

mod endpoint;
mod endpoints;
mod listen;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::future::join_all;
use listenmux_config::HttpBackend;
use listenmux_core::budget::Account;
use listenmux_wire::{Era, Method, header};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::endpoint::Endpoint;
use self::endpoints::Endpoints;
use self::listen::EveryEndpoint;
use crate::answer::Answer;
use crate::call::Call;
use crate::cause::{Cause, Trouble};
use crate::credential::Credential;
use crate::fault::Fault;
use crate::health::{EndpointHealth, Finding};
use crate::http_client::BadOrigin;
use crate::merged;
use crate::seams::{Ask, Calls, Context, Listen, Source, Upstream};

pub(crate) struct Replicas {
    endpoints: Arc<Endpoints>,
    turn: AtomicUsize,
    _stop: DropGuard,
}

impl Replicas {
    pub(crate) fn start(context: &Context, backend: &HttpBackend) -> Result<Self, BadOrigin> {
        let endpoints = Arc::new(Endpoints::new(context, backend)?);
        let stop = CancellationToken::new();
        context.tasks.control.spawn(
            stop.clone()
                .run_until_cancelled_owned(endpoints.clone().maintain()),
        );
        Ok(Self {
            endpoints,
            turn: AtomicUsize::new(0),
            _stop: stop.drop_guard(),
        })
    }

    /// Every endpoint, in the order to try them. Those that are down come last, in case they are back.
    async fn candidates(&self, affinity: Option<&[u8]>) -> Result<Vec<Arc<Endpoint>>, Fault> {
        let set = self.endpoints.current().await?;
        let ranked = match affinity {
            Some(affinity) => set.ranked_for(affinity),
            None => set.all.clone(),
        };
        let (mut up, down): (Vec<_>, Vec<_>) =
            ranked.into_iter().partition(|endpoint| endpoint.is_up());
        if affinity.is_none() && !up.is_empty() {
            let first = self.turn.fetch_add(1, Relaxed) % up.len();
            up.rotate_left(first);
        }
        up.extend(down);
        Ok(up)
    }

    /// The server is up while one endpoint is.
    async fn examine_all(&self) -> Finding {
        let endpoints = self.candidates(None).await.unwrap_or_default();
        let findings = join_all(endpoints.iter().map(|endpoint| endpoint.examine())).await;
        let best = findings.into_iter().reduce(Result::or);
        best.unwrap_or_else(|| Err(Trouble::new(Cause::Dns, "")))
    }

    /// A client's own listen comes this way too. What the gateway does not understand it cannot merge.
    async fn send(&self, call: Call) -> Result<Answer, Fault> {
        for endpoint in self.candidates(affinity(&call).as_deref()).await? {
            match endpoint.server.call(call.clone()).await {
                // Only a call that never left may go elsewhere.
                Err(fault) if !fault.was_sent => endpoint.lost_contact(),
                outcome => return outcome,
            }
        }
        Err(self.endpoints.none())
    }
}

/// What must always lead to the same endpoint.
fn affinity(call: &Call) -> Option<Vec<u8>> {
    // A session lives on one replica, and all that is known of it beforehand is its credential.
    if call.era == Era::Legacy {
        return Some(call.credential.to_bytes());
    }
    // An isolated client's modern calls go to one legacy session too.
    if let Some(client) = call.credential.client() {
        return Some(client.key.to_be_bytes().into());
    }
    let is_about_task = call.request.method().is_some_and(Method::is_about_task);
    let task = call.headers.get(header::NAME).filter(|_| is_about_task)?;
    Some(task.as_bytes().to_vec())
}

impl Calls for Replicas {
    fn account(&self) -> Option<&Account> {
        Some(&self.endpoints.context.account)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(
            self.send(call)
                .inspect(|outcome| self.endpoints.context.health.observe(outcome)),
        )
    }
}

impl Source for Replicas {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(async {
            self.endpoints.current().await?;
            let health = &self.endpoints.context.health;
            let outcome =
                merged::listen(EveryEndpoint::new(&self.endpoints, ask.filter.clone()), ask).await;
            outcome
                .inspect(|_| health.heard())
                .inspect_err(|fault| health.failed(fault))
        })
    }
}

impl Upstream for Replicas {
    fn metadata(&self) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async {
            let candidates = self.candidates(None).await?;
            candidates
                .first()
                .ok_or_else(|| self.endpoints.none())?
                .server
                .metadata()
                .await
        })
    }

    fn is_legacy_over_http<'a>(
        &'a self,
        credential: &'a Credential,
    ) -> BoxFuture<'a, Result<bool, Fault>> {
        Box::pin(async {
            for endpoint in self.candidates(None).await? {
                match endpoint.server.is_legacy_over_http(credential).await {
                    Err(fault) if !fault.was_sent => endpoint.lost_contact(),
                    outcome => return outcome,
                }
            }
            Err(self.endpoints.none())
        })
    }

    fn forget_era(&self) {
        for endpoint in self.endpoints.known() {
            endpoint.server.forget_era();
        }
    }

    fn endpoints(&self) -> Option<Vec<EndpointHealth>> {
        let known = self.endpoints.known();
        Some(known.iter().map(|endpoint| endpoint.describe()).collect())
    }

    fn examine(&self) -> Option<BoxFuture<'_, Finding>> {
        Some(Box::pin(self.examine_all()))
    }
}
