//! Keeping the index of a group's tools between searches.
//!
//! An index is of the list as the members show it to one credential, after pins and overrides, and before any caller's
//! rights. While it is in use, it listens for changes as a client of the group would.

mod embedder;
mod indexed;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use http::StatusCode;
use listenmux_auth::Rights;
use listenmux_call::{Ask, Credential, Fault, Refusal};
use listenmux_catalog::ServerCatalog;
use listenmux_config::SearchSettings;
use listenmux_core::listen::Event;
use listenmux_http::client::BadOrigin;
use listenmux_hub::Audience;
use listenmux_runtime::{Recent, fingerprint, timeout};
use listenmux_upstream::Upstream;
use listenmux_wire::{Catalog, Key, List};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::embedder::Embedder;
use self::indexed::Indexed;
pub use self::indexed::Tool;

/// How long a list is believed, since not every server announces its changes.
const MAX_AGE: Duration = Duration::from_secs(30);
/// The same for a user with instances, which no listen may keep alive on an index's behalf.
const MAX_AGE_UNHEARD: Duration = Duration::from_secs(1);
/// An index is dropped, with its listen, if it goes unused from one look to the next.
const LOOK_EVERY: Duration = Duration::from_secs(300);
/// How long the first search waits for the listen's ack. A later ack costs one more list.
const WAIT_FOR_ACK: Duration = Duration::from_secs(1);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(5);
const MAX_CREDENTIALS: usize = 256;
/// For each list. Each takes a byte for each tool.
const MAX_VIEWS: usize = 64;
const TOOLS: Key = Key::List(List::Tools);

/// One group's indexes, under one config.
pub struct Indexes {
    pub embedder: Option<Arc<Embedder>>,
    upstream: Arc<dyn Upstream>,
    catalog: Arc<ServerCatalog>,
    audience: Arc<Audience>,
    by_credential: Recent<u64, OfCredential>,
}

#[derive(Default)]
struct OfCredential {
    fetched: Mutex<Option<Arc<Fetched>>>,
    /// Held during a fetch. It has the last failure and its time, for those who waited behind that.
    fetching: tokio::sync::Mutex<Option<(Instant, Fault)>>,
    /// Ends the task that listens.
    following: OnceCell<DropGuard>,
    changes_heard: AtomicU64,
    is_used: AtomicBool,
}

/// It differs after each change that is known of.
#[derive(PartialEq)]
enum Version {
    OfScope(u64),
    /// The scope has none while it does not hear every member.
    Heard(u64),
}

/// An index, as it was last found to be right.
pub struct Fetched {
    pub indexed: Arc<Indexed>,
    version: Version,
    began_at: Instant,
    views: Recent<(usize, u64), OnceCell<View>>,
}

struct View {
    visible: Arc<[bool]>,
    /// Their address is in the view's key, so no others may get it.
    _rights: Option<Arc<Rights>>,
}

impl Fetched {
    /// Whether each tool is shown. It is worked out once for all with the same `rights` and `person`, off this thread.
    pub async fn visible(
        &self,
        rights: Option<Arc<Rights>>,
        person: u64,
        is_shown: impl Fn(&Tool) -> bool + Send + 'static,
    ) -> Arc<[bool]> {
        let address = rights
            .as_ref()
            .map_or(0, |rights| Arc::as_ptr(rights).addr());
        let (view, indexed) = (
            self.views.get_or_default((address, person)),
            self.indexed.clone(),
        );
        let work_out = || async move {
            let judging =
                tokio::task::spawn_blocking(move || indexed.tools.iter().map(is_shown).collect());
            View {
                visible: judging.await.unwrap_or_default(),
                _rights: rights,
            }
        };
        view.get_or_init(work_out).await.visible.clone()
    }
}

impl Indexes {
    /// `before` are those that a reload replaces.
    pub fn new(
        settings: &SearchSettings,
        (upstream, catalog, audience): (&Arc<dyn Upstream>, &Arc<ServerCatalog>, &Arc<Audience>),
        threads: usize,
        before: Option<&Self>,
    ) -> Result<Arc<Self>, BadOrigin> {
        let embedder = match (
            &settings.embeddings,
            before.and_then(|before| before.embedder.as_ref()),
        ) {
            (Some(config), Some(kept)) if kept.config == **config => Some(kept.clone()),
            (Some(config), _) => Some(Arc::new(Embedder::new(config, threads)?)),
            (None, _) => None,
        };
        Ok(Arc::new(Self {
            embedder,
            upstream: upstream.clone(),
            catalog: catalog.clone(),
            audience: audience.clone(),
            by_credential: Recent::new(MAX_CREDENTIALS),
        }))
    }

    /// However old it is.
    pub fn last(&self, credential: &Credential) -> Option<Arc<Fetched>> {
        self.by_credential
            .get(&fingerprint::of(credential))?
            .fetched
            .lock()
            .clone()
    }

