//! Counting the calls of each of a server's tools.
//!
//! Clients choose the names that they call, so only a name from the server's own list becomes a label.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use listenmux_call::visit::Outcome;
use listenmux_catalog::KnownTools;
use listenmux_core::Time;
use listenmux_runtime::{Attempts, Counter, Tolerance, clock};
use parking_lot::RwLock;

use super::timings::Timings;

/// In the order of [`Outcome`]. The last is for a client that left, or an answer that ended, before a reply.
pub const OUTCOMES: [&str; 4] = ["ok", "tool_error", "rpc_error", "unanswered"];
pub const OTHER: &str = "other";
/// A tool gets its series when it is first called.
const MAX_LABELS_OF_SERVER: usize = 256;
const MAX_LABELS: usize = 4096;

pub struct Series {
    pub calls: [Counter; OUTCOMES.len()],
    pub duration: Timings,
    pub attempts: Attempts,
}

impl Series {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            calls: Default::default(),
            duration: Timings::default(),
            attempts: Attempts::new(Tolerance::OF_TOOL),
        })
    }
}

/// One server's.
pub struct ToolMetrics {
    /// How many tools of all servers have a label.
    labels: &'static AtomicUsize,
    labelled: RwLock<HashMap<Box<str>, Arc<Series>>>,
    other: Arc<Series>,
}

impl ToolMetrics {
    pub fn new(labels: &'static AtomicUsize) -> Arc<Self> {
        Arc::new(Self {
            labels,
            labelled: RwLock::default(),
            other: Series::new(),
        })
    }

    /// The tools that have a label, and [`OTHER`].
    pub fn all(&self) -> Vec<(Box<str>, Arc<Series>)> {
        let mut all = Vec::from_iter(self.labelled.read().clone());
        all.push((OTHER.into(), self.other.clone()));
        all
    }

    /// The tools that have been called.
    pub fn called(&self) -> Vec<(Box<str>, Arc<Series>)> {
        let mut called = self.all();
        called.retain(|(tool, series)| &**tool != OTHER || series.duration.count() > 0);
        called
    }

    /// A call begins.
    pub fn begin(&self, tool: &str, known: &KnownTools) -> ToolCall {
        let labelled = self.labelled.read().get(tool).cloned();
        let is_listed = || tool != OTHER && known.has(tool);
        ToolCall {
            series: labelled
                .or_else(|| is_listed().then(|| self.label(tool))?)
                .unwrap_or_else(|| self.other.clone()),
            started: clock::now(),
            outcome: None,
        }
    }

    /// Whether a call has no series of its tool's own.
    pub fn is_other(&self, call: &ToolCall) -> bool {
        Arc::ptr_eq(&call.series, &self.other)
    }

    /// Removes the series of the tools that the server no longer lists.
    pub fn keep_only(&self, known: &KnownTools) {
        if self.labelled.read().is_empty() {
            return;
        }
        let listed = HashSet::<_>::from_iter(known.names());
        self.labelled.write().retain(|tool, _| {
            let is_listed = listed.contains(tool);
            if !is_listed {
                self.labels.fetch_sub(1, Relaxed);
            }
            is_listed
        });
    }

    fn label(&self, tool: &str) -> Option<Arc<Series>> {
        let mut labelled = self.labelled.write();
        if labelled.len() >= MAX_LABELS_OF_SERVER || self.labels.load(Relaxed) >= MAX_LABELS {
            return None;
        }
        let series = labelled.entry(tool.into()).or_insert_with(|| {
            self.labels.fetch_add(1, Relaxed);
            Series::new()
        });
        Some(series.clone())
    }

    /// The server is gone, and others may have its labels.
    pub fn release_labels(&self) {
        let labelled = std::mem::take(&mut *self.labelled.write());
        self.labels.fetch_sub(labelled.len(), Relaxed);
    }
}

/// A call in flight. It is counted when this is dropped.
pub struct ToolCall {
    series: Arc<Series>,
    started: Time,
    outcome: Option<Outcome>,
}

impl ToolCall {
    pub fn end(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl Drop for ToolCall {
    fn drop(&mut self) {
        let place = self
            .outcome
            .map_or(OUTCOMES.len() - 1, |outcome| outcome as usize);
        if let Some(counter) = self.series.calls.get(place) {
            counter.inc();
        }
        let now = clock::now();
        let taken = now.saturating_sub(self.started);
        self.series.duration.observe(taken);
        let has_failed = self.outcome != Some(Outcome::Ok);
        self.series.attempts.note(now, has_failed);
    }
}
