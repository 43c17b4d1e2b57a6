//! Which instances of a server, or of a group's members, answer for a caller.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use aws_lc_rs::digest::{SHA256, digest};
use listenmux_auth::Principal;
use listenmux_call::{Credential, Owner};
use listenmux_config::Backend;
use listenmux_events::Feeds;
use listenmux_hub::{Audience, Hubs};
use listenmux_upstream::isolated::{ANONYMOUS_ID, Isolated, Listeners, note_subject};
use listenmux_wire::{Method, Request};

use super::Server;

/// The value of `${caller.id}`. Users' files are named after it, so it must never change.
fn caller_id(identity: &[u8]) -> Arc<str> {
    let hash = digest(&SHA256, identity);
    let half = hash.as_ref().first_chunk().copied().unwrap_or_default();
    format!("{:032x}", u128::from_be_bytes(half)).into()
}

impl Server {
    /// Its own, or those of these members.
    fn instances_with<'a>(
        &'a self,
        members: &'a [Arc<Self>],
    ) -> impl Iterator<Item = &'a Arc<Isolated>> {
        let of_members = members.iter().flat_map(|member| &member.instances);
        self.instances.iter().chain(of_members)
    }

    /// Whether it is a child with `${caller.id}`.
    pub(super) fn names_caller(&self) -> bool {
        matches!(&self.config.backend, Backend::Child(child) if child.names_caller())
    }

    /// Whether some of the owner's calls run on an instance that nobody else uses.
    pub fn has_private_instance_for(&self, owner: Owner) -> bool {
        self.instances_with(&self.members)
            .any(|all| all.is_private_for(owner))
    }

    /// Whether a member might run the owner's call on such an instance, so that its answer is for nobody else.
    pub fn has_members_that_isolate(&self, owner: Owner) -> bool {
        let mut of_members = self.members.iter().flat_map(|member| &member.instances);
        of_members.any(|all| all.tells_apart(owner))
    }

    /// The credential with the instances that the owner has just now, and no others.
    pub fn with_instances(
        &self,
        credential: Credential,
        owner: Owner,
        principal: Option<&Principal>,
    ) -> Credential {
        self.with_instances_of(&self.members, credential, owner, principal)
    }

    /// The same for one request. A tool's call concerns one member, and a group may have thousands.
    pub fn with_instances_for(
        &self,
        request: &Request,
        credential: Credential,
        owner: Owner,
        principal: Option<&Principal>,
    ) -> Credential {
        let member = self.member_called_by(request);
        let concerned = member.map_or(&self.members[..], std::slice::from_ref);
        self.with_instances_of(concerned, credential, owner, principal)
    }

    fn member_called_by(&self, request: &Request) -> Option<&Arc<Self>> {
        let is_of_member = request.is(&Method::CallTool) && self.search.is_none();
        let naming = self.naming.as_ref().filter(|_| is_of_member)?;
        self.members.get(naming.owner_of_tool(&request.name()?)?.0)
    }

    fn with_instances_of(
        &self,
        members: &[Arc<Self>],
        credential: Credential,
        owner: Owner,
        principal: Option<&Principal>,
    ) -> Credential {
        if let Some(principal) = principal
            && self
                .instances_with(members)
                .any(|all| all.may_start_instances())
        {
            note_subject(owner, &principal.subject);
        }
        let shown = credential.clone();
        let id = || match principal {
            Some(principal) => caller_id(principal.identity().as_bytes()),
            None if shown.size() > 0 => caller_id(&shown.to_bytes()),
            None => ANONYMOUS_ID.into(),
        };
        let with_instance_of = |server: &Self, credential: Credential| {
            let instances = server.instances.as_ref();
            let instance =
                instances.and_then(|all| all.instance_of(owner, &credential, &|| Some(id())));
            credential.with_instance(instance)
        };
        if self.config.group().is_none() {
            return with_instance_of(self, credential);
        }
        let mut credential = self.without_former_members(credential);
        for member in members {
            let before = credential.of_member(&member.name);
            let after = with_instance_of(member, before.clone());
            if after != before {
                credential = credential.with_member(&member.name, after);
            }
        }
        credential
    }

    fn without_former_members(&self, mut credential: Credential) -> Credential {
        let is_member = |name: &str| {
            let naming = self.naming.as_ref();
            naming.is_some_and(|naming| naming.members.contains(name))
        };
        let former = credential.member_names().filter(|name| !is_member(name));
        for name in Vec::from_iter(former.cloned()) {
            credential = credential.with_member(&name, Credential::default());
        }
        credential
    }
}

/// A group's streams count too, since the group listens to its members as their client.
pub(super) struct Streams {
    pub(super) audience: Weak<Audience>,
    pub(super) feeds: Weak<Feeds>,
    pub(super) hubs: &'static Hubs,
}

impl Listeners for Streams {
    fn wanted_instances(&self) -> HashSet<u64> {
        let audience = self.audience.upgrade();
        audience.map_or_else(HashSet::new, |audience| audience.wanted_instances())
    }

    fn subscribed_owners(&self) -> Vec<Owner> {
        let feeds = self.feeds.upgrade();
        feeds.map_or_else(Vec::new, |feeds| feeds.owners())
    }

    fn instance_started(&self, key: u64) {
        self.hubs.instance_started(key);
    }
}
