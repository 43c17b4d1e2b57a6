//! Every metric. All are exported from start-up, and no label value comes from a client.

use http::StatusCode;
use listenmux_auth::{Audit, Denial};
use listenmux_core::listen::Cause;
use listenmux_core::shed::Reason;
use listenmux_hub::{HubMetrics, StreamMetrics};
use listenmux_wire::Method;
use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry,
};

use crate::shared::SharedMetrics;
use crate::tools::ToolFamilies;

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
const OUTCOMES: [&str; 5] = ["ok", "client_error", "limited", "server_error", "cancelled"];
const RESUME_OUTCOMES: [&str; 4] = ["resumed", "deferred", "ended", "refused"];
const REFUSAL_STATUSES: [u16; 11] = [400, 401, 403, 404, 405, 408, 413, 429, 502, 503, 504];
const CALL_BUCKETS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 300.0,
];
const FANOUT_BUCKETS: [f64; 12] = [
    0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0,
];

pub struct Metrics {
    pub registry: Registry,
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
    pub limit: GaugeVec,
    pub limit_usage: GaugeVec,
    pub reload_success: IntGauge,
    pub reload_time: Gauge,
    pub config_refused: GaugeVec,
    pub server_up: IntGaugeVec,
    pub tools: ToolFamilies,
    pub audit: Audit,
    pub shared_state: SharedMetrics,
    refusals: IntCounterVec,
    per_server: ServerFamilies,
}

struct ServerFamilies {
    streams: IntGaugeVec,
    listens: IntGaugeVec,
    scopes: IntGaugeVec,
    union_keys: IntGaugeVec,
    scopes_in_gap: IntGaugeVec,
    gap_age: GaugeVec,
    endpoints: IntGaugeVec,
    streams_opened: IntCounterVec,
    listens_opened: IntCounterVec,
    checks: IntCounterVec,
    listen_failures: IntCounterVec,
    events: IntCounterVec,
    deliveries: IntCounterVec,
    repairs: IntCounterVec,
    gaps: IntCounterVec,
    sheds: IntCounterVec,
    calls: IntCounterVec,
    cache: IntCounterVec,
    resumes: IntCounterVec,
    call_duration: HistogramVec,
}

/// One server's series, looked up once. Its audience has those about streams.
pub struct ServerMetrics {
    pub listens: IntGauge,
    pub scopes: IntGauge,
    pub union_keys: IntGauge,
    pub scopes_in_gap: IntGauge,
    pub gap_age: Gauge,
    pub endpoints_up: IntGauge,
    pub endpoints_down: IntGauge,
    pub call_duration: Histogram,
    pub cache: CacheCounts,
    resumes: [IntCounter; RESUME_OUTCOMES.len()],
    calls: [[IntCounter; OUTCOMES.len()]; METHODS.len()],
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
#[derive(Clone)]
pub struct CacheCounts {
    pub hit: IntCounter,
    pub collapsed: IntCounter,
    pub fetched: IntCounter,
    pub relayed: IntCounter,
}

fn opts(name: &str, help: &str) -> Opts {
    Opts::new(format!("listenmux_{name}"), help)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            made: prometheus::Result<C>,
        ) -> prometheus::Result<C> {
            made.and_then(|collector| {
                registry
                    .register(Box::new(collector.clone()))
                    .map(|()| collector)
            })
        }
        let gauge = |name, help| add(&registry, IntGauge::with_opts(opts(name, help)));
        let counter = |name, help| add(&registry, IntCounter::with_opts(opts(name, help)));
        let gauges = |name, help, labels: &[&str]| {
            add(&registry, IntGaugeVec::new(opts(name, help), labels))
        };
        let floats =
            |name, help, labels: &[&str]| add(&registry, GaugeVec::new(opts(name, help), labels));
        let counters = |name, help, labels: &[&str]| {
            add(&registry, IntCounterVec::new(opts(name, help), labels))
        };
        let timing = |name, help, buckets: &[f64]| {
            HistogramOpts::from(opts(name, help)).buckets(buckets.to_vec())
        };
        let server = &["server"];

