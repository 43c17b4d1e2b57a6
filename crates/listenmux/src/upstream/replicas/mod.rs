//! One server with several endpoints. Calls are balanced across those that are up.

mod endpoints;
mod listen;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use listenmux_wire::{Era, header};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::endpoints::MAX_ENDPOINTS;
use self::endpoints::{Endpoint, Endpoints};
use super::{Answer, Call, Upstream};
use crate::config::ServerConfig;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::server::Credential;

pub struct Replicas {
    endpoints: Arc<Endpoints>,
    turn: AtomicUsize,
    _stop: DropGuard,
}

impl Replicas {
    pub fn start(gateway: &'static Gateway, name: &str, config: &ServerConfig) -> anyhow::Result<Self> {
        let (endpoints, stop) = (Arc::new(Endpoints::new(gateway, name, config)?), CancellationToken::new());
        gateway.control.spawn(stop.clone().run_until_cancelled_owned(endpoints.clone().maintain()));
        Ok(Self { endpoints, turn: AtomicUsize::new(0), _stop: stop.drop_guard() })
    }

    /// Every endpoint, in the order to try them. Those that are down come last, in case they are back.
    async fn candidates(&self, place: Option<&[u8]>) -> Result<Vec<Arc<Endpoint>>, Refusal> {
        let set = self.endpoints.current().await?;
        let (mut up, down): (Vec<_>, Vec<_>) = place
            .map_or_else(|| set.all.clone(), |place| set.ranked_for(place))
            .into_iter()
            .partition(|endpoint| endpoint.is_up());
        if place.is_none() && !up.is_empty() {
            let first = self.turn.fetch_add(1, Relaxed) % up.len();
            up.rotate_left(first);
        }
        up.extend(down);
        Ok(up)
    }

    async fn send(&self, call: Call) -> Answer {
        let method = header::text(&call.headers, &header::METHOD).unwrap_or_default();
        if call.era == Era::Modern && method == "subscriptions/listen" && listen::can_merge(&call) {
            return listen::open(self.endpoints.clone(), call).await;
        }
        let place = match call.era {
            Era::Modern => call
                .headers
                .get(header::NAME)
                .filter(|_| method.starts_with("tasks/"))
                .map(|task| task.as_bytes().to_vec()),
            // A session lives on one replica, and all that is known of it beforehand is its credential.
            Era::Legacy => {
                Some(Credential::in_call(&call).headers().flat_map(|(_, value)| value.as_bytes().to_vec()).collect())
            }
        };
        let mut answer = Err(self.endpoints.none());
        for endpoint in self.candidates(place.as_deref()).await? {
            answer = endpoint.upstream.call(call.clone()).await;
            match &answer {
                // Only a call that never left may go elsewhere.
                Err(refusal) if refusal.is_unsent => self.endpoints.mark_down(&endpoint),
                _ => break,
            }
        }
        answer
    }
}

impl Upstream for Replicas {
    fn call(&self, call: Call) -> BoxFuture<'_, Answer> {
        Box::pin(self.send(call))
    }

    fn metadata(&self) -> BoxFuture<'_, Answer> {
        Box::pin(async {
            self.candidates(None).await?.first().ok_or_else(|| self.endpoints.none())?.upstream.metadata().await
        })
    }

    fn is_legacy_over_http<'a>(&'a self, credential: &'a Credential) -> BoxFuture<'a, Result<bool, Refusal>> {
        Box::pin(async {
            let mut answer = Err(self.endpoints.none());
            for endpoint in self.candidates(None).await? {
                answer = endpoint.upstream.is_legacy_over_http(credential).await;
                if !answer.as_ref().is_err_and(|refusal| refusal.is_unsent) {
                    break;
                }
            }
            answer
        })
    }

    fn forget_era(&self) {
        self.endpoints.known().iter().for_each(|endpoint| endpoint.upstream.forget_era());
    }

    fn endpoints(&self) -> Option<(usize, usize)> {
        let known = self.endpoints.known();
        Some((known.iter().filter(|endpoint| endpoint.is_up()).count(), known.len()))
    }
}
