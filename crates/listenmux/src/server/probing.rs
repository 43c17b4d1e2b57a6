//! Knowing whether a server is up, with or without clients.

use std::sync::Arc;
use std::time::Duration;

use listenmux_call::{Credential, Fault};
use listenmux_catalog::Listing;
use listenmux_config::{Config, HttpBackend};
use listenmux_core::Time;
use listenmux_runtime::{Tally, clock};
use listenmux_upstream::health::Finding;
use listenmux_wire::{Catalog, Era};
use tokio::time::timeout;

use super::Server;

const LIST_TIMEOUT: Duration = Duration::from_secs(5);

impl Server {
    /// `None` while it is not known. A group is up while one of its members is.
    pub fn is_up(&self) -> Option<bool> {
        if self.config.group().is_none() {
            let has_endless_list = self.catalog.endless_list().is_some();
            return self
                .health
                .vitals()
                .is_up()
                .map(|is_up| is_up && !has_endless_list);
        }
        let members: Vec<_> = self.members.iter().map(|member| member.is_up()).collect();
        if members.contains(&Some(true)) {
            return Some(true);
        }
        (!members.contains(&None)).then_some(false)
    }

    /// When its last outage ended, or zero.
    pub fn recovered_at(&self) -> Time {
        let vitals = self.health.vitals();
        let periods = vitals.periods();
        let latest = periods.back().filter(|_| periods.len() > 1);
        let recovery = latest.filter(|period| period.cause.is_none());
        recovery.map_or(Time::ZERO, |period| period.since)
    }

    /// The methods at which it has been failing lately, although it is not down. A listed tool is judged by itself.
    pub fn failing_methods(&self) -> Vec<(&'static str, Tally)> {
        if self.is_up() == Some(false) {
            return Vec::new();
        }
        let (now, recovered_at) = (clock::now(), self.recovered_at());
        let of_listens = (
            "subscriptions/listen",
            &self.audience.metrics.listen_attempts,
        );
        let all = self.metrics.attempts().chain([of_listens]);
        all.filter_map(|(method, attempts)| Some((method, attempts.failing(now, recovered_at)?)))
            .collect()
    }

    /// What keeps some clients from using a server that is up.
    pub fn warning(&self) -> Option<&'static str> {
        let is_unshared = self
            .config
            .http()
            .is_some_and(HttpBackend::refuses_anonymous_modern_clients);
        let is_legacy = self.health.profile().era == Some(Era::Legacy);
        (is_unshared && is_legacy && self.config.is_exposed).then_some(
            "a server of the other era: it is legacy, so modern clients without an identity need `share_session: true`")
    }

    /// Returns the work of probing it, unless it is not probed.
    pub fn probing(self: &Arc<Self>, config: &Config) -> Option<impl Future<Output = ()> + use<>> {
        let interval = self
            .config
            .probe
            .unwrap_or(config.probe)
            .filter(|_| self.upstream.examine().is_some());
        self.health.vitals().probe_every(interval);
        Some(self.clone().keep_probing(interval?))
    }

    async fn keep_probing(self: Arc<Self>, interval: Duration) {
        loop {
            self.health.probe_due(interval).await;
            // A probe's state takes kilobytes, so it is made only when it is due.
            let Some(examination) = self.upstream.examine() else {
                return;
            };
            Box::pin(self.probe(examination)).await;
        }
    }

    async fn probe(&self, examination: impl Future<Output = Finding>) {
        self.health.probed(examination.await);
        if self.lists_without_session() && self.catalog.tools.take_wish_for_list() {
            // It goes past the cache and the scopes, so that no client notices. The catalog keeps the names.
            let _ = timeout(LIST_TIMEOUT, self.list(Catalog::Tools)).await;
        }
    }

    /// Fetches a catalog as the gateway itself.
    pub async fn list(&self, catalog: Catalog) -> Result<Listing, Fault> {
        let (upstream, nobody) = (&*self.upstream, Credential::default());
        let fetching = self.catalog.fetch(upstream, &nobody, catalog);
        fetching.await
    }

    /// Whether it can be asked for a list without a session being opened for that.
    fn lists_without_session(&self) -> bool {
        let keeps_session = self.config.http().is_none_or(|http| http.is_old_sse);
        let is_modern = self.health.profile().era == Some(Era::Modern);
        self.is_up() == Some(true) && (is_modern || keeps_session)
    }
}
