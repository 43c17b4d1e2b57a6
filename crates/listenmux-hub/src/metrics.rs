//! What scopes and hubs count. The program names and exports the series.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;

use listenmux_core::listen::Cause;
use listenmux_core::shed::Reason;
use listenmux_runtime::{Attempts, Counter, Gauge, Tolerance, clock};
use parking_lot::Mutex;
use prometheus::{Histogram, IntGauge};
use serde::Serialize;

const RECENT_INCIDENTS: usize = 20;
/// Like events within this many seconds are counted as one incident.
const INCIDENT_SECONDS: f64 = 10.0;

/// The series of all hubs together.
#[derive(Clone)]
pub struct HubMetrics {
    pub fanout_duration: Histogram,
    pub stalled_streams: IntGauge,
}

/// One server's series about streams and listens.
pub struct StreamMetrics {
    pub streams: Gauge,
    pub streams_opened: Counter,
    pub listens_opened: Counter,
    pub checks: Counter,
    pub listen_failures: Counter,
    /// Whether the server has been failing at listens lately.
    pub listen_attempts: Attempts,
    pub events: Counter,
    /// The changes that a group has had from its members. They are no series, since the members have counted them.
    pub changes_of_members: AtomicU64,
    pub deliveries: Counter,
    pub repairs: Counter,
    pub gaps: [Counter; Cause::ALL.len()],
    pub sheds: [Counter; Reason::ALL.len()],
    /// The newest gaps and sheds, oldest first.
    pub incidents: Mutex<VecDeque<Incident>>,
}

impl Default for StreamMetrics {
    fn default() -> Self {
        Self {
            streams: Gauge::default(),
            streams_opened: Counter::default(),
            listens_opened: Counter::default(),
            checks: Counter::default(),
            listen_failures: Counter::default(),
            listen_attempts: Attempts::new(Tolerance::OF_LISTEN),
            events: Counter::default(),
            changes_of_members: 0.into(),
            deliveries: Counter::default(),
            repairs: Counter::default(),
            gaps: Default::default(),
            sheds: Default::default(),
            incidents: Mutex::default(),
        }
    }
}

/// A gap or a shed, as the status page lists it.
#[derive(Clone, Serialize)]
pub struct Incident {
    /// When it began, in seconds since 1970.
    at: f64,
    kind: &'static str,
    reason: &'static str,
    count: u64,
}

#[expect(clippy::indexing_slicing, reason = "each variant has a counter")]
impl StreamMetrics {
    pub(crate) fn shed(&self, reason: Reason) {
        self.sheds[reason as usize].inc();
        self.record("shed", reason.name());
    }

    pub(crate) fn gap(&self, cause: Cause) {
        self.gaps[cause as usize].inc();
        self.record("gap", cause.name());
    }

    fn record(&self, kind: &'static str, reason: &'static str) {
        let at = clock::unix_seconds();
        let mut incidents = self.incidents.lock();
        let is_same = |like: &&mut Incident| like.kind == kind && like.reason == reason;
        if let Some(like) = incidents
            .iter_mut()
            .rfind(is_same)
            .filter(|like| at - like.at < INCIDENT_SECONDS)
        {
            like.count += 1;
            return;
        }
        if incidents.len() == RECENT_INCIDENTS {
            // Sheds come in floods, and must not push out the gap that may have caused them.
            let oldest_shed = incidents.iter().position(|it| it.kind == "shed");
            incidents.remove(oldest_shed.unwrap_or(0));
        }
        incidents.push_back(Incident {
            at,
            kind,
            reason,
            count: 1,
        });
    }
}
