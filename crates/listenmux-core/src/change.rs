use std::sync::Arc;

use listenmux_wire::{Key, Notice};

/// A notification on its way to the streams that named `topic`.
#[derive(Debug)]
pub struct Change {
    pub topic: Key,
    /// About `topic` itself, or about one of its sub-resources.
    pub notice: Arc<Notice>,
}

impl Change {
    /// Says only that `topic` changed.
    pub fn bare(topic: Key) -> Arc<Self> {
        Arc::new(Self {
            notice: Arc::new(Notice::bare(topic.clone())),
            topic,
        })
    }

    pub fn is_about_child(&self) -> bool {
        self.topic != self.notice.key
    }
}
