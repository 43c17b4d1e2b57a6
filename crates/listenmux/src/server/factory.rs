//! Building a server from its config, with as much of its predecessor as still fits.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use listenmux_auth::Rules;
use listenmux_catalog::ServerCatalog;
use listenmux_config::{Backend, Config, Location, Naming, ServerConfig};
use listenmux_core::budget::Budget;
use listenmux_events::{Feeds, Services, Webhooks};
use listenmux_http::client::BadOrigin;
use listenmux_hub::{Audience, Hubs, StreamMetrics};
use listenmux_oauth::{Linked, LinkedServer, OAuth};
use listenmux_policy::Quotas;
use listenmux_runtime::{Tasks, fingerprint};
use listenmux_upstream::group::{Group, Member, StandIns};
use listenmux_upstream::health::Health;
use listenmux_upstream::isolated::{InstanceKind, Isolated, Places};
use listenmux_upstream::tokens::Keyring;
use listenmux_upstream::{
    Context, Patterns, Timeout, Upstream, check_backend, reach_child, reach_over_http,
};

use super::instances::Streams;
use super::member::{GroupMember, ToMember};
use super::{Server, members_as_caller, origin, settings};
use crate::cache::{Cache, Store};
use crate::rates::Rates;
use crate::search::Indexes;
use crate::stored_policy::StoredPolicy;
use crate::telemetry::Metrics;
use crate::telemetry::server_metrics::ServerMetrics;
use crate::telemetry::tool_metrics::ToolMetrics;
use crate::telemetry::turned_away::TurnedAway;

/// What every server is given.
pub struct Factory {
    pub tasks: Tasks,
    pub threads: usize,
    pub hubs: &'static Hubs,
    pub metrics: &'static Metrics,
    pub store: &'static Store,
    pub budget: &'static Arc<Budget>,
    pub rates: &'static Rates,
    pub events: &'static Services,
    pub webhooks: &'static Webhooks,
    pub oauth: &'static OAuth,
    pub stored_policy: &'static StoredPolicy,
    pub to_member: ToMember,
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
        let same_backend = before.filter(|before| has_same_backend(before, server, &members));
        if let Some(unchanged) = same_backend.filter(|before| before.config == *server) {
            return Ok(unchanged.clone());
        }
        let name: Arc<str> = name.into();
        let metrics = kept(before, |it| &it.metrics, ServerMetrics::new);
        let new_tool_metrics = || ToolMetrics::new(&self.metrics.tool_labels);
        let tool_metrics = kept(before, |it| &it.tool_metrics, new_tool_metrics);
        let catalog = kept(before, |it| &it.catalog, Arc::default);
        let stand_ins = kept(before, |it| &it.stand_ins, Arc::default);
        let places = kept(before, |it| &it.places, || Places::new(server.max_isolated));
        let connection = match same_backend {
            Some(before) => kept_connection(before, server)?,
            None => {
                let links = (server.http()).and_then(|http| self.oauth.server(&name, http));
                let context = self.context(&name, server, &metrics, links.as_ref(), before)?;
                let lasting = (&stand_ins, &places);
                let reached = self.reach(&context, server, &members, lasting, links.as_ref())?;
                (context, links, reached)
            }
        };
        let (context, links, (upstream, instances)) = connection;
        let new_audience = || {
            let settings = settings(server, &upstream, &catalog, &context.keyring, config);
            self.hubs
                .audience(name.clone(), settings, StreamMetrics::default())
        };
        let audience = kept(before, |it| &it.audience, new_audience);
        let new_feeds = || {
            let reached = (upstream.clone(), instances.clone());
            let origin = origin(reached, &context, &catalog, &audience, config);
            Feeds::new(name.clone(), self.events, origin)
        };
        let feeds = kept(before, |it| &it.feeds, new_feeds);
        if let Some(instances) = &instances {
            instances.set_listeners(Streams {
                audience: Arc::downgrade(&audience),
                feeds: Arc::downgrade(&feeds),
                hubs: self.hubs,
            });
        }
        let (counts, last_seen) = (metrics.cache.clone(), context.last_seen.clone());
        let (mode, store) = (server.cache_mode, self.store);
        let naming = server.group().map(|group| Arc::new(Naming::new(group)));
        let has_new_sharing = |before| !shares_alike(before, server, &members);
        let keeps_streams = same_backend.is_some_and(|it| it.config.redact == server.redact);
        Ok(Arc::new(Server {
            search: self.indexes(server, (&upstream, &catalog, &audience), before)?,
            config: server.clone(),
            rules: Rules::of_route(server, naming.clone(), config),
            judges_calls: server.judges_calls() || members.iter().any(|it| it.judges_calls),
            quotas: Quotas::of(&name, server),
            definitions: Default::default(),
            turned_away: kept(before, |it| &it.turned_away, || TurnedAway::new(&name)),
            name,
            cache: Cache::new(mode, store, audience.clone(), counts, last_seen),
            catalog,
            upstream,
            health: context.health.clone(),
            context,
            instances,
            links,
            places,
            audience,
            feeds,
            metrics,
            tool_metrics,
            sharing: before.map_or(0, |it| it.sharing.wrapping_add(has_new_sharing(it).into())),
            connection: before.map_or(0, |it| it.connection.wrapping_add((!keeps_streams).into())),
            members,
            naming,
            stand_ins,
            rates: self.rates,
        }))
    }

    fn indexes(
        &self,
        server: &ServerConfig,
        group: (&Arc<dyn Upstream>, &Arc<ServerCatalog>, &Arc<Audience>),
        before: Option<&Arc<Server>>,
    ) -> Result<Option<Arc<Indexes>>, BadOrigin> {
        let settings = server.group().and_then(|group| group.search.0.as_ref());
        let before = before.and_then(|before| before.search.as_deref());
        let indexes = settings.map(|settings| Indexes::new(settings, group, self.threads, before));
        indexes.transpose()
    }

    fn context(
        &self,
        name: &Arc<str>,
        server: &ServerConfig,
        metrics: &ServerMetrics,
        links: Option<&Arc<LinkedServer>>,
        before: Option<&Arc<Server>>,
    ) -> Result<Context, BadOrigin> {
        let before = before.map(|before| &before.context);
        let keyring = Keyring::new(name, server.http(), self.threads)?;
        Ok(Context {
            name: name.clone(),
            health: before.map_or_else(|| Health::of_server(name), |before| before.health.clone()),
            keyring: Arc::new(keyring.with_accounts(links.map(LinkedServer::accounts))),
            tasks: self.tasks.clone(),
            threads: self.threads,
            listens: metrics.listens.clone(),
            is_member: before
                .map(|before| before.is_member.clone())
                .unwrap_or_default(),
            has_replicas: server
                .http()
                .is_some_and(|http| !matches!(http.location, Location::Url(_))),
            has_instances: server.isolation.is_some(),
            idle_timeout: self.idle_timeout,
            account: self.budget.account(fingerprint::of(&("server", name))),
            timeout: Timeout::new(server.timeout),
            patterns: Patterns::new(&server.redact),
            last_seen: Arc::default(),
        })
    }

    fn reach(
        &self,
        context: &Context,
        server: &ServerConfig,
        members: &[Arc<Server>],
        (stand_ins, places): (&Arc<StandIns>, &Arc<Places>),
        links: Option<&Arc<LinkedServer>>,
    ) -> Result<Reached, BadOrigin> {
        let over_http = |http| {
            let inner = reach_over_http(context, http)?;
            Ok::<_, BadOrigin>(match links.cloned() {
                Some(server) => Arc::new(Linked { server, inner }) as Arc<dyn Upstream>,
                None => inner,
            })
        };
        let (isolation, kind) = match (&server.backend, server.isolation) {
            (Backend::Group(group), _) => {
                let as_member = |member: &Arc<Server>| {
                    let (server, send) = (member.clone(), self.to_member);
                    Arc::new(GroupMember { server, send }) as Arc<dyn Member>
                };
                let naming = Arc::new(Naming::new(group));
                let members = members.iter().map(as_member).collect();
                let group = Group::new(context, naming, members, stand_ins.clone());
                return Ok((Arc::new(group), None));
            }
            (Backend::Http(http), None) => return Ok((over_http(http)?, None)),
            (Backend::Child(child), None) => return Ok((reach_child(context, child), None)),
            (Backend::Http(http), Some(isolation)) => {
                (isolation, InstanceKind::Sessions(over_http(http)?))
            }
            (Backend::Child(child), Some(isolation)) => {
                (isolation, InstanceKind::children(context, child))
            }
        };
        let isolated = Isolated::new(context, isolation, places, kind);
        Ok((isolated.clone(), Some(isolated)))
    }
}

