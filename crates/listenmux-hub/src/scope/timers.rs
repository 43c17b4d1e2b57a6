//! The one task that ticks every scope at its deadline. A task for each would cost a user 500 bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use listenmux_core::Time;
use listenmux_runtime::clock;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Scope;

/// How many scopes are ticked before other tasks get a turn.
const BATCH: usize = 16;

#[derive(Default)]
pub(crate) struct Timers {
    /// By deadline and scope id. A scope is here at most once.
    scopes: Mutex<BTreeMap<(Time, u64), Arc<Scope>>>,
    /// Rung when the first deadline has come closer.
    bell: Notify,
}

impl Timers {
    /// Moves a scope's deadline. `set` is the scope's note of it, under its lock.
    pub(super) fn reset(&self, scope: &Arc<Scope>, set: &mut Option<Time>, to: Option<Time>) {
        let mut scopes = self.scopes.lock();
        if let Some(before) = std::mem::replace(set, to) {
            scopes.remove(&(before, scope.id));
        }
        let Some(deadline) = to else { return };
        let first = scopes.first_key_value();
        if first.is_none_or(|((first, _), _)| deadline < *first) {
            self.bell.notify_one();
        }
        scopes.insert((deadline, scope.id), scope.clone());
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let mut awake_at = clock::now();
        loop {
            let first = self.scopes.lock().keys().next().map(|(at, _)| *at);
            if first.is_some_and(|at| at <= clock::now()) {
                tokio::task::yield_now().await;
            } else {
                tokio::select! {
                    () = self.bell.notified() => continue,
                    () = clock::sleep_until(first) => {}
                }
            }
            // Being behind with many deadlines is no pause of the process.
            if first.is_some_and(|at| clock::has_overslept(at.max(awake_at))) {
                tokio::time::sleep(clock::CATCHING_UP).await;
            }
            awake_at = clock::now();
            for scope in std::iter::from_fn(|| self.take_due(awake_at)).take(BATCH) {
                scope.tick_or_retire();
            }
        }
    }

    fn take_due(&self, now: Time) -> Option<Arc<Scope>> {
        let mut scopes = self.scopes.lock();
        let first = scopes.first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }
}
