//! Having the poller watch streams' sockets.

use std::io;
use std::os::fd::BorrowedFd;

use listenmux_core::Slot;

use super::Hub;
use crate::streams::poller::Poller;

type Watch = fn(&Poller, BorrowedFd<'_>, Slot) -> io::Result<()>;

pub(super) async fn await_news(poller: Option<&Poller>) {
    match poller {
        Some(poller) => poller.await_news().await,
        None => std::future::pending().await,
    }
}

impl Hub {
    /// Closes a stream whose socket the kernel has no room to watch, since nothing would wake it.
    pub(super) fn watch_socket(&mut self, slot: Slot, watch: Watch) {
        if let Err(error) = self.try_to_watch_socket(slot, watch) {
            tracing::warn!(%error, "a stream is closed, since its socket cannot be watched");
            self.note_ending(slot, "closed");
            self.remove(slot);
        }
    }

    fn try_to_watch_socket(&mut self, slot: Slot, watch: Watch) -> io::Result<()> {
        let held = self.streams.get_mut(slot);
        let Some(socket) = held.and_then(|(held, _)| held.socket()) else {
            return Ok(());
        };
        let poller = match &self.poller {
            Some(poller) => poller,
            None => self.poller.insert(Poller::new()?),
        };
        watch(poller, socket, slot)
    }
}
