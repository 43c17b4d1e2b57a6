//! The gateway's state, worked out on demand for the gauges and the status page.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use listenmux_core::budget::{Budget, Kind};
use listenmux_core::listen::Cause;
use listenmux_core::shed::Reason;
use listenmux_hub::{Occupancy, Scope};
use listenmux_runtime::{clock, excerpt};
use listenmux_wire::Key;
use serde_json::{Map, Value, json};

use crate::admission::Admission;
use crate::bridge::Sessions;
use crate::metrics::Metrics;
use crate::phase::Phase;
use crate::server::Server;
use crate::shared::SharedState;
use crate::snapshot::Current;
use crate::{memory, telemetry};

/// The report shows this many of a server's scopes, and this many keys of each, however many there are.
const SHOWN_SCOPES: usize = 20;
const SHOWN_KEYS: usize = 50;

/// What the admin listener reports on.
#[derive(Clone, Copy)]
pub struct Status {
    pub current: &'static Current,
    pub phase: &'static Phase,
    pub admission: &'static Admission,
    pub budget: &'static Budget,
    pub sessions: &'static Sessions,
    pub shared: Option<&'static SharedState>,
    pub occupancy: &'static Occupancy,
    pub metrics: &'static Metrics,
}

struct Usage {
    name: String,
    used: f64,
    /// 0 if the limit is off.
    limit: f64,
}

impl Usage {
    fn new(name: impl Into<String>, used: usize, limit: usize) -> Self {
        Self {
            name: name.into(),
            used: used as f64,
            limit: limit as f64,
        }
    }
}

impl Status {
    fn usages(&self) -> Vec<Usage> {
        let snapshot = self.current.load();
        let limits = &snapshot.config.limits;
        let (memory, max_memory) = match memory::reading(limits) {
            Some(reading) => (reading.used, reading.limit),
            None => (memory::resident().unwrap_or(0), 0),
        };
        let budget = self.budget;
        let mut usages = vec![
            Usage::new(
                "streams",
                self.occupancy.streams.load(Relaxed),
                *limits.max_streams,
            ),
            Usage::new(
                "sockets",
                self.occupancy.sockets.load(Relaxed),
                self.occupancy.max_descriptors,
            ),
            Usage::new(
                "calls",
                self.admission.calls.load(Relaxed),
                *limits.max_calls,
            ),
            Usage::new(
                "buffered_bytes",
                budget.used_by(Kind::Requests) + budget.used_by(Kind::Answers),
                budget.size(),
            ),
            Usage::new("budget_bytes", budget.used(), budget.size()),
            Usage::new(
                "connections",
                self.admission.sockets().connections,
                limits.max_connections.map_or(0, |limit| *limit),
            ),
            Usage::new("sessions", self.sessions.len(), *limits.max_sessions),
            Usage::new("memory", memory as usize, max_memory as usize),
        ];
        for (name, server) in &snapshot.servers {
            let limit = server.config.max_streams.unwrap_or(0);
            usages.push(Usage::new(
                format!("streams/{name}"),
                server.audience.admitted(),
                limit,
            ));
        }
        usages
    }

    pub(super) fn refresh_gauges(&self) {
        let metrics = self.metrics;
        metrics.ready.set(self.phase.is_ready().into());
        metrics
            .calls_in_flight
            .set(self.admission.calls.load(Relaxed) as i64);
        for kind in Kind::ALL {
            let label = &[kind.name()];
            let used = self.budget.used_by(*kind) as i64;
            metrics.budget_used.with_label_values(label).set(used);
            let refusals = metrics.budget_refusals.with_label_values(label);
            catch_up(&refusals, self.budget.refusals_of(*kind));
        }
        catch_up(&metrics.log_lines_dropped, telemetry::dropped_log_lines());
        metrics.limit.reset();
        metrics.limit_usage.reset();
        for Usage { name, used, limit } in self.usages() {
            metrics.limit_usage.with_label_values(&[&name]).set(used);
            metrics.limit.with_label_values(&[&name]).set(limit);
        }
        for server in self.current.load().servers.values() {
            refresh_server_gauges(server);
        }
    }

    /// Scopes are shown by number, never by credential, and servers by name, never by address.
    pub(super) fn report(&self) -> Value {
        self.refresh_gauges();
        let limited = self.usages().into_iter().filter(|usage| usage.limit > 0.0);
        let limits = limited
            .map(|Usage { name, used, limit }| json!({"name": name, "used": used, "limit": limit}));
        let of_kind = |kind: &Kind| json!({"kind": kind.name(), "used": self.budget.used_by(*kind), "refusals_total": self.budget.refusals_of(*kind)});
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "now": clock::unix_seconds(),
            "uptime_seconds": clock::now().as_secs(),
            "ready": self.phase.is_ready(),
            "reload": {"ok": self.metrics.reload_success.get() == 1, "loaded_at": self.metrics.reload_time.get()},
            "shared_state": self.shared.map(SharedState::trouble).map(|cause| json!({"up": cause.is_none(), "cause": cause})),
            "limits": limits.collect::<Value>(),
            "budget": {"size": self.budget.size(), "kinds": Kind::ALL.iter().map(of_kind).collect::<Value>()},
            "servers": self.current.load().servers.values().map(|server| server_report(server)).collect::<Value>(),
        })
    }
}

