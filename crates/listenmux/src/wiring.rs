//! Makes the parts that last as long as the process, and gives each the handles that it uses.

use std::sync::Arc;

use listenmux_config::Config;
use listenmux_core::budget::Budget;
use listenmux_hub::Hubs;
use listenmux_runtime::Tasks;
use listenmux_runtime::reaper::Reaper;

use crate::admin::Status;
use crate::admission::{self, Admission};
use crate::bridge::Sessions;
use crate::cache::Store;
use crate::memory;
use crate::metrics::Metrics;
use crate::phase::Phase;
use crate::rates::Rates;
use crate::server::Factory;
use crate::snapshot::{Current, Snapshot};
use crate::stack::Stack;

/// What answers requests, what builds servers, and what reports on both.
pub struct Parts {
    pub stack: Stack,
    pub factory: Factory,
    pub status: Status,
}

/// Shares a part with all threads, without the cost of counting references.
pub fn for_ever<T>(part: T) -> &'static T {
    Box::leak(Box::new(part))
}

/// Puts `config` in force. Must be called on the main thread's runtime.
pub fn start(config: Config, workers: usize, reaper: Option<Arc<Reaper>>) -> anyhow::Result<Parts> {
    let tasks = Tasks::on_this_thread(reaper);
    let threads = 1 + workers;
    let metrics = for_ever(Metrics::new()?);
    let phase = for_ever(Phase::default());
    let rates = for_ever(Rates::default());
    let sessions = for_ever(Sessions::default());
    let reading = memory::reading(&config.limits);
    let budget = for_ever(Budget::new(memory::limit_for_budget(reading)));
    let descriptors = admission::share_out_descriptors(threads);
    let hubs = for_ever(Hubs::new(
        threads,
        descriptors.for_streams(),
        metrics.hubs.clone(),
        tasks.control.clone(),
    ));
    let admission = for_ever(Admission {
        descriptors,
        calls: Default::default(),
        reserved_calls: Default::default(),
        connections: metrics.connections.clone(),
        occupancy: &hubs.occupancy,
        children: tasks.children.clone(),
        rates,
        phase,
    });
    let store = for_ever(Store::new(
        *config.limits.max_cache_size,
        metrics.cache_bytes.clone(),
        budget,
    ));

    let factory = Factory {
        tasks,
        threads,
        hubs,
        metrics,
        store,
        budget,
        rates,
    };
    let current = for_ever(Current::default());
    current.replace(
        Snapshot::build(config, &Snapshot::default(), &factory)?,
        &factory,
    );
    tokio::spawn(hubs.run(current));

    let status = Status {
        current,
        phase,
        admission,
        budget,
        sessions,
        occupancy: &hubs.occupancy,
        metrics,
    };
    Ok(Parts {
        stack: Stack::new(current, admission, sessions, hubs, metrics),
        factory,
        status,
    })
}
