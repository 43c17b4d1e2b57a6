//! The metrics that a registry holds. Each server keeps its own numbers, but for those of events and logins. No label value comes
//! from a client.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;

use http::StatusCode;
use listenmux_auth::Audit;
use listenmux_events::EventFamilies;
use listenmux_hub::HubMetrics;
use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
    Registry, Result,
};

use super::registrar::{IsKept, Registrar, opts};
use crate::valkey::SharedMetrics;

const REFUSAL_STATUSES: [u16; 11] = [400, 401, 403, 404, 405, 408, 413, 429, 502, 503, 504];
const FANOUT_BUCKETS: [f64; 12] = [
    0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0,
];

pub struct Metrics {
    pub hubs: HubMetrics,
    pub connections: IntGauge,
    pub calls_in_flight: IntGauge,
    pub cache_bytes: IntGauge,
    pub accept_errors: IntCounter,
    pub idle_connections_closed: IntCounter,
    pub log_lines_dropped: IntCounter,
    pub budget_used: IntGaugeVec,
    pub budget_refusals: IntCounterVec,
    pub ready: IntGauge,
    pub issuers_down: IntGauge,
    pub reload_success: IntGauge,
    pub reload_time: Gauge,
    pub config_refused: GaugeVec,
    /// How many tools of all servers have a label.
    pub tool_labels: AtomicUsize,
    pub events: EventFamilies,
    pub oauth: IntCounterVec,
    pub audit: Audit,
    pub shared_state: SharedMetrics,
    refusals: IntCounterVec,
    registrar: Registrar,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let mut registrar = Registrar::default();
        let add = &mut registrar;
        #[cfg(target_os = "linux")]
        add.registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        let build_info = add.gauges(
            "build_info",
            "Always 1, with the version as a label.",
            &["version"],
        )?;
        build_info
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let reload_time = opts(
            "config_last_reload_timestamp_seconds",
            "When the config in force was loaded.",
        );
        Ok(Self {
            connections: add.gauge("connections", "Client connections, not counting HTTP/1.1 streams.")?,
            calls_in_flight: add.gauge("calls_in_flight", "Calls that have not finished.")?,
            cache_bytes: add.gauge("cache_bytes", "The size of the results in the store.")?,
            accept_errors: add.counter("accept_errors_total", "Failures to accept a connection.")?,
            idle_connections_closed: add.counter("idle_connections_closed_total", "Idle connections that were closed to make room.")?,
            log_lines_dropped: add.counter("log_lines_dropped_total", "Log lines lost because standard error was not read in time.")?,
            budget_used: add.gauges("budget_used_bytes", "The part of the memory budget in use.", &["kind"])?,
            budget_refusals: add.counters("budget_refusals_total", "Times that the memory budget had no room.", &["kind"])?,
            ready: add.gauge("ready", "1 while serving. 0 until discovery has listed, and once draining.")?,
            issuers_down: add.gauge("issuers_down", "Issuers whose signing keys could not be fetched at the last attempt.")?,
            reload_success: add.gauge("config_last_reload_successful", "0 if the last reload was refused.")?,
            config_refused: add.floats("config_refused", "How much of an included file, a Service or a namespace is not taken up. A series lasts as long as its refusal.", &["origin"])?,
            reload_time: add.single(Gauge::with_opts(reload_time)?)?,
            oauth: add.counters("oauth_total", "Steps of logins and of linked accounts, by how they ended. The server of a login is empty.", &["server", "step", "outcome"])?,
            hubs: of_hubs(add)?,
            audit: of_audit(add)?,
            shared_state: of_shared_state(add)?,
            refusals: of_refusals(add)?,
            tool_labels: 0.into(),
            events: of_events(add)?,
            registrar,
        })
    }

    pub fn registry(&self) -> &Registry {
        &self.registrar.registry
    }

    pub fn refused(&self, status: StatusCode) {
        if REFUSAL_STATUSES.contains(&status.as_u16()) {
            self.refusals.with_label_values(&[status.as_str()]).inc();
        }
    }

    /// The denials so far, by server and reason.
    pub fn denials(&self) -> BTreeMap<(String, String), u64> {
        let families = self.audit.denials.collect();
        let all = families.iter().flat_map(|family| family.get_metric());
        let counted = all.filter_map(|series| {
            // A series has its labels in the order of the alphabet.
            let [reason, server] = series.get_label() else {
                return None;
            };
            let labels = (server.value().to_owned(), reason.value().to_owned());
            Some((labels, series.get_counter().get_value() as u64))
        });
        counted.collect()
    }

    /// It looks at every series, so it is not for a serving thread. No server may be in the making meanwhile.
    pub fn keep_only_servers(&self, is_kept: IsKept) {
        self.registrar
            .pruners
            .iter()
            .for_each(|prune| prune(is_kept));
    }
}

