//! A server's `redact`, which a reload changes without touching its connections, sessions or children.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use listenmux_config::Pattern;

/// All clones have the same value.
#[derive(Clone, Default)]
pub struct Patterns(Arc<ArcSwapOption<Vec<Pattern>>>);

impl Patterns {
    pub fn new(patterns: &[Pattern]) -> Self {
        let new = Self::default();
        new.set(patterns);
        new
    }

    pub fn set(&self, patterns: &[Pattern]) {
        let any = (!patterns.is_empty()).then(|| Arc::new(patterns.to_vec()));
        self.0.store(any);
    }

    /// `None` if there are none.
    pub(super) fn get(&self) -> Option<Arc<Vec<Pattern>>> {
        self.0.load_full()
    }
}
