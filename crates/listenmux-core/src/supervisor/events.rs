//! What arrives on a listen, and which keys it concerns.

use std::sync::Arc;

use listenmux_wire::{Catalog, Key, List, Notice};

use super::listens::Phase;
use super::{Action, ListenId, Supervisor};
use crate::listen::Event;
use crate::{Change, Time};

impl<R: Clone> Supervisor<R> {
    /// An acknowledged listen brought an event.
    pub fn heard(&mut self, now: Time, id: ListenId, event: Event) {
        if !self.listens.contains_key(&id) {
            return;
        }
        match event {
            Event::Changed(notice) => self.event(now, id, notice),
            Event::KeepAlive => self.comment(now, id),
            Event::Activity { is_mid_event } => self.read(now, id, is_mid_event),
            Event::Gap(keys, cause) => self.gap_in(&keys, cause),
            Event::Absent(absence) => self.part_absent(now, id, absence),
            Event::Back(part) => self.part_back(id, part),
            Event::Narrowed(keys) => self.narrow(now, id, &keys),
            Event::Outdated => self.renew_now(now, id),
            Event::Ended(end) => self.lost(now, id, end.cause),
        }
    }

    /// A listen brought a notification.
    pub fn event(&mut self, now: Time, id: ListenId, notice: Notice) {
        let Some(listen) = self.listens.get_mut(&id) else {
            return;
        };
        listen.liveness.heard(now);
        listen.busy_at = Some(now);
        listen.is_mid_event = false;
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
        let Some(listen) = self.listens.get_mut(&id) else {
            return;
        };
        if !matches!(listen.phase, Phase::Opening { .. }) {
            listen.liveness.kept_alive(now, &mut self.keep_alive);
        }
    }

    /// A listen brought bytes, which may have stopped in the middle of an event.
    pub fn read(&mut self, now: Time, id: ListenId, is_mid_event: bool) {
        if let Some(listen) = self.listens.get_mut(&id) {
            listen.liveness.heard(now);
            listen.is_mid_event = is_mid_event;
        }
    }

    /// A number that changes before any client hears that `key` did. `None` while no listen would tell.
    ///
    /// What was fetched under one version may be served for as long as the version is the same.
    pub fn version(&self, key: &Key) -> Option<u64> {
        self.union
            .changed(key)
            .map(|changed| changed.max(self.gap_serial))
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
