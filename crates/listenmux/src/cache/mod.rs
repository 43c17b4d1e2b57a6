//! The re-list after a notification. Identical reads share upstream calls, and may be answered from a store.

mod flights;
mod reply;
mod request;
mod store;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use listenmux_config::CacheMode;
use listenmux_core::budget::Account;
use listenmux_hub::Audience;
use listenmux_upstream::{Answer, Call, Calls, Fault};
use tower::Layer;

use self::flights::Flights;
use self::request::Read;
pub use self::store::Store;
use crate::metrics::CacheCounts;

/// Puts a cache in front of one server's calls.
#[derive(Clone)]
pub struct CacheLayer {
    pub mode: CacheMode,
    pub store: &'static Store,
    /// Its listens say when an answer is outdated.
    pub audience: Arc<Audience>,
    pub counts: CacheCounts,
}

/// A server's calls, behind its cache.
pub struct Cached(Arc<Cache>);

struct Cache {
    layer: CacheLayer,
    server: Arc<dyn Calls>,
    /// Unique to this server under this config. Nothing fetched under another is served.
    generation: u64,
    flights: Flights,
}

impl Layer<Arc<dyn Calls>> for CacheLayer {
    type Service = Cached;

    fn layer(&self, server: Arc<dyn Calls>) -> Cached {
        static NEXT_GENERATION: AtomicU64 = AtomicU64::new(0);
        let generation = NEXT_GENERATION.fetch_add(1, Relaxed);
        Cached(Arc::new(Cache {
            layer: self.clone(),
            server,
            generation,
            flights: Flights::default(),
        }))
    }
}

impl Calls for Cached {
    fn account(&self) -> Option<&Account> {
        self.0.server.account()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        let Cache {
            layer,
            server,
            flights,
            ..
        } = &*self.0;
        if !call.has_cache_hints() {
            return server.call(call);
        }
        let read = if layer.mode == CacheMode::Off {
            None
        } else {
            Read::of(&self.0, &call)
        };
        let Some(read) = read else {
            layer.counts.relayed.inc();
            return server.call(call);
        };
        if let Some(stored) = layer.store.get(&read) {
            layer.counts.hit.inc();
            return Box::pin(std::future::ready(Ok(stored.respond(&read))));
        }
        Box::pin(flights.share(read, call))
    }
}
