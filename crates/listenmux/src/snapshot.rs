//! The configuration in force, with everything that is built from it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::{ArcSwap, Guard};
use indexmap::IndexMap;
use listenmux_auth::{Authenticator, Rights, Seal};
use listenmux_call::{Credential, Owner};
use listenmux_config::{Config, tls};
use listenmux_core::shed::Reason;
use listenmux_hub::{Audience, Conditions, Reviewer};
use listenmux_oauth::Endpoints;
use listenmux_policy::Hook;
use listenmux_wire::code;
use listenmux_wire::events::Subscription;
use tokio_util::sync::CancellationToken;

use crate::refusals::Refusals;
use crate::server::{Factory, Server};
use crate::state::{self, KeyKeeper};

/// The look of the status page, which the pages of a login share.
pub const STYLESHEET: &str = include_str!("admin/page/status.css");

/// It never changes. A request reads it once.
#[derive(Default)]
pub struct Snapshot {
    pub config: Config,
    /// The servers, and after them the groups.
    pub servers: IndexMap<String, Arc<Server>>,
    pub default: Option<Arc<Server>>,
    pub auth: Option<Authenticator>,
    /// `None` without `auth.login` and `user_oauth`.
    pub oauth: Option<Endpoints>,
    pub hook: Option<Hook>,
    /// `None` without `portal`.
    pub refusals: Option<Arc<Refusals>>,
    pub seal: Seal,
    /// Gives `seal` its generated keys.
    key_keeper: Option<Arc<KeyKeeper>>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Ends the probes of these servers.
    replaced: CancellationToken,
}

impl Snapshot {
    /// Changes nothing that is in force, so a failure leaves `before` as it was. It may block.
    pub fn build(config: Config, before: &Self, factory: &Factory) -> anyhow::Result<Self> {
        let seal = before.seal.with_secrets(&config.secret);
        let auth = config
            .auth
            .as_ref()
            .map(|auth| Authenticator::new(auth, &config, &seal, before.auth.as_ref()))
            .transpose()?;
        let tls = config.tls.as_ref().map(tls::for_clients).transpose()?;
        let hook = config
            .policy_hook
            .as_ref()
            .map(|hook| Hook::new(hook, factory.threads));
        let hook = hook.transpose().context("policy_hook")?;
        let mut servers: IndexMap<String, Arc<Server>> = IndexMap::new();
        for (name, server) in &config.servers {
            let member_names = server.group().into_iter().flat_map(|group| &group.servers);
            let members = member_names
                .filter_map(|member| servers.get(member.as_str()).cloned())
                .collect();
            let built = factory.build(
                name,
                server,
                members,
                &config,
                before.servers.get(name.as_str()),
            );
            servers.insert(
                name.to_string(),
                built.with_context(|| format!("servers.{name}"))?,
            );
        }
        let default = config
            .default_route()
            .and_then(|name| servers.get(name.as_str()))
            .cloned();
        // Last, so that a config which fails for another reason creates no state.
        let key_keeper = KeyKeeper::for_config(&config, &before.seal, before.key_keeper.as_ref())?;
        if config.webhooks.is_some() && !factory.webhooks.is_started() {
            factory
                .webhooks
                .start(state::for_users_data(&config, "webhooks")?)?;
        }
        factory
            .stored_policy
            .provide_for(&config, &factory.tasks.control)?;
        let tokens = auth.as_ref().and_then(|auth| auth.login.clone());
        let linked = servers.values().filter_map(|server| server.links.clone());
        let oauth = Endpoints::new(
            factory.oauth,
            (&config, tokens),
            linked,
            STYLESHEET,
            before.oauth.as_ref(),
        );
        if oauth.is_some() {
            state::provide_for_oauth(factory.oauth, &config, &before.config)?;
        }
        Ok(Self {
            oauth,
            hook,
            refusals: (config.portal).then(|| before.refusals.clone().unwrap_or_default()),
            seal,
            key_keeper,
            config,
            servers,
            default,
            auth,
            tls: tls.map(Arc::new),
            replaced: CancellationToken::new(),
        })
    }

    /// The server that answers at `/mcp/<name>`.
    pub fn exposed(&self, name: &str) -> Option<&Arc<Server>> {
        self.servers
            .get(name)
            .filter(|server| server.config.is_exposed)
    }
}

