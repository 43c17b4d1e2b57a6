//! Fetches the fingerprints that reveal changes which nobody announced.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use listenmux_core::Time;
use listenmux_wire::{Catalog, Filter, Key};

use super::{Scope, State};
use crate::clock;
use crate::server::Settings;
use crate::upstream::rpc;

const MAX_FETCHES: usize = 8;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an ack waits for a first fingerprint. One taken after the client's own listing could hide a change.
const FIRST_FETCH_WAIT: Duration = Duration::from_millis(500);

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub(super) fn interval(settings: &Settings) -> Duration {
    settings.policy.max_listen_age
}

impl State {
    pub(super) fn next_comparison(&self) -> Option<Time> {
        self.comparisons.next_due().filter(|_| self.fetches < MAX_FETCHES)
    }
}

impl Scope {
    pub(super) async fn await_fingerprints(self: &Arc<Self>, honoured: &Filter) {
        let compared = || honoured.keys().iter().filter(|key| matches!(key, Key::List(_)));
        if compared().next().is_none() {
            return;
        }
        let deadline = clock::now() + FIRST_FETCH_WAIT;
        loop {
            let fingerprinted = self.fingerprinted.notified();
            {
                let (mut state, now) = (self.state.lock(), clock::now());
                let first_asked = compared().filter_map(|key| state.comparisons.watch(now, key)).max();
                if first_asked.is_none_or(|asked| asked + FIRST_FETCH_WAIT <= now) {
                    return;
                }
                self.settle(&mut state, now);
            }
            tokio::select! {
                () = fingerprinted => {}
                () = clock::sleep_until(Some(deadline)) => return,
            }
        }
    }

    pub(super) fn announced(&self, state: &mut State, now: Time, key: &Key) {
        state.comparisons.announced(now, key);
    }

    pub(super) fn start_comparisons(self: &Arc<Self>, state: &mut State, now: Time) {
        while state.fetches < MAX_FETCHES
            && let Some(key) = state.comparisons.take_due(now)
        {
            if state.supervisor.serves(&key) {
                state.fetches += 1;
                self.server.gateway.control.spawn(self.clone().compare(key));
            } else {
                state.comparisons.forget(&key);
            }
        }
    }

    async fn compare(self: Arc<Self>, key: Key) {
        let fingerprint = tokio::time::timeout(FETCH_TIMEOUT, self.fingerprint(&key)).await.ok().flatten();
        self.update(|state, now| {
            state.fetches -= 1;
            if state.comparisons.fetched(now, &key, fingerprint) {
                tracing::info!(server = self.server.name, scope = self.id, "found a change that was not announced");
                state.supervisor.found_change(now, key);
            }
        });
        self.fingerprinted.notify_waiters();
    }

    /// Replicas may list in different orders, so order does not count.
    async fn fingerprint(&self, key: &Key) -> Option<u64> {
        let Key::List(list) = key else { return None };
        let mut sum = 0u64;
        for catalog in Catalog::of_list(*list) {
            let items = rpc::list(&*self.server.upstream(), &self.credential, catalog).await.ok()?;
            sum = items.iter().fold(sum, |sum, item| sum.wrapping_add(HASHER.hash_one(item.get())));
        }
        Some(sum)
    }
}
