//! Building a server from its config, with as much of its predecessor as still fits.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use listenmux_auth::Rules;
use listenmux_config::{Backend, Config, Naming, ServerConfig};
use listenmux_core::budget::Budget;
use listenmux_hub::Hubs;
use listenmux_runtime::{Tasks, fingerprint};
use listenmux_upstream::group::{Group, Member, Memory};
use listenmux_upstream::health::Health;
use listenmux_upstream::http_client::BadOrigin;
use listenmux_upstream::tokens::Keyring;
use listenmux_upstream::{Context, Isolated, Upstream, reach_child, reach_over_http};
use tower::Layer;

use super::{Schemas, Server, members_as_caller, settings};
use crate::cache::{CacheLayer, Store};
use crate::metrics::Metrics;
use crate::rates::Rates;
use crate::tools::Tools;

/// What every server is given.
pub struct Factory {
    pub tasks: Tasks,
    pub threads: usize,
    pub hubs: &'static Hubs,
    pub metrics: &'static Metrics,
    pub store: &'static Store,
    pub budget: &'static Arc<Budget>,
    pub rates: &'static Rates,
    pub idle_timeout: &'static (dyn Fn() -> Duration + Sync),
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
        let same_backend = before.filter(|before| {
            before.config.backend == server.backend
                && before.config.isolation == server.isolation
                && has_same_members(before)
        });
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
        let keyring = match same_backend {
            Some(before) => before.keyring.clone(),
            None => Arc::new(Keyring::new(&name, server.http(), self.threads)?),
        };
        let health =
            before.map_or_else(|| Health::of_server(&name), |before| before.health.clone());
        let tools = before.map_or_else(
            || Tools::new(&name, &self.metrics.tools),
            |before| before.tools.clone(),
        );
        let context = Context {
            health: health.clone(),
            keyring: keyring.clone(),
            name: name.clone(),
            tasks: self.tasks.clone(),
            threads: self.threads,
            listens: metrics.listens.clone(),
            is_member: before
                .map(|before| before.is_member.clone())
                .unwrap_or_default(),
            idle_timeout: self.idle_timeout,
            account: self.budget.account(fingerprint::of(&("server", &name))),
        };
        let upstream = match same_backend {
            Some(before) => before.upstream.clone(),
            None => reach(&context, server, &members, &memory)?,
        };
        let audience = match before {
            Some(before) => before.audience.clone(),
            None => self.hubs.audience(
                name.clone(),
                settings(server, &upstream, &keyring, config),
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
            keyring,
            audience,
            metrics,
            health,
            tools,
            sharing: before.map_or(0, |before| {
                before.sharing + u32::from(!shares_alike(before, server, &members))
            }),
            connection: before.map_or(0, |before| {
                before.connection + u32::from(same_backend.is_none())
            }),
            members,
            naming,
            memory,
            is_member: context.is_member,
            schemas: Schemas::default(),
            rates: self.rates,
        }))
    }
}

fn reach(
    context: &Context,
    server: &ServerConfig,
    members: &[Arc<Server>],
    memory: &Arc<Memory>,
) -> Result<Arc<dyn Upstream>, BadOrigin> {
    if let Some(group) = server.group() {
        let as_member = |member: &Arc<Server>| {
            member.is_member.store(true, Relaxed);
            member.clone() as Arc<dyn Member>
        };
        let (naming, members) = (
            Arc::new(Naming::new(group)),
            members.iter().map(as_member).collect(),
        );
        return Ok(Arc::new(Group::new(
            context,
            naming,
            members,
            memory.clone(),
        )));
    }
    let (own_context, backend) = (context.clone(), server.backend.clone());
    let start = move || match &backend {
        Backend::Http(http) => reach_over_http(&own_context, http),
        Backend::Child(child) => Ok(reach_child(&own_context, child)),
        Backend::Group(_) => Err(BadOrigin::Host),
    };
    match server.isolation {
        Some(isolation) => {
            let needs_no_session = server.http().is_some_and(|http| !http.is_old_sse);
            let examined = needs_no_session.then(&start).transpose()?;
            Ok(Isolated::new(context, isolation.limit, examined, start))
        }
        None => start(),
    }
}

/// Whether clients have the same credentials as before, so that their scopes still fit them.
fn shares_alike(before: &Server, after: &ServerConfig, members: &[Arc<Server>]) -> bool {
    let isolation = |server: &ServerConfig| server.isolation.map(|isolation| isolation.by);
    let isolated = |members: &[Arc<Server>]| -> Vec<_> {
        members
            .iter()
            .filter_map(|member| Some((member.name.clone(), isolation(&member.config)?)))
            .collect()
    };
    let as_caller = |group, members| -> Vec<_> {
        members_as_caller(group, members)
            .map(|member| (&member.name, identity(&member.config)))
            .collect()
    };
    identity(&before.config) == identity(after)
        && as_caller(&before.config, &before.members) == as_caller(after, members)
        && isolation(&before.config) == isolation(after)
        && isolated(&before.members) == isolated(members)
}

/// What a caller's credential is made of, and whether it has a listen of its own.
fn identity(server: &ServerConfig) -> impl PartialEq {
    let forwarded: HashSet<_> = server.forwarded.iter().collect();
    let claimed: HashSet<_> = server.identity_headers.iter().collect();
    (forwarded, claimed, server.exchanges(), server.has_watcher())
}
