//! What a server turned out to be when any of its endpoints or instances last answered.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use listenmux_wire::Era;

const UNKNOWN: u8 = 0;
const MODERN: u8 = 1;
const LEGACY: u8 = 2;

/// It only chooses the way that is tried first. Each endpoint finds out its own era before it relies on one.
#[derive(Default)]
pub struct LastSeen {
    era: AtomicU8,
    was_ever_legacy: AtomicBool,
    gives_no_session_id: AtomicBool,
}

impl LastSeen {
    pub fn era(&self) -> Option<Era> {
        match self.era.load(Relaxed) {
            MODERN => Some(Era::Modern),
            LEGACY => Some(Era::Legacy),
            _ => None,
        }
    }

    pub fn is_legacy(&self) -> bool {
        self.era.load(Relaxed) == LEGACY
    }

    pub(crate) fn was_ever_legacy(&self) -> bool {
        self.is_legacy() || self.was_ever_legacy.load(Relaxed)
    }

    pub fn is_modern(&self) -> bool {
        self.era.load(Relaxed) == MODERN
    }

    pub(crate) fn note_era(&self, era: Option<Era>) {
        // Every call comes by, and a store would take the cache line from the other threads.
        if self.era() != era {
            let number = match era {
                Some(Era::Modern) => MODERN,
                Some(Era::Legacy) => LEGACY,
                None => UNKNOWN,
            };
            self.was_ever_legacy.fetch_or(number == LEGACY, Relaxed);
            self.era.store(number, Relaxed);
        }
    }

    pub(crate) fn note_session(&self, has_id: bool) {
        self.gives_no_session_id.store(!has_id, Relaxed);
    }

    /// Whether calls are on sessions that only one replica knows.
    pub(crate) fn keeps_sessions(&self) -> bool {
        self.is_legacy() && !self.gives_no_session_id.load(Relaxed)
    }
}
