//! Building a server from its config, with as much of its predecessor as still fits.

use std::collections::HashSet;
use std::sync::Arc;

use listenmux_auth::Rules;
use listenmux_config::{Backend, Config, Naming, ServerConfig};
use listenmux_core::budget::Budget;
use listenmux_hub::Hubs;
use listenmux_runtime::{Tasks, fingerprint};
use listenmux_upstream::group::{Group, Member, Memory};
use listenmux_upstream::http_transport::BadOrigin;
use listenmux_upstream::{Context, Upstream, reach_child, reach_over_http};
use tower::Layer;

use super::{Server, settings};
use crate::cache::{CacheLayer, Store};
use crate::metrics::{Metrics, ServerMetrics};
use crate::rates::Rates;

/// What every server is given.
pub struct Factory {
    pub tasks: Tasks,
    pub threads: usize,
    pub hubs: &'static Hubs,
    pub metrics: &'static Metrics,
    pub store: &'static Store,
    pub budget: &'static Arc<Budget>,
    pub rates: &'static Rates,
}

impl Factory {
    /// Changes nothing that is in force. `members` are those of a group, already built.
    pub fn build(
        &self,
        name: &str,
        server: &ServerConfig,
        members: Vec<Arc<Server>>,
        config: &Config,
        before: Option<&Arc<Server>>,
    ) -> Result<Arc<Server>, BadOrigin> {
        let has_same_members = |before: &Server| {
            before
                .members
                .iter()
                .map(Arc::as_ptr)
                .eq(members.iter().map(Arc::as_ptr))
        };
        let same_backend = before
            .filter(|before| before.config.backend == server.backend && has_same_members(before));
        if let Some(unchanged) = same_backend.filter(|before| before.config == *server) {
            return Ok(unchanged.clone());
        }

        let name: Arc<str> = name.into();
        let metrics = before.map_or_else(
            || Arc::new(self.metrics.server(&name)),
            |before| before.metrics.clone(),
        );
        let memory = before
            .map(|before| before.memory.clone())
            .unwrap_or_default();
        let upstream = match same_backend {
            Some(before) => before.upstream.clone(),
            None => self.reach(&name, &server.backend, &members, &memory, &metrics)?,
        };
        let audience = match before {
            Some(before) => before.audience.clone(),
            None => self.hubs.audience(
                name.clone(),
                settings(server, &upstream, config),
                self.metrics.streams(&name),
            ),
        };
        let cache = CacheLayer {
            mode: server.cache_mode,
            store: self.store,
            audience: audience.clone(),
            counts: metrics.cache.clone(),
        };
        let naming = server.group().map(|group| Arc::new(Naming::new(group)));
        let rules = match server.group().zip(naming.clone()) {
            Some((group, naming)) => Rules::of_group(group, naming, config),
            None => server.access.as_deref().map(Rules::new),
        };
        Ok(Arc::new(Server {
            name,
            config: server.clone(),
            rules,
            calls: cache.layer(upstream.clone()),
            upstream,
            audience,
            metrics,
            sharing: before.map_or(0, |before| {
                before.sharing + u32::from(!shares_alike(&before.config, server))
            }),
            connection: before.map_or(0, |before| {
                before.connection + u32::from(same_backend.is_none())
            }),
            members,
            naming,
            memory,
            rates: self.rates,
        }))
    }

    fn reach(
        &self,
        name: &Arc<str>,
        backend: &Backend,
        members: &[Arc<Server>],
        memory: &Arc<Memory>,
        metrics: &ServerMetrics,
    ) -> Result<Arc<dyn Upstream>, BadOrigin> {
        let context = Context {
            name: name.clone(),
            tasks: self.tasks.clone(),
            threads: self.threads,
            listens: metrics.listens.clone(),
            account: self.budget.account(fingerprint::of(&("server", name))),
        };
        match backend {
            Backend::Http(http) => reach_over_http(&context, http),
            Backend::Child(child) => Ok(reach_child(&context, child)),
            Backend::Group(group) => {
                let members = members
                    .iter()
                    .map(|member| member.clone() as Arc<dyn Member>)
                    .collect();
                Ok(Arc::new(Group::new(
                    &context,
                    Arc::new(Naming::new(group)),
                    members,
                    memory.clone(),
                )))
            }
        }
    }
}

fn shares_alike(a: &ServerConfig, b: &ServerConfig) -> bool {
    a.forwarded.iter().collect::<HashSet<_>>() == b.forwarded.iter().collect()
}