        #[cfg(target_os = "linux")]
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        gauges(
            "build_info",
            "Always 1, with the version as a label.",
            &["version"],
        )?
        .with_label_values(&[env!("CARGO_PKG_VERSION")])
        .set(1);
        let refusals = counters(
            "refusals_total",
            "Requests that the gateway answered with an error.",
            &["status"],
        )?;
        for status in REFUSAL_STATUSES {
            refusals.with_label_values(&[status.to_string()]);
        }
        let denials = counters(
            "denials_total",
            "Requests that were not authenticated or not allowed. The server is empty if the path named none.",
            &["server", "reason"],
        )?;
        for denial in Denial::ALL {
            denials.with_label_values(&["", denial.name()]);
        }
        let fanout = timing(
            "fanout_duration_seconds",
            "From an event to a worker's last write for it.",
            &FANOUT_BUCKETS,
        );
        let call = timing(
            "call_duration_seconds",
            "From a call's body to the end of its response.",
            &CALL_BUCKETS,
        );
        let tool_call = timing(
            "tool_call_duration_seconds",
            "From sending a tool's call to its reply.",
            &CALL_BUCKETS,
        );
        let tools = ToolFamilies {
            calls: counters(
                "tool_calls_total",
                "Finished calls of tools, by what the reply says.",
                &["server", "tool", "outcome"],
            )?,
            duration: add(&registry, HistogramVec::new(tool_call, &["server", "tool"]))?,
            labels: 0.into(),
        };
        let server_up = opts(
            "server_up",
            "0 if the server is known to be down, and otherwise 1.",
        );
        let server_up = add(&registry, IntGaugeVec::new(server_up, &["server"]))?;
        let reload_time = opts(
            "config_last_reload_timestamp_seconds",
            "When the config in force was loaded.",
        );

