//! What arrives on a listen, and which keys it concerns.
//!
//! A key's version changes before its change is published, so no client can read stored data older than what it has heard.

use std::sync::Arc;

use listenmux_wire::{Catalog, Key, List, Notice};

use super::listen_state::Phase;
use super::union::Cover;
use super::{Action, ListenId, Supervisor};
use crate::listen::Event;
use crate::{Change, Time};

impl<R: Clone> Supervisor<R> {
    /// An acknowledged listen brought an event.
    pub fn heard(&mut self, now: Time, id: ListenId, event: Event) {
        let Some(listen) = self.listens.get_mut(&id) else {
            return;
        };
        if !matches!(listen.phase, Phase::Opening { .. }) {
            listen.liveness.heard(now, &event, &mut self.keep_alive);
        }
        match event {
            Event::Changed(notice) => self.announce(now, id, notice),
            Event::KeepAlive | Event::Activity { .. } | Event::Continuity(_) => {}
            Event::Gap(keys, cause) => self.gap_in(&keys, cause),
            Event::Absent(absence) => self.part_absent(now, id, absence),
            Event::Back(part) => self.part_back(id, part),
            Event::Narrowed(keys) => self.narrow(now, id, &keys),
            Event::Outdated => self.renew_now(now, id),
            Event::Ended(end) => self.lost(now, id, end.cause),
        }
    }

    fn announce(&mut self, now: Time, id: ListenId, notice: Notice) {
        let Some(listen) = self.listens.get(&id) else {
            return;
        };
        // A URI that the listen named may be another client's business, so an ancestor's clients do not learn it.
        let is_named = listen.has_forgotten_keys || listen.keys.contains(&notice.key);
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

    /// A number that changes before any client hears that `key` did. `None` while no listen would tell.
    ///
    /// What was fetched under one version may be served for as long as the version is the same.
    pub fn version(&self, key: &Key) -> Option<u64> {
        self.union
            .changed(key)
            .map(|changed| changed.max(self.gap_serial))
    }

    /// The time before which every change to `key` has been published. `None` while that cannot be said.
    pub fn published_until(&self, now: Time, key: &Key) -> Option<Time> {
        let Some(Cover::Live(id)) = self.union.cover(key) else {
            return None;
        };
        let continuity = self.listens.get(&id)?.liveness.continuity(self.keep_alive);
        let heard_until = continuity.trusted_until(now);
        let is_held_back = self.gap_since().is_some() || self.damper.next_deadline().is_some();
        (!is_held_back).then(|| heard_until.saturating_sub(self.policy.merge_window))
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
            if let Some(change) = self.damper.offer(now, change) {
                self.pass_through_window(now, change);
            }
        }
    }

    pub(super) fn pass_through_window(&mut self, now: Time, change: Arc<Change>) {
        let passed = self.window.offer(now, self.policy.merge_window, change);
        self.actions.extend(passed.map(Action::Publish));
    }

    /// Whether the next listing of this list should be reported to [`Supervisor::relisted`].
    pub fn awaits_relist(&self, list: List) -> bool {
        self.damper.awaits_relist(list)
    }

    /// A client has listed. While that keeps finding nothing new, the list's notifications are spaced out.
    pub fn relisted(&mut self, catalog: Catalog, fingerprint: u64) {
        self.damper.relisted(catalog, fingerprint);
    }
}
