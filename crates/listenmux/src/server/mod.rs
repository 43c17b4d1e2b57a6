//! One server or group under one configuration. A reload replaces it whole, and passes on what must outlive that.

mod events;
mod factory;
mod instances;
mod member;
mod probing;
mod tools;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;
use listenmux_auth::{Authenticator, Principal, Rights, Rules, metadata};
use listenmux_call::{AccountName, Credential, Owner, Refusal};
use listenmux_catalog::ServerCatalog;
use listenmux_config::{Backend, Config, Naming, ServerConfig};
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Policy;
use listenmux_events::{Feeds, Origin};
use listenmux_hub::{Audience, Reload, Settings};
use listenmux_oauth::LinkedServer;
use listenmux_policy::{Definitions, Quotas};
use listenmux_upstream::group::StandIns;
use listenmux_upstream::health::Health;
use listenmux_upstream::isolated::{Isolated, Places};
use listenmux_upstream::tokens::Keyring;
use listenmux_upstream::{Context, Upstream};
use listenmux_wire::{Era, Filter, Key, List};

pub use self::factory::Factory;
use crate::cache::Cache;
use crate::rates::{Quota, Rates};
use crate::search::Indexes;
use crate::telemetry::server_metrics::ServerMetrics;
use crate::telemetry::tool_metrics::ToolMetrics;
use crate::telemetry::turned_away::TurnedAway;

pub struct Server {
    pub name: Arc<str>,
    pub config: ServerConfig,
    /// `None` where everything is allowed.
    pub rules: Option<Rules>,
    /// Whether more than a name decides on some of its calls, or its members'.
    pub judges_calls: bool,
    pub quotas: Quotas,
    pub definitions: Definitions,
    pub upstream: Arc<dyn Upstream>,
    /// What `upstream` was built with.
    context: Context,
    /// `upstream` again, if callers may have instances of their own.
    pub instances: Option<Arc<Isolated>>,
    /// `None` without `user_oauth`.
    pub links: Option<Arc<LinkedServer>>,
    places: Arc<Places>,
    pub cache: Arc<Cache>,
    pub catalog: Arc<ServerCatalog>,
    pub audience: Arc<Audience>,
    pub feeds: Arc<Feeds>,
    pub metrics: Arc<ServerMetrics>,
    pub health: Arc<Health>,
    pub tool_metrics: Arc<ToolMetrics>,
    pub turned_away: Arc<TurnedAway>,
    /// Counts the reloads that changed who may share.
    pub sharing: u16,
    /// Counts the reloads that outdated the streams from `upstream`: it was replaced, or has other patterns to redact.
    pub connection: u16,
    /// Empty unless it is a group.
    pub members: Vec<Arc<Server>>,
    pub naming: Option<Arc<Naming>>,
    /// `None` unless it is a group with `search`.
    pub search: Option<Arc<Indexes>>,
    stand_ins: Arc<StandIns>,
    rates: &'static Rates,
}

fn settings(
    server: &ServerConfig,
    upstream: &Arc<dyn Upstream>,
    catalog: &Arc<ServerCatalog>,
    keyring: &Arc<Keyring>,
    config: &Config,
) -> Arc<Settings> {
    Arc::new(Settings {
        upstream: upstream.clone(),
        catalog: catalog.clone(),
        keyring: keyring.clone(),
        has_watcher: server.has_watcher(),
        policy: Policy {
            ack_timeout: *config.limits.ack_timeout,
            max_listen_age: server.max_listen_age,
            merge_window: server.merge_window,
            forwards_credential: server.tells_callers_apart()
                || server
                    .group()
                    .is_some_and(|group| !group.as_caller.is_empty()),
        },
        poll: server.poll,
        is_group: server.group().is_some(),
        stall_timeout: *config.limits.stall_timeout,
        has_abrupt_endings: *config.abrupt_endings,
        resumes: config.resumes(),
    })
}

fn origin(
    (upstream, instances): factory::Reached,
    context: &Context,
    catalog: &Arc<ServerCatalog>,
    audience: &Arc<Audience>,
    config: &Config,
) -> Origin {
    Origin {
        upstream,
        instances,
        last_seen: context.last_seen.clone(),
        catalog: catalog.clone(),
        audience: audience.clone(),
        ack_timeout: *config.limits.ack_timeout,
        public_url: metadata::public_url(config),
    }
}

