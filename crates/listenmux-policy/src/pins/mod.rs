//! The definitions that an operator trusts. Gateways and the command line share them through the state.

mod record;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use listenmux_call::{Fault, Refusal};
use listenmux_runtime::{Recent, excerpt, fingerprint, random};
use listenmux_state::State;
use parking_lot::Mutex;

pub use self::record::{Pin, Standing, visible};
use self::record::{Record, VERSION};
use crate::definitions::Tool;

/// One [`Record`] for each server.
const RECORDS: &str = "pins";
/// For each server, a token that changes whenever its clients are to look again. It is small enough to poll.
const EDITIONS: &str = "pin_editions";
/// The same for every write of its record, which wakes no client. Where one is missing, the record may be too.
const REVISIONS: &str = "pin_revisions";
const POLL_EVERY: Duration = Duration::from_millis(500);
const MAX_ATTEMPTS: usize = 16;
const MAX_ANNOUNCED: usize = 4_096;

#[derive(Debug, thiserror::Error)]
pub enum PinError {
    #[error(transparent)]
    State(#[from] listenmux_state::Error),
    #[error("the pins of {0} are damaged or from a newer release, and were left as they are")]
    Unreadable(String),
    #[error("the pins of {0} keep changing: try again")]
    Contended(String),
}

impl From<PinError> for Fault {
    fn from(cause: PinError) -> Self {
        tracing::warn!(%cause, "tools are withheld, since their pins cannot be used");
        Refusal::busy(
            StatusCode::SERVICE_UNAVAILABLE,
            "the server's pinned tools cannot be checked just now",
        )
        .into()
    }
}

pub struct Pins {
    state: Arc<State>,
    known: Mutex<HashMap<String, Arc<Record>>>,
    /// The changes that clients were told of. A server that flaps between two definitions wakes them only once.
    announced: Recent<u64, ()>,
    writing: tokio::sync::Mutex<()>,
}

impl Pins {
    pub fn new(state: Arc<State>) -> Self {
        Self {
            state,
            known: Mutex::default(),
            announced: Recent::new(MAX_ANNOUNCED),
            writing: ().into(),
        }
    }

    fn cached(&self, server: &str) -> Option<Arc<Record>> {
        self.known.lock().get(server).cloned()
    }

    /// Stores what `change` makes of the record, unless that is `None`. A record that the state has lost is put back.
    async fn update(
        &self,
        server: &str,
        mut change: impl FnMut(Option<&Record>) -> Option<Record>,
    ) -> Result<Option<Arc<Record>>, PinError> {
        let _alone = self.writing.lock().await;
        for _ in 0..MAX_ATTEMPTS {
            let stored = self.state.get(RECORDS, server).await?;
            let parse = |bytes| {
                serde_json::from_slice(bytes)
                    .ok()
                    .filter(|record: &Record| record.version == VERSION)
            };
            let before = match &stored {
                Some(bytes) => Some(Arc::new(
                    parse(bytes).ok_or_else(|| PinError::Unreadable(server.to_owned()))?,
                )),
                None => self.cached(server),
            };
            let changed = change(before.as_deref()).map(Arc::new);
            let needs_write = changed.is_some() || stored.is_none();
            let Some(after) = changed.or(before) else {
                return Ok(None);
            };
            let write = || (server.to_owned(), serde_json::to_vec(&*after).ok());
            if !needs_write || self.state.swap(RECORDS, stored.as_deref(), write()).await? {
                self.known.lock().insert(server.to_owned(), after.clone());
                if needs_write {
                    self.revise(server).await;
                }
                return Ok(Some(after));
            }
        }
        Err(PinError::Contended(server.to_owned()))
    }

    async fn record(&self, server: &str) -> Result<Option<Arc<Record>>, PinError> {
        match self.cached(server) {
            Some(record) => Ok(Some(record)),
            None => self.update(server, |_| None).await,
        }
    }

    async fn renew_token(&self, table: &'static str, server: &str) -> Result<(), PinError> {
        let token = (server.to_owned(), Some(random::token().into()));
        Ok(self.state.write(table, vec![token]).await?)
    }

    async fn announce(&self, server: &str) -> Result<(), PinError> {
        self.renew_token(EDITIONS, server).await
    }

    /// It cannot fail its caller, whose record is stored already.
    async fn revise(&self, server: &str) {
        if let Err(cause) = self.renew_token(REVISIONS, server).await {
            tracing::debug!(server, %cause, "other processes cannot be told of new pins");
        }
    }

    pub async fn has_any(&self, server: &str) -> Result<bool, PinError> {
        Ok(self.record(server).await?.is_some())
    }

    /// Notes some of a server's tools. If it has no pins yet, they must be all of them, and are trusted.
    pub async fn see(&self, server: &str, tools: &[Tool]) -> Result<(), PinError> {
        let Some(before) = self.record(server).await? else {
            let trust = |stored: Option<&Record>| match stored {
                None => (!tools.is_empty()).then(|| Record::trusting(tools)),
                Some(stored) => stored.having_seen(tools),
            };
            return self.update(server, trust).await.map(drop);
        };
        if before.having_seen(tools).is_none() {
            return Ok(());
        }
        // The pins that are known already decide, whether or not this can be stored.
        if let Err(cause) = self.note_changes(server, &before, tools).await {
            tracing::warn!(server, %cause, "a withheld tool cannot be stored for approval");
        }
        Ok(())
    }

