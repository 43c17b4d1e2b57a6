//! Which endpoints a server has.
//!
//! The set is replaced whole, and an endpoint that stays keeps its connections, sessions and listens. An address that has
//! left DNS or its Service is sent nothing more.

mod dns;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::Uri;
use indexmap::IndexSet;
use listenmux_call::home::ReplicaId;
use listenmux_call::{Cause, Fault, Trouble};
use listenmux_config::{HttpBackend, Location};
use listenmux_http::client::BadOrigin;
use pingora_ketama::{Bucket, Continuum};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::info;

use super::endpoint::{Endpoint, place_of};
use crate::upstream::Context;

const CHECK_EVERY: Duration = Duration::from_millis(500);
/// How many points each endpoint has on the ring.
const RING_POINTS: usize = 160;

pub(super) struct Set {
    pub(super) all: Vec<Arc<Endpoint>>,
    ring: Continuum,
}

impl Set {
    fn new(all: Vec<Arc<Endpoint>>) -> Arc<Self> {
        let buckets: Vec<_> = all
            .iter()
            .map(|endpoint| Bucket::new(endpoint.place, 1))
            .collect();
        Arc::new(Self {
            all,
            ring: Continuum::new(&buckets),
        })
    }

    /// The endpoints in the ring's order from `key` on, so that losing one moves only what it had.
    pub(super) fn ranked_for(&self, key: &[u8]) -> Vec<Arc<Endpoint>> {
        let mut places = IndexSet::new();
        // The ring is endless, so one lap is the most.
        for place in self.ring.node_iter(key).take(self.all.len() * RING_POINTS) {
            if places.insert(*place) && places.len() == self.all.len() {
                break;
            }
        }
        let at = |place| {
            self.all
                .iter()
                .find(|endpoint| endpoint.place == place)
                .cloned()
        };
        places.into_iter().filter_map(at).collect()
    }
}

pub(super) struct Endpoints {
    pub(super) context: Context,
    backend: HttpBackend,
    /// `None` until the name has been looked up once. Receivers also hear when an endpoint can be reached again.
    pub(super) set: watch::Sender<Option<Arc<Set>>>,
}

impl Endpoints {
    pub(super) fn new(context: &Context, backend: &HttpBackend) -> Result<Self, BadOrigin> {
        let set = match &backend.location {
            Location::Resolved { .. } | Location::Discovered { .. } => None,
            listed => {
                let all = listed
                    .urls()
                    .iter()
                    .map(|url| Endpoint::new(context, backend, url, None));
                Some(Set::new(all.collect::<Result<_, _>>()?))
            }
        };
        Ok(Self {
            context: context.clone(),
            backend: backend.clone(),
            set: watch::Sender::new(set),
        })
    }

    /// Whether the endpoints come and go without a reload.
    pub(super) fn can_change(&self) -> bool {
        matches!(
            self.backend.location,
            Location::Resolved { .. } | Location::Discovered { .. }
        )
    }

    /// What is wrong while there is no endpoint at all.
    pub(super) fn trouble_if_empty(&self) -> Trouble {
        match self.backend.location {
            Location::Discovered { .. } => Trouble::new(Cause::NoReadyPod, ""),
            _ => Trouble::new(Cause::Dns, ""),
        }
    }

    pub(super) fn none(&self) -> Fault {
        let trouble = self.trouble_if_empty();
        let (cause, words) = match trouble.cause {
            Cause::NoReadyPod if self.known().is_empty() => (trouble.cause, trouble.words),
            _ => (Cause::Unreachable, "no endpoint takes a connection".into()),
        };
        let message = format!("server {} is unreachable: {words}", self.context.name);
        Fault {
            was_sent: false,
            cause: Some(cause),
            ..Fault::unreachable(message)
        }
    }

    pub(super) fn known(&self) -> Vec<Arc<Endpoint>> {
        self.set
            .borrow()
            .as_ref()
            .map(|set| set.all.clone())
            .unwrap_or_default()
    }

    /// Waits for the first lookup.
    pub(super) async fn current(&self) -> Result<Arc<Set>, Fault> {
        let set = self
            .set
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|set| set.clone());
        set.filter(|set| !set.all.is_empty())
            .ok_or_else(|| self.none())
    }

    /// Resolves when that replica is no longer one of them, or `has_moved_on` holds after some change.
    pub(super) fn departure_of<F: Fn() -> bool>(
        &self,
        replica: ReplicaId,
        has_moved_on: F,
    ) -> impl Future<Output = ()> + use<F> {
        let mut changes = self.set.subscribe();
        let has_left = move |set: &Option<Arc<Set>>| {
            let mut endpoints = set.iter().flat_map(|set| &set.all);
            endpoints.all(|one| one.replica != replica) || has_moved_on()
        };
        async move { drop(changes.wait_for(has_left).await) }
    }

    /// A URL that stays keeps its endpoint.
    pub(super) fn relist(&self, urls: &[Uri]) {
        let known = self.known();
        let keep_or_make = |url| match known.iter().find(|one| one.place == place_of(url)) {
            Some(endpoint) => Some(endpoint.clone()),
            None => Endpoint::new(&self.context, &self.backend, url, None).ok(),
        };
        if !urls
            .iter()
            .map(place_of)
            .eq(known.iter().map(|one| one.place))
        {
            let all = urls.iter().filter_map(keep_or_make).collect();
            self.set.send_replace(Some(Set::new(all)));
        }
    }

    pub(super) async fn maintain(self: Arc<Self>) {
        tokio::join!(
            self.keep_probing(),
            self.keep_resolving(),
            self.follow_pods()
        );
    }

    async fn keep_probing(&self) {
        loop {
            sleep(CHECK_EVERY).await;
            let known = self.known();
            let probes: Vec<_> = known
                .iter()
                .map(|endpoint| endpoint.probe_if_due())
                .collect();
            if join_all(probes).await.contains(&true) {
                self.set.send_modify(|_| {});
            }
        }
    }

    async fn keep_resolving(&self) {
        let Location::Resolved { url, every } = &self.backend.location else {
            return;
        };
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let adopt = |addresses| self.adopt(url, addresses);
        dns::follow(&self.context.name, *every, || dns::look_up(host), adopt).await;
    }

    async fn follow_pods(&self) {
        let Location::Discovered { url, pods } = &self.backend.location else {
            return;
        };
        let mut pods = pods.0.subscribe();
        loop {
            let addresses = pods.borrow_and_update().clone();
            self.adopt(url, addresses);
            if pods.changed().await.is_err() {
                return;
            }
        }
    }

    /// An address that stays keeps its endpoint, and so its listens.
    fn adopt(&self, url: &Uri, addresses: Vec<SocketAddr>) {
        let (server, known) = (&*self.context.name, self.known());
        let is_first = self.set.borrow().is_none();
        let known_addresses = known.iter().map(|endpoint| endpoint.place);
        if !is_first && addresses.iter().copied().eq(known_addresses) {
            return;
        }
        info!(
            server,
            endpoints = addresses.len(),
            "the server's endpoints changed"
        );
        for left in known
            .iter()
            .filter(|endpoint| !addresses.contains(&endpoint.place))
        {
            left.server.cut_off();
        }
        let keep_or_make = |address| match known.iter().find(|endpoint| endpoint.place == address) {
            Some(endpoint) => Some(endpoint.clone()),
            None => Endpoint::new(&self.context, &self.backend, url, Some(address)).ok(),
        };
        self.set.send_replace(Some(Set::new(
            addresses.into_iter().filter_map(keep_or_make).collect(),
        )));
    }
}
