//! Trying a replica that is left out with a new session. Sessions may be all the calls there are.

use std::sync::Arc;

use listenmux_call::Credential;

use super::Replicas;
use super::endpoint::Endpoint;

/// It lasts for the session's first call. Unless that has brought the replica back, the session then leaves it.
pub(super) struct Trial<'a> {
    replicas: &'a Replicas,
    credential: &'a Credential,
    endpoint: Arc<Endpoint>,
}

impl<'a> Trial<'a> {
    /// `None` unless the session is new, and a trial is due.
    pub(super) fn begin(replicas: &'a Replicas, credential: &'a Credential) -> Option<Self> {
        if replicas.homes.get(credential).is_some() {
            return None;
        }
        let mut known = replicas.endpoints.known().into_iter();
        let endpoint = known.find(|one| one.take_trial())?;
        replicas.homes.get_or_insert(credential, endpoint.replica);
        Some(Self {
            replicas,
            credential,
            endpoint,
        })
    }
}

/// Also when the client has given up waiting, as it may well do at a replica that hangs.
impl Drop for Trial<'_> {
    fn drop(&mut self) {
        let mut known = self.replicas.endpoints.known().into_iter();
        if !self.endpoint.is_in_rotation()
            && let Some(other) = known.find(|one| one.is_in_rotation())
        {
            (self.replicas).move_session(self.credential, self.endpoint.replica, other.replica);
        }
    }
}
