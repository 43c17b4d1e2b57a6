//! Tells a hub which of its sockets have news.
//!
//! tokio keeps 256 bytes for each socket that it watches, which would be two fifths of an idle stream. So a hub has a
//! poller of its own, in which the kernel knows each socket by its slot, and tokio watches only that poller.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use listenmux_core::Slot;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use tokio::net::unix::pipe;

/// The most sockets that one look reports. The others are reported by the next.
const SOCKETS_PER_LOOK: usize = 256;

/// News is reported once, so a socket must be read or written until it would block. Closing it ends the watch.
pub(super) struct Poller {
    poll: Poll,
    events: Events,
    /// The poller's descriptor as a pipe, since that lets tokio wait for it without `unsafe`. It is never read.
    readiness: pipe::Receiver,
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let descriptor = poll.registry().as_fd().try_clone_to_owned()?;
        Ok(Self {
            poll,
            events: Events::with_capacity(SOCKETS_PER_LOOK),
            readiness: pipe::Receiver::from_owned_fd_unchecked(descriptor)?,
        })
    }

    /// Reports input and the end of input, also if they came before.
    pub(super) fn watch(&self, socket: BorrowedFd<'_>, slot: Slot) -> io::Result<()> {
        let (socket, token) = (&mut SourceFd(&socket.as_raw_fd()), Token(slot as usize));
        (self.poll.registry()).register(socket, token, Interest::READABLE)
    }

    /// Reports room to write too. Asking for that from the start would report every new socket.
    pub(super) fn watch_for_room(&self, socket: BorrowedFd<'_>, slot: Slot) -> io::Result<()> {
        let (socket, token) = (&mut SourceFd(&socket.as_raw_fd()), Token(slot as usize));
        (self.poll.registry()).reregister(socket, token, Interest::READABLE | Interest::WRITABLE)
    }

    /// Waits until [`Poller::take_news`] may have some.
    pub(super) async fn await_news(&self) {
        // It fails only if the runtime is ending.
        if self.readiness.readable().await.is_err() {
            std::future::pending().await
        }
    }

    /// The slots whose sockets have news. Without any, it makes no system call.
    pub(super) fn take_news(&mut self) -> Vec<Slot> {
        let mut slots = Vec::new();
        let look = || {
            self.poll.poll(&mut self.events, Some(Duration::ZERO))?;
            slots.extend(self.events.iter().map(|event| event.token().0 as Slot));
            match slots.len() {
                SOCKETS_PER_LOOK => Ok(()),
                _ => Err(io::ErrorKind::WouldBlock.into()),
            }
        };
        // After any outcome but `WouldBlock`, tokio still takes the poller for ready, and so there is another look.
        let _: io::Result<()> = self.readiness.try_io(look);
        slots
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[tokio::test]
    async fn more_news_than_one_look_takes_is_all_reported() {
        let mut poller = Poller::new().unwrap();
        let slots = BTreeSet::from_iter(0..SOCKETS_PER_LOOK as Slot + 10);
        let watch_until_closed = |slot: &Slot| {
            let (socket, _peer) = UnixStream::pair().unwrap();
            poller.watch(socket.as_fd(), *slot).unwrap();
            socket
        };
        let _sockets = Vec::from_iter(slots.iter().map(watch_until_closed));

        let mut reported = BTreeSet::new();
        while reported != slots {
            let news = tokio::time::timeout(Duration::from_secs(30), poller.await_news());
            news.await.unwrap();
            reported.extend(poller.take_news());
        }
    }
}
