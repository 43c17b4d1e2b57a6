//! The re-list after a notification. Identical reads share upstream calls, and may be answered from a store.

mod flights;
mod reply;
mod request;
mod store;

use std::sync::Arc;

pub use self::flights::Flights;
use self::request::Read;
pub use self::store::Store;
use crate::config::CacheMode;
use crate::server::{Credential, Server, Settings};
use crate::upstream::{Answer, Call};

/// Sends a list, a read or `server/discover` to a server, unless another call's answer will do.
pub async fn call(server: &Arc<Server>, settings: &Arc<Settings>, credential: &Credential, call: Call) -> Answer {
    let counts = &server.metrics.cache;

    let is_on = settings.config.cache.mode != CacheMode::Off;
    let Some(read) = is_on.then(|| Read::of(server, settings, credential, &call)).flatten() else {
        counts.relayed.inc();
        return settings.upstream.call(call).await;
    };
    if let Some(stored) = server.gateway.store.get(&read) {
        counts.hit.inc();
        return Ok(stored.respond(&read.id));
    }
    Box::pin(server.flights.share(read, call)).await
}
