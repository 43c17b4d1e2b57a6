//! One configured server. It outlives reloads, so that its streams do.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use http::{HeaderMap, HeaderName, HeaderValue};
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::{Denial, Policy};
use listenmux_wire::Filter;
use parking_lot::Mutex;

use crate::auth::{Principal, Rights, Rules};
use crate::cache::{self, Flights};
use crate::config::{Config, ServerConfig};
use crate::gateway::Gateway;
use crate::metrics::ServerMetrics;
use crate::refusal::Refusal;
use crate::scope::{Lease, Scope};
use crate::upstream::group::naming::Naming;
use crate::upstream::{self, Answer, Call, Upstream};

/// A client's values of the forwarded headers. Clients share a scope only if these are equal.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Credential(Box<[(HeaderName, HeaderValue)]>);

impl Credential {
    pub fn of(headers: &HeaderMap, forwarded: &[HeaderName]) -> Self {
        let values = |name| headers.get_all(name).iter().map(move |value| (HeaderName::clone(name), value.clone()));
        Self(forwarded.iter().flat_map(values).collect())
    }

    /// The credential that a call carries: its headers that are not the protocol's.
    pub fn in_call(call: &Call) -> Self {
        let forwarded = call.headers.iter().filter(|(name, _)| !listenmux_wire::header::is_protocol(name));
        Self(forwarded.map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// A copy to keep. The values of a request point into its connection's whole read buffer.
    pub fn detached(&self) -> Self {
        let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
        Self(self.0.iter().map(|(name, value)| (name.clone(), copy(value))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn headers(&self) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        self.0.iter().cloned()
    }
}

pub struct Server {
    pub gateway: &'static Gateway,
    pub name: String,
    pub settings: ArcSwap<Settings>,
    pub metrics: ServerMetrics,
    /// Streams admitted, including those that wait for their ack.
    pub seats: AtomicUsize,
    pub scopes: Mutex<HashMap<Credential, Arc<Scope>>>,
    pub flights: Flights,
}

/// The part of a server that a reload replaces.
pub struct Settings {
    pub config: ServerConfig,
    pub forwarded: Vec<HeaderName>,
    pub policy: Policy,
    pub rules: Option<Rules>,
    /// For a group.
    pub naming: Option<Arc<Naming>>,
    pub upstream: Arc<dyn Upstream>,
    /// Counts the reloads that changed who may share.
    pub sharing: u32,
    /// Counts the reloads that replaced `upstream`.
    pub connection: u32,
    /// Unique to this server with this config. Nothing fetched under another is served.
    pub generation: u64,
}

impl Settings {
    pub fn new(
        gateway: &'static Gateway,
        name: &str,
        server: &ServerConfig,
        config: &Config,
        previous: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let forwarded = server.forwarded(config);
        let policy = Policy {
            ack_timeout: *config.limits.ack_timeout,
            max_listen_age: *server.max_listen_age,
            merge_window: *server.merge_window,
            forwards_credential: !forwarded.is_empty(),
        };
        let (upstream, connection) = match previous {
            Some(previous) if previous.config.is_reached_like(server) => {
                (previous.upstream.clone(), previous.connection)
            }
            _ => (upstream::connect(gateway, name, server)?, previous.map_or(0, |previous| previous.connection + 1)),
        };
        let is_same =
            |other: &[HeaderName]| other.len() == forwarded.len() && other.iter().all(|name| forwarded.contains(name));
        let (forwarded, sharing) = match previous {
            Some(previous) if is_same(&previous.forwarded) => (previous.forwarded.clone(), previous.sharing),
            _ => (forwarded, previous.map_or(0, |previous| previous.sharing + 1)),
        };
        static NEXT_GENERATION: AtomicU64 = AtomicU64::new(0);
        let unchanged = previous.filter(|previous| previous.config == *server).map(|previous| previous.generation);
        let generation = unchanged.unwrap_or_else(|| NEXT_GENERATION.fetch_add(1, Ordering::Relaxed));
        let naming = server.group.as_ref().map(|group| Arc::new(Naming::new(group)));
        let rules = match server.group.as_ref().zip(naming.clone()) {
            Some((group, naming)) => Rules::of_group(group, naming, config),
            None => server.access.as_deref().map(Rules::new),
        };
        Ok(Self { config: server.clone(), forwarded, policy, rules, naming, upstream, sharing, connection, generation })
    }

    /// `None` where everything is allowed.
    pub fn rights_of(&self, principal: Option<&Principal>) -> Option<Arc<Rights>> {
        self.rules.as_ref().map(|rules| Arc::new(rules.rights_of(principal)))
    }
}

impl Server {
    pub fn new(gateway: &'static Gateway, name: &str, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            gateway,
            name: name.to_owned(),
            settings: ArcSwap::from_pointee(settings),
            metrics: gateway.metrics.server(name),
            seats: AtomicUsize::new(0),
            scopes: Mutex::default(),
            flights: Flights::default(),
        })
    }

    pub fn upstream(&self) -> Arc<dyn Upstream> {
        self.settings.load().upstream.clone()
    }

    /// Makes a call, through the cache if it is a list or a read.
    pub async fn call(self: &Arc<Self>, settings: &Arc<Settings>, credential: &Credential, call: Call) -> Answer {
        match call.has_cache_hints() {
            true => Box::pin(cache::call(self, settings, credential, call)).await,
            false => settings.upstream.call(call).await,
        }
    }

    /// Waits until the scope's union covers `filter`.
    pub async fn join(
        self: &Arc<Self>,
        credential: &Credential,
        filter: &Filter,
    ) -> Result<Lease, Denial<Arc<Refusal>>> {
        loop {
            let scope = {
                let mut scopes = self.scopes.lock();
                scopes.get(credential).cloned().unwrap_or_else(|| {
                    let scope = Scope::new(self.clone(), credential.detached());
                    scopes.insert(scope.credential.clone(), scope.clone());
                    scope
                })
            };
            // A scope that retired in between is no longer in the map.
            if let Some(outcome) = scope.join(filter).await {
                return outcome;
            }
        }
    }

    pub fn scope(&self, credential: &Credential) -> Option<Arc<Scope>> {
        self.scopes.lock().get(credential).cloned()
    }

    pub fn all_scopes(&self) -> Vec<Arc<Scope>> {
        self.scopes.lock().values().cloned().collect()
    }

    pub fn end_scopes(&self, reason: Reason) {
        self.all_scopes().iter().for_each(|scope| scope.end(reason));
    }

    pub fn refuse_waiters(&self, reason: Reason) {
        self.all_scopes().iter().for_each(|scope| scope.refuse_waiters(reason));
    }

    /// Brings the scopes into line with the settings that replaced `before`.
    pub fn reconfigured(&self, before: &Settings) {
        let after = self.settings.load_full();
        if before.connection != after.connection {
            before.upstream.retire();
        }
        if before.sharing != after.sharing {
            self.end_scopes(Reason::Reconfigured);
        }
        self.all_scopes().iter().for_each(|scope| scope.reconfigure(before, &after));
    }
}
