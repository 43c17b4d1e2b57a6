//! The gateway's state, worked out on demand for the gauges and the status page.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use listenmux_auth::{Authenticator, metadata};
use listenmux_config::{Name, Refused};
use listenmux_core::budget::{Budget, Kind};
use listenmux_events::Webhooks;
use listenmux_hub::Hubs;
use listenmux_oauth::{LinkedServer, OAuth};
use listenmux_runtime::{clock, excerpt};
use listenmux_upstream::isolated::Isolated;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::access;
use super::servers::{self, Depth};
use crate::admission::Admission;
use crate::bridge::{Peers, Sessions};
use crate::memory;
use crate::phase::Phase;
use crate::snapshot::Current;
use crate::stored_policy::StoredPolicy;
use crate::telemetry::{self, Metrics};
use crate::valkey::SharedState;

/// Each word of a search is looked for in the name of every tool.
const MAX_WORDS: usize = 8;

/// What the admin listener reports on.
#[derive(Clone, Copy)]
pub struct Status {
    pub current: &'static Current,
    pub phase: &'static Phase,
    pub admission: &'static Admission,
    pub budget: &'static Budget,
    pub sessions: &'static Sessions,
    pub peers: Option<&'static Peers>,
    pub webhooks: &'static Webhooks,
    pub shared: Option<&'static SharedState>,
    pub hubs: &'static Hubs,
    /// Why the last reload failed, unless it worked.
    pub reload_error: &'static Mutex<Option<String>>,
    pub metrics: &'static Metrics,
    pub oauth: &'static OAuth,
    pub stored_policy: &'static StoredPolicy,
}

/// A limit, and what counts against it.
pub(super) struct Usage {
    pub(super) name: String,
    pub(super) used: usize,
    /// 0 if it is off.
    pub(super) limit: usize,
    pub(super) is_of_server: bool,
}

impl Status {
    /// Each server's table of instances.
    pub(super) fn instances(&self) -> Vec<Arc<Isolated>> {
        let servers = &self.current.load().servers;
        Vec::from_iter(
            servers
                .values()
                .filter_map(|server| server.instances.clone()),
        )
    }

    /// Empty where no link can be stored, and the state is then left alone.
    pub(super) fn linked_servers(&self) -> Vec<Arc<LinkedServer>> {
        let snapshot = self.current.load();
        let linked = snapshot
            .servers
            .values()
            .filter_map(|server| server.links.clone());
        linked.filter(|_| self.oauth.has_state()).collect()
    }

    pub(super) fn usages(&self) -> Vec<Usage> {
        let snapshot = self.current.load();
        let limits = &snapshot.config.limits;
        let (memory, max_memory) = match memory::reading(limits) {
            Some(reading) => (reading.used, reading.limit),
            None => (memory::resident().unwrap_or(0), 0),
        };
        let (budget, occupancy) = (self.budget, &self.hubs.occupancy);
        let (streams, sockets) = (
            occupancy.streams.load(Relaxed),
            occupancy.sockets.load(Relaxed),
        );
        let buffered = budget.used_by(Kind::Requests) + budget.used_by(Kind::Answers);
        let connections = self.admission.sockets().connections;
        let max_connections = limits.max_connections.map_or(0, |limit| *limit);
        let own = [
            ("streams", streams, *limits.max_streams),
            ("sockets", sockets, occupancy.max_descriptors),
            (
                "calls",
                self.admission.calls.load(Relaxed),
                *limits.max_calls,
            ),
            ("buffered_bytes", buffered, budget.size()),
            ("budget_bytes", budget.used(), budget.size()),
            ("connections", connections, max_connections),
            ("sessions", self.sessions.len(), *limits.max_sessions),
            ("memory", memory as usize, max_memory as usize),
        ];
        let own = own.map(|(name, used, limit)| Usage {
            name: name.to_owned(),
            used,
            limit,
            is_of_server: false,
        });
        let of_servers = snapshot.servers.iter().map(|(name, server)| Usage {
            name: format!("streams/{name}"),
            used: server.audience.admitted(),
            limit: server.config.max_streams.unwrap_or(0),
            is_of_server: true,
        });
        own.into_iter().chain(of_servers).collect()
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
        let snapshot = self.current.load();
        let issuers = snapshot.auth.iter().flat_map(Authenticator::keys_reports);
        let down = issuers.filter(|keys| keys.cause.is_some());
        metrics.issuers_down.set(down.count() as i64);
        metrics.config_refused.reset();
        for refused in &snapshot.config.refused {
            metrics
                .config_refused
                .with_label_values(&[&*refused.origin])
                .inc();
        }
    }

