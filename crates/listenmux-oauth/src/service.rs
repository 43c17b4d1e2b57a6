//! The part of OAuth that lasts as long as the process.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{HeaderMap, Uri};
use listenmux_config::HttpBackend;
use listenmux_state::State;
use prometheus::IntCounterVec;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::journal::Journal;
use crate::links::{
    KnownLinks, LinkReport, LinkedServer, Manner, REGISTRATIONS, end_link, page_of_links,
};
use crate::login::{GRANTS, sweep_user_grants};
use crate::news::{self, Item};
use crate::shared::Shared;

const READ_NEWS_EVERY: Duration = Duration::from_secs(1);
/// A process that has had no news for this long may have missed some.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
/// Valkey fails sooner than this, but a disk may be slow.
const WAIT_FOR_FIRST_NEWS: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(1800);

/// What the rest of the gateway does about the news.
pub trait Host: Sync {
    /// `until` is how long the grant's tokens could still be about, since 1970.
    fn grant_ended(&self, grant: &str, until: Duration);
    fn link_changed(&self, server: &str, link: &str);
}

pub struct OAuth {
    pub(crate) shared: Shared,
    pub(crate) known: KnownLinks,
    manner: OnceLock<Manner>,
    has_asked_for_news: CancellationToken,
}

impl OAuth {
    /// `counters` have the labels `server`, `step` and `outcome`. It touches no state until it has a login or a link to serve.
    pub fn start(
        counters: IntCounterVec,
        host: Option<&'static dyn Host>,
        control: &Handle,
    ) -> &'static Self {
        let shared = Shared {
            vault: Default::default(),
            news: Default::default(),
            journal: Journal::new(counters),
            in_use: Default::default(),
            public_url: Default::default(),
            own_url: OnceLock::new(),
        };
        let oauth: &'static Self = Box::leak(Box::new(Self {
            shared,
            known: KnownLinks::default(),
            manner: OnceLock::new(),
            has_asked_for_news: CancellationToken::new(),
        }));
        oauth
            .shared
            .news
            .reader
            .get_or_init(|| Box::new(move |item| oauth.take_note(item, host)));
        control.spawn(async {
            oauth.shared.in_use.notified().await;
            tokio::join!(oauth.follow_news(), oauth.keep_sweeping());
        });
        oauth
    }

    pub fn has_state(&self) -> bool {
        self.shared.vault.state.get().is_some()
    }

    /// Only the first counts, since where the state is changes only with a restart.
    pub fn set_state(&self, state: State) {
        self.shared.vault.state.get_or_init(|| state);
    }

    pub fn set_own_address(&self, scheme: &'static str, address: SocketAddr) {
        self.shared.own_url.get_or_init(|| (scheme, address));
    }

    /// Makes this process a command, which logs its own user in. It must come before any server is made.
    pub fn use_terminal(&self, has_browser: bool) {
        self.manner
            .get_or_init(|| Manner::AtTerminal { has_browser });
    }

    fn manner(&self) -> Manner {
        self.manner.get().copied().unwrap_or(Manner::ByLink)
    }

    /// `None` unless the server has `user_oauth`.
    pub fn server(
        &'static self,
        name: &Arc<str>,
        backend: &HttpBackend,
    ) -> Option<Arc<LinkedServer>> {
        LinkedServer::new(name, backend, (&self.shared, &self.known), self.manner()).map(Arc::new)
    }

    /// The server of a command.
    pub fn server_at(&'static self, url: Uri, headers: HeaderMap) -> Arc<LinkedServer> {
        Arc::new(LinkedServer::at_url(
            url,
            headers,
            (&self.shared, &self.known),
            self.manner(),
        ))
    }

    /// With a login in force, waits until the state has said which logins have ended, or has failed to.
    pub async fn first_news(&self) {
        let asked = self.has_asked_for_news.cancelled();
        if tokio::time::timeout(WAIT_FOR_FIRST_NEWS, asked)
            .await
            .is_err()
        {
            tracing::warn!(
                "the state is slow: until it is read, ended logins' access tokens still work"
            );
        }
    }

    /// Waits a while for the refreshes that are under way, since an exit would lose the tokens that they get.
    pub async fn finish_refreshes(&self) {
        let locks = &self.shared.vault.locks;
        locks.close();
        let _ = tokio::time::timeout(Duration::from_secs(5), locks.wait()).await;
    }

    /// For the status page.
    pub fn report(&self) -> serde_json::Value {
        self.shared.journal.report()
    }

    /// One page of all processes' links, and the cursor of the next. An error is the cause, for an operator.
    pub async fn links(
        &self,
        cursor: Option<String>,
    ) -> Result<(Vec<LinkReport>, Option<String>), String> {
        let page = page_of_links(&self.shared, cursor).await;
        page.map_err(|failure| failure.cause)
    }

    /// Unlinks for an operator, in every process. `servers` are all that have links. `None` if no link has that id.
    pub async fn end_link(
        &self,
        servers: &[Arc<LinkedServer>],
        id: &str,
    ) -> Result<Option<LinkReport>, String> {
        let ended = end_link(&self.shared, servers, id).await;
        ended.map_err(|failure| failure.cause)
    }

    fn take_note(&self, item: &Item, host: Option<&dyn Host>) {
        if let Item::LinkChanged { link, .. } = item {
            self.known.forget(link);
        }
        match (item, host) {
            (Item::GrantEnded { grant, until }, Some(host)) => host.grant_ended(grant, *until),
            (Item::LinkChanged { server, link }, Some(host)) => host.link_changed(server, link),
            (_, None) => {}
        }
    }

    async fn follow_news(&self) {
        let Shared { news, vault, .. } = &self.shared;
        let mut heard_at = Instant::now();
        loop {
            // An item that did not open may have expired since.
            if news.notice_new_keys(vault) {
                self.known.forget_all();
            }
            if news.catch_up(vault).await.is_ok() {
                if heard_at.elapsed() > LONGEST_SILENCE {
                    self.known.forget_all();
                }
                heard_at = Instant::now();
            }
            self.has_asked_for_news.cancel();
            tokio::time::sleep(READ_NEWS_EVERY).await;
        }
    }

    async fn keep_sweeping(&self) {
        loop {
            tokio::time::sleep(SWEEP_EVERY.mul_f64(fastrand::f64())).await;
            for table in [news::TABLE, GRANTS, REGISTRATIONS] {
                // Nothing reads an expired row, so one that stays can wait for the next round.
                let _ = self.shared.vault.remove_expired(table).await;
            }
            let _ = sweep_user_grants(&self.shared.vault, GRANTS).await;
        }
    }
}
