//! Modern calls and listens, served from one legacy session for each scope.

mod link;
mod listen;
mod session;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use listenmux_wire::json::Object;
use parking_lot::Mutex;

use self::link::{Fault, Link};
use self::session::Session;
use super::{Answer, Call, Upstream, rpc};
use crate::body;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::server::Credential;

const MAX_SESSIONS: usize = 10_000;
/// A session that nothing has used for this long is ended when another is made.
const IDLE: Duration = Duration::from_secs(600);
/// How long a call waits for a session.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server may take, such as a child that first downloads itself.
const LATE_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Session>>>>;

pub struct Sessions {
    link: Link,
    slots: Mutex<HashMap<Credential, (Slot, Instant)>>,
}

impl Sessions {
    pub fn new(gateway: &'static Gateway, name: &str, transport: Arc<dyn Upstream>) -> Self {
        Self { link: Link::new(gateway, name, transport), slots: Mutex::default() }
    }

    /// The outer error is the server's refusal of `initialize`.
    pub async fn call(&self, credential: &Credential, call: &Call) -> Result<Answer, Refusal> {
        let (request, slot) = match rpc::Request::of(call).and_then(|request| Ok((request, self.slot(credential)?))) {
            Ok((Some(request), slot)) => (request, slot),
            // A notification names nothing that could be told apart on a shared session.
            Ok((None, _)) => return Ok(Ok(body::empty(StatusCode::ACCEPTED))),
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut forgotten = None;
        // A server that has forgotten the session has not run the request, so it is safe to send once more.
        for _ in 0..2 {
            let session = match self.session(&slot, credential, forgotten.take()).await {
                Ok(session) => session,
                Err(refusal) if matches!(refusal.status.as_u16(), 200 | 400 | 404) => return Err(refusal),
                Err(refusal) => return Ok(Err(refusal)),
            };
            match session.serve(request.clone(), &call.headers).await {
                Ok(response) => return Ok(Ok(response)),
                Err(Fault::Refused(refusal)) => return Ok(Err(refusal)),
                Err(Fault::Forgotten) => forgotten = Some(session),
            }
        }
        Ok(Err(self.link.forgetful()))
    }

    fn slot(&self, credential: &Credential) -> Result<Slot, Refusal> {
        let (mut slots, now) = (self.slots.lock(), Instant::now());
        if let Some((slot, used_at)) = slots.get_mut(credential) {
            *used_at = now;
            return Ok(slot.clone());
        }
        slots.retain(|_, (slot, used_at)| {
            let is_alive = |session: &Arc<Session>| Arc::strong_count(session) > 1 || now - *used_at < IDLE;
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|session| session.as_ref().is_some_and(is_alive))
        });
        if slots.len() >= MAX_SESSIONS {
            return Err(Refusal::busy(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("over the limit of {MAX_SESSIONS} shared sessions"),
            ));
        }
        Ok(slots.entry(credential.detached()).or_insert((Slot::default(), now)).0.clone())
    }

    async fn session(
        &self,
        slot: &Slot,
        credential: &Credential,
        forgotten: Option<Arc<Session>>,
    ) -> Result<Arc<Session>, Refusal> {
        let open = async {
            let mut current = slot.clone().lock_owned().await;
            if let Some(forgotten) = forgotten {
                forgotten.abandon();
                current.take_if(|current| Arc::ptr_eq(current, &forgotten));
            }
            if let Some(session) = &*current {
                return Ok(session.clone());
            }
            // The handshake outlives its caller, because a child may take `initialize` only once.
            let opening = tokio::time::timeout(LATE_HANDSHAKE_TIMEOUT, Session::open(self.link.for_scope(credential)));
            let handshake = async move { Ok(current.insert(opening.await.map_err(|_| Fault::Forgotten)??).clone()) };
            self.link.gateway.control.spawn(handshake).await.unwrap_or(Err(Fault::Forgotten))
        };
        let name = &self.link.name;
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, open).await {
            Ok(Ok(session)) => Ok(session),
            Ok(Err(Fault::Refused(refusal))) => Err(refusal),
            Ok(Err(Fault::Forgotten)) => Err(self.link.forgetful()),
            Err(_) => {
                tracing::warn!(server = &**name, "the server did not answer initialize");
                Err(Refusal::too_slow(format!("server {name} did not answer initialize")))
            }
        }
    }
}

/// Whether a server's capabilities have `capability.flag`.
fn offers(capabilities: &Object, capability: &str, flag: &str) -> bool {
    capabilities.object(capability).get(flag) == Some(true)
}
