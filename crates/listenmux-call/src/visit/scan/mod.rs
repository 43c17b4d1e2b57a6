//! Reading a reply's outcome from bytes as they pass.
//!
//! A JSON parser would keep each string whole, and an answer may be one string of many megabytes. This keeps only the
//! path to where it is, and skims the bulk of a large reply. It does not validate: the client will.

mod keys;
mod message;
mod skim;
#[cfg(test)]
mod tests;
mod tokens;

use std::mem::{replace, take};
use std::sync::LazyLock;

use memchr::memchr2;
use memchr::memmem::Finder;

use self::keys::{escaped_letters, is_plainly_false};
use self::message::Message;
use super::visitor::Outcome;

const DATA_FIELD: &[u8] = b"data:";

/// Whether a whole answer has a result and speaks of no error anywhere. Most do, and this is quicker than a scan.
pub(super) fn is_plain_success(answer: &[u8]) -> bool {
    const END_OF_ERROR: &str = "rror\"";
    static FINDERS: LazyLock<[Finder; 2]> =
        LazyLock::new(|| ["\"result\":{", END_OF_ERROR].map(Finder::new));
    let [result, error] = &*FINDERS;
    let is_denied = |at| (answer.get(at + END_OF_ERROR.len()..)).is_some_and(is_plainly_false);
    answer.ends_with(b"}")
        && result.find(answer).is_some()
        && error.find_iter(answer).all(is_denied)
        && escaped_letters(answer).next().is_none()
}

#[derive(Clone, Copy)]
enum Line {
    /// This much of [`DATA_FIELD`] has been seen.
    Starting(usize),
    Data,
    Other,
}

pub(super) struct Scanner {
    /// `None` unless the answer is an event stream.
    line: Option<Line>,
    is_after_carriage_return: bool,
    message: Message,
}

impl Scanner {
    pub(super) fn new(is_event_stream: bool) -> Self {
        Self {
            line: is_event_stream.then_some(Line::Starting(0)),
            is_after_carriage_return: false,
            message: Message::default(),
        }
    }

    pub(super) fn reads_events(&self) -> bool {
        self.line.is_some()
    }

    /// Returns the outcome once the whole reply has passed. Nothing more is to be fed then.
    ///
    /// A skimmed reply is known to have passed only at the end of its event, or else at [`Scanner::finish`].
    pub(super) fn feed(&mut self, mut bytes: &[u8], may_skim: bool) -> Option<Outcome> {
        let mut reply = None;
        while reply.is_none()
            && let Some((&first, after_first)) = bytes.split_first()
        {
            let Some(line) = self.line else {
                return self.message.feed(bytes, may_skim);
            };
            let follows_return = replace(&mut self.is_after_carriage_return, first == b'\r');
            let (next, rest) = match line {
                _ if first == b'\n' && follows_return => (line, after_first),
                _ if matches!(first, b'\n' | b'\r') => {
                    if matches!(line, Line::Starting(0)) {
                        reply = take(&mut self.message).finish();
                    }
                    (Line::Starting(0), after_first)
                }
                Line::Starting(seen) if DATA_FIELD.get(seen) != Some(&first) => {
                    (Line::Other, after_first)
                }
                Line::Starting(seen) if seen + 1 < DATA_FIELD.len() => {
                    (Line::Starting(seen + 1), after_first)
                }
                Line::Starting(_) => (Line::Data, after_first),
                Line::Data | Line::Other => {
                    let (text, rest) =
                        bytes.split_at(memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len()));
                    if matches!(line, Line::Data) {
                        reply = self.message.feed(text, may_skim);
                    }
                    (line, rest)
                }
            };
            (self.line, bytes) = (Some(next), rest);
        }
        reply
    }

    /// The answer has ended, and was not broken off. An event that has not ended counts for nothing, as for its client.
    pub(super) fn finish(&mut self) -> Option<Outcome> {
        (take(&mut self.message).finish()).filter(|_| !self.reads_events())
    }
}
