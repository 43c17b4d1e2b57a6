//! Every client connection, so that the idle ones can be closed when descriptors run short.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use listenmux_core::Time;
use listenmux_core::budget::choose_idle;
use listenmux_runtime::{Raised, clock};
use parking_lot::Mutex;
use prometheus::IntGauge;
use slab::Slab;

const BUSY: u64 = u64::MAX;

pub struct Roster {
    entries: Mutex<Slab<Arc<Presence>>>,
    gauge: IntGauge,
}

/// What the roster knows of one connection.
pub(super) struct Presence {
    address: u64,
    /// Since when it has waited for its client, in milliseconds of [`Time`], or [`BUSY`].
    idle_since: AtomicU64,
    is_dismissed: AtomicBool,
    waker: AtomicWaker,
}

/// Keeps a connection on the roster.
pub(super) struct Entry {
    pub(super) presence: Arc<Presence>,
    roster: &'static Roster,
    key: usize,
    _counted: Raised,
}

impl Roster {
    pub fn new(gauge: IntGauge) -> Self {
        let entries = Mutex::default();
        Self { entries, gauge }
    }

    /// A new connection is idle until its first request is whole.
    pub(super) fn enter(&'static self, address: u64) -> Entry {
        let presence = Arc::new(Presence {
            address,
            idle_since: BUSY.into(),
            is_dismissed: false.into(),
            waker: AtomicWaker::new(),
        });
        presence.set_idle(clock::now());
        Entry {
            key: self.entries.lock().insert(presence.clone()),
            presence,
            roster: self,
            _counted: Raised::new(&self.gauge),
        }
    }

    /// Asks idle connections to close, until `count` are doing so. Returns how many it asked.
    pub(super) fn dismiss(&self, count: usize) -> usize {
        let (mut idle, mut leaving) = (Vec::new(), 0);
        for (_, presence) in &*self.entries.lock() {
            let since = presence.idle_since.load(Relaxed);
            if presence.is_dismissed.load(Relaxed) {
                leaving += 1;
            } else if since != BUSY {
                idle.push((presence.address, Time::from_millis(since), presence.clone()));
            }
        }
        let chosen = choose_idle(clock::now(), idle, count.saturating_sub(leaving));
        for presence in &chosen {
            presence.is_dismissed.store(true, SeqCst);
            presence.waker.wake();
        }
        chosen.len()
    }
}

impl Presence {
    pub(super) fn set_idle(&self, now: Time) {
        self.idle_since.store(now.as_millis() as u64, Relaxed);
    }

    pub(super) fn set_busy(&self) {
        self.idle_since.store(BUSY, Relaxed);
    }

    pub(super) fn is_busy(&self) -> bool {
        self.idle_since.load(Relaxed) == BUSY
    }

    /// Resolves when the connection is to close. One that has got busy since it was chosen stays.
    pub(super) async fn dismissed(&self) {
        poll_fn(|cx| {
            self.waker.register(cx.waker());
            let is_chosen = self.is_dismissed.load(SeqCst) && self.is_dismissed.swap(false, SeqCst);
            if is_chosen && !self.is_busy() {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.roster.entries.lock().try_remove(self.key);
    }
}