/// A server, and the same again if callers may have instances of it.
pub(super) type Reached = (Arc<dyn Upstream>, Option<Arc<Isolated>>);

/// The parts that last for as long as the backend is the same.
type Connection = (Context, Option<Arc<LinkedServer>>, Reached);

fn kept_connection(before: &Server, after: &ServerConfig) -> Result<Connection, BadOrigin> {
    if let Some(http) = after.http() {
        check_backend(&before.name, http)?;
    }
    let reached = (before.upstream.clone(), before.instances.clone());
    Ok((before.context.clone(), before.links.clone(), reached))
}

/// A part that outlives reloads.
fn kept<T>(
    before: Option<&Arc<Server>>,
    part: fn(&Server) -> &Arc<T>,
    new: impl FnOnce() -> Arc<T>,
) -> Arc<T> {
    before.map_or_else(new, |before| part(before).clone())
}

fn has_same_backend(before: &Server, after: &ServerConfig, members: &[Arc<Server>]) -> bool {
    // Without `isolate`, only a policy decides whether legacy sessions have instances, and the users' own can stay.
    let isolates_by_default =
        |it: &ServerConfig| it.isolation.is_some_and(|it| it.is_only_for_legacy);
    let isolates_alike = before.config.isolation == after.isolation
        || (isolates_by_default(&before.config) && isolates_by_default(after));
    before.config.backend.runs_like(&after.backend)
        && isolates_alike
        && (before.members.iter().map(Arc::as_ptr)).eq(members.iter().map(Arc::as_ptr))
}

/// Whether clients have the same credentials as before, so that their scopes still fit them.
fn shares_alike(before: &Server, after: &ServerConfig, members: &[Arc<Server>]) -> bool {
    let as_caller = |group, members| -> BTreeMap<_, _> {
        members_as_caller(group, members)
            .map(|member| (&member.name, identity(&member.config)))
            .collect()
    };
    identity(&before.config) == identity(after)
        && as_caller(&before.config, &before.members) == as_caller(after, members)
        && before.config.isolation == after.isolation
        && before.config.group().is_some() == after.group().is_some()
}

/// What a caller's credential is made of, and whether it has a listen of its own.
fn identity(server: &ServerConfig) -> impl PartialEq {
    let forwarded: HashSet<_> = server.forwarded.iter().collect();
    let claimed: HashSet<_> = server.identity_headers.iter().collect();
    let query: HashSet<_> = server.forward_query.iter().collect();
    (
        forwarded,
        claimed,
        query,
        server.exchanges(),
        server.links_each_user(),
        server.has_watcher(),
    )
}
