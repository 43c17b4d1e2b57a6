//! Starting, keeping and ending a server's instances.
//!
//! An instance that has served a call ends only after `session_timeout` without a request or a stream. One that has
//! only listed makes way for a newcomer. Neither ends while a stream wants it, even if its listen is down just then.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use http::StatusCode;
use listenmux_call::{InstanceName, Owner, Refusal};
use listenmux_core::budget::{Account, Kind};
use listenmux_wire::json::Object;
use tokio::time::{Instant, sleep, timeout_at};

use super::instance::{InUse, Instance};
use super::places::Place;
use super::{ANONYMOUS, InstanceKind, Isolated};
use crate::era::EraAdapter;
use crate::transport::child::{Assignment, roots};
use crate::upstream::Context;

/// A child's tasks, pipes and queues. Its own memory is not the gateway's to count.
const CHILD_BYTES: usize = 256 << 10;
/// The session is charged for when it is opened.
const SESSION_ENTRY_BYTES: usize = 512;
/// How long a newcomer waits for a child that is ending. One is killed 2 s after it was asked to end.
const PLACE_WAIT: Duration = Duration::from_secs(5);
const LONGEST_SWEEP_PAUSE: Duration = Duration::from_secs(5);

/// The streams of a server and of its groups, as its instances need to know them.
pub trait Listeners: Send + Sync {
    /// The keys of the instances that some stream is to hear.
    fn wanted_instances(&self) -> HashSet<u64>;

    /// Those who have a subscription to events. Between two polls of the server, nothing else uses their instances.
    fn subscribed_owners(&self) -> Vec<Owner>;

    /// The streams of the instance's owner must hear it from now on, and no longer the spare.
    fn instance_started(&self, key: u64);
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) by_key: HashMap<u64, Arc<Instance>>,
    is_swept: bool,
    pub(super) is_retired: bool,
}

/// What a new instance is made from.
pub(super) struct InstanceRequest<'a> {
    pub(super) name: &'a InstanceName,
    pub(super) payer: Option<&'a Account>,
    pub(super) capabilities: &'a (dyn Fn() -> Object + Sync),
}

impl Isolated {
    /// The caller's instance, which is started if there is none.
    pub(super) async fn instance(&self, request: InstanceRequest<'_>) -> Result<InUse, Refusal> {
        let deadline = Instant::now() + PLACE_WAIT;
        let mut places = self.places.changes();
        loop {
            if let Some(instance) = self.find_or_start(&request)? {
                return Ok(InUse(instance));
            }
            let freed = timeout_at(deadline, places.changed()).await;
            freed.map_err(|_| self.full())?.map_err(|_| self.full())?;
        }
    }

