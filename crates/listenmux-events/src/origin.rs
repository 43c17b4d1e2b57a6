//! A server as the source of events, and whom it is asked as.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use listenmux_call::{Answer, Call, Calls, Credential, Fault, Owner};
use listenmux_catalog::ServerCatalog;
use listenmux_core::budget::Account;
use listenmux_hub::Audience;
use listenmux_upstream::isolated::Isolated;
use listenmux_upstream::{LastSeen, Upstream};

/// The part of a server's feeds that a reload replaces.
pub struct Origin {
    pub upstream: Arc<dyn Upstream>,
    pub instances: Option<Arc<Isolated>>,
    pub last_seen: Arc<LastSeen>,
    pub catalog: Arc<ServerCatalog>,
    pub audience: Arc<Audience>,
    pub ack_timeout: Duration,
    /// Where a server can reach the gateway.
    pub public_url: Option<String>,
}

/// Who may share a subscription.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    /// It names no instance that may come and go.
    credential: Credential,
    /// Set where each user has an instance of the server.
    owner: Option<Owner>,
    /// Whether the server was known to need instances when this was worked out.
    was_stateful: bool,
}

impl Scope {
    pub(crate) fn size(&self) -> usize {
        self.credential.size()
    }

    pub(crate) fn credential(&self) -> &Credential {
        &self.credential
    }

    pub(crate) fn owner(&self) -> Option<Owner> {
        self.owner
    }

    pub(crate) fn identifies_caller(&self) -> bool {
        self.credential.identifies_caller()
    }

    pub(crate) fn detached(&self) -> Self {
        Self {
            credential: self.credential.detached(),
            ..*self
        }
    }
}

impl Origin {
    fn is_stateful(&self) -> bool {
        self.instances.as_ref().is_some_and(|all| all.is_stateful())
    }

    /// A server that was down when a scope was worked out may turn out to need an instance for each user.
    pub(crate) fn has_outgrown(&self, scope: &Scope) -> bool {
        self.is_stateful() && !scope.was_stateful
    }

    pub(crate) fn scope_of(&self, credential: Credential, owner: Owner) -> Scope {
        let (instances, was_stateful) = (self.instances.as_ref(), self.is_stateful());
        // An instance from when the server was legacy goes on getting its user's calls.
        let may_have_own = was_stateful || credential.instance().is_some();
        let has_own = may_have_own && instances.is_some_and(|all| all.tells_apart(owner));
        let lasting = credential
            .instance()
            .filter(|name| name.caller_id.is_some())
            .cloned();
        Scope {
            credential: credential.with_instance(lasting),
            owner: has_own.then_some(owner),
            was_stateful,
        }
    }

    /// With the instance that answers the scope's lists and listens just now.
    pub(crate) fn credential_of(&self, scope: &Scope) -> Credential {
        let credential = scope.credential.clone();
        match (
            self.instances.as_ref().zip(scope.owner),
            credential.instance(),
        ) {
            (Some((all, owner)), None) => {
                let instance = all.instance_of(owner, &credential, &|| None);
                credential.with_instance(instance)
            }
            _ => credential,
        }
    }
}

/// A server, for calls in one scope's name.
pub(crate) struct InScope<'a>(pub(crate) &'a Origin, pub(crate) &'a Scope);

impl Calls for InScope<'_> {
    fn account(&self) -> Option<&Account> {
        self.0.upstream.account()
    }

    fn call(&self, mut call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        let Self(origin, scope) = self;
        (call.credential, call.owner) = (origin.credential_of(scope), scope.owner);
        if let Some(instances) = &origin.instances {
            instances.assign(&mut call);
        }
        origin.upstream.call(call)
    }
}
