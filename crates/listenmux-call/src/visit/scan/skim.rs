//! Telling whether a large result is a tool's error, without following its structure.
//!
//! Most results never say `"isError":true`, and a search for that key is many times quicker than reading tokens. A key
//! that is found may belong to a nested value, and what came before it is gone. But what follows tells as well: the
//! result's own key is followed by two closing brackets that nothing after it has opened, the result's and the reply's.
//! So tokens are read from the first such key to the end, which is usually near.
//!
//! This relies on JSON-RPC: beside its result, a reply has no member that is an object.

use super::keys::{FLAG, Key, MAX_SPELLING_BYTES, end_of_flag};
use super::tokens::{Token, Tokens};
use crate::visit::visitor::Outcome;

/// The longest key with its quotes, and the byte before it.
const SEAM_BYTES: usize = MAX_SPELLING_BYTES + 3;

/// The rest of a reply, from a place within its result or its error.
pub(super) struct Skim {
    /// What the start of the reply has said.
    outcome: Outcome,
    /// The last bytes that were searched, since a key may lie across two pieces.
    seam: Vec<u8>,
    /// Set once a key has been found.
    ending: Option<Ending>,
    ends_in_brace: bool,
}

impl Skim {
    pub(super) fn new(outcome: Outcome) -> Self {
        Self {
            outcome,
            seam: Vec::with_capacity(2 * SEAM_BYTES),
            ending: None,
            ends_in_brace: false,
        }
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        if let Some(last) = bytes.trim_ascii_end().last() {
            self.ends_in_brace = *last == b'}';
        }
        if let Some(ending) = &mut self.ending {
            ending.feed(bytes);
        } else if self.outcome == Outcome::Ok
            && let Some(rest) = self.after_flag(bytes)
        {
            self.ending.insert(Ending::after_flag()).feed(rest);
        }
    }

    /// The outcome, given that the message ends here. `None` if it is plainly cut short.
    pub(super) fn finish(&self) -> Option<Outcome> {
        let outcome = match self.ending.as_ref().is_some_and(Ending::flags_result) {
            true => Outcome::ToolError,
            false => self.outcome,
        };
        self.ends_in_brace.then_some(outcome)
    }

    fn after_flag<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let searched = self.seam.len();
        self.seam.extend(bytes.get(..SEAM_BYTES).unwrap_or(bytes));
        let across = end_of_flag(&self.seam).and_then(|end| end.checked_sub(searched));
        match bytes.last_chunk::<SEAM_BYTES>() {
            Some(last) => last.as_slice().clone_into(&mut self.seam),
            None => drop(
                self.seam
                    .drain(..self.seam.len().saturating_sub(SEAM_BYTES)),
            ),
        }
        bytes.get(across.or_else(|| end_of_flag(bytes))?..)
    }
}

/// The tokens after a place whose depth is known only at the end.
struct Ending {
    tokens: Tokens,
    /// How many brackets have been opened since that place, and not yet closed.
    open: usize,
    is_at_flag: bool,
    /// Bit `n` is set if a true flag has been followed by `n` brackets that close what was open before it.
    flags: u8,
}

impl Ending {
    fn after_flag() -> Self {
        Self {
            tokens: Tokens::after(FLAG),
            open: 0,
            is_at_flag: false,
            flags: 0,
        }
    }

    fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(token) = self.tokens.next(&mut bytes) {
            match token {
                Token::Open => self.open += 1,
                Token::Close if self.open > 0 => self.open -= 1,
                Token::Close => self.flags <<= 1,
                Token::True if self.is_at_flag && self.open == 0 => self.flags |= 1,
                _ => {}
            }
            self.is_at_flag = matches!(token, Token::Key(Key::IsError));
        }
    }

    fn flags_result(&self) -> bool {
        self.flags & (1 << 2) != 0
    }
}