    pub(super) fn forget_unlisted_tools(&self) {
        for server in self.current.load().servers.values() {
            server.tool_metrics.keep_only(&server.catalog.tools);
        }
    }

    /// Scopes are shown by number, never by credential, and servers by name. More is said of the one in `focus`, and of
    /// the tools that match `search`. `address` is where the gateway serves its clients.
    pub(super) fn report(&self, address: SocketAddr, focus: &str, search: &str) -> Value {
        let (snapshot, search) = (self.current.load(), excerpt(search).to_lowercase());
        let words = Vec::from_iter(search.split_whitespace().take(MAX_WORDS));
        let depth = |name: &str| Depth {
            is_in_focus: name == focus,
            is_private: access::check_private(&snapshot.config).is_ok(),
            words: &words,
        };
        let base_url = metadata::public_url(&snapshot.config)
            .unwrap_or_else(|| format!("{}://{address}", snapshot.config.scheme()));
        let servers = snapshot.servers.iter().map(|(name, server)| {
            let origin = snapshot.config.origins.get(&Name(name.clone()));
            let pins = self
                .stored_policy
                .pins()
                .ok()
                .filter(|_| server.config.is_pinned);
            servers::report(
                server,
                &base_url,
                origin.map(|origin| &**origin),
                pins,
                depth(name),
            )
        });
        let refused = snapshot
            .config
            .refused
            .iter()
            .map(|Refused { origin, error }| json!({"origin": origin, "error": error}));
        self.forget_unlisted_tools();
        let limited = self.usages().into_iter().filter(|usage| usage.limit > 0);
        let limits = limited
            .map(|it| json!({"name": it.name, "used": it.used as f64, "limit": it.limit as f64}));
        let of_kind = |kind: &Kind| json!({"kind": kind.name(), "used": self.budget.used_by(*kind), "refusals_total": self.budget.refusals_of(*kind)});
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "now": clock::unix_seconds(),
            "started_at": clock::unix_seconds_at(Default::default()),
            "uptime_seconds": clock::now().as_secs(),
            "ready": self.phase.is_ready(),
            "awaits_discovery": self.phase.awaits_discovery(),
            "issuers": Vec::from_iter(snapshot.auth.iter().flat_map(Authenticator::keys_reports)),
            "oauth": self.oauth.report(),
            "can_approve": snapshot.config.admin_token.is_some(),
            "reload": {"ok": self.metrics.reload_success.get() == 1, "loaded_at": self.metrics.reload_time.get(), "error": *self.reload_error.lock()},
            "refused": refused.collect::<Value>(),
            "shared_state": self.shared.map(SharedState::trouble).map(|cause| json!({"up": cause.is_none(), "cause": cause})),
            "limits": limits.collect::<Value>(),
            "budget": {"size": self.budget.size(), "kinds": Kind::ALL.iter().map(of_kind).collect::<Value>()},
            "servers": servers.collect::<Value>(),
        })
    }
}

/// Brings a counter up to a count that is kept elsewhere.
fn catch_up(counter: &prometheus::IntCounter, count: u64) {
    counter.inc_by(count.saturating_sub(counter.get()));
}
