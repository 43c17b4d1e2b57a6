//! Modern calls and listens, served from the legacy sessions that the gateway holds.
//!
//! A private instance has one session, and all others have one for each credential. A session has one handshake at a
//! time, which outlives the request that caused it. A request is sent again on a new session only if the server cannot
//! have acted on it. Dropping a session ends it at the server.

mod calls;
mod cookies;
mod feed;
mod handshake;
mod input;
mod lifecycle;
mod link;
mod listen;
mod lost;
mod offer;
mod relay;
mod resume;
mod subscriptions;
mod url_input;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::StatusCode;
use listenmux_core::budget::{Account, Charge, Kind};
use listenmux_core::listen::Blame;
use listenmux_runtime::timeout;
use listenmux_wire::Era;
use parking_lot::Mutex;

pub(crate) use self::lifecycle::Session;
use self::link::Link;
pub(crate) use self::link::SessionError;
pub(crate) use self::lost::speaks_of_missing_session;
use listenmux_call::{Calls, Cause, Credential, Fault, Refusal, Trouble};

use crate::health::Profile;
use crate::upstream::Context;

const MAX_SESSIONS: usize = 10_000;
/// A session with its GET stream and its backlog of changes.
const SESSION_BYTES: usize = 64 << 10;
/// A session that nothing has used for this long is ended when another is made.
const IDLE: Duration = Duration::from_secs(600);
/// How long a child may take even if its `timeout` is shorter, since it may first download itself.
const LATE_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);

/// Something to do on a session: a call, or a listen. It is tried again if the session turns out to be lost.
pub(crate) trait SessionRequest: Sync {
    type Output: Send;

    /// The client that it is for, which pays for a session that has to be opened.
    fn payer(&self) -> Option<&Account> {
        None
    }

    fn shuns_shared_session(&self) -> bool {
        false
    }

    fn run(
        &self,
        session: &Arc<Session>,
    ) -> impl Future<Output = Result<Self::Output, SessionError>> + Send;
}

/// Shows that the server keeps the session.
pub(crate) struct Ping;

impl SessionRequest for Ping {
    type Output = Profile;

    async fn run(&self, session: &Arc<Session>) -> Result<Profile, SessionError> {
        session.ping().await?;
        Ok(Profile::of(Era::Legacy, &session.greeting))
    }
}

/// Whether the server has refused `initialize`, as a modern one would.
pub(crate) fn refuses_initialize(fault: &Fault) -> bool {
    fault.is_of_handshake && matches!(fault.refusal.status.as_u16(), 200 | 400 | 404)
}

/// One scope's place for a session. It is locked during a handshake.
type Slot = Arc<tokio::sync::Mutex<Option<Arc<Session>>>>;

/// The sessions that the gateway holds with one endpoint.
pub(crate) struct Sessions {
    link: Link,
    /// By instance, so that an instance's session ends with it and not before. `None` has the shared ones.
    slots: Mutex<HashMap<Option<u64>, HashMap<Credential, Entry>>>,
    /// Locked during a probe's handshake.
    trial: Arc<tokio::sync::Mutex<()>>,
}

struct Entry {
    slot: Slot,
    used_at: Instant,
    _charge: Charge,
}

impl Sessions {
    pub(crate) fn new(context: &Context, transport: Arc<dyn Calls>, is_child: bool) -> Self {
        Self {
            link: Link::new(context, transport, is_child),
            slots: Mutex::default(),
            trial: Arc::default(),
        }
    }

    /// How long a call waits for a session.
    pub(crate) fn patience(&self) -> Duration {
        self.link.context.timeout.get()
    }

    pub(crate) async fn run<E: SessionRequest>(
        &self,
        credential: &Credential,
        request: &E,
    ) -> Result<E::Output, Fault> {
        let payer = request.payer().unwrap_or(&self.link.context.account);
        let slot = self.slot(credential, payer)?;
        let mut forgotten = None;
        // A server that has forgotten the session has not run the request, so it is safe to send once more.
        for _ in 0..2 {
            let opened = self.session(&slot, credential, forgotten.take()).await;
            let session = opened.map_err(Fault::of_handshake)?;
            session.link.refresh_credential(credential);
            match request.run(&session).await {
                Ok(output) => return Ok(output),
                Err(SessionError::Failed(fault)) => return Err(fault),
                Err(SessionError::Forgotten) => forgotten = Some(session),
                Err(SessionError::Lost(fault)) => {
                    session.abandon();
                    slot.lock()
                        .await
                        .take_if(|current| Arc::ptr_eq(current, &session));
                    return Err(fault);
                }
            }
        }
        Err(self.link.forgetful())
    }