    /// `None` while the place that it will get is held by a process that is ending.
    fn find_or_start(
        &self,
        request: &InstanceRequest<'_>,
    ) -> Result<Option<Arc<Instance>>, Refusal> {
        let key = request.name.key;
        let mut table = self.table.lock();
        if table.is_retired {
            let server = &self.context.name;
            return Err(Refusal::bad_gateway(format!("server {server} was stopped")));
        }
        if let Some(instance) = table.by_key.get(&key) {
            return Ok(Some(instance.clone()));
        }
        if self.is_from_before_reload(request.name) {
            let problem = format!("server {} has changed: try again", self.context.name);
            return Err(Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, problem));
        }
        if table.by_key.len() >= self.places.limit() {
            self.make_way(&mut table)?;
        }
        let Some(place) = self.places.take() else {
            return Ok(None);
        };
        let instance = self.start(request, place)?;
        table.by_key.insert(key, instance.clone());
        self.has_any.store(true, SeqCst);
        if !std::mem::replace(&mut table.is_swept, true) {
            self.start_sweeping();
        }
        drop(table);
        if let Some(listeners) = self.listeners.get() {
            listeners.instance_started(key);
        }
        Ok(Some(instance))
    }

    /// Whether it is a name that this table would not give out. A listen or a feed keeps one until its clients have moved.
    ///
    /// Its instance would have the files of `anonymous`, or would keep its user from a server that all others share.
    fn is_from_before_reload(&self, name: &InstanceName) -> bool {
        let needs_caller_id = self.spare().is_none() && name.key != ANONYMOUS;
        let is_shared = self.is_only_for_legacy && !self.context.last_seen.was_ever_legacy();
        is_shared || (needs_caller_id && name.caller_id.is_none())
    }

    /// Without `auth` any made-up token is an identity, so one that the server refuses must keep nothing.
    pub(super) fn end_if_unused(&self, key: u64, used: InUse) {
        drop(used);
        let is_unused = |one: &Arc<Instance>| one.can_make_way() && one.idle_since().is_some();
        let mut table = self.table.lock();
        if table.by_key.get(&key).is_some_and(is_unused) {
            table.by_key.remove(&key);
        }
    }

    fn wanted_instances(&self) -> HashSet<u64> {
        let Some(listeners) = self.listeners.get() else {
            return HashSet::new();
        };
        let mut wanted = listeners.wanted_instances();
        let subscribed = listeners.subscribed_owners().into_iter();
        wanted.extend(subscribed.filter_map(|owner| self.key_of(owner)));
        wanted
    }

    fn make_way(&self, table: &mut Table) -> Result<(), Refusal> {
        let without_state = table.by_key.iter().filter(|(_, one)| one.can_make_way());
        let idle = without_state.filter_map(|(key, one)| Some((one.idle_since()?, *key)));
        let mut idle = Vec::from_iter(idle);
        if !idle.is_empty() {
            let wanted = self.wanted_instances();
            idle.retain(|(_, key)| !wanted.contains(key));
        }
        let (_, longest_idle) = idle.into_iter().min().ok_or_else(|| self.full())?;
        table.by_key.remove(&longest_idle);
        Ok(())
    }

    fn full(&self) -> Refusal {
        let (limit, server) = (self.places.limit(), &self.context.name);
        let cause =
            format!("all {limit} instances of server {server} are in use: see max_isolated");
        Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    fn start(&self, request: &InstanceRequest<'_>, place: Place) -> Result<Arc<Instance>, Refusal> {
        let payer = request.payer.unwrap_or(&self.context.account);
        let name = InstanceName {
            capabilities: self.declared_by(request).map(Arc::new),
            ..request.name.clone()
        };
        let (backend, has_spare) = match &self.kind {
            InstanceKind::Sessions(server) => {
                let charge = payer.charge(Kind::Sessions, SESSION_ENTRY_BYTES)?;
                return Ok(Instance::new(name, server.clone(), Some(place), charge));
            }
            InstanceKind::Children { backend, spare } => (backend, spare.is_some()),
        };
        let charge = payer.charge(Kind::Sessions, CHILD_BYTES)?;
        let assignment = Assignment {
            caller_id: (name.caller_id.clone())
                .unwrap_or_else(|| Assignment::anonymous().caller_id),
            place: Some(Box::new(place)),
        };
        let mut context = Context::clone(&self.context);
        if has_spare {
            // The spare speaks for the server's health, and one user's crash does not.
            context.health = Arc::default();
        }
        let child = Arc::new(EraAdapter::of_child(&context, backend, assignment));
        Ok(Instance::new(name, child, None, charge))
    }

    /// `None` for the instance of callers without an identity, whose questions could reach the wrong one.
    fn declared_by(&self, request: &InstanceRequest<'_>) -> Option<Object> {
        let mut capabilities = (request.name.key != ANONYMOUS).then(request.capabilities)?;
        if matches!(&self.kind, InstanceKind::Children { backend, .. } if !backend.forwards_roots) {
            capabilities.remove(roots::CAPABILITY);
        }
        Some(capabilities)
    }

    fn start_sweeping(&self) {
        let (this, idle_timeout) = (self.this.clone(), self.context.idle_timeout);
        self.context.tasks.control.spawn(async move {
            while this
                .upgrade()
                .is_some_and(|this| this.sweep(idle_timeout()))
            {
                sleep((idle_timeout() / 4).min(LONGEST_SWEEP_PAUSE)).await;
            }
        });
    }

    /// Ends the instances that have been idle for too long. Returns whether any is left.
    fn sweep(&self, idle_timeout: Duration) -> bool {
        let is_overdue = |instance: &Arc<Instance>| {
            (instance.idle_since()).is_some_and(|since| since.elapsed() >= idle_timeout)
        };
        let mut table = self.table.lock();
        if table.by_key.values().any(is_overdue) {
            let wanted = self.wanted_instances();
            (table.by_key).retain(|key, instance| wanted.contains(key) || !is_overdue(instance));
        }
        table.is_swept = !table.by_key.is_empty();
        self.has_any.store(table.is_swept, SeqCst);
        table.is_swept
    }
}
