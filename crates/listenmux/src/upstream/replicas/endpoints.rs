//! Which endpoints a server has, and which of them are up.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::join_all;
use http::{HeaderMap, Uri};
use listenmux_core::Retry;
use listenmux_wire::json::Object;
use parking_lot::Mutex;
use pingora_ketama::{Bucket, Continuum};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::config::ServerConfig;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::upstream::{self, Upstream, rpc};

pub const MAX_ENDPOINTS: usize = 256;
const CHECK_EVERY: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);
/// An endpoint that goes down again sooner than this is let back more slowly each time.
const STEADY: Duration = Duration::from_secs(5);

pub(super) struct Endpoint {
    /// Its place on the hash ring, the same in every gateway replica.
    place: SocketAddr,
    /// For the log. A URL's path and query may hold a secret.
    label: String,
    pub(super) upstream: Arc<dyn Upstream>,
    is_up: AtomicBool,
    recovery: Mutex<Recovery>,
}

struct Recovery {
    up_since: Instant,
    probe_at: Instant,
    retry: Retry,
}

impl Endpoint {
    pub(super) fn is_up(&self) -> bool {
        self.is_up.load(SeqCst)
    }
}

pub(super) struct Set {
    pub(super) all: Vec<Arc<Endpoint>>,
    ring: Continuum,
}

impl Set {
    fn new(all: Vec<Arc<Endpoint>>) -> Arc<Self> {
        let ring = Continuum::new(&all.iter().map(|endpoint| Bucket::new(endpoint.place, 1)).collect::<Vec<_>>());
        Arc::new(Self { all, ring })
    }

    /// The endpoints in the ring's order from `key` on, so that losing one moves only what it had.
    pub(super) fn ranked_for(&self, key: &[u8]) -> Vec<Arc<Endpoint>> {
        let mut places = indexmap::IndexSet::new();
        // The ring is endless, and each endpoint has 160 points on it.
        for place in self.ring.node_iter(key).take(self.all.len() * 160) {
            if places.insert(*place) && places.len() == self.all.len() {
                break;
            }
        }
        places.iter().filter_map(|place| self.all.iter().find(|endpoint| endpoint.place == *place).cloned()).collect()
    }
}

pub(super) struct Endpoints {
    pub(super) gateway: &'static Gateway,
    pub(super) name: String,
    config: ServerConfig,
    /// `None` until the name has been looked up once. Receivers also hear when an endpoint goes up or down.
    pub(super) set: watch::Sender<Option<Arc<Set>>>,
}

impl Endpoints {
    pub(super) fn new(gateway: &'static Gateway, name: &str, config: &ServerConfig) -> anyhow::Result<Self> {
        let endpoints = Self { gateway, name: name.to_owned(), config: config.clone(), set: watch::Sender::new(None) };
        if config.resolve.is_none() {
            let listed =
                config.endpoints.iter().map(|url| endpoints.endpoint(url, None)).collect::<anyhow::Result<_>>()?;
            endpoints.set.send_replace(Some(Set::new(listed)));
        }
        Ok(endpoints)
    }

