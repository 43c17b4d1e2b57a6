//! The re-list after a notification. Identical reads share upstream calls, and may be answered from a store.

mod flights;
mod reply;
mod request;
mod store;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use listenmux_call::{Answer, Call, Calls, Fault};
use listenmux_config::CacheMode;
use listenmux_hub::Audience;
use listenmux_upstream::LastSeen;

use self::flights::Flights;
use self::request::Read;
pub use self::store::Store;
use crate::telemetry::server_metrics::CacheCounts;

fn new_generation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// One server's cache under one config.
pub struct Cache {
    mode: CacheMode,
    store: &'static Store,
    /// Its listens say when an answer is outdated.
    audience: Arc<Audience>,
    counts: Arc<CacheCounts>,
    last_seen: Arc<LastSeen>,
    /// Nothing that was fetched under another is served.
    generation: AtomicU64,
    flights: Flights,
}

impl Cache {
    pub fn new(
        mode: CacheMode,
        store: &'static Store,
        audience: Arc<Audience>,
        counts: Arc<CacheCounts>,
        last_seen: Arc<LastSeen>,
    ) -> Arc<Self> {
        Arc::new(Self {
            mode,
            store,
            audience,
            counts,
            last_seen,
            generation: new_generation().into(),
            flights: Flights::default(),
        })
    }

    /// No answer that is stored or under way is shared with a later request.
    pub fn forget_all(&self) {
        self.generation.store(new_generation(), Relaxed);
    }

    /// Answers a list, a read or `server/discover`, with a call to `server` unless another's will do.
    pub async fn answer(
        self: Arc<Self>,
        call: Call,
        server: Arc<dyn Calls>,
    ) -> Result<Answer, Fault> {
        let is_on = self.mode != CacheMode::Off;
        let Some(read) = is_on.then(|| Read::of(&self, &server, &call)).flatten() else {
            self.counts.relayed.inc();
            return server.call(call).await;
        };
        if let Some(stored) = self.store.get(&read) {
            self.counts.hit.inc();
            return Ok(stored.respond(&read));
        }
        self.flights.share(read, call).await
    }
}
