//! Merges bursts: a topic's first change passes at once, and its last when the window ends.
//!
//! The caller must call [`Window::release`] at [`Window::ends_at`]. No topic is then held for longer than one window.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use listenmux_wire::Key;

use crate::{Change, Pending, Time};

/// Boxed, since most scopes are in no window.
#[derive(Debug, Default)]
pub(crate) struct Window(Option<Box<Open>>);

#[derive(Debug)]
struct Open {
    ends_at: Time,
    seen: HashSet<Key>,
    held: Pending,
}

impl Open {
    fn new(ends_at: Time, seen: HashSet<Key>) -> Box<Self> {
        let held = Pending::default();
        Box::new(Self {
            ends_at,
            seen,
            held,
        })
    }
}

impl Window {
    pub(crate) fn ends_at(&self) -> Option<Time> {
        self.0.as_ref().map(|open| open.ends_at)
    }

    /// Returns the change if it may pass now.
    pub(crate) fn offer(
        &mut self,
        now: Time,
        length: Duration,
        change: Arc<Change>,
    ) -> Option<Arc<Change>> {
        if length.is_zero() {
            return Some(change);
        }
        let open = (self.0).get_or_insert_with(|| Open::new(now + length, HashSet::new()));
        if open.seen.insert(change.topic.clone()) {
            return Some(change);
        }
        open.held.push(change);
        None
    }

    /// Ends the window. What it releases starts the next one, so a steady flood stays merged.
    pub(crate) fn release(&mut self, now: Time, length: Duration) -> Vec<Arc<Change>> {
        let mut held = self.0.take().map(|open| open.held).unwrap_or_default();
        let released: Vec<_> = std::iter::from_fn(|| held.pop()).collect();
        if !released.is_empty() {
            let seen = released.iter().map(|change| change.topic.clone());
            self.0 = Some(Open::new(now + length, seen.collect()));
        }
        released
    }
}
