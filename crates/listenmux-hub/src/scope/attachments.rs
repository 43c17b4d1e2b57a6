//! Which threads hold a scope's streams. It is outside the scope's lock, since a hub must not wait for that.
//!
//! A stream that attaches is counted first, and then looks for an ending. An ending is noted first, and then goes to the
//! threads that are counted. So of two that race, at least one sees the other.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use listenmux_core::supervisor::Grant;

pub(super) struct Attachments {
    by_thread: Box<[AtomicU32]>,
    /// The supervisor's serial when it last ended streams.
    last_ending: AtomicU64,
}

impl Attachments {
    pub(super) fn new(threads: usize) -> Self {
        Self {
            by_thread: (0..threads).map(|_| 0.into()).collect(),
            last_ending: 0.into(),
        }
    }

    /// Returns false if an ending since `grant` may have passed the thread by.
    pub(super) fn attach(&self, thread: usize, grant: &Grant) -> bool {
        if let Some(streams) = self.by_thread.get(thread) {
            streams.fetch_add(1, SeqCst);
        }
        grant.is_after(self.last_ending.load(SeqCst))
    }

    pub(super) fn detach(&self, thread: usize) {
        if let Some(streams) = self.by_thread.get(thread) {
            streams.fetch_sub(1, SeqCst);
        }
    }

    /// To be called before the [`Attachments::threads`] are told.
    pub(super) fn note_ending(&self, serial: u64) {
        self.last_ending.store(serial, SeqCst);
    }

    /// The threads that hold some streams. Only those get the scope's changes.
    pub(super) fn threads(&self) -> impl Iterator<Item = usize> {
        let counts = self.counts().enumerate();
        counts.filter_map(|(thread, streams)| (streams > 0).then_some(thread))
    }

    pub(super) fn streams(&self) -> u64 {
        self.counts().map(u64::from).sum()
    }

    fn counts(&self) -> impl Iterator<Item = u32> {
        self.by_thread.iter().map(|streams| streams.load(SeqCst))
    }
}
