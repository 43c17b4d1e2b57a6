//! A server of which each user, or each legacy session, has an instance: a child or a legacy session of its own.
//!
//! A request reaches an instance only if its credential names it. So whatever is keyed by credential, such as a scope, a
//! cached answer or a group's last list, keeps instances apart without knowing of them.
//!
//! Until its first call a caller has no instance, and its credential names none. The **spare** then answers its lists and
//! listens, and never runs a call for it. There is no spare where instances differ by caller.

mod instance;
mod lookup;
mod places;
mod table;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt};
use http::{StatusCode, Uri};
use listenmux_config::{ChildBackend, Isolation};
use listenmux_core::budget::Account;
use listenmux_core::listen::Honoured;
use listenmux_wire::json::Object;
use listenmux_wire::{RpcError, code, meta};
use parking_lot::Mutex;

pub use self::lookup::{InstanceReport, note_subject};
pub use self::places::Places;
pub use self::table::Listeners;
use listenmux_call::{
    Answer, Ask, Call, Calls, Credential, Fault, InstanceName, Listen, Owner, Refusal, Source,
};

use self::table::{InstanceRequest, Table};
use crate::backend::reach_child;
use crate::health::{EndpointHealth, Finding};
use crate::upstream::{self, Context, Upstream};

/// The key of the one instance that callers without an identity share, where they do not use the spare.
pub const ANONYMOUS: u64 = 0;
pub use crate::transport::child::ANONYMOUS_ID;

pub struct Isolated {
    this: Weak<Self>,
    context: Context,
    is_only_for_legacy: bool,
    /// A reload may change it, since that leaves each user's own instance where it is.
    is_by_session: AtomicBool,
    kind: InstanceKind,
    places: Arc<Places>,
    listeners: OnceLock<Box<dyn Listeners>>,
    table: Mutex<Table>,
    /// Spares the requests of a modern server the table's lock.
    has_any: AtomicBool,
}

/// What the instances are.
pub enum InstanceKind {
    /// Sessions on an HTTP server, which is also the spare.
    Sessions(Arc<dyn Upstream>),
    Children {
        backend: ChildBackend,
        spare: Option<Arc<dyn Upstream>>,
    },
}

impl InstanceKind {
    /// Starts the spare.
    pub fn children(context: &Context, backend: &ChildBackend) -> Self {
        Self::Children {
            spare: (!backend.names_caller()).then(|| reach_child(context, backend)),
            backend: backend.clone(),
        }
    }
}

