//! Which grants each user has, so that their number can be bounded.

use std::time::Duration;

use listenmux_core::grant::{LONGEST_IDLE, MAX_LOGINS, count_login};
use listenmux_runtime::clock;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::vault::{Table, Vault, expires_within};

const TABLE: Table = "user_grants";
/// A refresh prolongs its grant and leaves the list alone. So the sweep has this long to renew a list that is still needed.
const TIME_TO_RENEW: Duration = Duration::from_secs(7 * 86_400);

/// One user's list, as it was read.
///
/// It takes no lock, so a process that dies holds nobody up: a change is stored only if the row is still as it was read.
/// Only a new login and the sweep write it, so it may name grants that have ended or expired.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct UserGrants {
    pub(super) ids: Vec<String>,
    /// An hour since 1970, and the logins that began in it.
    begun: (u64, u32),
    #[serde(skip)]
    stored: Option<Vec<u8>>,
}

impl UserGrants {
    pub(super) async fn read(vault: &Vault, user: &str) -> Result<Self, Failure> {
        let stored = vault.state()?.get(TABLE, user).await?;
        let list: Option<Self> = match &stored {
            Some(stored) => vault.open(TABLE, user, stored).await?,
            None => None,
        };
        Ok(Self {
            stored,
            ..list.unwrap_or_default()
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.ids.len() >= MAX_LOGINS
    }

    pub(super) fn count_login(&mut self) -> Result<(), Failure> {
        let counted = count_login(self.begun, clock::unix());
        self.begun = counted.ok_or_else(|| Failure::too_many_logins("in this hour"))?;
        Ok(())
    }

    /// Drops the ids that `grants` no longer has, and returns the others with their rows.
    pub(super) async fn keep_living<T: DeserializeOwned>(
        &mut self,
        vault: &Vault,
        grants: Table,
    ) -> Result<Vec<(String, T)>, Failure> {
        let mut living = Vec::new();
        for id in std::mem::take(&mut self.ids) {
            if let Some(grant) = vault.get(grants, &id).await? {
                self.ids.push(id.clone());
                living.push((id, grant));
            }
        }
        Ok(living)
    }

    /// False if the row was changed meanwhile.
    pub(super) async fn store(self, vault: &Vault, user: &str) -> Result<bool, Failure> {
        let expires_at = clock::unix() + LONGEST_IDLE + TIME_TO_RENEW;
        let next = vault.encode(TABLE, user, &self, Some(expires_at)).await?;
        self.replace(vault, user, Some(next)).await
    }

    async fn replace(
        self,
        vault: &Vault,
        user: &str,
        next: Option<Vec<u8>>,
    ) -> Result<bool, Failure> {
        let (state, write) = (vault.state()?, (user.to_owned(), next));
        Ok(state.swap(TABLE, self.stored.as_deref(), write).await?)
    }
}

/// Removes each list that is near its expiry, or renews it if `grants` still has one of its ids.
pub(crate) async fn sweep(vault: &Vault, grants: Table) -> Result<(), Failure> {
    let mut cursor = None;
    loop {
        let page = vault.state()?.page(TABLE, cursor).await?;
        for (user, stored) in &page.entries {
            if expires_within(stored, TIME_TO_RENEW) {
                renew_or_remove(vault, user, grants).await?;
            }
        }
        cursor = page.next;
        if cursor.is_none() {
            return Ok(());
        }
    }
}

async fn renew_or_remove(vault: &Vault, user: &str, grants: Table) -> Result<bool, Failure> {
    let mut list = UserGrants::read(vault, user).await?;
    list.keep_living::<IgnoredAny>(vault, grants).await?;
    match list.ids.is_empty() {
        true => list.replace(vault, user, None).await,
        false => list.store(vault, user).await,
    }
}

#[cfg(test)]
mod tests {
    use listenmux_state::State;

    use super::*;

    #[tokio::test]
    async fn the_sweep_keeps_an_old_list_only_for_its_living_grants() -> Result<(), Failure> {
        let (folder, vault) = (tempfile::tempdir().unwrap(), Vault::default());
        let state = vault.state.get_or_init(|| State::in_folder(folder.path()));
        vault.put("grants", "living", &1, None).await?;
        let now = clock::unix();
        for (user, ids, expires_at) in [
            ("refreshing", ["gone", "living"], now + TIME_TO_RENEW),
            ("away", ["gone", "lost"], now + TIME_TO_RENEW),
            ("expired", ["gone", "lost"], now),
            ("recent", ["gone", "lost"], now + LONGEST_IDLE),
        ] {
            let list = UserGrants {
                ids: ids.map(String::from).into(),
                ..UserGrants::default()
            };
            vault.put(TABLE, user, &list, Some(expires_at)).await?;
        }
        sweep(&vault, "grants").await?;
        let rows = state.list(TABLE).await?;
        assert_eq!(Vec::from_iter(rows.keys()), ["recent", "refreshing"]);
        assert!(!expires_within(&rows["refreshing"], LONGEST_IDLE));
        assert_eq!(
            UserGrants::read(&vault, "refreshing").await?.ids,
            ["living"]
        );
        Ok(())
    }
}
