//! Encrypted rows in the state, which one process at a time may change. `docs/reference/formats.md` has their form.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use listenmux_auth::Seal;
use listenmux_runtime::{clock, random};
use listenmux_state::{State, keys};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::failure::Failure;

const VERSION: u32 = 1;
/// How long a lock outlasts a holder that has died. It covers the requests to a provider between two writes.
const LEASE: Duration = Duration::from_secs(35);
/// After an outage of the state, a holder that is alive gets this long to store what it has.
const HEAD_START: Duration = Duration::from_secs(2);
/// A token that a provider has just given exists nowhere else, so a state that is away is waited for.
const PATIENCE_WITH_WRITE: Duration = Duration::from_secs(120);
const PAUSE_AFTER_FAILED_WRITE: Duration = Duration::from_millis(500);

pub(crate) type Table = &'static str;

#[derive(Serialize, Deserialize)]
struct Row {
    version: u32,
    /// In seconds since 1970, as is `locked_until`.
    expires_at: Option<u64>,
    locked_until: u64,
    /// Tells one holder's lock from another's.
    holder: Option<String>,
    data: String,
}

impl Row {
    fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    fn has_expired(&self) -> bool {
        self.expires_at
            .is_some_and(|at| at <= clock::unix().as_secs())
    }

    fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    fn locked_by(self, holder: Option<String>) -> Self {
        let locked_until = holder
            .as_ref()
            .map_or(0, |_| (clock::unix() + LEASE).as_secs());
        Self {
            locked_until,
            holder,
            ..self
        }
    }
}

#[derive(Default)]
pub(crate) struct Vault {
    pub(crate) state: OnceLock<State>,
    pub(crate) seal: ArcSwap<Seal>,
    /// Counts the locks that this process holds.
    pub(crate) locks: TaskTracker,
}

/// A row that no other process changes, but to replace or remove it. Dropped, it stays locked until its lease ends.
pub(crate) struct Locked<'a, T> {
    vault: &'a Vault,
    table: Table,
    name: String,
    stored: Vec<u8>,
    _held: TaskTrackerToken,
    pub(crate) value: T,
    /// Since 1970.
    pub(crate) expires_at: Option<Duration>,
}

fn context(table: Table, name: &str) -> String {
    format!("{table}/{name}")
}

pub(crate) fn expires_within(stored: &[u8], time: Duration) -> bool {
    let expires_at = Row::parse(stored).and_then(|row| row.expires_at);
    expires_at.is_some_and(|at| at <= (clock::unix() + time).as_secs())
}

/// Between two tries at a row that others want too. It is random, and grows, so that a crowd thins out.
pub(crate) async fn give_way(began: Instant) {
    let pause = Duration::from_millis(fastrand::u64(5..25)) + began.elapsed() / 20;
    tokio::time::sleep(pause).await;
}

impl Vault {
    pub(crate) fn state(&self) -> Result<&State, Failure> {
        (self.state.get())
            .ok_or_else(|| Failure::state_down("there is no folder for the state: set `state_dir`"))
    }

    /// For what must open in another process. The state gets its key when the first such thing is sealed.
    pub(crate) async fn lasting_seal(&self) -> Result<Arc<Seal>, Failure> {
        let seal = self.seal.load_full();
        if !seal.has_lasting_key() {
            seal.adopt(&keys::offer(self.state()?, &seal.own_key()).await?);
        }
        Ok(seal)
    }

    async fn row_of(
        &self,
        table: Table,
        name: &str,
        value: &impl Serialize,
        expires_at: Option<Duration>,
    ) -> Result<Row, Failure> {
        let plain = serde_json::to_vec(value).unwrap_or_default();
        let data = self
            .lasting_seal()
            .await?
            .encrypt(plain, &context(table, name));
        Ok(Row {
            version: VERSION,
            expires_at: expires_at.map(|at| at.as_secs()),
            locked_until: 0,
            holder: None,
            data: data.ok_or_else(|| Failure::state_down("a value could not be encrypted"))?,
        })
    }

    /// `None` if it has expired, or if its key is gone.
    pub(crate) async fn open<T: DeserializeOwned>(
        &self,
        table: Table,
        name: &str,
        stored: &[u8],
    ) -> Result<Option<T>, Failure> {
        let Some(row) = Row::parse(stored).filter(|row| !row.has_expired()) else {
            return Ok(None);
        };
        if row.version != VERSION {
            return Err(Failure::state_down(format!(
                "a row of {table} is from a newer release"
            )));
        }
        let plain = self
            .lasting_seal()
            .await?
            .decrypt(&row.data, &context(table, name));
        Ok(plain.and_then(|plain| serde_json::from_slice(&plain).ok()))
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        table: Table,
        name: &str,
    ) -> Result<Option<T>, Failure> {
        match self.state()?.get(table, name).await? {
            Some(stored) => self.open(table, name, &stored).await,
            None => Ok(None),
        }
    }

    /// What [`Vault::put`] would store.
    pub(crate) async fn encode(
        &self,
        table: Table,
        name: &str,
        value: &impl Serialize,
        expires_at: Option<Duration>,
    ) -> Result<Vec<u8>, Failure> {
        Ok(self
            .row_of(table, name, value, expires_at)
            .await?
            .to_bytes())
    }

