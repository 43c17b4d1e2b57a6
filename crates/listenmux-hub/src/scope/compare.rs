//! Fetches the fingerprints that reveal changes which nobody announced.

use std::sync::Arc;
use std::time::Duration;

use listenmux_call::rpc;
use listenmux_catalog::{Listing, digest};
use listenmux_core::Time;
use listenmux_core::listen::{Cause, Failure};
use listenmux_runtime::{clock, fingerprint};
use listenmux_wire::json::Object;
use listenmux_wire::{Filter, Key, List, Method};
use tracing::{info, warn};

use super::{Scope, Settings, State};

const MAX_FETCHES: u8 = 8;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an ack waits for a first fingerprint. One taken after the client's own listing could hide a change.
pub(super) const FIRST_FETCH_WAIT: Duration = Duration::from_millis(500);
/// The same under `poll`, where nothing else would reveal that change.
const FIRST_POLL_WAIT: Duration = Duration::from_secs(5);

impl Settings {
    pub(super) fn comparison_interval(&self) -> Duration {
        self.poll.unwrap_or(self.policy.max_listen_age)
    }

    /// Lists are always compared, and resources only under `poll`.
    pub(super) fn compares(&self, key: &Key) -> bool {
        key.uri().is_none() || self.poll.is_some()
    }
}

impl State {
    pub(super) fn next_comparison(&self) -> Option<Time> {
        self.comparisons
            .next_due()
            .filter(|_| self.fetches < MAX_FETCHES)
    }
}

impl Scope {
    pub(super) async fn await_fingerprints(self: &Arc<Self>, honoured: &Filter) {
        let settings = self.audience.settings.load_full();
        let compared = || honoured.keys().iter().filter(|key| settings.compares(key));
        if compared().next().is_none() {
            return;
        }
        let wait = if settings.poll.is_some() {
            FIRST_POLL_WAIT
        } else {
            FIRST_FETCH_WAIT
        };
        let deadline = clock::now() + wait;
        loop {
            let fingerprinted = self.fingerprinted.notified();
            {
                let mut state = self.state.lock();
                let now = clock::now();
                let first_asked = compared()
                    .filter_map(|key| state.comparisons.watch(now, key))
                    .max();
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
                self.audience.control.spawn(self.clone().compare(key));
            } else {
                state.comparisons.forget(&key);
            }
        }
    }

    /// Since when polls have failed. They stand in for the listen, so that is a gap.
    pub(super) fn poll_gap_since(&self, state: &State) -> Option<Time> {
        state
            .comparisons
            .failing_since()
            .filter(|_| self.audience.is_polled())
    }

    async fn compare(self: Arc<Self>, key: Key) {
        let fingerprint = self.fingerprint(&key).await;
        let (server, scope) = (&*self.audience.name, self.id);
        self.update(|state, now| {
            state.fetches -= 1;
            let was_in_gap = self.poll_gap_since(state).is_some();
            if state.comparisons.fetched(now, &key, fingerprint) {
                info!(server, scope, "found a change that was not announced");
                state.supervisor.found_change(now, key);
            }
            // The comparison itself notifies whatever changed meanwhile.
            match (was_in_gap, self.poll_gap_since(state).is_some()) {
                (false, true) => {
                    warn!(
                        server,
                        scope, "gap: a poll failed, so changes may go unnoticed"
                    );
                    self.audience.metrics.gap(Cause::Unreachable);
                }
                (true, false) => {
                    info!(server, scope, "gap repaired: polls work again");
                    self.audience.metrics.repairs.inc();
                }
                _ => {}
            }
        });
        self.fingerprinted.notify_waiters();
    }

    pub(crate) fn believed_fingerprint(&self, key: &Key) -> Option<u64> {
        self.state.lock().comparisons.believed(key)
    }

    /// A fingerprint that is fetched for this purpose. `None` if that fails.
    pub(crate) async fn fingerprint(&self, key: &Key) -> Option<u64> {
        let fetch = async {
            match key {
                Key::List(list) => self.fingerprint_of_list(*list).await,
                Key::Uri(uri) => self.fingerprint_of_resource(uri).await,
            }
        };
        listenmux_runtime::timeout(FETCH_TIMEOUT, fetch)
            .await
            .ok()?
    }

    async fn fingerprint_of_list(&self, list: List) -> Option<u64> {
        let listings = self.fetch_list(list).await?;
        Some(digest::sum(listings.iter().map(Listing::digest)))
    }

    pub(super) async fn fetch_list(&self, list: List) -> Option<Vec<Listing>> {
        let settings = self.audience.settings.load_full();
        let fetching = settings
            .catalog
            .fetch_list(&*settings.upstream, &self.credential, list);
        fetching.await.ok()
    }

    async fn fingerprint_of_resource(&self, uri: &str) -> Option<u64> {
        let params = Object::default().with("uri", uri);
        let upstream = self.audience.upstream();
        match rpc::ask(&*upstream, &self.credential, &Method::ReadResource, params).await {
            Ok(result) => result.raw("contents").map(digest::of_json),
            // A resource that is gone has changed, and so has one that comes back.
            Err(fault) if fault.failure == Failure::Rejected => {
                Some(fingerprint::of(&fault.refusal.error.code))
            }
            Err(_) => None,
        }
    }
}
