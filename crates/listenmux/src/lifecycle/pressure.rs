//! Shedding under memory pressure.

use std::sync::atomic::Ordering::Relaxed;

use listenmux_core::shed::{Pressure, Reason};
use listenmux_hub::Hubs;

use crate::admission::Admission;
use crate::memory;
use crate::snapshot::Current;

pub(super) async fn watch(current: &Current, admission: &Admission, hubs: &Hubs) {
    let mut pressure = Pressure::default();
    loop {
        tokio::time::sleep(Pressure::PERIOD).await;
        let (used, limit) = memory::usage(&current.load().config.limits).unwrap_or((0, u64::MAX));
        let by_thread = hubs.open_streams();
        let streams = by_thread.iter().sum();
        let evictions = pressure.evictions(used, limit, streams);
        match (
            admission
                .is_short_of_memory
                .swap(pressure.is_high(), Relaxed),
            pressure.is_high(),
        ) {
            (false, true) => tracing::warn!(used, limit, "short of memory: shedding streams"),
            (true, false) => tracing::info!(used, limit, "memory pressure is over"),
            _ => {}
        }
        if evictions > 0 {
            for (thread, held) in by_thread.into_iter().enumerate() {
                hubs.evict(thread, (evictions * held).div_ceil(streams), Reason::Memory);
            }
        }
    }
}
