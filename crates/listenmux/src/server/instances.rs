//! Which instances of a server, or of a group's members, answer for a caller.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use aws_lc_rs::digest::{SHA256, digest};
use listenmux_auth::Principal;
use listenmux_call::{Credential, Owner};
use listenmux_hub::{Audience, Hubs};
use listenmux_upstream::isolated::{ANONYMOUS_ID, Isolated, Listeners, note_subject};

use super::Server;

/// The value of `${caller.id}`. Users' files are named after it, so it must never change.
fn caller_id(identity: &[u8]) -> Arc<str> {
    let hash = digest(&SHA256, identity);
    let half = hash.as_ref().first_chunk().copied().unwrap_or_default();
    format!("{:032x}", u128::from_be_bytes(half)).into()
}

impl Server {
    /// Its own, or its members'.
    fn all_instances(&self) -> impl Iterator<Item = &Arc<Isolated>> {
        self.instances.iter().chain(self.instances_of_members())
    }

    fn instances_of_members(&self) -> impl Iterator<Item = &Arc<Isolated>> {
        (self.isolating_members.iter()).flat_map(|member| &member.instances)
    }

    /// Whether some of the owner's calls run on an instance that nobody else uses.
    pub fn has_private_instance_for(&self, owner: Owner) -> bool {
        self.all_instances().any(|all| all.is_private_for(owner))
    }

    /// Whether a member might run the owner's call on such an instance, so that its answer is for nobody else.
    pub fn has_members_that_isolate(&self, owner: Owner) -> bool {
        self.instances_of_members()
            .any(|all| all.tells_apart(owner))
    }

    /// The credential with the instances that the owner has just now, and no others.
    pub fn with_instances(
        &self,
        credential: Credential,
        owner: Owner,
        principal: Option<&Principal>,
    ) -> Credential {
        if let Some(principal) = principal
            && self.all_instances().any(|all| all.may_start_instances())
        {
            note_subject(owner, &principal.subject);
        }
        let shown = credential.clone();
        let id = || match principal {
            Some(principal) => caller_id(principal.identity().as_bytes()),
            None if shown.size() > 0 => caller_id(&shown.to_bytes()),
            None => ANONYMOUS_ID.into(),
        };
        self.with_instances_named(credential, owner, &id)
    }

    fn with_instances_named(
        &self,
        mut credential: Credential,
        owner: Owner,
        caller_id: &dyn Fn() -> Arc<str>,
    ) -> Credential {
        if self.config.group().is_none() {
            let instance = (self.instances.as_ref())
                .and_then(|all| all.instance_of(owner, &credential, caller_id));
            return credential.with_instance(instance);
        }
        let is_member = |name: &str| {
            self.naming
                .iter()
                .any(|naming| naming.members.contains(name))
        };
        let former = Vec::from_iter(
            credential
                .member_names()
                .filter(|name| !is_member(name))
                .cloned(),
        );
        for name in former {
            credential = credential.with_member(&name, Credential::default());
        }
        // A credential that is kept may name an instance of a member that no longer has any.
        let concerned = match credential.instance_count() {
            0 => &self.isolating_members,
            _ => &self.members,
        };
        for member in concerned {
            let before = credential.of_member(&member.name);
            let after = member.with_instances_named(before.clone(), owner, caller_id);
            if after != before {
                credential = credential.with_member(&member.name, after);
            }
        }
        credential
    }

    /// A group's stream may still name an instance of a member that a reload has made shared.
    pub fn without_stale_instance(&self, credential: Credential) -> Credential {
        match self.instances {
            Some(_) => credential,
            None => credential.with_instance(None),
        }
    }
}

/// A group's streams count too, since the group listens to its members as their client.
pub(super) struct Streams {
    pub(super) audience: Weak<Audience>,
    pub(super) hubs: &'static Hubs,
}

impl Listeners for Streams {
    fn wanted_instances(&self) -> HashSet<u64> {
        let audience = self.audience.upgrade();
        audience.map_or_else(HashSet::new, |audience| audience.wanted_instances())
    }

    fn instance_started(&self, key: u64) {
        self.hubs.instance_started(key);
    }
}
