//! Makes the parts that last as long as the process, and gives each the handles that it uses.

use listenmux_config::Config;
use listenmux_hub::Hubs;
use listenmux_runtime::Tasks;

use crate::admin::Status;
use crate::admission::Admission;
use crate::bridge::Sessions;
use crate::buffers::Buffered;
use crate::cache::Store;
use crate::metrics::Metrics;
use crate::phase::Phase;
use crate::rates::Rates;
use crate::server::Factory;
use crate::snapshot::{Current, Snapshot};
use crate::stack::Stack;

/// Shares a part with all threads, without the cost of counting references.
pub fn for_ever<T>(part: T) -> &'static T {
    Box::leak(Box::new(part))
}

/// Puts `config` in force. Returns what answers requests, what builds servers, and what reports on both.
///
/// Must be called on the main thread's runtime.
pub fn start(config: Config) -> anyhow::Result<(Stack, Factory, Status)> {
    let tasks = Tasks::on_this_thread();
    let threads = 1 + config.worker_count();
    let metrics = for_ever(Metrics::new()?);
    let phase = for_ever(Phase::default());
    let rates = for_ever(Rates::default());
    let buffered = for_ever(Buffered::default());
    let sessions = for_ever(Sessions::default());
    let admission = for_ever(Admission::new(rates, phase));
    let hubs = for_ever(Hubs::new(
        threads,
        metrics.hubs.clone(),
        tasks.control.clone(),
    ));
    let store = for_ever(Store::new(
        *config.limits.max_cache_size,
        metrics.cache_bytes.clone(),
    ));

    let factory = Factory {
        tasks,
        threads,
        hubs,
        metrics,
        store,
        buffered,
        rates,
    };
    let current = for_ever(Current::default());
    current.replace(
        Snapshot::build(config, &Snapshot::default(), &factory)?,
        &factory,
    );
    tokio::spawn(hubs.run(current));

    let stack = Stack::new(current, admission, buffered, sessions, hubs, metrics);
    let status = Status {
        current,
        phase,
        admission,
        buffered,
        sessions,
        occupancy: &hubs.occupancy,
        metrics,
    };
    Ok((stack, factory, status))
}
