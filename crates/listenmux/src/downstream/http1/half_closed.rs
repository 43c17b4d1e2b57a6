//! Tells a client that has only finished sending from one that has gone. Both look the same until something is written.
//!
//! So the first bytes of the response, which are the same for every status, are written early. A client that has gone
//! answers them with a reset, and its call is cancelled.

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
    /// How much of the response has been written already.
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
        // A test that cannot leave at once is sent with the response.
        let _ = Pin::new(transport).poll_flush(cx);
        Some(Box::new(Self {
            written_ahead,
            pause: FIRST_LOOK,
            timer: Box::pin(sleep(FIRST_LOOK)),
        }))
    }

    /// Ready once the client has gone.
    pub(super) fn poll_gone(
        &mut self,
        transport: &impl Transport,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if !matches!(transport.tcp().take_error(), Ok(None)) {
                return Poll::Ready(());
            }
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            self.timer.as_mut().reset(Instant::now() + self.pause);
        }
    }
}
