//! One stream in a hub, and one turn of writing to it.

use std::io;
use std::ops::Range;
use std::task::{Context, Poll, Waker, ready};

use listenmux_core::{Pending, Time};

use super::Stream;
use super::output::{Batch, Framing, Output};

/// The Rust client ends a subscription that is 64 notifications behind.
const MAX_FRAMES: u64 = 32;
const MAX_BATCH_BYTES: usize = 32 << 10;
/// Silence before a keep-alive, in milliseconds. The spread keeps streams from falling into step, and the sweep
/// adds up to a second.
const KEEP_ALIVE_AFTER: Range<u64> = 7_000..14_000;

/// A moment in whole tenths of a second, which takes a quarter of the room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Coarse(u32);

impl From<Time> for Coarse {
    fn from(time: Time) -> Self {
        Self(time.as_secs() as u32 * 10 + time.subsec_millis() / 100)
    }
}

pub(super) struct Held {
    pub(super) stream: Stream,
    output: Output,
    pub(super) waker: Waker,
    pub(super) stage: Stage,
    /// Empty until the stream is ending. Inside [`Stage`] it would cost every stream a word more.
    pub(super) last_frame: Box<str>,
    pub(super) keep_alive_at: Coarse,
    /// Since when the sink has accepted no bytes.
    pub(super) stalled_since: Option<Coarse>,
    /// Whether the stream is in line for a turn, now or after a pause.
    pub(super) is_queued: bool,
    /// Whether the sink has news, which may be that its reader has gone.
    pub(super) is_woken: bool,
}

pub(super) enum Stage {
    Open,
    /// What is pending is written first, and then the last frame.
    Ending,
    Finishing,
}

pub(super) enum Turn {
    Idle,
    /// More is pending, to be written after a pause.
    Paused,
    Done,
}

fn next_keep_alive(now: Time) -> Coarse {
    (now + Time::from_millis(fastrand::u64(KEEP_ALIVE_AFTER))).into()
}

impl Held {
    pub(super) fn new(stream: Stream, output: Output, waker: Waker, now: Time) -> Self {
        let keep_alive_at = next_keep_alive(now);
        Self {
            stream,
            output,
            waker,
            stage: Stage::Open,
            last_frame: Box::default(),
            keep_alive_at,
            stalled_since: None,
            is_queued: false,
            is_woken: true,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open)
    }

    pub(super) fn framing(&self) -> Framing {
        self.output.framing
    }

    pub(super) fn take_turn(
        &mut self,
        pending: &mut Pending,
        batch: &mut Batch,
        now: Time,
    ) -> Turn {
        let mut progressed = false;
        let turn = self.poll_turn(pending, batch, now, &mut progressed);
        self.stalled_since = turn.is_pending().then(|| {
            self.stalled_since
                .filter(|_| !progressed)
                .unwrap_or(now.into())
        });
        match turn {
            Poll::Pending => Turn::Idle,
            Poll::Ready(turn) => turn.unwrap_or(Turn::Done),
        }
    }

    fn poll_turn(
        &mut self,
        pending: &mut Pending,
        batch: &mut Batch,
        now: Time,
        progressed: &mut bool,
    ) -> Poll<io::Result<Turn>> {
        let cx = &mut Context::from_waker(&self.waker);
        if std::mem::take(&mut self.is_woken) && self.output.sink.poll_closed(cx).is_ready() {
            return Poll::Ready(Ok(Turn::Done));
        }
        ready!(self.output.poll_drain(cx, progressed))?;
        if !matches!(self.stage, Stage::Finishing) {
            fill(batch, &mut self.stream, self.output.framing, pending);
            match self.stage {
                Stage::Ending if pending.is_empty() => {
                    batch.0.extend_from_slice(self.last_frame.as_bytes());
                    self.stage = Stage::Finishing;
                }
                Stage::Open if batch.len() == 0 && self.keep_alive_at > now.into() => {
                    return Poll::Ready(Ok(Turn::Idle));
                }
                Stage::Open if batch.len() == 0 => {
                    batch.0.extend_from_slice(self.output.framing.keep_alive())
                }
                _ => {}
            }
            self.keep_alive_at = next_keep_alive(now);
            self.output
                .send(cx, batch, matches!(self.stage, Stage::Finishing))?;
            ready!(self.output.poll_drain(cx, progressed))?;
        }
        match self.stage {
            Stage::Finishing => self.output.sink.poll_finish(cx).map_ok(|()| Turn::Done),
            _ => Poll::Ready(Ok(if pending.is_empty() {
                Turn::Idle
            } else {
                Turn::Paused
            })),
        }
    }
}

/// Starts a batch with as much of what is pending as one write may have.
fn fill(batch: &mut Batch, stream: &mut Stream, framing: Framing, pending: &mut Pending) {
    batch.reset();
    if let Some(unsaid) = stream
        .legacy
        .as_mut()
        .and_then(|legacy| legacy.unsaid.take())
    {
        batch
            .0
            .extend_from_slice(framing.steering(unsaid).as_bytes());
    }
    let id = stream.legacy.is_none().then_some(&stream.id);
    let mut frames = 0;
    while frames < MAX_FRAMES
        && batch.len() < MAX_BATCH_BYTES
        && let Some(change) = pending.pop()
    {
        framing.write(&change.notice, id, &mut batch.0);
        frames += 1;
    }
    stream.audience().metrics.deliveries.inc_by(frames);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stream_stays_small() {
        assert!(
            size_of::<super::Held>() <= 224,
            "{} bytes",
            size_of::<super::Held>()
        );
    }
}
