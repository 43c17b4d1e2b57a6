//! What one process tells the others that share its state: that a login has ended, or a link has changed.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use listenmux_runtime::random;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::vault::{Table, Vault, expires_within};

pub(crate) const TABLE: Table = "oauth_news";
/// Its value changes with each item, so that a look at the news is usually one small read.
const LATEST: &str = "latest";
/// A process reads its own item before that is stored, and must not take it for new afterwards.
const LONGEST_WRITE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    /// `until` is when its last access token expires, since 1970.
    GrantEnded {
        grant: String,
        until: Duration,
    },
    LinkChanged {
        server: String,
        link: String,
    },
}

type Reader = Box<dyn Fn(&Item) + Send + Sync>;

#[derive(Default)]
pub(crate) struct News {
    pub(crate) reader: OnceLock<Reader>,
    /// The names of the stored items that the reader has had, and when.
    seen: Mutex<HashMap<String, Instant>>,
    latest: Mutex<Option<Vec<u8>>>,
    /// The keys under which an item did not open. Its writer had one that this process may yet get.
    unfit_keys: Mutex<Option<Vec<String>>>,
}

impl News {
    /// This process knows at once, even if the others cannot be told. The item is stored until `expires_at`.
    pub(crate) async fn announce(
        &self,
        vault: &Vault,
        item: Item,
        expires_at: Duration,
    ) -> Result<(), Failure> {
        self.announce_all(vault, vec![(item, expires_at)]).await
    }

    /// The same for several items, in one write.
    pub(crate) async fn announce_all(
        &self,
        vault: &Vault,
        items: Vec<(Item, Duration)>,
    ) -> Result<(), Failure> {
        let mut writes = Vec::new();
        for (item, expires_at) in items {
            let name = random::token();
            self.read(name.clone(), &item);
            let stored = vault.encode(TABLE, &name, &item, Some(expires_at)).await?;
            writes.push((name, Some(stored)));
        }
        if let Some((newest, _)) = writes.last() {
            writes.push((LATEST.to_owned(), Some(newest.clone().into())));
        }
        Ok(vault.state()?.write(TABLE, writes).await?)
    }

    fn read(&self, name: String, item: &Item) {
        self.seen.lock().insert(name, Instant::now());
        if let Some(reader) = self.reader.get() {
            reader(item);
        }
    }

    /// Whether the keys have changed since an item did not open. If so, the next catch-up tries all such items again.
    pub(crate) fn notice_new_keys(&self, vault: &Vault) -> bool {
        let have_changed = |unfit: &mut Vec<String>| *unfit != vault.seal.load().marks();
        let are_new = self.unfit_keys.lock().take_if(have_changed).is_some();
        if are_new {
            *self.latest.lock() = None;
        }
        are_new
    }

    pub(crate) async fn catch_up(&self, vault: &Vault) -> Result<(), Failure> {
        let latest = vault.state()?.get(TABLE, LATEST).await?;
        if latest == *self.latest.lock() {
            return Ok(());
        }
        let mut stored = vault.state()?.list(TABLE).await?;
        self.seen
            .lock()
            .retain(|name, at| stored.remove(name).is_some() || at.elapsed() < LONGEST_WRITE);
        stored.remove(LATEST);
        let keys = vault.seal.load().marks();
        for (name, row) in stored {
            match vault.open(TABLE, &name, &row).await? {
                Some(item) => self.read(name, &item),
                None if expires_within(&row, Duration::ZERO) => {}
                None => _ = self.unfit_keys.lock().get_or_insert_with(|| keys.clone()),
            }
        }
        *self.latest.lock() = latest;
        Ok(())
    }
}
