//! Giving each change to the streams that named its key.

use std::sync::Arc;

use indexmap::IndexMap;
use listenmux_core::backlog::Backlog;
use listenmux_core::{Change, Pending, Time};
use listenmux_runtime::clock;
use listenmux_wire::Key;

use super::{Hub, enqueue};
use crate::scope::PARTIAL;

impl Hub {
    /// Returns whether all were given out before `until`. A large repair takes many slices, with calls in between.
    pub(super) fn give_out(&mut self, changes: &mut IndexMap<u64, Pending>, until: Time) -> bool {
        while let Some((&channel, pending)) = changes.last_mut() {
            match pending.pop() {
                Some(change) if channel & PARTIAL == 0 => self.publish(channel, &change),
                Some(change) => self.wake_views(channel, &change),
                None => drop(changes.pop()),
            }
            if changes.last().is_some_and(|(_, rest)| !rest.is_empty()) && clock::now() > until {
                return false;
            }
        }
        true
    }

    fn publish(&mut self, channel: u64, change: &Arc<Change>) {
        let is_about_child = change.is_about_child();
        let limit = Backlog::pending_limit(self.streams.len());
        let mut ancestor = None;
        let mut of_topic = || match is_about_child {
            true => Arc::clone(ancestor.get_or_insert_with(|| Change::bare(change.topic.clone()))),
            false => change.clone(),
        };
        let mut is_anyone_behind = false;
        let topic = &change.topic;
        self.streams
            .for_each_watcher(channel, topic, |slot, held, pending| {
                if held.stalled_since.is_none() {
                    enqueue(&mut self.ready, slot, held);
                }
                if (held.is_behind() || pending.len() >= limit)
                    && let Some(behind) = held.fall_behind(&self.backlog)
                {
                    self.backlog.announce(behind);
                    is_anyone_behind = true;
                    return;
                }
                // A client may hold a folder without the right to know all that is in it.
                let rights = held.stream.terms.rights.as_ref();
                let is_hidden = is_about_child
                    && rights.is_some_and(|rights| !rights.allows_key(&change.notice.key));
                pending.push(if is_hidden {
                    of_topic()
                } else {
                    change.clone()
                });
            });
        if is_anyone_behind {
            self.backlog.keep(channel, of_topic());
        }
    }

    /// Notifies the streams whose own part of a list has changed.
    fn wake_views(&mut self, channel: u64, change: &Arc<Change>) {
        let Key::List(list) = change.topic else {
            return;
        };
        let topic = &change.topic;
        self.streams
            .for_each_watcher(channel, topic, |slot, held, pending| {
                let lease = held.stream.lease.as_mut();
                if lease.is_some_and(|lease| lease.take_wake(list)) {
                    pending.push(change.clone());
                    enqueue(&mut self.ready, slot, held);
                }
            });
    }
}
