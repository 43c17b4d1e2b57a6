//! What is counted for each server. The admin listener names these numbers, and decides which are series.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use listenmux_runtime::{Attempts, Counter, PerSecond, Tolerance, clock};
use listenmux_wire::Method;
use prometheus::IntGauge;

use super::timings::Timings;

/// Any other method is counted as `other`.
const METHODS: [&str; 12] = [
    "tools/call",
    "tools/list",
    "prompts/get",
    "prompts/list",
    "resources/read",
    "resources/list",
    "resources/templates/list",
    "completion/complete",
    "server/discover",
    "subscriptions/listen",
    "initialize",
    "other",
];
pub const CALL_OUTCOMES: [&str; 5] = ["ok", "client_error", "limited", "server_error", "cancelled"];
pub const RESUME_OUTCOMES: [&str; 4] = ["resumed", "deferred", "ended", "refused"];

/// One method's calls, in the order of [`CALL_OUTCOMES`].
type CallCounts = [Counter; CALL_OUTCOMES.len()];

/// One server's numbers. Its audience has those about streams.
pub struct ServerMetrics {
    pub listens: IntGauge,
    pub call_duration: Timings,
    pub member_calls: Counter,
    pub cache: Arc<CacheCounts>,
    pub resumes: [Counter; RESUME_OUTCOMES.len()],
    /// The answers to lists that have been read for an error.
    pub lists_read: PerSecond<()>,
    attempts: [Attempts; METHODS.len()],
    calls: [CallCounts; METHODS.len()],
}

/// What became of a client that came back with an event id. The order is that of [`RESUME_OUTCOMES`].
#[derive(Clone, Copy)]
pub enum ResumeOutcome {
    Resumed,
    Deferred,
    Ended,
    Refused,
}

/// How lists and reads were answered.
#[derive(Default)]
pub struct CacheCounts {
    pub hit: Counter,
    pub collapsed: Counter,
    pub fetched: Counter,
    pub relayed: Counter,
}

impl CacheCounts {
    pub fn by_result(&self) -> [(&'static str, &Counter); 4] {
        [
            ("hit", &self.hit),
            ("collapsed", &self.collapsed),
            ("fetched", &self.fetched),
            ("relayed", &self.relayed),
        ]
    }
}

/// One of the methods that metrics tell apart.
#[derive(Clone, Copy)]
pub struct MethodLabel(usize);

impl MethodLabel {
    pub fn of(method: Option<&Method>) -> Self {
        let place =
            method.and_then(|method| METHODS.iter().position(|known| *known == method.name()));
        Self(place.unwrap_or(METHODS.len() - 1))
    }

    pub fn name(self) -> &'static str {
        METHODS.get(self.0).unwrap_or(&"other")
    }
}

impl ServerMetrics {
    #[expect(clippy::expect_used, reason = "only a bad name fails")]
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            listens: IntGauge::new("listens", "In no registry.").expect("the name is valid"),
            call_duration: Timings::default(),
            member_calls: Counter::default(),
            cache: Arc::default(),
            resumes: Default::default(),
            lists_read: PerSecond::default(),
            attempts: METHODS.map(|_| Attempts::new(Tolerance::OF_REQUEST)),
            calls: Default::default(),
        })
    }

    /// Without a status, the client left before the answer.
    #[expect(clippy::indexing_slicing, reason = "each label has a counter")]
    pub fn called(&self, method: MethodLabel, status: Option<StatusCode>, taken: Duration) {
        let outcome = match status.map(|status| status.as_u16()) {
            Some(..400) => 0,
            Some(429) => 2,
            Some(400..500) => 1,
            Some(_) => 3,
            None => 4,
        };
        self.calls[method.0][outcome].inc();
        self.call_duration.observe(taken);
    }

    pub fn calls(&self) -> impl Iterator<Item = (&'static str, &CallCounts)> {
        METHODS.into_iter().zip(&self.calls)
    }

    /// Notes whether the server has failed at a request, through whichever route that came.
    pub fn answered(&self, method: MethodLabel, has_failed: bool) {
        if let Some(attempts) = self.attempts.get(method.0) {
            attempts.note(clock::now(), has_failed);
        }
    }

    pub fn attempts(&self) -> impl Iterator<Item = (&'static str, &Attempts)> {
        METHODS.into_iter().zip(&self.attempts)
    }

    pub fn resumed(&self, outcome: ResumeOutcome) {
        self.resumes
            .get(outcome as usize)
            .inspect(|counter| counter.inc());
    }
}
