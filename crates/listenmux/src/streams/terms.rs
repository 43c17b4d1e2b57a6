//! What a stream was admitted under. It ends when that no longer holds.

use std::sync::Arc;
use std::time::Duration;

use listenmux_core::shed::Reason;
use listenmux_core::{Time, jittered};

use super::Stream;
use crate::auth::{Principal, Rights};
use crate::clock;
use crate::downstream::Caller;
use crate::gateway::Snapshot;

pub struct Terms {
    /// The sooner of the stream's age limit and its token's expiry, in milliseconds of [`Time`].
    ends_at: u64,
    ends_by_expiry: bool,
    sharing: u32,
    connection: u32,
    is_via_default: bool,
    principal: Option<Arc<Principal>>,
    pub(super) rights: Option<Arc<Rights>>,
}

impl Terms {
    pub fn new(caller: &Caller) -> Self {
        let age = caller.snapshot.config.limits.max_stream_age.map(|age| jittered(*age, &mut fastrand::Rng::new()));
        let expires_at = caller.principal.as_ref().and_then(|principal| principal.expires_at());
        let validity =
            expires_at.and_then(|at| Duration::try_from_secs_f64((at - clock::unix_seconds()).max(0.0)).ok());
        let lifetime = age.into_iter().chain(validity).min();
        Self {
            ends_at: lifetime
                .and_then(|lifetime| clock::now().saturating_add(lifetime).as_millis().try_into().ok())
                .unwrap_or(u64::MAX),
            ends_by_expiry: lifetime == validity,
            sharing: caller.settings.sharing,
            connection: caller.settings.connection,
            is_via_default: caller.is_via_default,
            principal: caller.principal.clone(),
            rights: caller.rights.clone(),
        }
    }

    /// Why the stream's time is up, if it is.
    pub(super) fn overdue(&self, now: Time) -> Option<Reason> {
        (u128::from(self.ends_at) <= now.as_millis()).then_some(if self.ends_by_expiry {
            Reason::Expired
        } else {
            Reason::MaxAge
        })
    }
}

impl Stream {
    /// Brings the stream's rights up to date with the configuration, or says why it may not go on.
    pub(super) fn review(&mut self, snapshot: &Snapshot) -> Result<(), Reason> {
        let (server, terms) = (&self.seat.server, &self.terms);
        let routed = if terms.is_via_default { snapshot.default.as_ref() } else { snapshot.exposed(&server.name) };
        let settings = server.settings.load();
        let principal = terms.principal.as_deref();
        if snapshot.auth.as_ref().is_some_and(|auth| principal.is_none_or(|principal| !auth.still_accepts(principal))) {
            return Err(Reason::Revoked);
        }
        // Only a scope can follow its server to a new address.
        let is_stranded = self.lease.is_none() && settings.connection != terms.connection;
        if routed.is_none_or(|routed| !Arc::ptr_eq(routed, server)) || is_stranded || settings.sharing != terms.sharing
        {
            return Err(Reason::Reconfigured);
        }
        let rights = settings.rights_of(principal);
        let is_upheld = match (&self.lease, &rights) {
            (Some(_), Some(rights)) => {
                self.leases().flat_map(|lease| lease.honoured().keys()).all(|key| rights.allows_key(key))
            }
            (Some(_), None) => true,
            // A stream that is not shared was narrowed by the rights that it began with.
            (None, rights) => *rights == terms.rights,
        };
        self.terms.rights = rights;
        if is_upheld { Ok(()) } else { Err(Reason::Revoked) }
    }
}
