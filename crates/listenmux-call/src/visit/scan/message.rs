//! The outcome of one message.

use super::keys::Key;
use super::skim::Skim;
use super::tokens::{Token, Tokens};
use crate::visit::visitor::Outcome;

/// So much of a message is always read as tokens. Whether the rest can be skimmed is asked again after each such step.
pub(super) const STEP_BYTES: usize = 8 << 10;

/// The place within one message.
#[derive(Default)]
pub(super) struct Message {
    tokens: Tokens,
    depth: usize,
    /// The key whose value is being read, at each of the first two levels.
    path: [Key; 2],
    outcome: Option<Outcome>,
    bytes_read: usize,
    /// Once it is set, it gets all further bytes.
    skim: Option<Box<Skim>>,
}

impl Message {
    /// Returns the outcome at a reply's last brace, unless that was skimmed.
    pub(super) fn feed(&mut self, mut bytes: &[u8], may_skim: bool) -> Option<Outcome> {
        while !bytes.is_empty() {
            if may_skim && self.skim.is_none() && self.is_in_bulk() {
                self.skim = self.outcome.map(Skim::new).map(Box::new);
            }
            if let Some(skim) = &mut self.skim {
                skim.feed(bytes);
                break;
            }
            let (step, rest) = bytes.split_at(bytes.len().min(STEP_BYTES));
            if let Some(outcome) = self.read(step) {
                return Some(outcome);
            }
            bytes = rest;
        }
        None
    }

    /// The message has ended. Returns its outcome if it was skimmed.
    pub(super) fn finish(self) -> Option<Outcome> {
        self.skim?.finish()
    }

    /// Whether the place is far into a result or an error, and certainly not in the middle of the result's flag.
    fn is_in_bulk(&self) -> bool {
        let is_in_value = self.depth > 2 || (self.depth == 2 && self.tokens.is_in_long_string());
        self.bytes_read >= STEP_BYTES
            && is_in_value
            && matches!(self.path, [Key::Result | Key::Error, _])
    }

    fn read(&mut self, mut bytes: &[u8]) -> Option<Outcome> {
        self.bytes_read = self.bytes_read.saturating_add(bytes.len());
        while let Some(token) = self.tokens.next(&mut bytes) {
            match token {
                Token::Key(key) => self.set_key(key),
                Token::Comma => self.set_key(Key::Other),
                Token::Open => self.descend(),
                Token::Close => {
                    self.depth = self.depth.saturating_sub(1);
                    if self.depth == 0 && self.outcome.is_some() {
                        return self.outcome;
                    }
                }
                Token::True if self.is_at(&[Key::Result, Key::IsError]) => {
                    self.outcome = Some(Outcome::ToolError);
                }
                Token::True => {}
            }
        }
        None
    }

    fn is_at(&self, path: &[Key]) -> bool {
        self.path.get(..self.depth) == Some(path)
    }

    fn set_key(&mut self, key: Key) {
        if let Some(place) = self.path.get_mut(self.depth.wrapping_sub(1)) {
            *place = key;
        }
    }

    fn descend(&mut self) {
        if self.is_at(&[Key::Result]) {
            self.outcome.get_or_insert(Outcome::Ok);
        } else if self.is_at(&[Key::Error]) {
            self.outcome = Some(Outcome::RpcError);
        }
        self.depth += 1;
        self.set_key(Key::Other);
    }
}