fn members_as_caller<'a>(
    server: &'a ServerConfig,
    members: &'a [Arc<Server>],
) -> impl Iterator<Item = &'a Arc<Server>> {
    let group = server.group().filter(|group| !group.as_caller.is_empty());
    group.into_iter().flat_map(|group| {
        members
            .iter()
            .filter(|member| group.passes_caller_to(&member.name))
    })
}

impl Server {
    /// `None` where everything is allowed.
    pub fn rights_of(&self, principal: Option<&Principal>) -> Option<Arc<Rights>> {
        let rights = self.rules.as_ref()?.rights_of(principal);
        (!rights.are_unlimited()).then_some(rights)
    }

    /// What the server is to learn about the sender of a request. A group's members learn nothing, but for `as_caller`.
    pub fn credential_of(
        &self,
        headers: &HeaderMap,
        known: Option<(&Authenticator, &Principal)>,
    ) -> Credential {
        let mut credential = Credential::of(headers, &self.config.forwarded);
        if let Some((auth, principal)) = known.filter(|_| self.config.tells_callers_apart()) {
            credential = credential.with_headers(principal.headers(&self.config.identity_headers));
            if self.config.exchanges()
                && let Some(user) = auth.user(principal, headers)
            {
                credential = credential.with_user(user);
            }
            let login = auth.login.as_ref().filter(|_| self.links.is_some());
            if let Some(user) = login.and_then(|login| login.account_of_client(principal)) {
                credential = credential.with_account(AccountName { user, link: None });
            }
        }
        for member in members_as_caller(&self.config, &self.members) {
            let mut own = member.credential_of(headers, known);
            if own.is_empty() && member.config.tells_callers_apart() {
                own = Credential::of_stranger();
            }
            credential = credential.with_member(&member.name, own);
        }
        credential
    }

    /// The server whose own metadata says where a client of this route logs in, if the gateway has no `auth`.
    pub fn login_server(&self) -> Option<&Self> {
        let members = members_as_caller(&self.config, &self.members).map(|member| &**member);
        [self]
            .into_iter()
            .chain(members)
            .find(|server| !server.config.forwarded.is_empty())
    }

    /// Whether one of several replicas answers its calls.
    pub fn has_replicas(&self) -> bool {
        self.context.has_replicas
    }

    /// Whether a call must find one member or one replica among several.
    pub fn is_in_parts(&self) -> bool {
        self.has_replicas() || self.config.group().is_some()
    }

    /// The member that a group's URI or handle belongs to, and the rest of it.
    pub fn split_prefix(&self, outer: &str) -> Option<(&Arc<Self>, String)> {
        let naming = self.naming.as_ref()?;
        let (member, own) = naming.inner(List::Resources, outer)?;
        Some((self.members.get(naming.members.get_index_of(member)?)?, own))
    }

    /// The server that has a tool, a prompt or an event of this route, and its own name for it.
    pub fn source_of(&self, list: List, name: &str) -> Option<(&Self, String)> {
        let Some(naming) = &self.naming else {
            return Some((self, name.to_owned()));
        };
        let (member, own) = naming.inner(list, name)?;
        Some((self.members.get(naming.members.get_index_of(member)?)?, own))
    }

    /// The name that a group has for an app's tool, if `name` is that tool's own and means nothing else.
    pub fn app_tool_named(&self, name: &str) -> Option<String> {
        let naming = self
            .naming
            .as_ref()
            .filter(|naming| naming.owner_of_tool(name).is_none())?;
        let mut owners =
            (self.members.iter()).filter(|member| member.catalog.tools.is_of_app(name));
        let only = owners.next().filter(|_| owners.next().is_none())?;
        Some(naming.outer(List::Tools, &only.name, name))
    }

    /// Its own limit on requests a second.
    pub fn quota(&self) -> Option<Quota> {
        Quota::of_server(&self.name, self.config.max_rate)
    }

    /// Counts a request that a group makes against that limit.
    pub async fn count_request(&self) -> Result<(), Refusal> {
        Ok(self.rates.count(self.quota().as_slice()).await?)
    }

    /// Tells its listeners of a change that it has announced on a call's stream.
    pub fn overhear(&self, credential: &Credential, owner: Option<Owner>, key: Key) {
        // The call may have started the instance, whose changes are not for the spare's listeners.
        let credential = match owner.filter(|_| credential.instance().is_none()) {
            Some(owner) => self.with_instances(credential.clone(), owner, None),
            None => credential.clone(),
        };
        for scope in self.audience.scopes_of(&credential) {
            scope.overhear(key.clone());
        }
    }