/// Brings a counter up to a count that is kept elsewhere.
fn catch_up(counter: &prometheus::IntCounter, count: u64) {
    counter.inc_by(count.saturating_sub(counter.get()));
}

fn refresh_server_gauges(server: &Server) {
    let metrics = &server.metrics;
    let scopes: Vec<_> = server
        .audience
        .scopes()
        .iter()
        .map(|scope| scope.summary(0))
        .collect();
    let gaps: Vec<_> = scopes.iter().filter_map(|scope| scope.gap_since).collect();
    let oldest_gap = gaps
        .iter()
        .min()
        .map(|since| clock::now().saturating_sub(*since));
    let (up, all) = server.upstream.endpoints().unwrap_or_default();
    metrics.endpoints_up.set(up as i64);
    metrics.endpoints_down.set((all - up) as i64);
    metrics.scopes.set(scopes.len() as i64);
    metrics
        .union_keys
        .set(scopes.iter().map(|scope| scope.keys as i64).sum());
    metrics.scopes_in_gap.set(gaps.len() as i64);
    metrics
        .gap_age
        .set(oldest_gap.unwrap_or_default().as_secs_f64());
}

fn state_of(server: &Server) -> &'static str {
    let metrics = &server.metrics;
    // A group and a polled server have streams without a listen of their own.
    let is_listening = metrics.listens.get() > 0 || server.audience.metrics.streams.get() > 0;
    if metrics.scopes_in_gap.get() > 0 {
        "gap"
    } else if is_listening {
        "listening"
    } else if metrics.scopes.get() > 0 {
        "connecting"
    } else {
        "idle"
    }
}

fn server_report(server: &Server) -> Value {
    let (metrics, of_streams) = (&server.metrics, &server.audience.metrics);
    let mut scopes = server.audience.scopes();
    // Those in a gap come first, and then the largest.
    scopes.sort_by_cached_key(|scope| {
        let summary = scope.summary(0);
        (
            summary.gap_since.is_none(),
            Reverse(summary.streams),
            scope.id,
        )
    });
    let sheds = Reason::ALL
        .map(Reason::name)
        .into_iter()
        .zip(&of_streams.sheds);
    let gaps = Cause::ALL
        .map(Cause::name)
        .into_iter()
        .zip(&of_streams.gaps);
    let count = |(name, counter): (&str, &prometheus::IntCounter)| {
        (name.to_owned(), Value::from(counter.get()))
    };
    let group = server.config.group();
    let members = group.into_iter().flat_map(|group| &group.servers);
    json!({
        "name": server.name,
        "kind": if group.is_some() { "group" } else { "server" },
        "members": members.map(|name| name.as_str()).collect::<Value>(),
        "endpoints": server.upstream.endpoints().map(|(up, all)| json!({"up": up, "total": all})),
        "state": state_of(server),
        "sharing": server.config.describe_sharing(),
        "streams": of_streams.streams.get(),
        "listens": metrics.listens.get(),
        "scopes": scopes.len(),
        "keys": metrics.union_keys.get(),
        "gap_age_seconds": metrics.gap_age.get(),
        "events_total": of_streams.events.get(),
        "deliveries_total": of_streams.deliveries.get(),
        "calls_total": metrics.call_duration.get_sample_count(),
        "repairs_total": of_streams.repairs.get(),
        "gaps_total": gaps.map(count).collect::<Map<_, _>>(),
        "sheds_total": sheds.map(count).collect::<Map<_, _>>(),
        "incidents": of_streams.incidents.lock().iter().rev().collect::<Vec<_>>(),
        "unions": scopes.iter().take(SHOWN_SCOPES).map(|scope| union_report(scope)).collect::<Value>(),
    })
}

fn union_report(scope: &Scope) -> Value {
    let summary = scope.summary(SHOWN_KEYS);
    let keys = summary.sample.iter().map(|(key, streams)| match key {
        Key::List(list) => json!({"list": list.name(), "streams": streams}),
        Key::Uri(uri) => json!({"uri": excerpt(uri), "streams": streams}),
    });
    json!({
        "scope": scope.id,
        "streams": summary.streams,
        "listens": summary.listens,
        "in_gap": summary.gap_since.is_some(),
        "key_count": summary.keys,
        "keys": keys.collect::<Value>(),
    })
}
