//! One stream in a hub, and one turn of writing to it.
//!
//! A turn first drains what the sink left over, and only then takes more changes. So a slow reader holds at most one batch,
//! while its further changes merge. The last frame comes after all that is pending.

use std::io;
use std::num::NonZeroU32;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use listenmux_call::Fault;
use listenmux_core::backlog::{Backlog, Behind, Step};
use listenmux_core::supervisor::Ending;
use listenmux_core::{Change, Pending, Recipient, Time};
use listenmux_wire::Key;

use super::Stream;
use super::batch::{Batch, Framing, MAX_BATCH_BYTES};
use super::output::Output;
use super::push::{Flow, Frames};

/// The Rust client ends a subscription that is 64 notifications behind.
const MAX_FRAMES: u64 = 32;
/// A moment in whole tenths of a second, which takes a quarter of the room. It counts from 1, so that `None` takes none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Coarse(NonZeroU32);

impl Coarse {
    pub(super) const NEVER: Self = Self(NonZeroU32::MAX);
}

impl From<Coarse> for Time {
    fn from(coarse: Coarse) -> Self {
        Self::from_millis(u64::from(coarse.0.get() - 1) * 100)
    }
}

impl From<Time> for Coarse {
    fn from(time: Time) -> Self {
        let tenths = time.as_secs() as u32 * 10 + time.subsec_millis() / 100;
        Self(NonZeroU32::MIN.saturating_add(tenths))
    }
}

pub(super) struct Held {
    pub(super) stream: Stream,
    output: Output,
    pub(super) waker: Waker,
    pub(super) stage: Stage,
    /// Boxed, since an idle stream has none.
    debt: Option<Box<Debt>>,
    pub(super) keep_alive_at: Coarse,
    /// Since when the sink has accepted no bytes.
    pub(super) stalled_since: Option<Coarse>,
    /// How many changes it has been sent.
    pub(super) deliveries: u32,
    /// Whether the stream is in line for a turn, now or after a pause.
    pub(super) is_queued: bool,
    /// Whether the sink has news, which may be that its reader has gone.
    pub(super) is_woken: bool,
    /// Whether a step of its move to another scope is under way.
    pub(super) is_moving: bool,
}

/// What a stream is to be sent after its pending changes.
enum Debt {
    Backlog(Behind),
    LastFrame(String),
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
    /// More events are there, to be written after the other streams' turns.
    More,
    /// Its subscription has ended.
    Over(Box<Ending<Arc<Fault>>>),
    Done,
}

/// How often streams are looked at, and so how long they can be left silent.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub(super) longest_silence: Duration,
}

impl Pace {
    /// The time in which every stream is looked at once.
    pub(super) fn sweep_period(self) -> Duration {
        (self.longest_silence / 4).min(Duration::from_secs(1))
    }

    /// Early enough for the sweep to come by within the promised `interval`.
    pub(super) fn next_heartbeat(self, now: Time, interval: Duration) -> Coarse {
        let latest = interval
            .saturating_sub(self.sweep_period())
            .max(interval / 2);
        (now + listenmux_core::jittered(latest, &mut fastrand::Rng::new())).into()
    }

    /// The spread keeps streams from falling into step.
    pub(super) fn next_keep_alive(self, now: Time) -> Coarse {
        let latest = (self.longest_silence - self.sweep_period()).as_millis() as u64;
        (now + Time::from_millis(fastrand::u64(latest / 2..=latest))).into()
    }
}

impl Recipient for Held {
    fn may_know(&self, sub_resource: &Key) -> bool {
        let rights = self.stream.conditions.rights.as_ref();
        rights.is_none_or(|rights| rights.allows_key(sub_resource))
    }

    fn is_behind(&self) -> bool {
        matches!(self.debt.as_deref(), Some(Debt::Backlog(_)))
    }

    fn fall_behind(&mut self, backlog: &Backlog) -> Option<&mut Behind> {
        let new = || Box::new(Debt::Backlog(backlog.fall_behind()));
        match &mut **self.debt.get_or_insert_with(new) {
            Debt::Backlog(behind) => Some(behind),
            Debt::LastFrame(_) => None,
        }
    }
}

impl Held {
    pub(super) fn new(stream: Stream, output: Output, waker: Waker, keep_alive_at: Coarse) -> Self {
        // Any other sink must be asked once, to learn whom to wake.
        let is_woken = output.sink.socket().is_none();
        Self {
            stream,
            output,
            waker,
            stage: Stage::Open,
            debt: None,
            keep_alive_at,
            stalled_since: None,
            deliveries: 0,
            is_queued: false,
            is_woken,
            is_moving: false,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open)
    }

    pub(super) fn keys_have_moved(&mut self) {
        if let Some(Debt::Backlog(behind)) = self.debt.as_deref_mut() {
            behind.start_again();
        }
    }

    /// The ending tells its client that it may have missed something, so the backlog is not needed.
    pub(super) fn end_with(&mut self, last_frame: String) {
        self.debt = Some(Box::new(Debt::LastFrame(last_frame)));
    }

