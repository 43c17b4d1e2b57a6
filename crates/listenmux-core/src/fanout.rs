//! Gives each change to the streams of one worker that named its key, at a cost that follows only those.
//!
//! Invariant: after [`Fanout::publish`], each such stream has the change in its [`Pending`] set, or it is [`Behind`] and
//! the [`Backlog`] has the change. Nothing is dropped, and no stream learns of a sub-resource that it may not know.
//! A *channel* is a scope, or those of its streams that see only part of a list.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use educe::Educe;
use listenmux_wire::Key;
use slab::Slab;

use crate::backlog::{Backlog, Behind};
use crate::{Change, Pending, smaller_capacity};

/// A stream's place in a [`Fanout`]. It is used again after the stream is removed.
pub type Slot = u32;

/// What a [`Fanout`] needs to know of a stream to give it a change.
pub trait Recipient {
    /// A client may hold a folder without the right to know all that is in it.
    fn may_know(&self, sub_resource: &Key) -> bool;

    fn is_behind(&self) -> bool;

    /// From now on its changes wait in the backlog, until it has caught up. `None` if it is ending.
    fn fall_behind(&mut self, backlog: &Backlog) -> Option<&mut Behind>;
}

/// One worker's streams, indexed by channel and key, each with what it has yet to be sent.
#[derive(Debug, Educe)]
#[educe(Default)]
pub struct Fanout<S> {
    streams: Slab<(S, Pending)>,
    index: HashMap<(u64, Key), Watchers>,
}

/// The streams that named a key. A user's own scope has one, and a tree takes 88 bytes for that.
#[derive(Debug)]
enum Watchers {
    One(Slot),
    Many(Box<Many>),
}

#[derive(Debug)]
struct Many(BTreeSet<Slot>);

impl Watchers {
    fn insert(&mut self, slot: Slot) {
        match self {
            Self::One(only) => *self = Self::Many(Box::new(Many([*only, slot].into()))),
            Self::Many(many) => _ = many.0.insert(slot),
        }
    }

    /// Returns whether it was the last. They must then be dropped.
    fn remove(&mut self, slot: Slot) -> bool {
        match self {
            Self::One(only) => *only == slot,
            Self::Many(many) => many.0.remove(&slot) && many.0.is_empty(),
        }
    }

    fn iter(&self) -> impl Iterator<Item = Slot> {
        let (one, many) = match self {
            Self::One(only) => (Some(only), None),
            Self::Many(many) => (None, Some(&many.0)),
        };
        one.into_iter().chain(many.into_iter().flatten()).copied()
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

    pub fn watch(&mut self, slot: Slot, channel: u64, key: &Key) {
        self.index
            .entry((channel, key.clone()))
            .and_modify(|watchers| watchers.insert(slot))
            .or_insert(Watchers::One(slot));
    }

    /// The backlog forgets a key with its last watcher.
    pub fn unwatch(&mut self, slot: Slot, channel: u64, key: &Key, backlog: &mut Backlog) {
        let entry = (channel, key.clone());
        let watchers = self.index.get_mut(&entry);
        if watchers.is_some_and(|watchers| watchers.remove(slot)) {
            self.index.remove(&entry);
            backlog.forget(&entry);
        }
    }

    pub fn watchers(&self, channel: u64, key: &Key) -> impl Iterator<Item = Slot> {
        self.index
            .get(&(channel, key.clone()))
            .into_iter()
            .flat_map(Watchers::iter)
    }

    /// Gives a change to each stream that named its topic, and calls `wake` for each.
    ///
    /// A stream that has `pending_limit` changes pending falls behind.
    pub fn publish(
        &mut self,
        channel: u64,
        change: &Arc<Change>,
        backlog: &mut Backlog,
        pending_limit: usize,
        mut wake: impl FnMut(Slot, &mut S),
    ) where
        S: Recipient,
    {
        let is_about_child = change.is_about_child();
        let of_topic = LazyCell::new(|| match is_about_child {
            true => Change::bare(change.topic.clone()),
            false => change.clone(),
        });
        let mut is_anyone_behind = false;
        self.for_each_watcher(channel, &change.topic, |slot, stream, pending| {
            wake(slot, stream);
            if (stream.is_behind() || pending.len() >= pending_limit)
                && let Some(behind) = stream.fall_behind(backlog)
            {
                backlog.announce(behind);
                is_anyone_behind = true;
            } else if is_about_child && !stream.may_know(&change.notice.key) {
                pending.push(of_topic.clone());
            } else {
                pending.push(change.clone());
            }
        });
        // Streams with any rights read the backlog, so it never names a sub-resource.
        if is_anyone_behind {
            backlog.keep(channel, of_topic.clone());
        }
    }

    /// Visits each stream that named a key, with what it has pending.
    pub fn for_each_watcher(
        &mut self,
        channel: u64,
        key: &Key,
        mut visit: impl FnMut(Slot, &mut S, &mut Pending),
    ) {
        for slot in self
            .index
            .get(&(channel, key.clone()))
            .into_iter()
            .flat_map(Watchers::iter)
        {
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
