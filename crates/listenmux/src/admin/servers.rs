//! One server's part of the report.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use listenmux_config::Location;
use listenmux_core::listen::Cause;
use listenmux_core::shed::Reason;
use listenmux_hub::Scope;
use listenmux_policy::Pins;
use listenmux_runtime::{Counter, clock, excerpt};
use listenmux_upstream::health::EndpointHealth;
use listenmux_wire::{Era, Key};
use serde_json::{Map, Value, json};

use super::tools::{self, Wanted};
use crate::server::Server;
use crate::telemetry::turned_away::LimitMet;

/// The report shows this many of a server's scopes, and this many keys of each, however many there are.
const SHOWN_SCOPES: usize = 20;
const SHOWN_KEYS: usize = 50;

/// How much is said of a server.
#[derive(Clone, Copy)]
pub(super) struct Depth<'a> {
    /// Whether the report is for this server's own view.
    pub(super) is_in_focus: bool,
    /// Whether people and addresses may be named.
    pub(super) is_private: bool,
    /// What is searched for, in lower case.
    pub(super) words: &'a [&'a str],
}

impl Depth<'_> {
    fn has_details(self) -> bool {
        self.is_in_focus && self.is_private
    }
}

/// All of a server's scopes together.
#[derive(Default)]
pub(super) struct ScopeTotals {
    pub(super) scopes: usize,
    pub(super) keys: usize,
    pub(super) in_gap: usize,
    /// The age of the oldest gap.
    pub(super) gap_seconds: f64,
}

impl ScopeTotals {
    pub(super) fn of(server: &Server) -> Self {
        let mut totals = Self::default();
        for scope in server.audience.scopes() {
            let summary = scope.summary(0);
            totals.scopes += 1;
            totals.keys += summary.keys;
            if let Some(since) = summary.gap_since {
                let age = clock::now().saturating_sub(since);
                totals.in_gap += 1;
                totals.gap_seconds = totals.gap_seconds.max(age.as_secs_f64());
            }
        }
        totals
    }
}

fn state_of(server: &Server, totals: &ScopeTotals) -> &'static str {
    // A group and a polled server have streams without a listen of their own.
    let is_listening =
        server.metrics.listens.get() > 0 || server.audience.metrics.streams.get() > 0;
    if totals.in_gap > 0 {
        "gap"
    } else if is_listening {
        "listening"
    } else if totals.scopes > 0 {
        "connecting"
    } else {
        "idle"
    }
}

pub(super) fn report(
    server: &Server,
    base_url: &str,
    origin: Option<&str>,
    pins: Option<&Pins>,
    depth: Depth,
) -> Value {
    let (profile, endpoints) = (server.health.profile(), server.upstream.endpoints());
    let (metrics, of_streams) = (&server.metrics, &server.audience.metrics);
    let (totals, mut scopes) = (ScopeTotals::of(server), server.audience.scopes());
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
    let count = |(name, counter): (&str, &Counter)| (name.to_owned(), Value::from(counter.get()));
    let group = server.config.group();
    let members = group.into_iter().flat_map(|group| &group.servers);
    json!({
        "name": server.name,
        "origin": origin,
        "url": server.config.is_exposed.then(|| format!("{base_url}/mcp/{}", server.name)),
        "kind": if group.is_some() { "group" } else { "server" },
        "members": members.map(|name| name.as_str()).collect::<Value>(),
        "endpoints": endpoints.as_ref().map(|all| json!({"up": count_up(all), "total": all.len()})),
        "replicas": endpoints_report(&endpoints.unwrap_or_default(), depth),
        "address": address_of(server).filter(|_| depth.has_details()),
        "health": health_report(server),
        "era": profile.era.map(|era| if era == Era::Modern { "modern" } else { "legacy" }),
        "protocol": profile.protocol,
        "server_info": {"name": profile.name, "version": profile.version},
        "failing": failing_report(server),
        "limits_met": limits_met(server, depth),
        "tools": tools::report(server, if depth.is_in_focus { Wanted::All } else { Wanted::Named(depth.words) }),
        "withheld": pins.map_or_else(Vec::new, |pins| withheld_report(server, pins, depth)),
        "events": server.feeds.summary(),
        "state": state_of(server, &totals),
        "sharing": server.config.describe_sharing(),
        "streams": of_streams.streams.get(),
        "listens": metrics.listens.get(),
        "scopes": scopes.len(),
        "keys": totals.keys,
        "gap_age_seconds": totals.gap_seconds,
        "events_total": of_streams.events.get(),
        "changes_total": of_streams.events.get() + of_streams.changes_of_members.load(Relaxed),
        "deliveries_total": of_streams.deliveries.get(),
        "calls_total": metrics.call_duration.count(),
        "member_calls_total": metrics.member_calls.get(),
        "repairs_total": of_streams.repairs.get(),
        "gaps_total": gaps.map(count).collect::<Map<_, _>>(),
        "sheds_total": sheds.map(count).collect::<Map<_, _>>(),
        "incidents": of_streams.incidents.lock().iter().rev().collect::<Vec<_>>(),
        "unions": scopes.iter().take(SHOWN_SCOPES).map(|scope| union_report(scope)).collect::<Value>(),
    })
}

