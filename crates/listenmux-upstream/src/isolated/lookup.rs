//! Showing instances to an operator, and ending one.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use listenmux_call::Owner;
use listenmux_runtime::{clock, excerpt};
use serde::Serialize;

use super::instance::{Instance, subject_of};
use super::{InstanceKind, Isolated};

/// An instance at one moment. Times are in seconds since 1970.
#[derive(Serialize)]
pub struct InstanceReport {
    id: String,
    pub server: Arc<str>,
    pub subject: Option<Box<str>>,
    /// `child` or `session`.
    kind: &'static str,
    started_at: f64,
    /// `None` while a call or a listen uses it.
    idle_since: Option<f64>,
    calls: usize,
}

/// Says whose the instances are that this owner has, or is about to start.
pub fn note_subject(owner: Owner, subject: &str) {
    for key in [owner.user, owner.session].into_iter().flatten() {
        subject_of(NonZeroU64::get(key)).get_or_init(|| excerpt(subject).into());
    }
}

impl Isolated {
    /// Whether a call could start an instance. A server whose era is not known yet may turn out to be legacy.
    pub fn may_start_instances(&self) -> bool {
        !self.is_only_for_legacy || !self.context.last_seen.is_modern()
    }

    /// All of them, which `max_isolated` bounds.
    pub fn reports(&self) -> Vec<InstanceReport> {
        let table = self.table.lock();
        table.by_key.values().map(|one| self.report(one)).collect()
    }

    /// Ends the instance that is shown with this `id`. Its owner's next call, or a stream that stays, starts a new one.
    pub fn end(&self, id: &str) -> Option<InstanceReport> {
        let mut table = self.table.lock();
        let (&key, _) = table.by_key.iter().find(|(_, one)| one.shown_id() == id)?;
        let instance = table.by_key.remove(&key)?;
        // Under the lock, or it could end the session of the owner's next instance.
        instance.end();
        drop(table);
        Some(self.report(&instance))
    }

    fn report(&self, instance: &Arc<Instance>) -> InstanceReport {
        let idle_for = instance.idle_since().map(|since| since.elapsed());
        InstanceReport {
            id: instance.shown_id(),
            server: self.context.name.clone(),
            subject: instance.subject.get().cloned(),
            kind: match self.kind {
                InstanceKind::Sessions(_) => "session",
                InstanceKind::Children { .. } => "child",
            },
            started_at: clock::unix_seconds_at(instance.started_at),
            idle_since: idle_for.map(|idle| clock::unix_seconds() - idle.as_secs_f64()),
            calls: instance.served_calls.load(Relaxed),
        }
    }
}