    pub(crate) async fn put(
        &self,
        table: Table,
        name: &str,
        value: &impl Serialize,
        expires_at: Option<Duration>,
    ) -> Result<(), Failure> {
        let stored = self.encode(table, name, value, expires_at).await?;
        Ok(self
            .state()?
            .write(table, vec![(name.to_owned(), Some(stored))])
            .await?)
    }

    pub(crate) async fn remove(&self, table: Table, name: &str) -> Result<(), Failure> {
        Ok(self
            .state()?
            .write(table, vec![(name.to_owned(), None)])
            .await?)
    }

    /// Waits for another holder. `None` if there is no such row.
    pub(crate) async fn lock<T: DeserializeOwned>(
        &self,
        table: Table,
        name: &str,
    ) -> Result<Option<Locked<'_, T>>, Failure> {
        let (state, began) = (self.state()?, Instant::now());
        while began.elapsed() < 2 * LEASE {
            let Some(found) = state.get(table, name).await? else {
                return Ok(None);
            };
            let Some((row, value)) = Row::parse(&found).zip(self.open(table, name, &found).await?)
            else {
                return Ok(None);
            };
            let expires_at = row.expires_at.map(Duration::from_secs);
            let is_abandoned =
                row.locked_until <= clock::unix().as_secs() && began.elapsed() > HEAD_START;
            let is_free = row.holder.is_none() || is_abandoned;
            let (name, stored) = (
                name.to_owned(),
                row.locked_by(Some(random::token())).to_bytes(),
            );
            if is_free
                && state
                    .swap(table, Some(&found), (name.clone(), Some(stored.clone())))
                    .await?
            {
                return Ok(Some(Locked {
                    vault: self,
                    _held: self.locks.token(),
                    table,
                    name,
                    stored,
                    value,
                    expires_at,
                }));
            }
            give_way(began).await;
        }
        Err(Failure::state_down(format!(
            "a row of {table} stays locked"
        )))
    }

    pub(crate) async fn remove_expired(&self, table: Table) -> Result<(), Failure> {
        let mut cursor = None;
        loop {
            let page = self.state()?.page(table, cursor).await?;
            self.remove_expired_among(table, &page.entries).await?;
            cursor = page.next;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    async fn remove_expired_among(
        &self,
        table: Table,
        rows: &BTreeMap<String, Vec<u8>>,
    ) -> Result<(), Failure> {
        for (name, stored) in rows {
            if Row::parse(stored).is_some_and(|row| row.has_expired()) {
                self.state()?
                    .swap(table, Some(stored), (name.clone(), None))
                    .await?;
            }
        }
        Ok(())
    }
}

impl<T: DeserializeOwned> Locked<'_, T> {
    /// The row as it is now, after another has changed it. `None` if it has been removed.
    pub(crate) async fn lock_again(self) -> Result<Option<Self>, Failure> {
        self.vault.lock(self.table, &self.name).await
    }
}

impl<T: Serialize> Locked<'_, T> {
    /// Stores the value, and keeps the lock. False if the row was replaced or removed meanwhile.
    pub(crate) async fn save(&mut self) -> Result<bool, Failure> {
        self.store(Some(random::token())).await
    }

    /// The same, and lets go. Done again, it stores nothing if another has come between.
    pub(crate) async fn unlock(&mut self) -> Result<bool, Failure> {
        self.store(None).await
    }

    /// The same, for the last time.
    pub(crate) async fn release(mut self) -> Result<bool, Failure> {
        self.unlock().await
    }

    /// False if the row was replaced or removed meanwhile.
    pub(crate) async fn remove(self) -> Result<bool, Failure> {
        Ok(self
            .vault
            .state()?
            .swap(self.table, Some(&self.stored), (self.name, None))
            .await?)
    }

    async fn store(&mut self, holder: Option<String>) -> Result<bool, Failure> {
        let row = self
            .vault
            .row_of(self.table, &self.name, &self.value, self.expires_at)
            .await?;
        let (next, began) = (row.locked_by(holder).to_bytes(), Instant::now());
        loop {
            match self.replace_with(&next).await {
                Ok(is_stored) => {
                    self.stored = next;
                    return Ok(is_stored);
                }
                Err(failure) if began.elapsed() > PATIENCE_WITH_WRITE => return Err(failure),
                Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_WRITE).await,
            }
        }
    }

    async fn replace_with(&self, next: &[u8]) -> Result<bool, Failure> {
        let (state, write) = (
            self.vault.state()?,
            (self.name.clone(), Some(next.to_vec())),
        );
        // An attempt that failed may have been stored all the same.
        Ok(state.swap(self.table, Some(&self.stored), write).await?
            || state.get(self.table, &self.name).await?.as_deref() == Some(next))
    }
}

/// Runs a change to its end, even if its request goes away. One that stopped halfway would lose a single-use token.
pub(crate) async fn uninterrupted<T: Send + 'static>(
    change: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    let changed = tokio::time::timeout(LEASE, tokio::spawn(change)).await;
    let changed = changed.ok().and_then(Result::ok);
    changed.unwrap_or_else(|| {
        Err(Failure::state_down(
            "a change of the state did not finish in time",
        ))
    })
}
