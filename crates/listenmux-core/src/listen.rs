//! What a listen says, whatever carries it: HTTP, a child's pipe, a legacy session, or many of those merged.

use listenmux_wire::{Filter, Notice};

use crate::Time;

/// Names one replica or one member. It stays the same from one listen to the next.
pub type PartId = u64;

/// The ack of a listen. A key that was asked for and is in neither set is not honoured.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Honoured {
    /// The keys whose changes the listen will report.
    pub keys: Filter,
    /// The keys that there was no time for. Another listen should ask for them.
    pub deferred: Filter,
    /// `None` for a listen with a path of its own, whose bytes are all that shows it to be alive.
    pub continuity: Option<Continuity>,
}

/// How far a listen is known to have lost nothing. That decides whether a hand-over from it is a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Continuity {
    /// Every change that was announced before this has arrived, or is sure to.
    pub heard_until: Time,
    /// If `heard_until` has not moved on by then, it is not expected to.
    pub next_sign_by: Time,
    /// Names a channel that outlasts the listen. What is said here holds only if the next listen reads it too, since
    /// that one then learns if the channel was dead.
    pub shared_channel: Option<u64>,
}

impl Continuity {
    /// For a listen that cannot fail unnoticed: one within the process, or on a child's pipe.
    pub const LOSSLESS: Self = Self {
        heard_until: Time::MAX,
        next_sign_by: Time::ZERO,
        shared_channel: None,
    };

    /// For one of several listens that read the same channel.
    pub fn on_channel(channel: u64) -> Self {
        Self {
            shared_channel: Some(channel),
            ..Self::LOSSLESS
        }
    }

    /// Up to when a change is taken to have arrived. If no sign comes when it should, this trails `now` by that wait.
    pub(crate) fn trusted_until(self, now: Time) -> Time {
        let wait = self.next_sign_by.saturating_sub(self.heard_until);
        self.heard_until.clamp(now.saturating_sub(wait), now)
    }

    /// What holds for two listens together.
    pub(crate) fn and(self, other: Self) -> Self {
        let awaited = [self, other].into_iter();
        let awaited = awaited.filter(|part| part.heard_until < Time::MAX);
        let channels = self.shared_channel.into_iter().chain(other.shared_channel);
        Self {
            heard_until: self.heard_until.min(other.heard_until),
            next_sign_by: awaited
                .map(|part| part.next_sign_by)
                .min()
                .unwrap_or_default(),
            shared_channel: channels.reduce(u64::wrapping_add),
        }
    }
}

impl From<Filter> for Honoured {
    fn from(keys: Filter) -> Self {
        Self {
            keys,
            ..Self::default()
        }
    }
}

impl Honoured {
    /// The ack of a listen that is [`Continuity::LOSSLESS`].
    pub fn lossless(keys: Filter) -> Self {
        Self {
            continuity: Some(Continuity::LOSSLESS),
            ..keys.into()
        }
    }
}

/// Something that an acknowledged listen reports.
#[derive(Debug)]
pub enum Event {
    /// A notification.
    Changed(Notice),
    /// A keep-alive comment.
    KeepAlive,
    /// Bytes arrived, and may have stopped in the middle of an event.
    Activity { is_mid_event: bool },
    /// Takes the place of [`Honoured::continuity`].
    Continuity(Continuity),
    /// Changes to these keys may have been missed. The listen still reports them, so clients can be told at once.
    Gap(Filter, Cause),
    /// One part is not heard from now on. Its keys are owed a notification, which must wait until it is.
    Absent(Absence),
    /// An absent part is heard again, or is no longer a part.
    Back(PartId),
    /// These keys of the ack are no longer honoured.
    Narrowed(Filter),
    /// A new listen must take over: the same request would now be refused, or would go elsewhere.
    Outdated,
    /// The last event.
    Ended(End),
}

/// A part that a listen has to do without.
#[derive(Debug)]
pub struct Absence {
    pub part: PartId,
    pub keys: Filter,
    /// Set if clients are deaf meanwhile. They are not if other replicas are heard, or if the part never notifies.
    pub gap: Option<Cause>,
}

/// How a listen ended.
#[derive(Debug)]
pub struct End {
    pub cause: Cause,
    /// The same in words, for people.
    pub detail: String,
}

impl End {
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self {
            cause,
            detail: detail.into(),
        }
    }
}

/// Whose fault a failure is. Only [`Blame::Endpoint`] says anything about what other requests can expect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Endpoint,
    Credential,
    Request,
}

/// Why a listen was not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No answer, or a broken one.
    Unreachable,
    /// The upstream is busy or broken: 429, 5xx or -32603.
    Busy,
    /// The upstream will take no listen, whatever its filter.
    Unwilling,
    /// 401.
    Unauthorized,
    /// 403, which may be about the credential or about one key.
    Forbidden,
    /// Any other error, which may be about the filter's content.
    Rejected,
}

/// Why changes may have been missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The upstream sent the closing result.
    Ended,
    Broken,
    /// The stream was compressed, oversized or not valid.
    Malformed,
    /// Two of the usual keep-alives did not come.
    Silent,
    /// A renewal could not connect.
    Unreachable,
    /// The old listen of a hand-over was not heard from after the new one's ack, or stayed busy.
    HandOver,
    Reconfigured,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::Ended,
        Self::Broken,
        Self::Malformed,
        Self::Silent,
        Self::Unreachable,
        Self::HandOver,
        Self::Reconfigured,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ended => "ended",
            Self::Broken => "broken",
            Self::Malformed => "malformed",
            Self::Silent => "silent",
            Self::Unreachable => "unreachable",
            Self::HandOver => "hand_over",
            Self::Reconfigured => "reconfigured",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listen_is_trusted_up_to_its_last_sign_and_never_for_less_than_one_wait_ago() {
        let at = Time::from_secs;
        let continuity = Continuity {
            heard_until: at(100),
            next_sign_by: at(131),
            shared_channel: None,
        };
        let trusted = [110, 131, 200].map(|now| continuity.trusted_until(at(now)));
        assert_eq!(trusted, [100, 100, 169].map(at));
        assert_eq!(Continuity::LOSSLESS.trusted_until(at(7)), at(7));
    }
}
