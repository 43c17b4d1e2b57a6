//! The page of metrics, and which of a server's series are on it.
//!
//! A server has over 150 series, and most stay at zero. But `rate` and `increase` miss whatever a series has counted before its
//! first scrape. So a series is there at zero if one increase matters, as that of a gap or a shed does. Those that count
//! traffic wait for some, and then those that are compared with each other come together.

use std::collections::BTreeMap;
use std::fmt::Display;

use listenmux_auth::Denial;
use listenmux_core::listen::Cause;
use listenmux_core::shed::Reason;
use listenmux_runtime::Counter;

use super::servers::{ScopeTotals, count_up};
use super::status::{Status, Usage};
use crate::server::Server;
use crate::telemetry::exposition::{Family, Kind};
use crate::telemetry::server_metrics::{CALL_OUTCOMES, RESUME_OUTCOMES};
use crate::telemetry::tool_metrics;

/// Those of `ListenmuxShedding`. They can refuse a server's first stream.
const ALERTED_SHEDS: [Reason; 4] = [
    Reason::Overloaded,
    Reason::RateLimited,
    Reason::Memory,
    Reason::UpstreamRefused,
];
/// Those of `ListenmuxResumesFailing`.
const ALERTED_RESUMES: [&str; 2] = ["resumed", "ended"];

/// With `has_unused`, every server has every series.
pub(super) fn page(status: &Status, has_unused: bool) -> prometheus::Result<String> {
    status.refresh_gauges();
    status.forget_unlisted_tools();
    let registered = status.metrics.registry().gather();
    let snapshot = status.current.load_full();
    let servers = Vec::from_iter(snapshot.servers.values().map(|server| &**server));
    let mut page = Page {
        text: prometheus::TextEncoder::new().encode_to_string(&registered)?,
        servers: &servers,
        has_unused,
    };
    page.health();
    page.scopes();
    page.streams();
    page.endings();
    page.calls();
    page.tools();
    page.denials(status.metrics.denials(), snapshot.hook.is_some());
    page.limits(status.usages());
    Ok(page.text)
}

struct Page<'a> {
    text: String,
    servers: &'a [&'a Server],
    has_unused: bool,
}

fn has_counted<'a>(counters: impl IntoIterator<Item = &'a Counter>) -> bool {
    counters.into_iter().any(|counter| counter.get() > 0)
}

