//! Which server's feed a route's event comes from.

use std::sync::Arc;

use listenmux_auth::Rights;
use listenmux_call::{Credential, Owner};
use listenmux_config::Config;
use listenmux_core::budget::Account;
use listenmux_events::{Changes, Target, TopicKey, View};
use listenmux_runtime::fingerprint;
use listenmux_wire::events::{ChangeEvent, Subscription, errors};
use listenmux_wire::json::Object;
use listenmux_wire::{Key, List, RpcError};

use super::Server;

/// A subscription that a client may have, in the terms of the server that has the event.
pub struct Resolved<'a> {
    route: &'a Server,
    pub server: &'a Server,
    subscription: Subscription,
    pub changes: Option<Changes>,
}

impl Server {
    /// The server that has an event of this route, and its own name for it.
    pub fn source_of_event(&self, name: &str) -> Option<(&Self, String)> {
        self.source_of(List::Events, name)
    }

    /// Judges a subscription by the rules, as far as that needs no word from the server.
    pub fn resolve_event(
        &self,
        asked: &Subscription,
        rights: Option<&Arc<Rights>>,
    ) -> Result<Resolved<'_>, RpcError> {
        if rights
            .is_some_and(|rights| rights.is_banned() || !rights.allows(List::Events, &asked.name))
        {
            return Err(errors::revoked());
        }
        let (server, name) = self
            .source_of_event(&asked.name)
            .ok_or_else(errors::unknown_event)?;
        let mut subscription = Subscription {
            name,
            arguments: asked.arguments.clone(),
        };
        let mut changes = None;
        if let Some(change) = ChangeEvent::named(&subscription.name) {
            let key = self.own_key(server, change.key(&asked.arguments())?, rights)?;
            if server.config.has_change_events {
                changes = Some(Changes {
                    view: self.view_of(server, &key, rights),
                    key,
                });
            } else if let Some(uri) = key.uri() {
                // The server may be another gateway.
                subscription.arguments = Object::default().with("uri", uri).to_line();
            }
        }
        Ok(Resolved {
            route: self,
            server,
            subscription,
            changes,
        })
    }

    /// A key of this route, as `server` knows it.
    fn own_key(
        &self,
        server: &Self,
        key: Key,
        rights: Option<&Arc<Rights>>,
    ) -> Result<Key, RpcError> {
        if rights.is_some_and(|rights| !rights.allows_key(&key)) {
            return Err(errors::revoked());
        }
        let Some(uri) = key.uri().filter(|_| self.naming.is_some()) else {
            return Ok(key);
        };
        let own = self
            .split_prefix(uri)
            .filter(|(member, _)| member.name == server.name);
        let problem =
            "params.arguments.uri must be the group's URI for a resource of the same server";
        Ok(Key::Uri(
            own.ok_or_else(|| RpcError::invalid_params(problem))?
                .1
                .into(),
        ))
    }

    /// `None` unless the key is a list of which the rights show only part.
    fn view_of(&self, server: &Self, key: &Key, rights: Option<&Arc<Rights>>) -> Option<View> {
        let (&Key::List(list), rights) = (key, rights?.clone()) else {
            return None;
        };
        let id = fingerprint::of(&(&self.name, rights.view(list)?));
        let (naming, member) = (self.naming.clone(), server.name.clone());
        let shows = move |name: &str| match &naming {
            Some(naming) => rights.allows(list, &naming.outer(list, &member, name)),
            None => rights.allows(list, name),
        };
        Some(View {
            id,
            shows: Arc::new(shows),
        })
    }

    /// The names of a caller's headers that reach the source of an event.
    pub fn headers_wanted_for(&self, event: &str) -> Vec<String> {
        let gets_caller = |source: &&Self| {
            let group = self.config.group();
            group.is_none_or(|group| group.passes_caller_to(&source.name))
        };
        let source = self.source_of_event(event).map(|(source, _)| source);
        let wanted = source.filter(gets_caller).into_iter();
        let wanted = wanted.flat_map(|source| source.config.forwarded.iter());
        Vec::from_iter(wanted.map(ToString::to_string))
    }

    /// What `server`, which is this route or one of its members, gets of a caller's credential.
    pub fn credential_for(&self, server: &Self, of_route: &Credential) -> Credential {
        match self.naming {
            Some(_) => of_route.of_member(&server.name),
            None => of_route.clone(),
        }
    }
}

impl Resolved<'_> {
    pub async fn into_target(
        self,
        of_route: &Credential,
        owner: Owner,
        payer: Account,
        config: &Config,
    ) -> Target {
        let (feeds, credential) = (
            self.server.feeds.clone(),
            self.route.credential_for(self.server, of_route),
        );
        let key = TopicKey {
            scope: feeds.scope_of(credential, owner).await,
            subscription: self.subscription,
            changes: self.changes,
        };
        Target {
            feeds,
            key,
            payer,
            max_subscriptions: *config.limits.max_subscriptions_per_identity,
        }
    }
}