/// Holds the snapshot in force.
#[derive(Default)]
pub struct Current(ArcSwap<Snapshot>);

impl Current {
    /// For a moment's use.
    pub fn load(&self) -> Guard<Arc<Snapshot>> {
        self.0.load()
    }

    /// For the length of a request.
    pub fn load_full(&self) -> Arc<Snapshot> {
        self.0.load_full()
    }

    /// Tells the listeners of a server, and so those of its groups, to list its tools again.
    pub fn announce_tools_of(&self, server: &str) {
        self.load()
            .servers
            .get(server)
            .inspect(|server| server.announce_tools());
    }

    /// Puts a snapshot in force in one step, and then has the streams that are open follow it.
    pub fn replace(&self, snapshot: Snapshot, factory: &Factory) {
        if let Some(auth) = &snapshot.auth {
            auth.start(&factory.tasks.control);
        }
        let after = Arc::new(snapshot);
        let members = after.servers.values().flat_map(|group| &group.members);
        let members: HashSet<_> = members.map(|member| &member.name).collect();
        for server in after.servers.values() {
            server.prepare(members.contains(&server.name));
        }
        let before = self.0.swap(after.clone());
        // After the swap, since the news of ended logins goes to the snapshot in force.
        if let Some(oauth) = &after.oauth {
            oauth.put_in_force(&after.seal);
        }
        // In the snapshot's order, so that a group's new listens find its members ready.
        for (name, server) in &after.servers {
            if let Some(predecessor) = before.servers.get(name) {
                server.take_over_from(predecessor, &after.config);
            }
        }
        for (name, server) in &before.servers {
            if !after.servers.contains_key(name) {
                server.retire();
            }
        }
        factory.hubs.review();
        factory.webhooks.review();
        before.replaced.cancel();
        for probing in after
            .servers
            .values()
            .filter_map(|server| server.probing(&after.config))
        {
            factory
                .tasks
                .control
                .spawn(after.replaced.clone().run_until_cancelled_owned(probing));
        }
    }
}

impl Reviewer for Current {
    fn longest_silence(&self) -> Duration {
        self.load().config.longest_silence()
    }

    fn review_subscription(
        &self,
        audience: &Audience,
        before: &Conditions,
        rights: Option<&Arc<Rights>>,
        subscription: &Subscription,
    ) -> Result<(), Reason> {
        let snapshot = self.load();
        let route = snapshot
            .servers
            .get(&*audience.name)
            .ok_or(Reason::Reconfigured)?;
        let resolved =
            route
                .resolve_event(subscription, rights)
                .map_err(|error| match error.code {
                    code::FORBIDDEN => Reason::Revoked,
                    _ => Reason::Narrowed,
                })?;
        // One that now sees another part of a list belongs to another feed.
        let earlier = route.resolve_event(subscription, before.rights.as_ref());
        match earlier.is_ok_and(|earlier| earlier.changes == resolved.changes) {
            true => Ok(()),
            false => Err(Reason::Reconfigured),
        }
    }

    fn credential_due(
        &self,
        audience: &Audience,
        conditions: &Conditions,
        owner: Owner,
        current: &Credential,
    ) -> Option<Credential> {
        let snapshot = self.load();
        let server = snapshot.servers.get(&*audience.name)?;
        let due = server.with_instances(current.clone(), owner, conditions.principal.as_deref());
        (due != *current).then_some(due)
    }

    fn review(
        &self,
        audience: &Arc<Audience>,
        conditions: &Conditions,
        is_shared: bool,
    ) -> Result<Option<Arc<Rights>>, Reason> {
        let snapshot = self.load();
        let principal = conditions.principal.as_deref();
        let route = (!conditions.is_via_default).then_some(&*audience.name);
        if let Some(auth) = &snapshot.auth
            && !principal.is_some_and(|principal| auth.accepts(principal, route))
        {
            return Err(Reason::Revoked);
        }
        let routed = if conditions.is_via_default {
            snapshot.default.as_ref()
        } else {
            snapshot.exposed(&audience.name)
        };
        let server = routed
            .filter(|server| Arc::ptr_eq(&server.audience, audience))
            .ok_or(Reason::Reconfigured)?;
        let is_stranded = !is_shared && server.connection != conditions.connection;
        if is_stranded || server.sharing != conditions.sharing {
            return Err(Reason::Reconfigured);
        }
        Ok(server.rights_of(principal))
    }
}
