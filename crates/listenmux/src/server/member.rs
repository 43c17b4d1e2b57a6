//! A server as its groups use it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use listenmux_call::{Answer, Ask, Call, Calls, Credential, Fault, Listen, Owner, Refusal, Source};
use listenmux_catalog::ServerCatalog;
use listenmux_config::Backend;
use listenmux_core::budget::Account;
use listenmux_upstream::group::Member;
use listenmux_wire::Key;

use super::Server;

/// Sends a group's call to a member down the pipeline.
pub type ToMember =
    &'static (dyn Fn(Arc<Server>, Call) -> BoxFuture<'static, Result<Answer, Fault>> + Sync);

pub(super) struct GroupMember {
    pub(super) server: Arc<Server>,
    pub(super) send: ToMember,
}

impl Calls for GroupMember {
    fn account(&self) -> Option<&Account> {
        self.server.upstream.account()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        self.server.metrics.member_calls.inc();
        (self.send)(self.server.clone(), call)
    }
}

impl Source for GroupMember {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(self.server.audience.listen_locally(ask))
    }
}

impl Member for GroupMember {
    fn name(&self) -> &str {
        &self.server.name
    }

    fn catalog(&self) -> &ServerCatalog {
        &self.server.catalog
    }

    fn is_starting(&self, credential: &Credential) -> bool {
        match &self.server.instances {
            Some(instances) if credential.instance().is_some() => instances.is_starting(credential),
            _ => {
                let is_child = matches!(self.server.config.backend, Backend::Child(_));
                is_child && self.server.health.vitals().is_up().is_none()
            }
        }
    }

    fn overhear(&self, credential: &Credential, owner: Option<Owner>, key: Key) {
        self.server.overhear(credential, owner, key);
    }

    fn covers(&self, credential: &Credential, key: &Key) -> bool {
        let mut scopes = self.server.audience.scopes_of(credential);
        scopes.any(|scope| scope.version(key).is_some())
    }

    fn admit_list(&self) -> BoxFuture<'_, Result<(), Refusal>> {
        Box::pin(self.server.count_request())
    }
}
