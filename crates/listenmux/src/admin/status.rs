//! The gateway's state, worked out on demand for the gauges and the status page.

use std::sync::atomic::Ordering::Relaxed;

use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Cause;
use listenmux_wire::Key;
use serde_json::{Map, Value, json};

use crate::admission::MAX_BUFFERED_BYTES;
use crate::clock;
use crate::gateway::Gateway;
use crate::lifecycle::memory;
use crate::server::Server;
use crate::telemetry::excerpt;

/// The report shows this many of a server's scopes, and this many keys of each, however many there are.
const SHOWN_SCOPES: usize = 20;
const SHOWN_KEYS: usize = 50;

/// Each limit's name, its usage and its value, which is 0 if it is off.
fn limits(gateway: &Gateway) -> Vec<(String, f64, f64)> {
    let (snapshot, admission) = (gateway.snapshot.load(), &gateway.admission);
    let (used, limit) = memory::usage(gateway).unwrap_or((memory::resident().unwrap_or(0), 0));
    let global = [
        ("streams", admission.streams.load(Relaxed), *snapshot.config.limits.max_streams),
        ("sockets", admission.sockets.load(Relaxed), admission.max_sockets),
        ("calls", admission.calls.load(Relaxed), *snapshot.config.limits.max_calls),
        ("buffered_bytes", admission.buffered.load(Relaxed), MAX_BUFFERED_BYTES),
        ("sessions", gateway.sessions.len(), *snapshot.config.limits.max_sessions),
        ("memory", used as usize, limit as usize),
    ];
    let of_server = |server: &Server| {
        let limit = server.settings.load().config.max_streams.map_or(0, |limit| *limit);
        (format!("streams/{}", server.name), server.seats.load(Relaxed), limit)
    };
    let all = global.map(|(name, used, limit)| (name.to_owned(), used, limit)).into_iter();
    let all = all.chain(snapshot.servers.values().map(|server| of_server(server)));
    all.map(|(name, used, limit)| (name, used as f64, limit as f64)).collect()
}

pub(super) fn refresh_gauges(gateway: &Gateway) {
    let (metrics, now) = (&gateway.metrics, clock::now());
    metrics.ready.set(gateway.is_ready().into());
    metrics.connections.set(gateway.admission.connections.load(Relaxed) as i64);
    metrics.calls_in_flight.set(gateway.admission.calls.load(Relaxed) as i64);
    metrics.limit.reset();
    metrics.limit_usage.reset();
    for (name, used, limit) in limits(gateway) {
        metrics.limit_usage.with_label_values(&[&name]).set(used);
        metrics.limit.with_label_values(&[&name]).set(limit);
    }
    for server in gateway.snapshot.load().servers.values() {
        let scopes: Vec<_> = server.all_scopes().iter().map(|scope| scope.summary(0)).collect();
        let gaps = || scopes.iter().filter_map(|scope| scope.gap_since);
        let (up, all) = server.upstream().endpoints().unwrap_or_default();
        server.metrics.endpoints_up.set(up as i64);
        server.metrics.endpoints_down.set((all - up) as i64);
        server.metrics.scopes.set(scopes.len() as i64);
        server.metrics.union_keys.set(scopes.iter().map(|scope| scope.keys as i64).sum());
        server.metrics.scopes_in_gap.set(gaps().count() as i64);
        server.metrics.gap_age.set(gaps().min().map_or(0.0, |since| now.saturating_sub(since).as_secs_f64()));
    }
}

/// Scopes are shown by number, never by credential, and servers by name, never by address.
pub(super) fn report(gateway: &Gateway) -> Value {
    refresh_gauges(gateway);
    let snapshot = gateway.snapshot.load();
    let limits = limits(gateway).into_iter().filter(|(_, _, limit)| *limit > 0.0);
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "now": clock::unix_seconds(),
        "uptime_seconds": clock::now().as_secs(),
        "ready": gateway.is_ready(),
        "reload": {"ok": gateway.metrics.reload_success.get() == 1, "loaded_at": gateway.metrics.reload_time.get()},
        "limits": limits.map(|(name, used, limit)| json!({"name": name, "used": used, "limit": limit})).collect::<Value>(),
        "servers": snapshot.servers.values().map(|server| server_report(server)).collect::<Value>(),
    })
}

fn server_report(server: &Server) -> Value {
    let (metrics, settings) = (&server.metrics, server.settings.load());
    let mut scopes: Vec<_> = server.all_scopes().into_iter().map(|scope| (scope.summary(0), scope)).collect();
    scopes.sort_by_key(|(summary, scope)| (summary.gap_since.is_none(), std::cmp::Reverse(summary.streams), scope.id));
    let unions = scopes.iter().take(SHOWN_SCOPES).map(|(_, scope)| {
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
    });
    let state = match (metrics.scopes_in_gap.get(), metrics.listens.get(), scopes.len()) {
        (1.., ..) => "gap",
        (_, 1.., _) => "listening",
        // A group and a polled server have streams without a listen of their own.
        _ if metrics.streams.get() > 0 => "listening",
        (_, _, 1..) => "connecting",
        _ => "idle",
    };
    let sheds =
        Reason::ALL.iter().zip(&metrics.sheds).map(|(reason, count)| (reason.name().to_owned(), count.get().into()));
    let gaps = Cause::ALL.iter().zip(&metrics.gaps).map(|(cause, count)| (cause.name().to_owned(), count.get().into()));
    json!({
        "name": server.name,
        "kind": if settings.naming.is_some() { "group" } else { "server" },
        "members": settings.naming.iter().flat_map(|naming| &naming.members).collect::<Vec<_>>(),
        "endpoints": settings.upstream.endpoints().map(|(up, all)| json!({"up": up, "total": all})),
        "state": state,
        "sharing": settings.config.describe_sharing(&server.gateway.snapshot.load().config),
        "streams": metrics.streams.get(),
        "listens": metrics.listens.get(),
        "scopes": scopes.len(),
        "keys": metrics.union_keys.get(),
        "gap_age_seconds": metrics.gap_age.get(),
        "events_total": metrics.events.get(),
        "deliveries_total": metrics.deliveries.get(),
        "calls_total": metrics.call_duration.get_sample_count(),
        "repairs_total": metrics.repairs.get(),
        "gaps_total": gaps.collect::<Map<_, _>>(),
        "sheds_total": sheds.collect::<Map<_, _>>(),
        "incidents": metrics.incidents.lock().iter().rev().collect::<Vec<_>>(),
        "unions": unions.collect::<Value>(),
    })
}
