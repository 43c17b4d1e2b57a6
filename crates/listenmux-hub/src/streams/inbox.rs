//! How other threads and tasks reach a hub. Changes merge here as they do in a stream, so it cannot overflow.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Wake, Waker};

use indexmap::IndexMap;
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Ending;
use listenmux_core::{Change, Pending, Slot, Time};
use listenmux_upstream::Fault;
use listenmux_wire::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::oneshot;

use super::Stream;
use super::output::Output;
use super::who::{Query, Sighting};

#[derive(Default)]
pub(super) struct Inbox {
    mail: Mutex<Mail>,
    pub(super) bell: Notify,
    /// The hub's streams that are not ending yet.
    pub(super) open_streams: AtomicUsize,
}

#[derive(Default)]
pub(super) struct Mail {
    /// Bounded by admission.
    pub(super) arrivals: Vec<Arrival>,
    /// Each stream is here at most once.
    pub(super) woken: Vec<Arc<StreamWaker>>,
    pub(super) changes: IndexMap<u64, Pending>,
    pub(super) first_change_at: Option<Time>,
    pub(super) endings: HashMap<(u64, Key), Ending<Arc<Fault>>>,
    pub(super) evictions: Option<(usize, Reason)>,
    pub(super) needs_review: bool,
    /// There is one at a time.
    pub(super) search: Option<Box<Search>>,
}

/// A search returns at most this many open streams, and as many that have ended.
pub const MAX_FOUND: usize = 100;

/// The streams that match a query.
#[derive(Default)]
pub struct Found {
    /// How many open ones match, shown or not.
    pub total: usize,
    pub open: Vec<Sighting>,
    /// The latest first.
    pub ended: Vec<Sighting>,
}

pub(super) struct Search {
    pub(super) query: Query,
    pub(super) next: Slot,
    pub(super) found: Found,
    pub(super) asker: oneshot::Sender<Found>,
}

pub(super) struct Arrival {
    pub(super) stream: Stream,
    pub(super) output: Output,
    pub(super) needs_repair: bool,
}

impl Inbox {
    pub(super) fn publish(&self, scope: u64, change: Arc<Change>, now: Time) {
        self.post(|mail| {
            mail.changes.entry(scope).or_default().push(change);
            mail.first_change_at.get_or_insert(now);
        });
    }

    /// Ends the scope's streams that hold one of `keys`.
    pub(super) fn end(&self, scope: u64, keys: &[Key], ending: &Ending<Arc<Fault>>) {
        self.post(|mail| {
            mail.endings.extend(
                keys.iter()
                    .map(|key| ((scope, key.clone()), ending.clone())),
            )
        });
    }

    /// Ends up to `count` streams, stalled ones first.
    pub(super) fn evict(&self, count: usize, reason: Reason) {
        self.post(|mail| {
            let asked_before = mail.evictions.map_or(0, |(asked, _)| asked);
            mail.evictions = Some((asked_before.saturating_add(count), reason));
        });
    }

    /// Ends the streams that the configuration in force no longer allows.
    pub(super) fn review(&self) {
        self.post(|mail| mail.needs_review = true);
    }

    /// Replaces any search that is going on.
    pub(super) fn search(&self, query: Query) -> oneshot::Receiver<Found> {
        let (asker, answer) = oneshot::channel();
        let search = Search {
            query,
            next: 0,
            found: Found::default(),
            asker,
        };
        self.post(|mail| mail.search = Some(Box::new(search)));
        answer
    }

    pub(super) fn open_streams(&self) -> usize {
        self.open_streams.load(Ordering::Relaxed)
    }

    pub(super) fn attach(&self, arrival: Arrival) {
        self.post(|mail| mail.arrivals.push(arrival));
    }

    pub(super) fn take(&self) -> Mail {
        std::mem::take(&mut self.mail.lock())
    }

    pub(super) fn waker(self: &Arc<Self>, slot: Slot) -> Waker {
        Arc::new(StreamWaker {
            inbox: self.clone(),
            slot,
            is_posted: AtomicBool::new(false),
        })
        .into()
    }

    fn post(&self, write: impl FnOnce(&mut Mail)) {
        write(&mut self.mail.lock());
        self.bell.notify_one();
    }
}

/// Stands in for a task: it tells the hub which stream's sink has news.
pub(super) struct StreamWaker {
    inbox: Arc<Inbox>,
    slot: Slot,
    is_posted: AtomicBool,
}

impl StreamWaker {
    /// The slot, which may be woken again from now on.
    pub(super) fn acknowledge(&self) -> Slot {
        self.is_posted.store(false, Ordering::SeqCst);
        self.slot
    }
}

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_posted.swap(true, Ordering::SeqCst) {
            self.inbox.post(|mail| mail.woken.push(self.clone()));
        }
    }
}