    /// The socket that the hub must watch for it.
    pub(super) fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.output.sink.socket()
    }

    pub(super) fn framing(&self) -> Framing {
        self.output.framing
    }

    pub(super) fn take_turn(
        &mut self,
        pending: &mut Pending,
        backlog: &Backlog,
        batch: &mut Batch,
        pace: Pace,
        now: Time,
    ) -> Turn {
        let mut progressed = false;
        let turn = self.poll_turn(pending, backlog, batch, pace, now, &mut progressed);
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
        backlog: &Backlog,
        batch: &mut Batch,
        pace: Pace,
        now: Time,
        progressed: &mut bool,
    ) -> Poll<io::Result<Turn>> {
        let cx = &mut Context::from_waker(&self.waker);
        if std::mem::take(&mut self.is_woken) && self.output.sink.poll_closed(cx).is_ready() {
            return Poll::Ready(Ok(Turn::Done));
        }
        ready!(self.output.poll_drain(cx, progressed))?;
        if let Some(push) = &mut self.stream.push {
            batch.reset();
            let (framing, id) = (self.output.framing, &self.stream.id);
            let is_due = self.keep_alive_at <= now.into();
            let flow = push.write(&mut Frames { batch, framing, id }, is_due);
            if batch.len() > 0 {
                self.stream.conditions.client_info.delivered_at = now.into();
                self.keep_alive_at = pace.next_heartbeat(now, push.heartbeat());
                self.output.send(cx, batch, false)?;
                ready!(self.output.poll_drain(cx, progressed))?;
            }
            return Poll::Ready(Ok(match flow {
                Flow::Idle => Turn::Idle,
                Flow::More => Turn::More,
                Flow::Over(ending) => Turn::Over(Box::new(ending)),
            }));
        }
        if !matches!(self.stage, Stage::Finishing) {
            let framing = self.output.framing;
            batch.reset();
            if let Some(unsaid) =
                (self.stream.legacy.as_mut()).and_then(|legacy| legacy.unsaid.take())
            {
                batch.push(framing.steering(unsaid).as_bytes());
            }
            let next =
                || (pending.pop()).or_else(|| catch_up(&mut self.debt, &self.stream, backlog));
            let frames = fill(batch, &self.stream, framing, next);
            if frames > 0 {
                self.deliveries = self.deliveries.saturating_add(frames as u32);
                self.stream.conditions.client_info.delivered_at = now.into();
            }
            match self.stage {
                Stage::Ending if pending.is_empty() => {
                    if let Some(Debt::LastFrame(frame)) = self.debt.as_deref() {
                        batch.push(frame.as_bytes());
                    }
                    self.stage = Stage::Finishing;
                }
                Stage::Open if batch.len() == 0 && self.keep_alive_at > now.into() => {
                    return Poll::Ready(Ok(self.rest(pending)));
                }
                Stage::Open if batch.len() == 0 => batch.push(framing.keep_alive()),
                _ => {}
            }
            self.keep_alive_at = pace.next_keep_alive(now);
            self.output
                .send(cx, batch, matches!(self.stage, Stage::Finishing))?;
            ready!(self.output.poll_drain(cx, progressed))?;
        }
        match self.stage {
            Stage::Finishing => self.output.sink.poll_finish(cx).map_ok(|()| Turn::Done),
            _ => Poll::Ready(Ok(self.rest(pending))),
        }
    }

    fn rest(&self, pending: &Pending) -> Turn {
        if pending.is_empty() && !self.is_behind() {
            Turn::Idle
        } else {
            Turn::Paused
        }
    }
}

/// The stream's next change from the backlog, if it is behind.
fn catch_up(
    debt: &mut Option<Box<Debt>>,
    stream: &Stream,
    backlog: &Backlog,
) -> Option<Arc<Change>> {
    let Debt::Backlog(behind) = debt.as_deref_mut()? else {
        return None;
    };
    match backlog.step(behind, |position| stream.key_at(position)) {
        Step::Change(change) => return Some(change),
        Step::Later => {}
        Step::CaughtUp => *debt = None,
    }
    None
}

/// Adds as many changes as one write may have, and returns how many.
fn fill(
    batch: &mut Batch,
    stream: &Stream,
    framing: Framing,
    mut next: impl FnMut() -> Option<Arc<Change>>,
) -> u64 {
    let id = stream.legacy.is_none().then_some(&stream.id);
    let mut frames = 0;
    while frames < MAX_FRAMES
        && batch.len() < MAX_BATCH_BYTES
        && let Some(change) = next()
    {
        framing.write(&change.notice, id, batch);
        frames += 1;
    }
    stream.audience().metrics.deliveries.inc_by(frames);
    frames
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stream_stays_small() {
        assert!(
            size_of::<super::Held>() <= 264,
            "{} bytes",
            size_of::<super::Held>()
        );
    }
}
