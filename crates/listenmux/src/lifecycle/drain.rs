//! Leaving without a stampede.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use listenmux_core::shed::{Reason, drained_by};
use tokio::time::{Instant, sleep};

use crate::gateway::Gateway;

const STEP: Duration = Duration::from_millis(10);

pub(super) async fn run(gateway: &'static Gateway) {
    let drain = gateway.snapshot.load().config.drain.clone();
    gateway.is_ready.store(false, Relaxed);
    tracing::info!(delay = ?*drain.delay, window = ?*drain.window, "draining");
    sleep(*drain.delay).await;
    gateway.draining.cancel();

    let (started, inboxes) = (Instant::now(), gateway.worker_inboxes());
    let shares: Vec<usize> = inboxes.iter().map(|inbox| inbox.open_streams()).collect();
    let (total, mut ended) = (shares.iter().sum::<usize>(), 0);
    while ended < total && inboxes.iter().any(|inbox| inbox.open_streams() > 0) {
        sleep(STEP).await;
        let due = drained_by(started.elapsed(), total, *drain.window);
        for (inbox, share) in inboxes.iter().zip(&shares) {
            inbox.evict(share * due / total - share * ended / total, Reason::Draining);
        }
        ended = due;
    }

    gateway.closing.cancel();
    let (admission, deadline) = (&gateway.admission, Instant::now() + *drain.timeout);
    loop {
        // Clients that were still waiting for their ack are the last to go.
        gateway.snapshot.load().servers.values().for_each(|server| server.refuse_waiters(Reason::Draining));
        inboxes.iter().for_each(|inbox| inbox.evict(usize::MAX, Reason::Draining));
        sleep(STEP).await;
        let (streams, connections) = (admission.streams.load(Relaxed), admission.connections.load(Relaxed));
        if streams + connections == 0 {
            return tracing::info!("drained");
        }
        if Instant::now() >= deadline {
            return tracing::warn!(streams, connections, "drain.timeout has passed: closing what is left");
        }
    }
}