    fn endpoint(&self, url: &Uri, address: Option<IpAddr>) -> anyhow::Result<Arc<Endpoint>> {
        // The ring takes only socket addresses, so a URL is hashed into one.
        let hashed = || {
            Ipv6Addr::from(
                <[u8; 16]>::try_from(&digest(&SHA256, url.to_string().as_bytes()).as_ref()[..16]).unwrap_or_default(),
            )
        };
        let now = Instant::now();
        Ok(Arc::new(Endpoint {
            place: SocketAddr::new(address.unwrap_or_else(|| hashed().into()), 0),
            label: address.map_or_else(
                || url.authority().map(ToString::to_string).unwrap_or_default(),
                |address| address.to_string(),
            ),
            upstream: upstream::over_http(self.gateway, &self.name, &self.config, url, address)?,
            is_up: AtomicBool::new(true),
            recovery: Recovery {
                up_since: now,
                probe_at: now,
                retry: Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..)),
            }
            .into(),
        }))
    }

    pub(super) fn none(&self) -> Refusal {
        Refusal::bad_gateway(format!("server {} has no endpoint that can be reached", self.name))
    }

    pub(super) fn known(&self) -> Vec<Arc<Endpoint>> {
        self.set.borrow().as_ref().map(|set| set.all.clone()).unwrap_or_default()
    }

    pub(super) async fn current(&self) -> Result<Arc<Set>, Refusal> {
        let set = self.set.subscribe().wait_for(Option::is_some).await.ok().and_then(|set| set.clone());
        set.filter(|set| !set.all.is_empty()).ok_or_else(|| self.none())
    }

    pub(super) fn mark_down(&self, endpoint: &Endpoint) {
        if endpoint.is_up.swap(false, SeqCst) {
            let mut recovery = endpoint.recovery.lock();
            if recovery.up_since.elapsed() >= STEADY {
                recovery.retry = Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..));
            }
            recovery.probe_at = Instant::now() + recovery.retry.next_delay();
            warn!(server = self.name, endpoint = endpoint.label, "an endpoint is down");
            self.set.send_modify(|_| {});
        }
    }

    pub(super) fn mark_up(&self, endpoint: &Endpoint) {
        if !endpoint.is_up.swap(true, SeqCst) {
            endpoint.recovery.lock().up_since = Instant::now();
            info!(server = self.name, endpoint = endpoint.label, "an endpoint is up again");
            self.set.send_modify(|_| {});
        }
    }

    pub(super) async fn maintain(self: Arc<Self>) {
        let probe = async {
            loop {
                sleep(CHECK_EVERY).await;
                let known = self.known();
                let due = known
                    .iter()
                    .filter(|endpoint| !endpoint.is_up() && endpoint.recovery.lock().probe_at <= Instant::now());
                join_all(due.map(|endpoint| self.probe(endpoint)).collect::<Vec<_>>()).await;
            }
        };
        let resolve = async {
            while let Some((url, interval)) = self.config.url.as_ref().zip(self.config.resolve) {
                self.resolve(url).await;
                sleep(if self.known().is_empty() { CHECK_EVERY.min(*interval) } else { *interval }).await;
            }
        };
        tokio::join!(probe, resolve);
    }

    /// Any answer short of a server error will do: the probe has no client's credential.
    async fn probe(&self, endpoint: &Endpoint) {
        let call = rpc::modern(HeaderMap::new(), rpc::next_id(), "server/discover", Object::default());
        let status = timeout(PROBE_TIMEOUT, endpoint.upstream.call(call))
            .await
            .map(|answer| answer.map_or_else(|refusal| refusal.status, |response| response.status()));
        if status.is_ok_and(|status| !status.is_server_error()) {
            self.mark_up(endpoint);
        }
    }

    /// A lookup that fails keeps the endpoints that are known.
    async fn resolve(&self, url: &Uri) {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let known = self.known();
        let mut addresses: BTreeSet<IpAddr> = match timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host((host, 0))).await {
            Ok(Ok(found)) => found.map(|address| address.ip()).collect(),
            _ => {
                self.set.send_if_modified(|set| {
                    let is_first = set.is_none();
                    if is_first || !known.is_empty() {
                        warn!(server = self.name, host, "cannot resolve the server's name");
                    }
                    set.get_or_insert_with(|| Set::new(Vec::new()));
                    is_first
                });
                return;
            }
        };
        // With both families, each replica would be listed twice.
        if addresses.iter().any(IpAddr::is_ipv4) {
            addresses.retain(IpAddr::is_ipv4);
        }
        let addresses: Vec<_> = addresses.into_iter().take(MAX_ENDPOINTS).collect();
        if self.set.borrow().is_some() && addresses.iter().copied().eq(known.iter().map(|endpoint| endpoint.place.ip()))
        {
            return;
        }
        info!(server = self.name, endpoints = addresses.len(), "the server's endpoints changed");
        let keep_or_make = |address| {
            known
                .iter()
                .find(|endpoint| endpoint.place.ip() == address)
                .cloned()
                .or_else(|| self.endpoint(url, Some(address)).ok())
        };
        self.set.send_replace(Some(Set::new(addresses.into_iter().filter_map(keep_or_make).collect())));
    }
}