impl Isolated {
    pub fn new(
        context: &Context,
        isolation: Isolation,
        places: &Arc<Places>,
        kind: InstanceKind,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            context: context.clone(),
            is_only_for_legacy: isolation.is_only_for_legacy,
            is_by_session: isolation.is_by_session.into(),
            kind,
            places: places.clone(),
            listeners: OnceLock::new(),
            table: Mutex::default(),
            has_any: false.into(),
        })
    }

    /// Only the first call counts.
    pub fn set_listeners(&self, listeners: impl Listeners + 'static) {
        let _ = self.listeners.set(Box::new(listeners));
    }

    pub fn set_by_session(&self, is_by_session: bool) {
        self.is_by_session.store(is_by_session, Relaxed);
    }

    fn spare(&self) -> Option<&Arc<dyn Upstream>> {
        match &self.kind {
            InstanceKind::Sessions(server) => Some(server),
            InstanceKind::Children { spare, .. } => spare.as_ref(),
        }
    }

    /// `None` for an owner that shares with the others, and never has an instance.
    fn key_of(&self, owner: Owner) -> Option<u64> {
        let session = owner.session.filter(|_| self.is_by_session.load(Relaxed));
        let anonymous = (!self.is_only_for_legacy).then_some(ANONYMOUS);
        session.or(owner.user).map(u64::from).or(anonymous)
    }

    /// Whether callers get instances, as far as is known of the server.
    pub fn is_stateful(&self) -> bool {
        !self.is_only_for_legacy || self.context.last_seen.is_legacy()
    }

    /// Whether the owner's calls would be kept from everyone else's, should the server hold state.
    pub fn tells_apart(&self, owner: Owner) -> bool {
        self.key_of(owner).is_some()
    }

    /// Whether the owner's calls run on an instance that nobody else uses.
    pub fn is_private_for(&self, owner: Owner) -> bool {
        self.is_stateful() && self.key_of(owner).is_some_and(|key| key != ANONYMOUS)
    }

    /// The instance that is to answer an owner's lists and listens just now. `None` stands for the spare.
    ///
    /// Only who has seen the caller can give its `${caller.id}`. Without one, no child that needs it is started.
    pub fn instance_of(
        &self,
        owner: Owner,
        credential: &Credential,
        caller_id: &dyn Fn() -> Option<Arc<str>>,
    ) -> Option<InstanceName> {
        let key = self.key_of(owner)?;
        let has_no_spare = self.spare().is_none();
        let differs_by_caller = credential.identifies_caller() && self.is_stateful();
        let has_own = || self.has_any.load(SeqCst) && self.table.lock().by_key.contains_key(&key);
        (has_no_spare || differs_by_caller || has_own()).then(|| InstanceName {
            key,
            caller_id: has_no_spare.then(caller_id).flatten(),
            capabilities: None,
        })
    }

    /// Whether the credential names a child that has yet to answer for the first time.
    pub fn is_starting(&self, credential: &Credential) -> bool {
        let (InstanceKind::Children { .. }, Some(name)) = (&self.kind, credential.instance())
        else {
            return false;
        };
        let table = self.table.lock();
        let instance = table.by_key.get(&name.key);
        instance.is_none_or(|instance| !instance.has_answered.load(Relaxed))
    }

    /// Gives a call that touches state its owner's instance.
    ///
    /// Where the server's era is in doubt, the call goes without one, and fails with `needs_instance` if it is legacy. This
    /// then returns the instance to try next.
    pub fn assign(&self, call: &mut Call) -> Option<InstanceName> {
        let needs_one = call.touches_state() && call.credential.instance().is_none();
        let own = InstanceName {
            key: self.key_of(call.owner.filter(|_| needs_one)?)?,
            caller_id: None,
            capabilities: None,
        };
        if self.is_stateful() {
            call.credential = std::mem::take(&mut call.credential).with_instance(Some(own));
            return None;
        }
        call.shuns_shared_session = true;
        let is_beyond_doubt = call.is_direct && self.context.is_surely_modern();
        (!is_beyond_doubt).then_some(own)
    }

    async fn call_instance(&self, name: InstanceName, mut call: Call) -> Result<Answer, Fault> {
        let capabilities = || call.request.meta().object(meta::CLIENT_CAPABILITIES);
        let request = InstanceRequest {
            name: &name,
            payer: call.payer.as_ref(),
            capabilities: &capabilities,
        };
        let used = self.instance(request).await?;
        // A poll reads on behalf of a stream, which keeps the instance by itself.
        let served = usize::from(call.touches_state() && call.owner.is_some());
        // Counted beforehand, because a call that its client cancels may have run.
        used.0.served_calls.fetch_add(served, Relaxed);
        call.credential = used.0.complete(call.credential);
        let calling = used.0.ended.run_until_cancelled(used.0.server.call(call));
        let outcome = calling.await.ok_or_else(ended_by_operator)?;
        used.0.has_answered.store(true, Relaxed);
        let status = (outcome.as_ref()).map_or_else(|fault| fault.refusal.status, Answer::status);
        let never_left = |fault: &Fault| fault.is_of_handshake || !fault.was_sent;
        if turns_caller_away(status) || outcome.as_ref().is_err_and(never_left) {
            used.0.served_calls.fetch_sub(served, Relaxed);
        }
        if turns_caller_away(status) {
            self.end_if_unused(name.key, used);
            return outcome;
        }
        Ok(outcome?.map(|content| content.holding(used)))
    }

    async fn listen_to_instance(&self, name: InstanceName, mut ask: Ask) -> Result<Listen, Fault> {
        let request = InstanceRequest {
            name: &name,
            payer: None,
            capabilities: &every_kind_of_input,
        };
        let used = self.instance(request).await?;
        ask.credential = used.0.complete(ask.credential);
        let Listen { honoured, events } = match used.0.server.listen(ask).await {
            Err(fault) if turns_caller_away(fault.refusal.status) => {
                self.end_if_unused(name.key, used);
                return Err(fault);
            }
            Err(fault) if matches!(self.kind, InstanceKind::Children { .. }) => {
                // It may have restarted in another era, and a gap has only the spare look again.
                used.0.server.forget_era();
                return Err(fault);
            }
            outcome => outcome?,
        };
        let events = events.take_until(used.0.ended.clone().cancelled_owned());
        let events = events.map(move |event| (&used, event).1).boxed();
        Ok(Listen { honoured, events })
    }
}

