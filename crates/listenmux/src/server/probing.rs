//! Knowing whether a server is up, with or without clients.

use std::sync::Arc;
use std::time::Duration;

use listenmux_config::Config;
use listenmux_upstream::{Credential, Pages};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Era};
use tokio::time::timeout;

use super::Server;

const LIST_TIMEOUT: Duration = Duration::from_secs(5);

impl Server {
    /// `None` while it is not known. A group is up while one of its members is.
    pub fn is_up(&self) -> Option<bool> {
        if self.config.group().is_none() {
            return self.health.vitals().is_up();
        }
        let members: Vec<_> = self.members.iter().map(|member| member.is_up()).collect();
        if members.contains(&Some(true)) {
            return Some(true);
        }
        (!members.contains(&None)).then_some(false)
    }

    /// What keeps some clients from using a server that is up.
    pub fn warning(&self) -> Option<&'static str> {
        let is_unshared = self.config.http().is_some_and(|http| !http.shares_session);
        let is_legacy = self.health.profile().era == Some(Era::Legacy);
        (is_unshared && is_legacy && self.config.is_exposed).then_some(
            "a server of the other era: it is legacy, so modern clients of its route need `share_session: true`")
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
        while let Some(examination) = self.upstream.examine() {
            self.health.probe_due(interval).await;
            self.health.probed(examination.await);
            if self.lists_without_session() && self.tools.take_wish_for_list() {
                self.learn_tools().await;
            }
        }
    }

    /// Whether it can be asked for a list without a session being opened for that.
    fn lists_without_session(&self) -> bool {
        let keeps_session = self.config.http().is_none_or(|http| http.is_old_sse);
        let is_modern = self.health.profile().era == Some(Era::Modern);
        self.is_up() == Some(true)
            && self.config.isolation.is_none()
            && (is_modern || keeps_session)
    }

    /// It goes past the cache and the scopes, so that no client notices.
    async fn learn_tools(&self) {
        let credential = Credential::default();
        let fetching = Pages::fetch(
            &*self.upstream,
            &credential,
            Catalog::Tools,
            Object::default(),
        );
        let Ok(Ok(pages)) = timeout(LIST_TIMEOUT, fetching).await else {
            return;
        };
        for tool in pages
            .items()
            .filter_map(|item| Object::parse(item.get().as_bytes()))
        {
            if let Some(name) = tool.string("name") {
                self.tools.learn(&name);
            }
        }
    }
}
