//! The few tokens of JSON that an outcome depends on. They are read from any pieces, and no string is kept whole.

use memchr::{memchr, memchr2};

use super::keys::{Key, MAX_SPELLING_BYTES};

#[derive(Clone, Copy)]
pub(super) enum Token {
    /// With its colon.
    Key(Key),
    Comma,
    /// Of an object or an array.
    Open,
    Close,
    True,
}

/// The string that is being read, or else the last one.
struct Text {
    start: [u8; MAX_SPELLING_BYTES],
    length: usize,
}

impl Default for Text {
    fn default() -> Self {
        Self {
            start: [0; MAX_SPELLING_BYTES],
            length: 0,
        }
    }
}

impl Text {
    fn push(&mut self, more: &[u8]) {
        let end = self.length.saturating_add(more.len());
        if let Some(room) = self.start.get_mut(self.length..end) {
            room.copy_from_slice(more);
        }
        self.length = end;
    }

    fn as_key(&self) -> Key {
        self.start.get(..self.length).map_or(Key::Other, Key::of)
    }
}

#[derive(Default)]
pub(super) struct Tokens {
    is_in_string: bool,
    is_escaped: bool,
    string: Text,
}

impl Tokens {
    /// For bytes that follow the closing quote of this string.
    pub(super) fn after(string: &[u8]) -> Self {
        let mut tokens = Self::default();
        tokens.string.push(string);
        tokens
    }

    /// Whether the place is within a string that is too long for any key that matters.
    pub(super) fn is_in_long_string(&self) -> bool {
        self.is_in_string && self.string.length > MAX_SPELLING_BYTES
    }

    /// Takes the next token off `bytes`. `None` once they are used up.
    #[inline(always)]
    pub(super) fn next(&mut self, bytes: &mut &[u8]) -> Option<Token> {
        while let Some((&byte, rest)) = bytes.split_first() {
            if self.is_in_string {
                *bytes = self.read_string(bytes);
                continue;
            }
            *bytes = rest;
            match byte {
                b'"' => (self.is_in_string, self.string.length) = (true, 0),
                b':' => return Some(Token::Key(self.string.as_key())),
                b',' => return Some(Token::Comma),
                b'{' | b'[' => return Some(Token::Open),
                b'}' | b']' => return Some(Token::Close),
                b't' => return Some(Token::True),
                _ => {}
            }
        }
        None
    }

    /// Reads up to the next quote or escape, and returns what is left.
    fn read_string<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let bytes = match self.is_in_long_string() && !self.is_escaped {
            true => skip_text(bytes),
            false => bytes,
        };
        let was_escaped = std::mem::take(&mut self.is_escaped);
        let special = if was_escaped {
            Some(0)
        } else {
            memchr2(b'"', b'\\', bytes)
        };
        let (read, rest) = bytes.split_at(special.map_or(bytes.len(), |at| at + 1));
        match read.split_last().filter(|_| !was_escaped) {
            Some((b'"', text)) => {
                self.string.push(text);
                self.is_in_string = false;
            }
            last => {
                self.string.push(read);
                self.is_escaped = matches!(last, Some((b'\\', _)));
            }
        }
        rest
    }
}

/// Skips the part of a string in which it certainly does not end, without a stop at each escape.
///
/// Neither `bytes` nor what is returned starts in the middle of an escape.
fn skip_text(bytes: &[u8]) -> &[u8] {
    const BLOCK: usize = 64;
    // A quote that has just one backslash before it is text. Without branches, so that this becomes vector code.
    let may_end = |window: &[u8; BLOCK + 2]| {
        let suspect = |three: &[u8]| matches!(three, [a, b, c] if (*c == b'"') & ((*b != b'\\') | (*a == b'\\')));
        window
            .windows(3)
            .fold(false, |any, three| any | suspect(three))
    };
    let mut skipped = memchr(b'"', bytes).unwrap_or(bytes.len());
    while let Some(start) = skipped.checked_sub(2)
        && let Some(window) = bytes.get(start..).and_then(<[u8]>::first_chunk)
        && !may_end(window)
    {
        skipped += BLOCK;
    }
    let (text, _) = bytes.split_at(skipped);
    let backslashes = text.iter().rev().take_while(|byte| **byte == b'\\').count();
    bytes.split_at(skipped - backslashes % 2).1
}
