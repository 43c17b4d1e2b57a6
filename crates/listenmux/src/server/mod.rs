//! One server or group under one configuration. A reload replaces it whole, and passes on what must outlive that.

mod calls;
mod factory;
mod probing;
mod schemas;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::future::BoxFuture;
use http::HeaderMap;
use listenmux_auth::{Authenticator, Principal, Rights, Rules};
use listenmux_config::{Backend, Config, Isolate, Naming, ServerConfig};
use listenmux_upstream::health::Health;

use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Policy;
use listenmux_hub::{Audience, Reload, Settings};

use listenmux_upstream::group::{Member, Memory};
use listenmux_upstream::tokens::Keyring;
use listenmux_upstream::{
    Ask, Credential, Fault, IsolatedClient, Listen, Refusal, Source, Upstream,
};
use listenmux_wire::{Filter, Key, List};

pub use self::factory::Factory;
use self::schemas::Schemas;
use crate::cache::Cached;
use crate::metrics::ServerMetrics;
use crate::rates::{Quota, Rates};
use crate::tools::Tools;

pub struct Server {
    pub name: Arc<str>,
    pub config: ServerConfig,
    /// `None` where everything is allowed.
    pub rules: Option<Rules>,
    pub upstream: Arc<dyn Upstream>,
    keyring: Arc<Keyring>,
    /// `upstream`, behind the cache.
    pub calls: Cached,
    pub audience: Arc<Audience>,
    pub metrics: Arc<ServerMetrics>,
    pub health: Arc<Health>,
    pub tools: Arc<Tools>,
    /// Counts the reloads that changed who may share.
    pub sharing: u32,
    /// Counts the reloads that replaced `upstream`.
    pub connection: u32,
    pub schemas: Schemas,
    is_member: Arc<AtomicBool>,
    /// Empty unless it is a group.
    pub members: Vec<Arc<Server>>,
    naming: Option<Arc<Naming>>,
    memory: Arc<Memory>,
    rates: &'static Rates,
}

fn settings(
    server: &ServerConfig,
    upstream: &Arc<dyn Upstream>,
    keyring: &Arc<Keyring>,
    config: &Config,
) -> Arc<Settings> {
    Arc::new(Settings {
        upstream: upstream.clone(),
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
        resumes: *config.resume,
    })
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
        self.rules.as_ref().map(|rules| rules.rights_of(principal))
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

    /// Whether some clients have an instance of their own, of this server or of one of its members.
    pub fn isolates(&self) -> bool {
        self.config.isolation.is_some() || self.members.iter().any(|member| member.isolates())
    }

    /// Adds to a credential which instance its client has. `client` says that for each way of isolating.
    pub fn isolate(
        &self,
        mut credential: Credential,
        client: &dyn Fn(Isolate) -> Option<IsolatedClient>,
    ) -> Credential {
        for member in self.members.iter().filter(|member| member.isolates()) {
            let own = member.isolate(credential.of_member(&member.name), client);
            credential = credential.with_member(&member.name, own);
        }
        match self
            .config
            .isolation
            .and_then(|isolation| client(isolation.by))
        {
            Some(client) => credential.with_client(client),
            None => credential,
        }
    }

    /// The name that a group has for an app's tool, if `name` is that tool's own and means nothing else.
    pub fn app_tool_named(&self, name: &str) -> Option<String> {
        let naming = self
            .naming
            .as_ref()
            .filter(|naming| naming.inner(List::Tools, name).is_none())?;
        Some(naming.outer(List::Tools, &self.memory.owner_of_app_tool(name)?, name))
    }

    /// Its own limit on requests a second.
    pub fn quota(&self) -> Option<Quota> {
        Quota::of_server(&self.name, self.config.max_rate)
    }

    /// Whether a modern call's body reaches the server as it is.
    pub fn relays_bodies(&self) -> bool {
        let is_plain = matches!(&self.config.backend, Backend::Http(http) if !http.shares_session);
        is_plain && self.rules.is_none()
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
        let all_lists = List::ALL.map(Key::List);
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
        let has_new_upstream = self.connection != before.connection;
        if has_new_upstream {
            before.upstream.retire();
            self.health.doubt();
        }
        if self.sharing != before.sharing {
            self.audience.end(Reason::Reconfigured);
        }
        let reload = if !self.config.has_same_address(&before.config) {
            Reload::Moved
        } else if has_new_upstream && !self.config.listens_like(&before.config) {
            Reload::Renewed
        } else {
            Reload::Same
        };
        self.audience.reconfigure(
            settings(&self.config, &self.upstream, &self.keyring, config),
            reload,
        );
    }

    /// A reload has removed the server.
    pub fn retire(&self) {
        self.audience.end(Reason::Reconfigured);
        self.upstream.retire();
        self.metrics.clear_derived();
        self.tools.remove_series();
    }
}

impl Source for Server {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(self.audience.tap(ask))
    }
}

impl Member for Server {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_starting(&self) -> bool {
        let is_child = matches!(self.config.backend, Backend::Child(_));
        is_child && self.config.isolation.is_none() && self.health.vitals().is_up().is_none()
    }

    fn overhear(&self, credential: &Credential, key: Key) {
        for scope in self.audience.scopes_of(credential) {
            scope.overhear(key.clone());
        }
    }

    fn covers(&self, credential: &Credential, key: &Key) -> bool {
        self.audience
            .scopes_of(credential)
            .any(|scope| scope.version(key).is_some())
    }

    /// The group has admitted the call under every wider limit.
    fn admit_call(&self) -> BoxFuture<'_, Result<(), Refusal>> {
        Box::pin(async { Ok(self.rates.count(self.quota().as_slice()).await?) })
    }
}
