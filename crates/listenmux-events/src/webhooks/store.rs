//! The state's tables for webhooks.

use std::collections::BTreeMap;

use http::StatusCode;
use listenmux_auth::Seal;
use listenmux_call::{Fault, Refusal};
use listenmux_core::events::Holders;
use listenmux_runtime::{clock, random};
use listenmux_state::{State, Write};
use listenmux_wire::json;

use super::record::{Progress, Record, Terms, VERSION, Webhook};

const RECORDS: &str = "webhooks";
const PROGRESS: &str = "webhook_progress";
/// By a holder's name, a value that it keeps changing.
const HOLDERS: &str = "webhook_holders";
/// `HOLDER ID`, for a record that another process has changed.
const NOTES: &str = "webhook_notes";
/// A name in [`HOLDERS`] whose random value is set once. Its absence would show a loss of data only to the first to look.
const WITNESS: &str = "";

/// The state cannot be used just now. The cause is in the log.
pub(super) struct Unavailable(pub(super) String);

impl From<listenmux_state::Error> for Unavailable {
    fn from(error: listenmux_state::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<Unavailable> for Fault {
    fn from(Unavailable(cause): Unavailable) -> Self {
        tracing::debug!(cause, "a webhook subscription could not be stored");
        Refusal::busy(
            StatusCode::SERVICE_UNAVAILABLE,
            "the gateway's state cannot be used just now",
        )
        .into()
    }
}

pub(super) type Stored<T> = Result<T, Unavailable>;

/// A record as the state has it.
pub(super) struct Row {
    pub(super) id: String,
    /// What a change must expect.
    bytes: Option<Vec<u8>>,
    /// `None` if it is absent or damaged.
    pub(super) record: Option<Record>,
}

impl Row {
    /// `None` for a later release's, which is left as it is.
    fn of(id: String, bytes: Option<Vec<u8>>) -> Option<Self> {
        let fields = bytes
            .as_deref()
            .and_then(json::Object::parse)
            .unwrap_or_default();
        let record = bytes
            .as_deref()
            .and_then(|bytes| serde_json::from_slice(bytes).ok());
        (fields.get::<u32>("version") <= Some(VERSION)).then_some(Self { id, bytes, record })
    }

    /// Whether it has a record that has not expired.
    pub(super) fn is_live(&self) -> bool {
        let record = self.record.as_ref();
        record.is_some_and(|record| record.expires_at > clock::unix_seconds())
    }

    /// `None` also if none of the keys opens it.
    pub(super) fn open(&self, seal: &Seal) -> Option<Webhook> {
        let record = self.record.clone()?;
        let terms = serde_json::from_slice(&seal.decrypt(&record.terms, &self.id)?).ok()?;
        Some(Webhook {
            id: self.id.clone(),
            record,
            terms,
        })
    }
}

pub(super) fn encrypt(seal: &Seal, id: &str, terms: &Terms) -> Stored<String> {
    let encrypted = seal.encrypt(json::to_line(terms).into(), id);
    encrypted.ok_or_else(|| Unavailable("there is no key".to_owned()))
}

pub(super) struct Store(pub(super) State);

impl Store {
    pub(super) async fn row(&self, id: &str) -> Stored<Row> {
        let row = Row::of(id.to_owned(), self.0.get(RECORDS, id).await?);
        row.ok_or_else(|| Unavailable("the record is of a later release".to_owned()))
    }

    pub(super) async fn has_record(&self, id: &str) -> Stored<bool> {
        Ok(self.0.get(RECORDS, id).await?.is_some())
    }

    pub(super) async fn rows(&self) -> Stored<Vec<Row>> {
        let all = self.0.list(RECORDS).await?.into_iter();
        Ok(all
            .filter_map(|(id, bytes)| Row::of(id, Some(bytes)))
            .collect())
    }

    /// Some rows, and the cursor of the next unless they are the last.
    pub(super) async fn page(&self, cursor: Option<String>) -> Stored<(Vec<Row>, Option<String>)> {
        let page = self.0.page(RECORDS, cursor).await?;
        let rows = (page.entries.into_iter()).filter_map(|(id, bytes)| Row::of(id, Some(bytes)));
        Ok((rows.collect(), page.next))
    }

    /// Returns false if another process has changed the row since it was read.
    pub(super) async fn replace(&self, row: &Row, record: Option<&Record>) -> Stored<bool> {
        let bytes = record.map(|record| json::to_line(record).into());
        let is_done = self
            .0
            .swap(RECORDS, row.bytes.as_deref(), (row.id.clone(), bytes))
            .await?;
        if is_done && record.is_none() {
            // The caller must still stop the delivery. A scan removes what is left.
            let _ = self.0.write(PROGRESS, vec![(row.id.clone(), None)]).await;
        }
        Ok(is_done)
    }

    pub(super) async fn progress_of(&self, webhook: &Webhook) -> Stored<Progress> {
        let bytes = self.0.get(PROGRESS, &webhook.id).await?;
        Ok(webhook.progress(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok())))
    }

    pub(super) async fn write_progress(&self, all: &[(String, Progress)]) -> Stored<()> {
        let write = |(id, progress): &(String, Progress)| {
            (id.clone(), Some(json::to_line(progress).into()))
        };
        Ok(self
            .0
            .write(PROGRESS, all.iter().map(write).collect())
            .await?)
    }

    /// Removes the progress that a holder wrote after its record had gone.
    pub(super) async fn keep_progress_of(&self, is_kept: impl Fn(&str) -> bool) -> Stored<()> {
        let ids = self.0.list(PROGRESS).await?.into_keys();
        let mut removals = Vec::new();
        for id in ids.filter(|id| !is_kept(id)).collect::<Vec<_>>() {
            if !self.has_record(&id).await? {
                removals.push((id, None));
            }
        }
        Ok(self.0.write(PROGRESS, removals).await?)
    }

    pub(super) async fn holders(&self) -> Stored<BTreeMap<String, Vec<u8>>> {
        let mut holders = self.0.list(HOLDERS).await?;
        holders.remove(WITNESS);
        Ok(holders)
    }

    pub(super) async fn add_holder(&self, name: &str, value: Vec<u8>) -> Stored<()> {
        let writes = vec![(name.to_owned(), Some(value))];
        Ok(self.0.write(HOLDERS, writes).await?)
    }

    /// A value that the state keeps until it loses its data.
    pub(super) async fn witness(&self) -> Stored<Vec<u8>> {
        self.0
            .insert(HOLDERS, WITNESS, random::token().as_bytes())
            .await?;
        Ok(self.0.get(HOLDERS, WITNESS).await?.unwrap_or_default())
    }

    pub(super) async fn say_farewell(&self, name: &str) -> Stored<()> {
        self.add_holder(name, Holders::farewell()).await
    }

    pub(super) async fn swap_holder(&self, expected: Option<&[u8]>, write: Write) -> Stored<bool> {
        Ok(self.0.swap(HOLDERS, expected, write).await?)
    }

    pub(super) async fn has_witness(&self, witness: &[u8]) -> Stored<bool> {
        Ok(self.0.get(HOLDERS, WITNESS).await?.as_deref() == Some(witness))
    }

    pub(super) async fn leave_note(&self, holder: &str, id: &str) -> Stored<()> {
        Ok(self
            .0
            .write(NOTES, vec![(format!("{holder} {id}"), Some(vec![b'1']))])
            .await?)
    }

    pub(super) async fn has_note(&self, holder: &str, id: &str) -> Stored<bool> {
        Ok(self
            .0
            .get(NOTES, &format!("{holder} {id}"))
            .await?
            .is_some())
    }

    /// Removes the notes for some holders, and returns the ids in them.
    pub(super) async fn take_notes(&self, is_taken: impl Fn(&str) -> bool) -> Stored<Vec<String>> {
        let (mut ids, mut removals) = (Vec::new(), Vec::new());
        for name in self.0.list(NOTES).await?.into_keys() {
            if let Some((_, id)) = name.split_once(' ').filter(|(holder, _)| is_taken(holder)) {
                ids.push(id.to_owned());
                removals.push((name, None));
            }
        }
        self.0.write(NOTES, removals).await?;
        Ok(ids)
    }
}