impl Page<'_> {
    /// A metric with one series for each server.
    fn of_each<V: Display>(
        &mut self,
        kind: Kind,
        name: &'static str,
        help: &str,
        value: impl Fn(&Server) -> V,
    ) {
        let mut family = Family::begin(&mut self.text, kind, name, help);
        for server in self.servers {
            family.series(&[("server", &server.name)], value(server));
        }
    }

    fn counter(&mut self, name: &'static str, help: &str, counter: fn(&Server) -> &Counter) {
        self.of_each(Kind::Counter, name, help, |server| counter(server).get());
    }

    fn health(&mut self) {
        let help = "0 if the server is known to be down, and otherwise 1.";
        let is_up = |server: &Server| u8::from(server.is_up().unwrap_or(true));
        self.of_each(Kind::Gauge, "server_up", help, is_up);

        let help = "Methods at which a server that is not down has been failing lately, such as lists and listens.";
        let failing = |server: &Server| server.failing_methods().len();
        self.of_each(Kind::Gauge, "methods_failing", help, failing);

        let help = "The endpoints of a server that has several.";
        let mut family = Family::begin(&mut self.text, Kind::Gauge, "endpoints", help);
        for server in self.servers {
            let endpoints = server.upstream.endpoints();
            if let Some(endpoints) = endpoints.or_else(|| self.has_unused.then(Vec::new)) {
                let up = count_up(&endpoints);
                for (state, count) in [("down", endpoints.len() - up), ("up", up)] {
                    family.series(&[("server", &server.name), ("state", state)], count);
                }
            }
        }
    }

    fn scopes(&mut self) {
        let totals = Vec::from_iter(self.servers.iter().map(|server| ScopeTotals::of(server)));
        let mut gauge = |name, help, value: fn(&ScopeTotals) -> f64| {
            let mut family = Family::begin(&mut self.text, Kind::Gauge, name, help);
            for (server, totals) in self.servers.iter().zip(&totals) {
                family.series(&[("server", &server.name)], value(totals));
            }
        };
        let help = "Scopes that hold listens or wait for them.";
        gauge("scopes", help, |totals| totals.scopes as f64);
        let help = "Lists and URIs in all unions.";
        gauge("union_keys", help, |totals| totals.keys as f64);
        let help = "Scopes whose streams await a repair.";
        gauge("scopes_in_gap", help, |totals| totals.in_gap as f64);
        let help = "The age of the oldest open gap, or 0.";
        gauge("gap_age_seconds", help, |totals| totals.gap_seconds);
    }

    fn streams(&mut self) {
        self.of_each(
            Kind::Gauge,
            "downstream_streams",
            "Open client streams.",
            |server| server.audience.metrics.streams.get(),
        );
        self.of_each(
            Kind::Gauge,
            "upstream_listens",
            "Listens that the server has acknowledged. Streams divided by this is what the gateway saves the server.",
            |server| server.metrics.listens.get(),
        );
        self.counter("streams_opened_total", "Client streams opened.", |server| {
            &server.audience.metrics.streams_opened
        });
        self.counter(
            "listens_opened_total",
            "Upstream listens attempted.",
            |server| &server.audience.metrics.listens_opened,
        );
        self.counter(
            "listen_failures_total",
            "Listens that were not acknowledged.",
            |server| &server.audience.metrics.listen_failures,
        );
        self.counter(
            "events_total",
            "Changes that a server's listens have told of.",
            |server| &server.audience.metrics.events,
        );
        self.counter(
            "deliveries_total",
            "Notifications written to streams.",
            |server| &server.audience.metrics.deliveries,
        );
        self.counter(
            "repairs_total",
            "Times that clients were notified to make up for a gap.",
            |server| &server.audience.metrics.repairs,
        );

        let help = "Listens made as a caller under listen_as, to learn what that caller may hear.";
        let mut family = Family::begin(&mut self.text, Kind::Counter, "caller_checks_total", help);
        for server in self.servers {
            let checks = server.audience.metrics.checks.get();
            if self.has_unused || checks > 0 || server.config.has_watcher() {
                family.series(&[("server", &server.name)], checks);
            }
        }
    }

    /// How listens and streams have ended, and what became of the clients that came back.
    fn endings(&mut self) {
        let help = "Listens lost while streams depended on them.";
        let mut family = Family::begin(&mut self.text, Kind::Counter, "gaps_total", help);
        for server in self.servers {
            for (cause, gaps) in Cause::ALL.iter().zip(&server.audience.metrics.gaps) {
                let labels = [("cause", cause.name()), ("server", &server.name)];
                family.series(&labels, gaps.get());
            }
        }

        let help = "Streams that the gateway ended or refused.";
        let mut family = Family::begin(&mut self.text, Kind::Counter, "sheds_total", help);
        for server in self.servers {
            let metrics = &server.audience.metrics;
            let was_asked = metrics.streams_opened.get() > 0 || has_counted(&metrics.sheds);
            for (reason, sheds) in Reason::ALL.iter().zip(&metrics.sheds) {
                if self.has_unused || was_asked || ALERTED_SHEDS.contains(reason) {
                    let labels = [("reason", reason.name()), ("server", &server.name)];
                    family.series(&labels, sheds.get());
                }
            }
        }

        let help = "Modern clients that came back with an event id. Deferred ones are to try again, ended ones got the closing \
                    result, and refused ones had a bad id or a rejected token.";
        let mut family = Family::begin(&mut self.text, Kind::Counter, "resumes_total", help);
        for server in self.servers {
            let is_shown = self.has_unused || has_counted(&server.metrics.resumes);
            for (outcome, resumes) in RESUME_OUTCOMES.into_iter().zip(&server.metrics.resumes) {
                if is_shown || ALERTED_RESUMES.contains(&outcome) {
                    let labels = [("outcome", outcome), ("server", &server.name)];
                    family.series(&labels, resumes.get());
                }
            }
        }
    }

    fn calls(&mut self) {
        let help = "Finished calls. The HTTP status decides the outcome, so a JSON-RPC error under 200 is ok, and 429 is limited.";
        let mut family = Family::begin(&mut self.text, Kind::Counter, "calls_total", help);
        for server in self.servers {
            let methods = server.metrics.calls();
            for (method, calls) in methods.filter(|(_, all)| self.has_unused || has_counted(*all)) {
                for (outcome, calls) in CALL_OUTCOMES.into_iter().zip(calls) {
                    let labels = [
                        ("method", method),
                        ("outcome", outcome),
                        ("server", &server.name),
                    ];
                    family.series(&labels, calls.get());
                }
            }
        }

        let help = "From a call's body to the end of its response.";
        let name = "call_duration_seconds";
        let mut family = Family::begin(&mut self.text, Kind::Histogram, name, help);
        for server in self.servers {
            let duration = &server.metrics.call_duration;
            if self.has_unused || duration.count() > 0 {
                family.timings(&[("server", &server.name)], duration);
            }
        }

        let help = "Lists and reads, by how they were answered.";
        let mut family = Family::begin(&mut self.text, Kind::Counter, "cache_requests_total", help);
        for server in self.servers {
            let results = server.metrics.cache.by_result();
            if self.has_unused || has_counted(results.map(|(_, requests)| requests)) {
                for (result, requests) in results {
                    let labels = [("result", result), ("server", &server.name)];
                    family.series(&labels, requests.get());
                }
            }
        }

        self.counter(
            "member_calls_total",
            "Calls that groups have made to this member. The clients' calls behind them are in calls_total, under the groups.",
            |server| &server.metrics.member_calls,
        );
    }

    fn tools(&mut self) {
        let mut tools = Vec::new();
        for server in self.servers {
            let own = match self.has_unused {
                true => server.tool_metrics.all(),
                false => server.tool_metrics.called(),
            };
            let own = BTreeMap::from_iter(own).into_iter();
            tools.extend(own.map(|(tool, series)| (&*server.name, tool, series)));
        }

        let help = "Finished calls of tools, by what the reply says.";
        let mut family = Family::begin(&mut self.text, Kind::Counter, "tool_calls_total", help);
        for (server, tool, series) in &tools {
            for (outcome, calls) in tool_metrics::OUTCOMES.into_iter().zip(&series.calls) {
                let labels = [("outcome", outcome), ("server", server), ("tool", tool)];
                family.series(&labels, calls.get());
            }
        }

        let help = "From sending a tool's call to its reply.";
        let name = "tool_call_duration_seconds";
        let mut family = Family::begin(&mut self.text, Kind::Histogram, name, help);
        for (server, tool, series) in &tools {
            family.timings(&[("server", server), ("tool", tool)], &series.duration);
        }
    }

    /// `counted` is by server and reason. Only a server with a policy can have a policy's denials.
    fn denials(&mut self, mut counted: BTreeMap<(String, String), u64>, has_hook: bool) {
        let mut expect = |server: &str, denials: &[Denial]| {
            for denial in denials {
                let labels = (server.to_owned(), denial.name().to_owned());
                counted.entry(labels).or_default();
            }
        };
        expect("", &Denial::OF_ACCESS);
        for server in self.servers {
            if self.has_unused {
                expect(&server.name, &Denial::OF_ACCESS);
            }
            if server.judges_calls || has_hook {
                expect(&server.name, &Denial::OF_POLICY);
            }
        }
        let help = "Requests that were not authenticated or not allowed. The server is empty if the path named none.";
        let mut family = Family::begin(&mut self.text, Kind::Counter, "denials_total", help);
        for ((server, reason), count) in &counted {
            family.series(&[("reason", reason), ("server", server)], count);
        }
    }

    fn limits(&mut self, mut usages: Vec<Usage>) {
        usages.retain(|usage| self.has_unused || !usage.is_of_server || usage.limit > 0);

        let help = "The value of a limit, or 0 if it is off.";
        let mut family = Family::begin(&mut self.text, Kind::Gauge, "limit", help);
        for usage in &usages {
            family.series(&[("limit", &usage.name)], usage.limit);
        }

        let help = "What counts against a limit.";
        let mut family = Family::begin(&mut self.text, Kind::Gauge, "limit_usage", help);
        for usage in &usages {
            family.series(&[("limit", &usage.name)], usage.used);
        }
    }
}