        Ok(Self {
            hubs: HubMetrics {
                fanout_duration: add(&registry, Histogram::with_opts(fanout))?,
                stalled_streams: gauge(
                    "stalled_streams",
                    "Streams that accept no bytes at the moment.",
                )?,
            },
            connections: gauge(
                "connections",
                "Client connections, not counting HTTP/1.1 streams.",
            )?,
            calls_in_flight: gauge("calls_in_flight", "Calls that have not finished.")?,
            cache_bytes: gauge("cache_bytes", "The size of the results in the store.")?,
            accept_errors: counter("accept_errors_total", "Failures to accept a connection.")?,
            idle_connections_closed: counter(
                "idle_connections_closed_total",
                "Idle connections that were closed to make room.",
            )?,
            log_lines_dropped: counter(
                "log_lines_dropped_total",
                "Log lines lost because standard error was not read in time.",
            )?,
            budget_used: gauges(
                "budget_used_bytes",
                "The part of the memory budget in use.",
                &["kind"],
            )?,
            budget_refusals: counters(
                "budget_refusals_total",
                "Times that the memory budget had no room.",
                &["kind"],
            )?,
            ready: gauge("ready", "1 while serving, 0 once draining.")?,
            limit: floats(
                "limit",
                "The value of a limit, or 0 if it is off.",
                &["limit"],
            )?,
            limit_usage: floats("limit_usage", "What counts against a limit.", &["limit"])?,
            reload_success: gauge(
                "config_last_reload_successful",
                "0 if the last reload was refused.",
            )?,
            config_refused: floats(
                "config_refused",
                "How much of an included file, a Service or a namespace is not taken up. A series lasts as long as its refusal.",
                &["origin"],
            )?,
            reload_time: add(&registry, Gauge::with_opts(reload_time))?,
            audit: Audit { denials },
            shared_state: SharedMetrics {
                enabled: gauge("shared_state_enabled", "1 if shared_state is configured.")?,
                up: gauge("shared_state_up", "1 while the shared state answers.")?,
                errors: counter(
                    "shared_state_errors_total",
                    "Connections to the shared state that failed or were lost.",
                )?,
            },
            refusals,
            tools,
            server_up,
            per_server: ServerFamilies {
                streams: gauges("downstream_streams", "Open client streams.", server)?,
                listens: gauges(
                    "upstream_listens",
                    "Listens that the server has acknowledged. Streams divided by this is what the gateway saves the server.",
                    server,
                )?,
                scopes: gauges(
                    "scopes",
                    "Scopes that hold listens or wait for them.",
                    server,
                )?,
                union_keys: gauges("union_keys", "Lists and URIs in all unions.", server)?,
                scopes_in_gap: gauges(
                    "scopes_in_gap",
                    "Scopes whose streams await a repair.",
                    server,
                )?,
                gap_age: floats(
                    "gap_age_seconds",
                    "The age of the oldest open gap, or 0.",
                    server,
                )?,
                endpoints: gauges(
                    "endpoints",
                    "The endpoints of a server that has several. Both states are 0 for any other server.",
                    &["server", "state"],
                )?,
                streams_opened: counters("streams_opened_total", "Client streams opened.", server)?,
                checks: counters(
                    "caller_checks_total",
                    "Listens made as a caller under listen_as, to learn what that caller may hear.",
                    server,
                )?,
                listens_opened: counters(
                    "listens_opened_total",
                    "Upstream listens attempted.",
                    server,
                )?,
                listen_failures: counters(
                    "listen_failures_total",
                    "Listens that were not acknowledged.",
                    server,
                )?,
                events: counters("events_total", "Notifications received on listens.", server)?,
                deliveries: counters(
                    "deliveries_total",
                    "Notifications written to streams.",
                    server,
                )?,
                repairs: counters(
                    "repairs_total",
                    "Times that clients were notified to make up for a gap.",
                    server,
                )?,
                gaps: counters(
                    "gaps_total",
                    "Listens lost while streams depended on them.",
                    &["server", "cause"],
                )?,
                sheds: counters(
                    "sheds_total",
                    "Streams that the gateway ended or refused.",
                    &["server", "reason"],
                )?,
                calls: counters(
                    "calls_total",
                    "Finished calls. The HTTP status decides the outcome, so a JSON-RPC error under 200 is ok, and 429 is limited.",
                    &["server", "method", "outcome"],
                )?,
                cache: counters(
                    "cache_requests_total",
                    "Lists and reads, by how they were answered.",
                    &["server", "result"],
                )?,
                resumes: counters(
                    "resumes_total",
                    "Modern clients that came back with an event id. Deferred ones are to try again, ended ones got the closing result, and refused ones had a bad id or a rejected token.",
                    &["server", "outcome"],
                )?,
                call_duration: add(&registry, HistogramVec::new(call, server))?,
            },
            registry,
        })
    }

    pub fn refused(&self, status: StatusCode) {
        if REFUSAL_STATUSES.contains(&status.as_u16()) {
            self.refusals.with_label_values(&[status.as_str()]).inc();
        }
    }

    pub fn server(&self, name: &str) -> ServerMetrics {
        for denial in Denial::ALL {
            self.audit.denials.with_label_values(&[name, denial.name()]);
        }
        let all = &self.per_server;
        let [hit, collapsed, fetched, relayed] = ["hit", "collapsed", "fetched", "relayed"]
            .map(|result| all.cache.with_label_values(&[name, result]));
        ServerMetrics {
            cache: CacheCounts {
                hit,
                collapsed,
                fetched,
                relayed,
            },
            resumes: RESUME_OUTCOMES.map(|outcome| all.resumes.with_label_values(&[name, outcome])),
            listens: of(&all.listens, name),
            scopes: of(&all.scopes, name),
            union_keys: of(&all.union_keys, name),
            scopes_in_gap: of(&all.scopes_in_gap, name),
            gap_age: of(&all.gap_age, name),
            endpoints_up: all.endpoints.with_label_values(&[name, "up"]),
            endpoints_down: all.endpoints.with_label_values(&[name, "down"]),
            call_duration: of(&all.call_duration, name),
            calls: METHODS.map(|method| {
                OUTCOMES.map(|outcome| all.calls.with_label_values(&[name, method, outcome]))
            }),
        }
    }

    pub fn streams(&self, name: &str) -> StreamMetrics {
        let all = &self.per_server;
        StreamMetrics {
            streams: of(&all.streams, name),
            streams_opened: of(&all.streams_opened, name),
            checks: of(&all.checks, name),
            listens_opened: of(&all.listens_opened, name),
            listen_failures: of(&all.listen_failures, name),
            events: of(&all.events, name),
            deliveries: of(&all.deliveries, name),
            repairs: of(&all.repairs, name),
            gaps: Cause::ALL.map(|cause| all.gaps.with_label_values(&[name, cause.name()])),
            sheds: Reason::ALL.map(|reason| all.sheds.with_label_values(&[name, reason.name()])),
            incidents: Default::default(),
        }
    }
}

fn of<B: MetricVecBuilder>(family: &MetricVec<B>, server: &str) -> B::M {
    family.with_label_values(&[server])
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
    /// Without a status, the client left before the answer.
    #[expect(clippy::indexing_slicing, reason = "each label has a counter")]
    pub fn called(&self, method: MethodLabel, status: Option<StatusCode>, seconds: f64) {
        let outcome = match status.map(|status| status.as_u16()) {
            Some(..400) => 0,
            Some(429) => 2,
            Some(400..500) => 1,
            Some(_) => 3,
            None => 4,
        };
        self.calls[method.0][outcome].inc();
        self.call_duration.observe(seconds);
    }

    pub fn resumed(&self, outcome: ResumeOutcome) {
        self.resumes
            .get(outcome as usize)
            .inspect(|counter| counter.inc());
    }

    /// The gauges that are worked out on demand would otherwise keep their last values.
    pub fn clear_derived(&self) {
        for gauge in [
            &self.scopes,
            &self.union_keys,
            &self.scopes_in_gap,
            &self.endpoints_up,
            &self.endpoints_down,
        ] {
            gauge.set(0);
        }
        self.gap_age.set(0.0);
    }
}