    /// Gives the parts that outlive a reload what they must know before this server gets its first request.
    pub fn prepare(&self, is_member: bool) {
        self.context.patterns.set(&self.config.redact);
        if let Some((instances, isolation)) = self.instances.as_ref().zip(self.config.isolation) {
            instances.set_by_session(isolation.is_by_session);
        }
        // A legacy server has a shared session while some group has it as a member, or the gateway must list its tools.
        let has_session = is_member || self.config.takes_part_in_calls();
        self.context.is_member.store(has_session, Relaxed);
    }

    /// Whether a modern call's body reaches the server as it is.
    pub fn relays_bodies(&self) -> bool {
        let is_plain = matches!(&self.config.backend, Backend::Http(http) if !http.shares_session);
        let is_legacy = self.context.last_seen.era() == Some(Era::Legacy);
        is_plain && !is_legacy && self.rules.is_none() && !self.judges_calls
    }

    /// The members with limits of their own that a stream would listen to. Without a filter, it is on every list.
    pub fn limited_members(
        &self,
        filter: Option<&Filter>,
        rights: Option<&Rights>,
    ) -> Vec<&Arc<Self>> {
        let is_concerned = |member: &str, key: &Key| match key {
            Key::List(list) => rights.is_none_or(|rights| rights.sees_some_of(member, *list)),
            Key::Uri(uri) => (self.naming.as_ref())
                .and_then(|naming| naming.inner(List::Resources, uri))
                .is_some_and(|(owner, _)| owner == member),
        };
        let all_lists = List::CORE.map(Key::List);
        let keys = filter.map_or(all_lists.as_slice(), Filter::keys);
        let has_limits = |member: &&Arc<Self>| {
            member.config.max_streams.is_some() || member.config.max_rate.is_some()
        };
        let limited = self.members.iter().filter(has_limits);
        limited
            .filter(|member| keys.iter().any(|key| is_concerned(&member.name, key)))
            .collect()
    }

    /// Moves the streams and listens of the server that it has replaced over to this one.
    pub fn take_over_from(&self, before: &Self, config: &Config) {
        self.context.timeout.set(self.config.timeout);
        self.places.set_limit(self.config.max_isolated);
        let has_new_upstream = !Arc::ptr_eq(&self.upstream, &before.upstream);
        if has_new_upstream {
            before.upstream.retire();
            self.health.doubt();
            self.catalog.forget_endless_lists();
        } else if let Some(http) = self.config.http().filter(|http| http.location.is_listed()) {
            self.upstream.set_endpoints(http.location.urls());
        }
        if self.sharing != before.sharing {
            self.audience.end(Reason::Reconfigured);
        }
        let reached = (self.upstream.clone(), self.instances.clone());
        self.feeds.reconfigure(origin(
            reached,
            &self.context,
            &self.catalog,
            &self.audience,
            config,
        ));
        // A feed's scope has a `${caller.id}` only if one was needed, and its ring has events as the patterns of their time left them.
        if self.sharing != before.sharing
            || self.names_caller() != before.names_caller()
            || self.config.redact != before.config.redact
            || self.config.has_change_events != before.config.has_change_events
        {
            self.feeds.end();
        }
        // A new upstream has new instances, and none of their state.
        let had_state = (before.instances.as_ref()).is_some_and(|all| all.is_stateful());
        let is_elsewhere = had_state || !self.config.has_same_address(&before.config);
        let is_polled_alike = self.config.poll.is_some() == before.config.poll.is_some();
        let reload = if (has_new_upstream && is_elsewhere) || !is_polled_alike {
            Reload::Moved
        } else if self.connection != before.connection {
            Reload::Renewed
        } else {
            Reload::Same
        };
        self.audience.reconfigure(
            settings(
                &self.config,
                &self.upstream,
                &self.catalog,
                &self.context.keyring,
                config,
            ),
            reload,
        );
        if !self.shows_tools_like(before) {
            self.announce_tools();
        }
    }

    /// A reload has removed the server.
    pub fn retire(&self) {
        self.audience.end(Reason::Reconfigured);
        self.feeds.end();
        self.upstream.retire();
        self.tool_metrics.release_labels();
    }
}