    fn slot(&self, credential: &Credential, payer: &Account) -> Result<Slot, Refusal> {
        let now = Instant::now();
        let instance = credential.instance().map(|instance| instance.key);
        // A private instance is one user's, so a new value of a header must not cost it its session.
        let is_private = credential.has_private_instance() && !credential.is_watcher();
        let credential = if is_private {
            &read_at_handshake(credential)
        } else {
            credential
        };
        let mut by_instance = self.slots.lock();
        let slots = by_instance.entry(instance).or_default();
        if let Some(Entry { slot, used_at, .. }) = slots.get_mut(credential) {
            *used_at = now;
            return Ok(slot.clone());
        }
        if instance.is_none() {
            slots.retain(|_, entry| is_worth_keeping(&entry.slot, now - entry.used_at));
        }
        if let Some(account) = credential.account().filter(|_| is_private) {
            // The user has linked anew.
            slots.retain(|other, _| other.account().is_none_or(|other| other == account));
        }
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

    pub(crate) fn end_those_of(&self, instance: u64) {
        let _ended = self.slots.lock().remove(&Some(instance));
    }

    /// `None` unless handshakes stall. After one has, this tries another, and ends that session at once.
    ///
    /// The trial may outlast `patience`, and then counts at the next look.
    pub(crate) async fn stall(&self, patience: Duration) -> Option<Trouble> {
        if !self.link.has_stalled.load(Relaxed) {
            return None;
        }
        if let Ok(turn) = self.trial.clone().try_lock_owned() {
            let link = self.link.for_scope(&Credential::default());
            let trial = self.link.control().spawn(async move {
                let _turn = turn;
                drop(open_in_time(link).await);
            });
            let _ = timeout(patience, trial).await;
        }
        let trouble = unanswered(&self.link.context).trouble();
        trouble.filter(|_| self.link.has_stalled.load(Relaxed))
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
            let mut doubted =
                forgotten.and_then(|old| current.take_if(|one| Arc::ptr_eq(one, &old)));
            // To a user's own session, an expired token looks like a loss. The handshake tells them apart.
            let may_be_token = credential.has_private_instance() && credential.identifies_caller();
            if let Some(lost) = doubted.take_if(|_| !may_be_token) {
                lost.abandon();
            }
            if let Some(session) = &*current {
                return Ok(session.clone());
            }
            // The handshake outlives its caller, because a child may take `initialize` only once.
            let link = self.link.for_scope(credential);
            let handshake = self.link.control().spawn(async move {
                let opened = open_in_time(link).await;
                if matches!(&opened, Err(SessionError::Failed(fault)) if fault.blame == Blame::Credential) {
                    *current = doubted;
                } else if let Some(lost) = doubted {
                    lost.abandon();
                }
                Ok(current.insert(opened?).clone())
            });
            handshake.await.unwrap_or(Err(SessionError::Forgotten))
        };
        match timeout(self.patience(), open).await {
            Ok(opened) => opened.map_err(|error| error.into_fault(&self.link)),
            Err(_) => Err(unanswered(&self.link.context)),
        }
    }
}

/// The parts that a server may look at only at `initialize`, so that each value needs its own session.
fn read_at_handshake(credential: &Credential) -> Credential {
    let with_query = Credential::default().with_query(credential.query().cloned());
    match credential.account() {
        Some(account) => with_query.with_account(account.clone()),
        None => with_query,
    }
}

async fn open_in_time(link: Link) -> Result<Arc<Session>, SessionError> {
    let (context, has_stalled) = (link.context.clone(), link.has_stalled.clone());
    let patience = match link.is_child {
        true => context.timeout.get().max(LATE_HANDSHAKE_TIMEOUT),
        false => context.timeout.get(),
    };
    let opened = timeout(patience, Session::open(link)).await;
    let opened = opened.unwrap_or_else(|_| Err(SessionError::Failed(unanswered(&context))));
    // Without even a head, the transport's own timeout may be the first to fire.
    let stall = match &opened {
        Err(SessionError::Failed(fault)) if fault.cause == Some(Cause::Timeout) => fault.trouble(),
        _ => None,
    };
    has_stalled.store(stall.is_some(), Relaxed);
    // No probe would find this by itself, since it opens no session.
    if let Some(trouble) = stall {
        context.health.went_down(trouble);
    }
    opened
}

fn unanswered(context: &Context) -> Fault {
    let (server, timeout) = (&context.name, context.timeout.get());
    Fault::too_slow(format!(
        "server {server} did not answer initialize within its timeout of {timeout:?}"
    ))
}

fn is_worth_keeping(slot: &Slot, idle: Duration) -> bool {
    let is_in_use = |session: &Arc<Session>| Arc::strong_count(session) > 1 || idle < IDLE;
    Arc::strong_count(slot) > 1
        || slot
            .try_lock()
            .is_ok_and(|session| session.as_ref().is_some_and(is_in_use))
}