fn failing_report(server: &Server) -> Value {
    let failing = server.failing_methods().into_iter();
    failing.map(|(method, tally)| json!({"method": method, "attempts": tally.attempts, "failures": tally.failures})).collect()
}

fn limits_met(server: &Server, depth: Depth) -> Vec<LimitMet> {
    let mut limits = server.turned_away.limits_met();
    if !depth.is_private {
        limits.iter_mut().for_each(|met| met.clients.clear());
    }
    limits
}

fn withheld_report(server: &Server, pins: &Pins, depth: Depth) -> Vec<Value> {
    let shown = pins.withheld(&server.name).take(SHOWN_KEYS).map(|pin| {
        let difference = depth.has_details().then(|| pin.difference());
        json!({"tool": pin.tool, "standing": pin.standing.name(), "digest": pin.digest, "difference": difference})
    });
    shown.collect()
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

fn health_report(server: &Server) -> Value {
    let state =
        |is_up: Option<bool>| is_up.map_or("unknown", |is_up| if is_up { "up" } else { "down" });
    let is_up = server.is_up();
    let vitals = server.health.vitals();
    let latest = vitals.periods().back();
    let trouble = latest.and_then(|spell| spell.cause.as_ref());
    let (mut history, mut down_since) = (Vec::new(), None);
    for spell in vitals.periods() {
        let text = match (&spell.cause, down_since) {
            (Some(trouble), _) => trouble.words.clone(),
            (None, Some(since)) => format!(
                "recovered after {} s",
                spell.since.saturating_sub(since).as_secs().max(1)
            ),
            (None, None) => "answers".to_owned(),
        };
        down_since = spell
            .cause
            .as_ref()
            .map(|_| down_since.unwrap_or(spell.since));
        history.push(json!({
            "at": clock::unix_seconds_at(spell.since),
            "state": state(Some(spell.cause.is_none())),
            "reason": spell.cause.as_ref().map(|trouble| trouble.cause.name()),
            "text": text,
            "stderr": spell.cause.as_ref().map_or(&[][..], |trouble| &trouble.stderr),
        }));
    }
    history.reverse();
    let endless = server
        .catalog
        .endless_list()
        .map(|list| format!("its answer to {} has no last page", list.method()));
    json!({
        "state": state(is_up),
        "since": vitals.down_since().or(latest.map(|spell| spell.since)).map(clock::unix_seconds_at),
        "reason": trouble.map(|trouble| trouble.cause.name()).or(endless.as_ref().map(|_| "endless_list")),
        "cause": trouble.map(|trouble| &trouble.words).or(endless.as_ref()),
        "stderr": trouble.map_or(&[][..], |trouble| &trouble.stderr),
        "is_probed": vitals.next_probe().is_some(),
        "warning": server.warning(),
        "history": history,
    })
}

/// Only the host and the port, since a path or a query may hold a key.
fn address_of(server: &Server) -> Option<&str> {
    match &server.config.http()?.location {
        Location::Url(url) | Location::Discovered { url, .. } => Some(url.authority()?.as_str()),
        _ => None,
    }
}

pub(super) fn count_up(endpoints: &[EndpointHealth]) -> usize {
    endpoints.iter().filter(|endpoint| endpoint.is_up).count()
}

fn endpoints_report(endpoints: &[EndpointHealth], depth: Depth) -> Value {
    let describe = |endpoint: &EndpointHealth| {
        json!({
            "address": depth.has_details().then_some(&endpoint.address),
            "up": endpoint.is_up,
            "cause": endpoint.trouble.as_ref().map(|trouble| &trouble.words),
        })
    };
    endpoints.iter().map(describe).collect()
}
