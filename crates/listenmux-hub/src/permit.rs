//! A stream's place within every limit on streams.
//!
//! Taking a permit raises every counter before any is judged, and dropping it lowers them all. So no race exceeds a limit.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use listenmux_call::Credential;
use listenmux_core::budget::{Account, HeldDescriptor};

use crate::occupancy::Identity;
use crate::scope::Audience;

/// How many streams there may be.
pub struct StreamLimits {
    pub total: usize,
    pub of_server: Option<usize>,
    pub of_identity: Option<usize>,
    /// For a group's stream: the members that it listens to and that have a limit, each with that limit.
    pub of_members: Vec<(Arc<Audience>, usize)>,
}

/// Counts one stream until it is dropped.
pub struct StreamPermit {
    pub(crate) audience: Arc<Audience>,
    /// Boxed, since most streams have none.
    further: Option<Box<FurtherCounts>>,
    socket: Option<HeldDescriptor>,
}

#[derive(Default)]
struct FurtherCounts {
    identity: Option<NonZeroU64>,
    members: Box<[Arc<Audience>]>,
    unshared_as: Option<Credential>,
    _kept: Option<Arc<dyn Send + Sync>>,
}

impl StreamPermit {
    /// Fails with the widest limit that is full. `socket_payer` is `None` unless the stream has a descriptor of its own.
    pub fn take(
        audience: &Arc<Audience>,
        limits: StreamLimits,
        identity: Identity,
        socket_payer: Option<&Account>,
    ) -> Result<Self, &'static str> {
        // Every counter is raised, whatever the outcome, because dropping the permit lowers every one.
        let (occupancy, mut full) = (audience.occupancy, None);
        let mut judge = |fits: bool, limit| full = full.or((!fits).then_some(limit));
        let is_socket = socket_payer.is_some();
        judge(
            !is_socket || occupancy.has_descriptor_for(socket_payer),
            "the limit on file descriptors",
        );
        occupancy.sockets.fetch_add(is_socket.into(), Relaxed);
        judge(
            occupancy.streams.fetch_add(1, Relaxed) < limits.total,
            "limits.max_streams",
        );
        let of_server = limits.of_server.unwrap_or(usize::MAX);
        judge(
            audience.permits.fetch_add(1, Relaxed) < of_server,
            "the server's max_streams",
        );
        let identity = identity.filter(|_| limits.of_identity.is_some());
        if let Some((identity, limit)) = identity.zip(limits.of_identity) {
            judge(
                occupancy.add_to(identity) < limit,
                "limits.max_streams_per_identity",
            );
        }
        let mut members = Vec::new();
        for (member, limit) in limits.of_members {
            judge(
                member.permits.fetch_add(1, Relaxed) < limit,
                "a member's max_streams",
            );
            members.push(member);
        }
        let has_further = identity.is_some() || !members.is_empty();
        let members = members.into();
        let permit = Self {
            audience: audience.clone(),
            further: has_further.then(|| {
                Box::new(FurtherCounts {
                    identity,
                    members,
                    ..FurtherCounts::default()
                })
            }),
            socket: socket_payer.map(Account::hold_descriptor),
        };
        full.map_or(Ok(permit), Err)
    }

    /// Notes the credential of a listen that is the client's own.
    pub fn set_unshared(&mut self, credential: Credential) {
        self.further.get_or_insert_default().unshared_as = Some(credential);
    }

    pub(crate) fn unshared_as(&self) -> Option<&Credential> {
        self.further.as_ref()?.unshared_as.as_ref()
    }

    /// Keeps something alive for as long as the stream.
    pub fn keep(&mut self, guard: Arc<dyn Send + Sync>) {
        self.further.get_or_insert_default()._kept = Some(guard);
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        let occupancy = self.audience.occupancy;
        occupancy.streams.fetch_sub(1, Relaxed);
        occupancy
            .sockets
            .fetch_sub(self.socket.is_some().into(), Relaxed);
        self.audience.permits.fetch_sub(1, Relaxed);
        let Some(further) = &self.further else { return };
        if let Some(identity) = further.identity {
            occupancy.remove_from(identity);
        }
        for member in &further.members {
            member.permits.fetch_sub(1, Relaxed);
        }
    }
}