fn ended_by_operator() -> Fault {
    Refusal::bad_gateway("an operator ended your instance of this server").into()
}

fn turns_caller_away(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// A listen does not say what its client can do. Each call is still asked only what it declares itself.
fn every_kind_of_input() -> Object {
    let declare = |all: Object, name| all.with(name, Object::default());
    ["elicitation", "sampling", "roots"]
        .into_iter()
        .fold(Object::default(), declare)
}

/// Without a spare, the server offers nothing to one who names no instance. That is a group on behalf of nobody.
fn nothing_offered() -> Fault {
    let error = RpcError::new(
        code::METHOD_NOT_FOUND,
        "this server has only its users' instances",
    );
    Refusal::rpc(StatusCode::NOT_FOUND, error).into()
}

impl Calls for Isolated {
    fn account(&self) -> Option<&Account> {
        Some(&self.context.account)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        match (call.credential.instance(), self.spare()) {
            (Some(name), _) => Box::pin(self.call_instance(name.clone(), call)),
            (None, Some(spare)) => spare.call(call),
            (None, None) => Box::pin(async { Err(nothing_offered()) }),
        }
    }
}

impl Source for Isolated {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        match (ask.credential.instance(), self.spare()) {
            (Some(name), _) => Box::pin(self.listen_to_instance(name.clone(), ask)),
            (None, Some(spare)) => spare.listen(ask),
            (None, None) => Box::pin(async {
                Ok(Listen {
                    honoured: Honoured::default(),
                    events: stream::pending().boxed(),
                })
            }),
        }
    }
}

impl Upstream for Isolated {
    fn metadata(&self) -> BoxFuture<'_, Result<Answer, Fault>> {
        match self.spare() {
            Some(spare) => spare.metadata(),
            None => Box::pin(async { Err(upstream::no_metadata()) }),
        }
    }

    fn is_legacy_over_http<'a>(
        &'a self,
        credential: &'a Credential,
    ) -> BoxFuture<'a, Result<bool, Fault>> {
        match self.spare() {
            Some(spare) => spare.is_legacy_over_http(credential),
            None => Box::pin(async { Ok(false) }),
        }
    }

    /// A scope calls this under its lock, so it must not take the table's.
    fn forget_era(&self) {
        if let Some(spare) = self.spare() {
            spare.forget_era();
        }
    }

    fn endpoints(&self) -> Option<Vec<EndpointHealth>> {
        self.spare()?.endpoints()
    }

    fn set_endpoints(&self, urls: &[Uri]) {
        if let Some(spare) = self.spare() {
            spare.set_endpoints(urls);
        }
    }

    fn examine(&self) -> Option<BoxFuture<'_, Finding>> {
        self.spare()?.examine()
    }

    fn retire(&self) {
        let instances = {
            let mut table = self.table.lock();
            table.is_retired = true;
            std::mem::take(&mut table.by_key)
        };
        let own = instances.values().map(|instance| &instance.server);
        own.chain(self.spare()).for_each(|server| server.retire());
    }
}
