//! Fetches the fingerprints that reveal changes which nobody announced.

use std::sync::Arc;
use std::time::Duration;

use listenmux_core::Time;
use listenmux_wire::{Catalog, Filter, Key};

use super::{Scope, State};
use crate::server::Settings;
use crate::upstream::{listen, rpc};
use crate::{clock, fingerprint};
use listenmux_core::supervisor::Failure;
use listenmux_wire::json::Object;

const MAX_FETCHES: usize = 8;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an ack waits for a first fingerprint. One taken after the client's own listing could hide a change.
pub(super) const FIRST_FETCH_WAIT: Duration = Duration::from_millis(500);
/// The same under `poll`, where nothing else would reveal that change.
const FIRST_POLL_WAIT: Duration = Duration::from_secs(5);

pub(super) fn interval(settings: &Settings) -> Duration {
    settings.config.poll.map_or(settings.policy.max_listen_age, |poll| *poll)
}

pub(super) fn is_compared(settings: &Settings, key: &Key) -> bool {
    key.uri().is_none() || settings.config.poll.is_some()
}

impl State {
    pub(super) fn next_comparison(&self) -> Option<Time> {
        self.comparisons.next_due().filter(|_| self.fetches < MAX_FETCHES)
    }
}

impl Scope {
    pub(super) async fn await_fingerprints(self: &Arc<Self>, honoured: &Filter) {
        let settings = self.server.settings.load_full();
        let compared = || honoured.keys().iter().filter(|key| is_compared(&settings, key));
        if compared().next().is_none() {
            return;
        }
        let wait = if settings.config.poll.is_some() { FIRST_POLL_WAIT } else { FIRST_FETCH_WAIT };
        let deadline = clock::now() + wait;
        loop {
            let fingerprinted = self.fingerprinted.notified();
            {
                let (mut state, now) = (self.state.lock(), clock::now());
                let first_asked = compared().filter_map(|key| state.comparisons.watch(now, key)).max();
                if first_asked.is_none_or(|asked| asked + wait <= now) {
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

    pub(super) fn start_comparisons(self: &Arc<Self>, state: &mut State, now: Time) {
        while state.fetches < MAX_FETCHES
            && let Some(key) = state.comparisons.take_due(now)
        {
            if state.supervisor.is_held(&key) {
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

    async fn fingerprint(&self, key: &Key) -> Option<u64> {
        let upstream = self.server.upstream();
        let Key::List(list) = key else {
            return match rpc::ask(
                &*upstream,
                &self.credential,
                "resources/read",
                Object::default().with("uri", key.uri()),
            )
            .await
            {
                Ok(result) => result.raw("contents").map(fingerprint::of_json),
                // A resource that is gone has changed, and so has one that comes back.
                Err(refusal) if listen::classify(&refusal) == Failure::Rejected => {
                    Some(fingerprint::of(&refusal.error.code))
                }
                Err(_) => None,
            };
        };
        let mut sum = 0u64;
        for catalog in Catalog::of_list(*list) {
            sum =
                sum.wrapping_add(fingerprint::of_items(&rpc::list(&*upstream, &self.credential, catalog).await.ok()?));
        }
        Some(sum)
    }
}
