//! Makes one listen out of a listen on each of several parts: a server's replicas, or a group's members.
//!
//! The caller adds the parts, calls [`Merge::tick`] after each report and at [`Merge::next_deadline`], and carries out
//! the [`Action`]s in order. After an [`Action::Close`] it reports nothing more of that attempt.
//!
//! Invariant: once the merged listen is acknowledged, each part is heard, or an [`Event::Absent`] stands for it. No
//! part's trouble keeps another from being heard, and an attempt that fails again gives no event.

mod opening;
mod part;
mod recovery;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use listenmux_wire::Filter;

pub use self::part::Part;
use self::part::{Phase, Tracked};
use crate::Time;
use crate::listen::{Cause, Continuity, Event, Failure, Honoured, PartId};

/// How the parts make a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Each part serves every key. The ack needs one of them, and names what all that answered honour.
    Replicas,
    /// Each part has URIs of its own and a share in the lists. The ack needs none of them.
    Members,
}

/// What the caller must do. `R` is a part's refusal, which a merge only passes on.
#[derive(Debug)]
pub enum Action<R> {
    /// Listen on a part.
    Open(PartId, Filter),
    /// Drop the part's listen, or the attempt at one.
    Close(PartId),
    /// Acknowledge the merged listen.
    Ack(Honoured),
    /// Refuse the merged listen. Nothing follows.
    Refuse(Option<R>),
    /// Pass this on, as an event of the merged listen.
    Emit(Event),
    /// The part cannot be heard, by its own fault, so it should get no calls: their effects would go unannounced.
    Down(PartId),
    /// The part is heard, or this listen has nothing more to hear from it.
    Up(PartId),
    /// The time between the part's keep-alives, for the [`Part::rhythm`] of later listens.
    Rhythm(PartId, Option<Duration>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Parts that have not answered by the deadline are left behind.
    Opening {
        since: Time,
        deadline: Option<Time>,
    },
    Live,
    Over,
}

/// One merged listen.
#[derive(Debug)]
pub struct Merge<R> {
    kind: Kind,
    /// The keys asked for, and after the ack those honoured.
    keys: Filter,
    ack_timeout: Duration,
    stage: Stage,
    parts: BTreeMap<PartId, Tracked>,
    /// The most telling refusal so far, in case no replica acknowledges.
    refusal: Option<(Failure, R)>,
    /// The parts that are in the middle of an event.
    mid_event: BTreeSet<PartId>,
    /// Whether the parts' continuity may differ from what was last reported.
    has_new_continuity: bool,
    /// Nothing is due before this. It may be early, so that an event costs no look at the other parts.
    wake_at: Option<Time>,
    actions: VecDeque<Action<R>>,
    rng: fastrand::Rng,
}

impl<R> Merge<R> {
    /// Begins a listen for `keys`, which the caller will give up on after `ack_timeout`.
    pub fn new(now: Time, kind: Kind, keys: Filter, ack_timeout: Duration, seed: u64) -> Self {
        let deadline = (kind == Kind::Members).then(|| opening::deadline(now, now, ack_timeout));
        Self {
            kind,
            keys,
            ack_timeout,
            stage: Stage::Opening {
                since: now,
                deadline,
            },
            parts: BTreeMap::new(),
            refusal: None,
            mid_event: BTreeSet::new(),
            has_new_continuity: false,
            wake_at: None,
            actions: VecDeque::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Adds a part, unless it is one already. After the ack, clients are notified once it is heard.
    pub fn add(&mut self, now: Time, part: Part) {
        let id = part.id;
        if self.stage == Stage::Over || self.parts.contains_key(&id) {
            return;
        }
        let mut tracked = Tracked::new(part, self.rng.u64(..));
        if self.stage == Stage::Live || self.kind == Kind::Replicas {
            tracked.keep_only(&self.keys.keys().iter().collect());
        }
        if self.stage == Stage::Live && self.kind == Kind::Replicas {
            tracked.answer_by = Some(opening::deadline(now, now, self.ack_timeout));
            self.wake_by(tracked.answer_by);
        }
        self.parts.insert(id, tracked);
        self.open(now, id, false);
        if self.stage == Stage::Live {
            self.report_absent(id, Cause::Reconfigured);
        }
    }

    /// Removes a part for good.
    pub fn remove(&mut self, id: PartId) {
        let Some(part) = self.parts.remove(&id) else {
            return;
        };
        self.close(id);
        match part.phase {
            _ if self.stage != Stage::Live => {}
            Phase::Heard(_) => self.make_up_for(part.keys, Cause::Reconfigured),
            Phase::Done => {}
            _ => self.emit(Event::Back(id)),
        }
    }

    /// A part's acknowledged listen brought an event.
    pub fn heard(&mut self, now: Time, id: PartId, event: Event) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        let Phase::Heard(liveness) = &mut part.phase else {
            return;
        };
        self.has_new_continuity |= liveness.heard(now, &event, &mut part.rhythm);
        match event {
            Event::Continuity(_) => {}
            Event::KeepAlive => {
                let (rhythm, silent_at) = (part.rhythm, part.deadline());
                self.actions.push_back(Action::Rhythm(id, rhythm));
                self.wake_by(silent_at);
            }
            Event::Ended(end) => self.lost(now, id, end.cause),
            Event::Activity { is_mid_event } => {
                if is_mid_event {
                    self.mid_event.insert(id);
                } else {
                    self.mid_event.remove(&id);
                }
                self.report_activity();
            }
            event => {
                self.mid_event.remove(&id);
                self.emit(event);
                // A whole event from this part must not hide that another is in the middle of one.
                if !self.mid_event.is_empty() {
                    self.report_activity();
                }
            }
        }
    }

    /// Acts on every deadline that has passed, and answers the merged listen once that is possible.
    pub fn tick(&mut self, now: Time) {
        if self.wake_at.take_if(|at| *at <= now).is_some() {
            let ids: Vec<PartId> = self.parts.keys().copied().collect();
            for id in ids {
                self.act_if_due(now, id);
            }
        }
        self.answer_if_ready(now);
        if self.stage == Stage::Live && std::mem::take(&mut self.has_new_continuity) {
            self.emit(Event::Continuity(self.continuity()));
        }
    }

    /// When [`Merge::tick`] may next have work to do, if nothing else happens.
    pub fn next_deadline(&self) -> Option<Time> {
        match self.stage {
            Stage::Opening { deadline, .. } => deadline.into_iter().chain(self.wake_at).min(),
            Stage::Live => self.wake_at,
            Stage::Over => None,
        }
    }

    /// The next thing for the caller to do.
    pub fn next_action(&mut self) -> Option<Action<R>> {
        self.actions.pop_front()
    }

    /// The parts, in no particular order.
    pub fn parts(&self) -> impl Iterator<Item = PartId> {
        self.parts.keys().copied()
    }

    fn open(&mut self, now: Time, id: PartId, follows_probe: bool) {
        let Some(part) = self.parts.get_mut(&id) else {
            return;
        };
        let deadline = now + part.patience(self.ack_timeout);
        part.phase = Phase::Opening {
            deadline,
            follows_probe,
        };
        self.actions.push_back(Action::Open(id, part.keys.clone()));
        self.wake_by(Some(deadline));
    }

    fn close(&mut self, id: PartId) {
        self.actions.push_back(Action::Close(id));
        self.has_new_continuity = true;
        if self.mid_event.remove(&id) {
            self.report_activity();
        }
    }

    /// Before the ack nobody depends on the listen, so what the parts say then is dropped.
    fn emit(&mut self, event: Event) {
        if self.stage == Stage::Live {
            self.actions.push_back(Action::Emit(event));
        }
    }

    /// One part's bytes say nothing of another's path. A part that is not heard is made up for anyway.
    fn continuity(&self) -> Continuity {
        let of_parts = self.parts.values().filter_map(|part| match &part.phase {
            Phase::Heard(liveness) => Some(liveness.continuity(part.rhythm)),
            _ => None,
        });
        of_parts.fold(Continuity::LOSSLESS, Continuity::and)
    }

    fn report_activity(&mut self) {
        let is_mid_event = !self.mid_event.is_empty();
        self.emit(Event::Activity { is_mid_event });
    }

    fn wake_by(&mut self, deadline: Option<Time>) {
        self.wake_at = self.wake_at.into_iter().chain(deadline).min();
    }

    fn finish(&mut self, last: Action<R>) {
        self.actions.push_back(last);
        self.stage = Stage::Over;
        self.parts.clear();
    }
}
