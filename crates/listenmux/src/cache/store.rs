//! Results kept for their `ttlMs`, while a listen would tell of a change.
//!
//! Nothing is invalidated by hand. An entry has the stamp that its key had *before* the fetch, and is served only
//! while the key still has it. So a notification or a gap also outdates the fetches that were in flight.

use std::sync::{Arc, OnceLock};

use listenmux_config::CacheMode;
use prometheus::IntGauge;
use tinyufo::TinyUfo;

use super::reply::SharedReply;
use super::request::{Read, Signature};

/// The unit of TinyUFO's weights, which have 16 bits.
const UNIT_BYTES: usize = 1024;
/// What an entry costs besides its request and its reply.
const OVERHEAD_BYTES: usize = 1024;

pub struct Store {
    max_bytes: usize,
    bytes: IntGauge,
    entries: OnceLock<TinyUfo<Arc<Signature>, Arc<Entry>>>,
}

struct Entry {
    /// TinyUFO keeps only a hash of the key.
    signature: Arc<Signature>,
    stamp: (u64, u64),
    reply: Arc<SharedReply>,
    bytes: usize,
    total: IntGauge,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.total.sub(self.bytes as i64);
    }
}

impl Store {
    pub fn new(max_bytes: usize, bytes: IntGauge) -> Self {
        Self {
            max_bytes,
            bytes,
            entries: OnceLock::new(),
        }
    }

    pub(super) fn get(&self, read: &Read) -> Option<Arc<SharedReply>> {
        let entry = self
            .entries
            .get()?
            .get(&read.signature)
            .filter(|entry| entry.signature == read.signature)?;
        (entry.reply.freshness().is_some() && read.stamp() == Some(entry.stamp))
            .then(|| entry.reply.clone())
    }

    /// `None` if the answer will not be stored.
    pub(super) fn stamp_before_fetch(&self, read: &Read) -> Option<(u64, u64)> {
        (read.cache.layer.mode == CacheMode::Store)
            .then(|| read.stamp())
            .flatten()
    }

    pub(super) fn put(&self, read: &Read, stamp: (u64, u64), reply: Arc<SharedReply>) {
        let bytes = OVERHEAD_BYTES + read.signature.request.len() + reply.len();
        let is_worth_it = reply.freshness().is_some()
            && bytes <= self.max_bytes / 2
            && read.stamp() == Some(stamp);
        let Some(weight) = u16::try_from(bytes.div_ceil(UNIT_BYTES))
            .ok()
            .filter(|_| is_worth_it)
        else {
            return;
        };
        let units = self.max_bytes / UNIT_BYTES;
        let entries = self
            .entries
            .get_or_init(|| TinyUfo::new_compact(units, (units / 4).clamp(16, 1 << 20)));
        self.bytes.add(bytes as i64);
        let entry = Entry {
            signature: read.signature.clone(),
            stamp,
            reply,
            bytes,
            total: self.bytes.clone(),
        };
        // Forced, because those who wait for this reply look for it here.
        entries.force_put(read.signature.clone(), Arc::new(entry), weight);
    }
}