    /// All who find it outdated wait for one fetch, which goes on if they leave.
    pub async fn current(self: &Arc<Self>, credential: &Credential) -> Result<Arc<Fetched>, Fault> {
        let (entry, asked_at) = (
            self.by_credential
                .get_or_default(fingerprint::of(credential)),
            Instant::now(),
        );
        entry.is_used.store(true, Relaxed);
        if let Some(fetched) = self.if_current(&entry, credential, asked_at) {
            return Ok(fetched);
        }
        entry
            .following
            .get_or_init(|| self.start_following(&entry, credential))
            .await;
        // Those who wait here can still leave, and so do not pile up.
        drop(entry.fetching.lock().await);
        let (indexes, credential) = (self.clone(), credential.clone());
        let renewing = tokio::spawn(async move {
            let mut failure = entry.fetching.lock().await;
            if let Some(fetched) = indexes.if_current(&entry, &credential, asked_at) {
                return Ok(fetched);
            }
            if let Some((_, fault)) = failure.as_ref().filter(|(at, _)| *at > asked_at) {
                return Err(fault.clone());
            }
            let renewed = indexes.renew(&entry, &credential).await;
            renewed.inspect_err(|fault| *failure = Some((Instant::now(), fault.clone())))
        });
        renewing.await.map_err(|_| stopping())?
    }

    fn version(&self, entry: &OfCredential, credential: &Credential) -> Version {
        let of_scope = self
            .audience
            .scope(credential)
            .and_then(|scope| scope.version(&TOOLS));
        of_scope.map_or_else(
            || Version::Heard(entry.changes_heard.load(Relaxed)),
            Version::OfScope,
        )
    }

    fn if_current(
        &self,
        entry: &OfCredential,
        credential: &Credential,
        asked_at: Instant,
    ) -> Option<Arc<Fetched>> {
        let fetched = entry.fetched.lock().clone()?;
        let max_age = if is_followed(credential) {
            MAX_AGE
        } else {
            MAX_AGE_UNHEARD
        };
        let is_recent = fetched.version == self.version(entry, credential)
            && fetched.began_at.elapsed() < max_age;
        (is_recent || fetched.began_at > asked_at).then_some(fetched)
    }

    async fn renew(
        &self,
        entry: &OfCredential,
        credential: &Credential,
    ) -> Result<Arc<Fetched>, Fault> {
        let (version, began_at) = (self.version(entry, credential), Instant::now());
        let listing = self
            .catalog
            .fetch(&*self.upstream, credential, Catalog::Tools)
            .await?;
        let last = entry
            .fetched
            .lock()
            .as_ref()
            .map(|last| last.indexed.clone());
        let (has_embedder, payer) = (self.embedder.is_some(), self.upstream.account().cloned());
        let building = tokio::task::spawn_blocking(move || {
            match last.filter(|last| last.digest == listing.digest()) {
                Some(unchanged) => Ok(unchanged),
                None => Indexed::new(&listing, has_embedder, payer).map(Arc::new),
            }
        });
        let fetched = Arc::new(Fetched {
            indexed: building.await.map_err(|_| stopping())??,
            version,
            began_at,
            views: Recent::new(MAX_VIEWS),
        });
        *entry.fetched.lock() = Some(fetched.clone());
        Ok(fetched)
    }

    async fn start_following(
        self: &Arc<Self>,
        entry: &Arc<OfCredential>,
        credential: &Credential,
    ) -> DropGuard {
        let (ended, answered) = (CancellationToken::new(), CancellationToken::new());
        let (indexes, entry, key) = (
            Arc::downgrade(self),
            Arc::downgrade(entry),
            fingerprint::of(credential),
        );
        let following = follow(
            self.audience.clone(),
            credential.detached(),
            entry.clone(),
            answered.clone(),
        );
        let listens = is_followed(credential);
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
            tokio::select! {
                () = following, if listens => {}
                () = until_unused(entry) => {}
            }
            indexes
                .upgrade()
                .map(|indexes| indexes.by_credential.remove(&key))
        }));
        let guard = ended.drop_guard();
        if listens {
            let _ = timeout(WAIT_FOR_ACK, answered.cancelled()).await;
        }
        guard
    }
}

fn is_followed(credential: &Credential) -> bool {
    credential.instance_count() == 0
}

fn stopping() -> Refusal {
    Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, "the gateway is stopping")
}

async fn until_unused(entry: Weak<OfCredential>) {
    while entry
        .upgrade()
        .is_some_and(|entry| entry.is_used.swap(false, Relaxed))
    {
        sleep(LOOK_EVERY).await;
    }
}

/// Holding the listen is what gives the scope a version. It returns if the credential is rejected.
async fn follow(
    audience: Arc<Audience>,
    credential: Credential,
    entry: Weak<OfCredential>,
    answered: CancellationToken,
) {
    let note_change = || {
        entry
            .upgrade()
            .map(|entry| entry.changes_heard.fetch_add(1, Relaxed))
    };
    loop {
        let ask = Ask {
            filter: [TOOLS].into_iter().collect(),
            credential: credential.clone(),
            patience: WAIT_FOR_ACK,
        };
        let listened = audience.listen_locally(ask).await;
        if listened.is_ok() {
            note_change();
        }
        answered.cancel();
        match listened {
            Ok(mut listen) => {
                while !matches!(listen.events.next().await, None | Some(Event::Ended(_))) {
                    note_change();
                }
                note_change();
            }
            Err(fault) if fault.refusal.status == StatusCode::UNAUTHORIZED => return,
            Err(_) => {}
        }
        sleep(LISTEN_AGAIN_AFTER).await;
    }
}
