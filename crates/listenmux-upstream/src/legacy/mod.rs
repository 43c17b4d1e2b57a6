//! Modern calls and listens, served from one legacy session for each scope.

mod calls;
mod cookies;
mod desk;
mod feed;
mod link;
mod listen;
mod relay;
mod session;
mod subscriptions;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use listenmux_core::budget::{Account, Charge, Kind};
use parking_lot::Mutex;
use tokio::time::timeout;

use self::link::Link;
pub(crate) use self::link::SessionError;
pub(crate) use self::session::Session;
use crate::credential::Credential;
use crate::fault::Fault;
use crate::refusal::Refusal;
use crate::seams::{Calls, Context};

const MAX_SESSIONS: usize = 10_000;
/// A session with its GET stream and its backlog of changes.
const SESSION_BYTES: usize = 64 << 10;
/// A session that nothing has used for this long is ended when another is made.
const IDLE: Duration = Duration::from_secs(600);
/// How long a call waits for a session.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server may take, such as a child that first downloads itself.
const LATE_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);

/// Something to do on a session: a call, or a listen. It is tried again if the session turns out to be lost.
pub(crate) trait Errand: Sync {
    type Output: Send;

    /// The client that it is for, which pays for a session that has to be opened.
    fn payer(&self) -> Option<&Account> {
        None
    }

    fn run(
        &self,
        session: &Arc<Session>,
    ) -> impl Future<Output = Result<Self::Output, SessionError>> + Send;
}

/// Why an errand was not done.
pub(crate) enum Unserved {
    /// The server refused `initialize`, as a modern one would.
    NoHandshake(Fault),
    Failed(Fault),
}

/// One scope's place for a session. It is locked during a handshake.
type Slot = Arc<tokio::sync::Mutex<Option<Arc<Session>>>>;

/// One server's shared sessions.
pub(crate) struct Sessions {
    link: Link,
    slots: Mutex<HashMap<Credential, Entry>>,
    account: Account,
}

struct Entry {
    slot: Slot,
    used_at: Instant,
    _charge: Charge,
}

impl Sessions {
    pub(crate) fn new(context: &Context, transport: Arc<dyn Calls>) -> Self {
        Self {
            link: Link::new(context, transport),
            slots: Mutex::default(),
            account: context.account.clone(),
        }
    }

    pub(crate) async fn run<E: Errand>(
        &self,
        credential: &Credential,
        errand: &E,
    ) -> Result<E::Output, Unserved> {
        let slot = self
            .slot(credential, errand.payer().unwrap_or(&self.account))
            .map_err(|full| Unserved::Failed(full.into()))?;
        let mut forgotten = None;
        // A server that has forgotten the session has not run the request, so it is safe to send once more.
        for _ in 0..2 {
            let session = self
                .session(&slot, credential, forgotten.take())
                .await
                .map_err(|fault| {
                    let is_refused = matches!(fault.refusal.status.as_u16(), 200 | 400 | 404);
                    if is_refused {
                        Unserved::NoHandshake(fault)
                    } else {
                        Unserved::Failed(fault)
                    }
                })?;
            match errand.run(&session).await {
                Ok(output) => return Ok(output),
                Err(SessionError::Failed(fault)) => return Err(Unserved::Failed(fault)),
                Err(SessionError::Forgotten) => forgotten = Some(session),
                Err(SessionError::Lost(fault)) => {
                    session.abandon();
                    slot.lock()
                        .await
                        .take_if(|current| Arc::ptr_eq(current, &session));
                    return Err(Unserved::Failed(fault));
                }
            }
        }
        Err(Unserved::Failed(self.link.forgetful()))
    }

    fn slot(&self, credential: &Credential, payer: &Account) -> Result<Slot, Refusal> {
        let now = Instant::now();
        let mut slots = self.slots.lock();
        if let Some(Entry { slot, used_at, .. }) = slots.get_mut(credential) {
            *used_at = now;
            return Ok(slot.clone());
        }
        slots.retain(|_, entry| is_worth_keeping(&entry.slot, now - entry.used_at));
        if slots.len() >= MAX_SESSIONS {
            let message = format!("over the limit of {MAX_SESSIONS} shared sessions");
            return Err(Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        let slot = Slot::default();
        let entry = Entry {
            slot: slot.clone(),
            used_at: now,
            _charge: payer.charge(Kind::Sessions, SESSION_BYTES)?,
        };
        slots.insert(credential.detached(), entry);
        Ok(slot)
    }

    /// The slot's session, which is opened first if there is none, or only `forgotten`.
    async fn session(
        &self,
        slot: &Slot,
        credential: &Credential,
        forgotten: Option<Arc<Session>>,
    ) -> Result<Arc<Session>, Fault> {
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
            let link = self.link.for_scope(credential);
            let handshake = self.link.control.spawn(async move {
                let opened = timeout(LATE_HANDSHAKE_TIMEOUT, Session::open(link)).await;
                let session = opened.unwrap_or(Err(SessionError::Forgotten))?;
                Ok(current.insert(session).clone())
            });
            handshake.await.unwrap_or(Err(SessionError::Forgotten))
        };
        let name = &*self.link.name;
        match timeout(HANDSHAKE_TIMEOUT, open).await {
            Ok(Ok(session)) => Ok(session),
            Ok(Err(error)) => Err(error.into_fault(&self.link)),
            Err(_) => {
                tracing::warn!(server = name, "the server did not answer initialize");
                Err(Fault::too_slow(format!(
                    "server {name} did not answer initialize"
                )))
            }
        }
    }
}

fn is_worth_keeping(slot: &Slot, idle: Duration) -> bool {
    let is_in_use = |session: &Arc<Session>| Arc::strong_count(session) > 1 || idle < IDLE;
    Arc::strong_count(slot) > 1
        || slot
            .try_lock()
            .is_ok_and(|session| session.as_ref().is_some_and(is_in_use))
}
