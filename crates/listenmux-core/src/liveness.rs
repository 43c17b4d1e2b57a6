//! Telling a listen that is quiet from one that is dead, by the server's own keep-alives.

use std::time::Duration;

use crate::Time;

/// What one acknowledged listen has shown of being alive.
///
/// The *rhythm* is the usual time between a server's keep-alives. It belongs to the server, so the caller keeps it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Liveness {
    pub(crate) acked_at: Time,
    heard_at: Time,
    keep_alive_at: Option<Time>,
}

impl Liveness {
    pub(crate) fn new(acked_at: Time) -> Self {
        Self {
            acked_at,
            heard_at: acked_at,
            keep_alive_at: None,
        }
    }

    pub(crate) fn heard(&mut self, now: Time) {
        self.heard_at = now;
    }

    /// Takes a keep-alive, and corrects the rhythm by it, erring on the long side.
    pub(crate) fn kept_alive(&mut self, now: Time, rhythm: &mut Option<Duration>) {
        self.heard_at = now;
        let previous = self.keep_alive_at.replace(now);
        let interval = now.saturating_sub(previous.unwrap_or(self.acked_at));
        // A greeting, or a comment of several lines, says nothing about a rhythm.
        let shortest = Duration::from_millis(if previous.is_some() { 50 } else { 1_000 });
        if interval >= shortest {
            *rhythm = Some(interval.max(rhythm.unwrap_or_default() / 2));
        }
    }

    /// When two keep-alives will be overdue.
    pub(crate) fn silent_at(&self, rhythm: Option<Duration>) -> Option<Time> {
        Some(self.heard_at + rhythm? * 2 + Duration::from_secs(1))
    }
}
