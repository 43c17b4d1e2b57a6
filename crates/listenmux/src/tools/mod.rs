//! Counting the calls of each of a server's tools.
//!
//! Clients choose the names that they call, so only a name from the server's own list becomes a label.

mod scan;
mod tap;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use listenmux_runtime::clock;
use listenmux_upstream::{Answer, Fault};
use parking_lot::{Mutex, RwLock};
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec};

use self::scan::{LONGEST_NAME, Outcome};
use self::tap::{Observer, tap};

/// In the order of [`Outcome`].
pub const OUTCOMES: [&str; 4] = ["ok", "tool_error", "rpc_error", "unanswered"];
const OTHER: &str = "other";
const MAX_KNOWN_NAMES: usize = 4096;
/// A tool gets its series when it is first called.
const MAX_LABELS_OF_SERVER: usize = 256;
const MAX_LABELS: usize = 4096;
/// A crowd that lists at once is given the same list.
const LISTS_READ_A_SECOND: u32 = 10;

/// The series of all servers' tools.
pub struct ToolFamilies {
    pub calls: IntCounterVec,
    pub duration: HistogramVec,
    pub labels: AtomicUsize,
}

impl ToolFamilies {
    fn series(&self, server: &str, tool: &str) -> Arc<Series> {
        Arc::new(Series {
            calls: OUTCOMES.map(|outcome| self.calls.with_label_values(&[server, tool, outcome])),
            duration: self.duration.with_label_values(&[server, tool]),
        })
    }
}

pub struct Series {
    pub calls: [IntCounter; OUTCOMES.len()],
    pub duration: Histogram,
}

/// One server's.
pub struct Tools {
    server: Arc<str>,
    families: &'static ToolFamilies,
    known: RwLock<HashSet<Box<str>>>,
    labelled: RwLock<HashMap<Box<str>, Arc<Series>>>,
    other: Arc<Series>,
    /// The second in which lists were last read, and how many.
    lists_read: Mutex<(u64, u32)>,
    has_met_unknown: AtomicBool,
}

impl Tools {
    pub fn new(server: &Arc<str>, families: &'static ToolFamilies) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            families,
            known: RwLock::default(),
            labelled: RwLock::default(),
            other: families.series(server, OTHER),
            lists_read: Mutex::default(),
            has_met_unknown: true.into(),
        })
    }

    /// The server has listed this tool.
    pub fn learn(&self, tool: &str) {
        if tool.len() > LONGEST_NAME || tool == OTHER || self.known.read().contains(tool) {
            return;
        }
        let mut known = self.known.write();
        if known.len() == MAX_KNOWN_NAMES {
            known.clear();
        }
        known.insert(tool.into());
    }

    /// Learns the names in an answer to `tools/list`, as it passes.
    pub fn learn_from(self: &Arc<Self>, answer: Answer) -> Answer {
        let (second, mut read) = (clock::now().as_secs(), self.lists_read.lock());
        *read = (
            second,
            if read.0 == second {
                read.1.saturating_add(1)
            } else {
                1
            },
        );
        let is_worth_reading = read.1 <= LISTS_READ_A_SECOND;
        drop(read);
        match is_worth_reading {
            true => tap(answer, self.clone()),
            false => answer,
        }
    }

    /// Whether the list is worth fetching: it never was, or a name that it lacked has been called since.
    pub fn take_wish_for_list(&self) -> bool {
        self.has_met_unknown.swap(false, Relaxed)
    }

    pub fn known(&self) -> Vec<Box<str>> {
        self.known.read().iter().cloned().collect()
    }

    /// The tools that have been called.
    pub fn called(&self) -> Vec<(Box<str>, Arc<Series>)> {
        let mut called = Vec::from_iter(self.labelled.read().clone());
        if self.other.duration.get_sample_count() > 0 {
            called.push((OTHER.into(), self.other.clone()));
        }
        called
    }

    /// A call begins.
    pub fn begin(&self, tool: &str) -> ToolCall {
        let labelled = self.labelled.read().get(tool).cloned();

        ToolCall {
            series: labelled
                .or_else(|| self.label(tool))
                .unwrap_or_else(|| self.other.clone()),
            started: Instant::now(),
            outcome: Outcome::Unanswered,
        }
    }

    fn label(&self, tool: &str) -> Option<Arc<Series>> {
        if !self.known.read().contains(tool) {
            self.has_met_unknown.store(true, Relaxed);
            return None;
        }
        let mut labelled = self.labelled.write();
        if labelled.len() >= MAX_LABELS_OF_SERVER
            || self.families.labels.load(Relaxed) >= MAX_LABELS
        {
            return None;
        }
        let series = labelled.entry(tool.into()).or_insert_with(|| {
            self.families.labels.fetch_add(1, Relaxed);
            self.families.series(&self.server, tool)
        });
        Some(series.clone())
    }

    /// The server is gone, and others may have its labels.
    pub fn remove_series(&self) {
        self.known.write().clear();
        let ToolFamilies {
            calls,
            duration,
            labels,
        } = self.families;
        for (tool, _) in self.labelled.write().drain() {
            labels.fetch_sub(1, Relaxed);
            // A series that is not there needs no removing.
            let _ = duration.remove_label_values(&[&*self.server, &tool]);
            for outcome in OUTCOMES {
                let _ = calls.remove_label_values(&[&*self.server, &tool, outcome]);
            }
        }
    }
}

impl Observer for Arc<Tools> {
    const WANTS_TOOLS: bool = true;

    fn listed(&mut self, tool: &str) {
        self.learn(tool);
    }
}

/// A call in flight. It is counted when this is dropped.
pub struct ToolCall {
    series: Arc<Series>,
    started: Instant,
    outcome: Outcome,
}

impl ToolCall {
    /// To the client, an HTTP error and the gateway's own refusal are errors of the request too.
    pub fn follow(mut self, answered: Result<Answer, Fault>) -> Result<Answer, Fault> {
        match answered {
            Ok(answer) if answer.status().is_success() => Ok(tap(answer, self)),
            failed => {
                self.replied(Outcome::RpcError);
                failed
            }
        }
    }
}

impl Observer for ToolCall {
    fn replied(&mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for ToolCall {
    fn drop(&mut self) {
        if let Some(counter) = self.series.calls.get(self.outcome as usize) {
            counter.inc();
        }
        self.series
            .duration
            .observe(self.started.elapsed().as_secs_f64());
    }
}
