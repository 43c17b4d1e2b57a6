//! What arrives on a listen, and which keys it concerns.

use std::sync::Arc;

use listenmux_wire::{Key, Notice};

use super::{Action, ListenId, Supervisor};
use crate::{Change, Time};

impl<R: Clone> Supervisor<R> {
    /// A listen brought a notification.
    pub fn event(&mut self, now: Time, id: ListenId, notice: Notice) {
        let Some(listen) = self.listens.get_mut(&id) else { return };
        (listen.heard_at, listen.busy_at, listen.is_mid_event) = (now, Some(now), false);
        // A URI that the listen named may be another client's business, so an ancestor's clients do not learn it.
        let is_named = listen.keys.contains(&notice.key);
        let notice = Arc::new(notice);
        self.publish(now, notice.key.clone(), Some(notice.clone()));
        for ancestor in notice.key.ancestors() {
            self.publish(now, ancestor, (!is_named).then(|| notice.clone()));
        }
    }

    /// A comparison found a change that no listen announced.
    pub fn found_change(&mut self, now: Time, key: Key) {
        self.publish(now, key, None);
    }

    /// A listen brought a keep-alive comment.
    pub fn comment(&mut self, now: Time, id: ListenId) {
        let Some(listen) = self.listens.get_mut(&id) else { return };
        listen.heard_at = now;
        if let Some(sample) = listen.keep_alive_sample(now) {
            self.keep_alive = Some(sample.max(self.keep_alive.unwrap_or_default() / 2));
        }
    }

    /// A listen brought bytes, which may have stopped in the middle of an event.
    pub fn read(&mut self, now: Time, id: ListenId, is_mid_event: bool) {
        if let Some(listen) = self.listens.get_mut(&id) {
            (listen.heard_at, listen.is_mid_event) = (now, is_mid_event);
        }
    }

    /// A number that changes before any client hears that `key` did. `None` while no listen would tell.
    ///
    /// What was fetched under one version may be served for as long as the version is the same.
    pub fn version(&self, key: &Key) -> Option<u64> {
        self.union.changed(key).map(|changed| changed.max(self.gap_serial))
    }

    pub(super) fn mark_gap(&mut self) {
        self.gap_serial = self.union.next_serial();
    }

    fn publish(&mut self, now: Time, topic: Key, notice: Option<Arc<Notice>>) {
        self.union.mark_changed(&topic);
        if self.union.is_held(&topic) {
            let change = match notice {
                Some(notice) => Arc::new(Change { topic, notice }),
                None => Change::bare(topic),
            };
            self.actions.extend(self.window.offer(now, self.policy.merge_window, change).map(Action::Publish));
        }
    }
}