fn of_hubs(add: &Registrar) -> Result<HubMetrics> {
    let fanout = opts(
        "fanout_duration_seconds",
        "From a change to a worker's last write for it.",
    );
    let fanout = HistogramOpts::from(fanout).buckets(FANOUT_BUCKETS.to_vec());
    Ok(HubMetrics {
        fanout_duration: add.single(Histogram::with_opts(fanout)?)?,
        stalled_streams: add.gauge(
            "stalled_streams",
            "Streams that accept no bytes at the moment.",
        )?,
    })
}

/// It is in no registry, so that a series takes no memory while it is at zero.
fn of_audit(add: &mut Registrar) -> Result<Audit> {
    let denials = IntCounterVec::new(opts("denials", "In no registry."), &["server", "reason"])?;
    add.prune_with_servers(&denials);
    Ok(Audit { denials })
}

fn of_shared_state(add: &Registrar) -> Result<SharedMetrics> {
    Ok(SharedMetrics {
        enabled: add.gauge("shared_state_enabled", "1 if shared_state is configured.")?,
        up: add.gauge("shared_state_up", "1 while the shared state answers.")?,
        errors: add.counter(
            "shared_state_errors_total",
            "Connections to the shared state that failed or were lost.",
        )?,
    })
}

fn of_refusals(add: &mut Registrar) -> Result<IntCounterVec> {
    let refusals = add.counters(
        "refusals_total",
        "Requests that the gateway answered with an error.",
        &["status"],
    )?;
    for status in REFUSAL_STATUSES {
        refusals.with_label_values(&[status.to_string()]);
    }
    Ok(refusals)
}

/// A server has these series from its first subscription on. Those with an empty server stay at zero.
fn of_events(add: &mut Registrar) -> Result<EventFamilies> {
    let (server, by_mode) = (&["server"], &["server", "mode"]);
    let families = EventFamilies {
        subscriptions: add.gauges("event_subscriptions", "Upstream subscriptions to events, by how the server is followed.", by_mode)?,
        received: add.counters("events_received_total", "Events and gaps that upstream subscriptions have reported.", server)?,
        delivered: add.counters("events_delivered_total", "Events that subscribers were given, by their mode.", by_mode)?,
        gaps: add.counters("event_gaps_total", "Times that a subscriber was told that it may have missed events.", server)?,
        replays: add.counters("event_replays_total", "Catch-ups for subscribers whose cursor the ring did not reach.", server)?,
        lag: add.timings("event_lag_seconds", "From an event's arrival to its delivery, for the oldest event of each write, poll or webhook.", server)?,
        webhooks: add.gauges("webhook_subscriptions", "Webhook subscriptions that this process delivers.", &["server", "state"])?,
        attempts: add.counters("webhook_attempts_total", "Webhooks that were sent. Declined ones got 410 or 413, and failed ones are tried again.", &["server", "outcome"])?,
    };
    families.announce();
    Ok(families)
}