    async fn note_changes(
        &self,
        server: &str,
        before: &Record,
        tools: &[Tool],
    ) -> Result<(), PinError> {
        let after = self
            .update(server, |stored| stored?.having_seen(tools))
            .await?;
        let mut has_news = false;
        for tool in tools {
            let change = fingerprint::of(&(server, &tool.digest));
            let is_newly_withheld = !before.is_waiting(&tool.name)
                && after
                    .as_ref()
                    .is_some_and(|after| after.is_waiting(&tool.name));
            if is_newly_withheld && self.announced.get(&change).is_none() {
                self.announced.get_or_default(change);
                tracing::warn!(
                    server,
                    tool = excerpt(&tool.name),
                    "a tool is new or has changed, and is withheld: see `listenmux pins diff`"
                );
                has_news = true;
            }
        }
        match has_news {
            true => self.announce(server).await,
            false => Ok(()),
        }
    }

    /// After [`Pins::see`].
    pub fn shows(&self, server: &str, tool: &Tool) -> bool {
        self.cached(server)
            .is_some_and(|record| record.has_pinned(&tool.name, &tool.digest))
    }

    /// `digest` is `None` for a tool that the server lists only to clients with other capabilities than the gateway.
    pub async fn allows_call(
        &self,
        server: &str,
        tool: &str,
        digest: Option<&str>,
    ) -> Result<bool, PinError> {
        Ok(self
            .record(server)
            .await?
            .is_some_and(|record| match digest {
                Some(digest) => record.has_pinned(tool, digest),
                None => record.is_settled(tool),
            }))
    }

    /// As far as this process knows. It never waits.
    pub fn withheld(&self, server: &str) -> impl Iterator<Item = Pin> + use<> {
        let withheld = self
            .cached(server)
            .map(|record| Vec::from_iter(record.withheld()));
        withheld.into_iter().flatten()
    }

    /// As the state has them now.
    pub async fn all(&self, server: &str) -> Result<Vec<Pin>, PinError> {
        Ok(self
            .update(server, |_| None)
            .await?
            .map(|record| record.all())
            .unwrap_or_default())
    }

    /// Pins one withheld tool or all of them, and returns their names. With a `digest`, only that very definition.
    pub async fn approve(
        &self,
        server: &str,
        tool: Option<&str>,
        digest: Option<&str>,
    ) -> Result<Vec<String>, PinError> {
        let is_wanted = |name: &str, seen: &str| {
            tool.is_none_or(|tool| tool == name) && digest.is_none_or(|digest| digest == seen)
        };
        let mut approved = Vec::new();
        let approve = |stored: Option<&Record>| {
            let mut record = stored?.clone();
            approved = record.approve(is_wanted);
            (!approved.is_empty()).then_some(record)
        };
        // Also with nothing to approve, since an earlier attempt may have failed between its two writes.
        if self.update(server, approve).await?.is_some() {
            self.announce(server).await?;
        }
        Ok(approved)
    }

    /// Takes up what any process withholds or approves, and then calls `on_change` with the server's name.
    pub async fn follow(&self, on_change: impl Fn(&str)) {
        let mut followed: Option<BTreeMap<String, Vec<u8>>> = None;
        let mut revisions = BTreeMap::new();
        loop {
            // While the state is away, the pins that are known stay in force.
            if let Ok(editions) = self.state.list(EDITIONS).await {
                let is_first = followed.is_none();
                let followed = followed.get_or_insert_default();
                for (server, edition) in editions {
                    let was_known = self.cached(&server).is_some();
                    if followed.get(&server) != Some(&edition)
                        && self.update(&server, |_| None).await.is_ok()
                    {
                        if was_known || !is_first {
                            on_change(&server);
                        }
                        followed.insert(server, edition);
                    }
                }
            }
            let _ = self.follow_revisions(&mut revisions).await;
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    /// Reads each record that has been written since, and puts back each that the state has lost.
    ///
    /// That includes servers that this process has not used, whose list it would otherwise trust after a loss.
    async fn follow_revisions(
        &self,
        followed: &mut BTreeMap<String, Vec<u8>>,
    ) -> Result<(), PinError> {
        let mut servers = BTreeSet::from_iter(self.known.lock().keys().cloned());
        let mut revisions = self.state.list(REVISIONS).await?;
        servers.extend(revisions.keys().cloned());
        for server in servers {
            let revision = revisions.remove(&server);
            let is_followed = revision.is_some() && followed.get(&server) == revision.as_ref();
            if is_followed || self.update(&server, |_| None).await.is_err() {
                continue;
            }
            match revision {
                Some(revision) => _ = followed.insert(server, revision),
                None => self.revise(&server).await,
            }
        }
        Ok(())
    }
}
