//! Tells a client that has only finished sending from one that has gone. Both look the same until something is written.
//!
//! So the first bytes of the response, which are the same for every status, are written early. A client that has gone
//! answers them with a reset, and its call is cancelled.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use crate::downstream::Transport;

const START_OF_RESPONSE: &[u8] = b"HTTP/1.";
const FIRST_LOOK: Duration = Duration::from_millis(2);
/// A reset comes within a round trip, so later looks are rare.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct HalfClosed {
    /// How much of what hyper writes next has been written already.
    pub(super) written_ahead: usize,
    pause: Duration,
    timer: Pin<Box<Sleep>>,
}

impl HalfClosed {
    /// `None` if the client has gone.
    pub(super) fn test(transport: &mut impl Transport, cx: &mut Context<'_>) -> Option<Box<Self>> {
        let Poll::Ready(Ok(written_ahead)) =
            Pin::new(&mut *transport).poll_write(cx, START_OF_RESPONSE)
        else {
            return None;
        };
        Some(Box::new(Self {
            written_ahead,
            pause: FIRST_LOOK,
            timer: Box::pin(sleep(FIRST_LOOK)),
        }))
    }

    /// Ready once the client has gone, or its request turns out to have been cut short.
    pub(super) fn poll_gone(
        &mut self,
        transport: &impl Transport,
        is_mid_body: bool,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if transport.tcp().take_error()?.is_some()
                || (is_mid_body && self.pause == LONGEST_PAUSE)
            {
                return Poll::Ready(Ok(()));
            }
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            self.timer.as_mut().reset(Instant::now() + self.pause);
        }
    }
}
