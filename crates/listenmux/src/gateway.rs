//! What all threads share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use indexmap::IndexMap;
use listenmux_core::shed::Reason;
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admission::Admission;
use crate::auth::Authenticator;
use crate::bridge::Sessions;
use crate::cache::Store;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::server::{Server, Settings};
use crate::streams::Inbox;
use crate::tls;

/// Lives as long as the process, so it is passed as `&'static`.
pub struct Gateway {
    pub snapshot: ArcSwap<Snapshot>,
    pub admission: Admission,
    pub metrics: Metrics,
    pub store: Store,
    pub sessions: Sessions,
    /// The runtime of the main thread, where listens are supervised.
    pub control: Handle,
    /// One for each thread, by [`crate::worker::index`].
    pub inboxes: Box<[Arc<Inbox>]>,
    pub is_ready: AtomicBool,
    /// Cancelled when streams begin to be ended.
    pub draining: CancellationToken,
    /// Cancelled when only calls in flight may still finish.
    pub closing: CancellationToken,
    /// Cancelled when nothing needs the children any more.
    pub stopping: CancellationToken,
    pub children: TaskTracker,
}

/// The configuration in force. A request reads it once.
#[derive(Default)]
pub struct Snapshot {
    pub config: Config,
    pub servers: IndexMap<String, Arc<Server>>,
    pub default: Option<Arc<Server>>,
    pub auth: Option<Authenticator>,
    pub tls: Option<TlsAcceptor>,
}

impl Snapshot {
    /// The server that answers at `/mcp/<name>`.
    pub fn exposed(&self, name: &str) -> Option<&Arc<Server>> {
        self.servers.get(name).filter(|server| *server.settings.load().config.expose)
    }
}

impl Gateway {
    /// Must be called on the main thread's runtime.
    pub fn start(config: Config) -> anyhow::Result<&'static Self> {
        let metrics = Metrics::new()?;
        let gateway = Box::leak(Box::new(Self {
            snapshot: ArcSwap::default(),
            admission: Admission::new(),
            store: Store::new(*config.limits.max_cache_size, metrics.cache_bytes.clone()),
            metrics,
            control: Handle::current(),
            inboxes: (0..=config.worker_count()).map(|_| Arc::default()).collect(),
            is_ready: AtomicBool::new(false),
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
            stopping: CancellationToken::new(),
            children: TaskTracker::new(),
            sessions: Sessions::default(),
        }));
        gateway.configure(config)?;
        Ok(gateway)
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    /// The inboxes of the threads that hold clients' streams.
    pub fn worker_inboxes(&self) -> &[Arc<Inbox>] {
        &self.inboxes[1..]
    }

    /// Puts a configuration in force. All that can fail comes first, so a failure changes nothing.
    pub fn configure(&'static self, config: Config) -> anyhow::Result<()> {
        let before = self.snapshot.load_full();
        let auth = config.auth.as_ref().map(|auth| Authenticator::new(auth, before.auth.as_ref())).transpose()?;
        let tls = config.tls.as_ref().map(tls::acceptor).transpose()?;
        let mut planned = Vec::new();
        for (name, server) in config.all_servers() {
            let known = before.servers.get(name.as_str());
            let previous = known.map(|server| server.settings.load_full());
            planned.push((name, known, Settings::new(self, name, &server, &config, previous.as_deref())?));
        }

        let (mut servers, mut changed) = (IndexMap::new(), Vec::new());
        for (name, known, settings) in planned {
            let server = match known {
                Some(server) => {
                    changed.push((server, server.settings.swap(settings.into())));
                    server.clone()
                }
                None => Server::new(self, name, settings),
            };
            servers.insert(name.to_string(), server);
        }
        let default = config.default_route().and_then(|name| servers.get(name.as_str())).cloned();
        let removed: Vec<_> = before.servers.values().filter(|server| !servers.contains_key(&server.name)).collect();
        auth.iter().for_each(|auth| auth.start(self));
        self.snapshot.store(Arc::new(Snapshot { config, servers, default, auth, tls }));
        // Only now, since a group's new listens look up its members in the snapshot.
        changed.iter().for_each(|(server, previous)| server.reconfigured(previous));
        for server in removed {
            server.end_scopes(Reason::Reconfigured);
            server.upstream().retire();
            server.metrics.clear_derived();
        }
        self.inboxes.iter().for_each(|inbox| inbox.review());
        Ok(())
    }
}
