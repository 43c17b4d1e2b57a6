//! A listener within the process, as a group is to each of its members.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use listenmux_core::{Change, Pending};
use listenmux_wire::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Lease;

pub struct Tap {
    shared: Arc<Shared>,
    _lease: Lease,
}

struct Shared {
    keys: HashSet<Key>,
    /// What is pending, and whether the tap was ended.
    heard: Mutex<(Pending, bool)>,
    bell: Notify,
}

/// A scope's taps. A group has one for each of its listens, so they are few.
#[derive(Default)]
pub(super) struct Taps(Vec<Weak<Shared>>);

impl Taps {
    pub(super) fn publish(&self, change: &Arc<Change>) {
        for tap in self.0.iter().filter_map(Weak::upgrade).filter(|tap| tap.keys.contains(&change.topic)) {
            tap.heard.lock().0.push(change.clone());
            tap.bell.notify_one();
        }
    }

    pub(super) fn end(&self, keys: &[Key]) {
        for tap in self.0.iter().filter_map(Weak::upgrade).filter(|tap| keys.iter().any(|key| tap.keys.contains(key))) {
            tap.heard.lock().1 = true;
            tap.bell.notify_one();
        }
    }
}

impl Tap {
    pub fn new(lease: Lease) -> Self {
        let keys = lease.honoured().keys().iter().cloned().collect();
        let mut state = lease.scope.state.lock();
        let is_ended = !state.supervisor.upholds(&lease.grant);
        let shared = Arc::new(Shared { keys, heard: (Pending::default(), is_ended).into(), bell: Notify::new() });
        state.taps.0.retain(|tap| tap.strong_count() > 0);
        state.taps.0.push(Arc::downgrade(&shared));
        drop(state);
        Self { shared, _lease: lease }
    }

    pub fn holds(&self, key: &Key) -> bool {
        self.shared.keys.contains(key)
    }

    /// `None` once the scope has ended the tap. Safe to cancel.
    pub async fn next(&self) -> Option<Arc<Change>> {
        loop {
            {
                let (pending, is_ended) = &mut *self.shared.heard.lock();
                match pending.pop() {
                    None if !*is_ended => {}
                    change => return change,
                }
            }
            self.shared.bell.notified().await;
        }
    }
}
