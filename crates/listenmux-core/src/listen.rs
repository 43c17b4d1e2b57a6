//! What a listen says, whatever carries it: HTTP, a child's pipe, a legacy session, or many of those merged.

use std::time::Duration;

use listenmux_wire::{Filter, Notice};

/// Names one replica or one member. It stays the same from one listen to the next.
pub type PartId = u64;

/// The ack of a listen. A key that was asked for and is in neither set is not honoured.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Honoured {
    /// The keys whose changes the listen will report.
    pub keys: Filter,
    /// The keys that there was no time for. Another listen should ask for them.
    pub deferred: Filter,
}

impl From<Filter> for Honoured {
    fn from(keys: Filter) -> Self {
        Self {
            keys,
            deferred: Filter::default(),
        }
    }
}

/// Something that an acknowledged listen reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A notification.
    Changed(Notice),
    /// A keep-alive comment.
    KeepAlive,
    /// Bytes arrived, and may have stopped in the middle of an event.
    Activity { is_mid_event: bool },
    /// Changes to these keys may have been missed. The listen still reports them, so clients can be told at once.
    Gap(Filter, Cause),
    /// One part is not heard from now on. Its keys are owed a notification, which must wait until it is.
    Absent(Absence),
    /// An absent part is heard again, or is no longer a part.
    Back(PartId),
    /// These keys of the ack are no longer honoured.
    Narrowed(Filter),
    /// The same request would now be refused, so a new listen must find out what is wrong with it.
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
    /// How long the server asked its client to stay away.
    pub retry_after: Option<Duration>,
}

impl End {
    /// An end without a retry hint.
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self {
            cause,
            detail: detail.into(),
            retry_after: None,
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
    /// The old listen of a hand-over was still busy when it was dropped.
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
