use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use listenmux_wire::Key;
use slab::Slab;

use crate::{Change, Pending, smaller_capacity};

/// A stream's place in a [`Fanout`]. It is used again after the stream is removed.
pub type Slot = u32;

/// One worker's streams, indexed by scope and key, each with what it has yet to be sent.
#[derive(Debug)]
pub struct Fanout<S> {
    streams: Slab<(S, Pending)>,
    index: HashMap<(u64, Key), BTreeSet<Slot>>,
}

impl<S> Default for Fanout<S> {
    fn default() -> Self {
        Self {
            streams: Slab::new(),
            index: HashMap::new(),
        }
    }
}

impl<S> Fanout<S> {
    pub fn len(&self) -> usize {
        self.streams.len()
    }

    pub fn is_empty(&self) -> bool {
        self.streams.is_empty() && self.index.is_empty()
    }

    /// Every slot in use is below this.
    pub fn slots(&self) -> Slot {
        self.streams.capacity() as Slot
    }

    pub fn insert(&mut self, stream: impl FnOnce(Slot) -> S) -> Slot {
        let entry = self.streams.vacant_entry();
        let slot = entry.key() as Slot;
        entry.insert((stream(slot), Pending::default()));
        slot
    }

    /// The caller first calls [`Fanout::unwatch`] for all that the stream watched.
    pub fn remove(&mut self, slot: Slot) -> Option<S> {
        self.streams
            .try_remove(slot as usize)
            .map(|(stream, _)| stream)
    }

    pub fn get_mut(&mut self, slot: Slot) -> Option<(&mut S, &mut Pending)> {
        self.streams
            .get_mut(slot as usize)
            .map(|(stream, pending)| (stream, pending))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &S)> {
        self.streams
            .iter()
            .map(|(slot, (stream, _))| (slot as Slot, stream))
    }

    pub fn watch(&mut self, slot: Slot, scope: u64, keys: &[Key]) {
        for key in keys {
            self.index
                .entry((scope, key.clone()))
                .or_default()
                .insert(slot);
        }
    }

    pub fn unwatch(&mut self, slot: Slot, scope: u64, keys: &[Key]) {
        for key in keys {
            let entry = (scope, key.clone());
            if self
                .index
                .get_mut(&entry)
                .is_some_and(|slots| slots.remove(&slot) && slots.is_empty())
            {
                self.index.remove(&entry);
            }
        }
    }

    pub fn watchers(&self, scope: u64, key: &Key) -> impl Iterator<Item = Slot> {
        self.index
            .get(&(scope, key.clone()))
            .into_iter()
            .flatten()
            .copied()
    }

    /// Adds a change to the pending set of each stream that named its topic, at a cost that follows only those.
    ///
    /// `visit` is called for each, and says whether that stream may learn which sub-resource changed.
    pub fn publish(
        &mut self,
        scope: u64,
        change: &Arc<Change>,
        mut visit: impl FnMut(Slot, &mut S) -> bool,
    ) {
        let mut ancestor = None;
        self.for_each_watcher(scope, &change.topic, |slot, stream, pending| {
            pending.push(match visit(slot, stream) {
                true => change.clone(),
                false => ancestor
                    .get_or_insert_with(|| Change::bare(change.topic.clone()))
                    .clone(),
            });
        });
    }

    /// Visits each stream that named a key, with what it has pending.
    pub fn for_each_watcher(
        &mut self,
        scope: u64,
        key: &Key,
        mut visit: impl FnMut(Slot, &mut S, &mut Pending),
    ) {
        for &slot in self.index.get(&(scope, key.clone())).into_iter().flatten() {
            if let Some((stream, pending)) = self.streams.get_mut(slot as usize) {
                visit(slot, stream, pending);
            }
        }
    }

    /// Gives back the room that a crowd has left behind.
    pub fn shrink(&mut self) {
        if let Some(capacity) = smaller_capacity(self.index.len(), self.index.capacity()) {
            self.index.shrink_to(capacity);
        }
        if smaller_capacity(self.streams.len(), self.streams.capacity()).is_some() {
            self.streams.shrink_to_fit();
        }
    }
}
