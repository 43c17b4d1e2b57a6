//! The keys that decide an outcome, in every spelling that JSON allows.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use memchr::memrchr;

pub(super) const FLAG: &[u8] = b"isError";
/// The longest key, with each letter written like `\u0069`.
pub(super) const MAX_SPELLING_BYTES: usize = 6 * FLAG.len();

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Key {
    Result,
    Error,
    IsError,
    #[default]
    Other,
}

impl Key {
    /// `text` is what stands between the quotes.
    pub(super) fn of(text: &[u8]) -> Self {
        let is = |word| after_spelling(word, text).is_some_and(<[u8]>::is_empty);
        match text.first() {
            Some(b'r' | b'\\') if is(b"result") => Self::Result,
            Some(b'e' | b'\\') if is(b"error") => Self::Error,
            Some(b'i' | b'\\') if is(FLAG) => Self::IsError,
            _ => Self::Other,
        }
    }
}

/// The rest of a text that starts with the letters of `word`, escaped or not.
fn after_spelling<'a>(word: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    let digit = |digit: &u8| char::from(*digit).to_digit(16);
    word.iter().try_fold(text, |text, letter| match text {
        [first, rest @ ..] if first == letter => Some(rest),
        [b'\\', b'u', b'0', b'0', high, low, rest @ ..] => {
            (digit(high)? * 16 + digit(low)? == u32::from(*letter)).then_some(rest)
        }
        _ => None,
    })
}

/// The place after the first string that spells [`FLAG`], other than a key that is plainly false.
///
/// `bytes` may be any part of valid JSON. A string is found if the byte before it is among them too.
pub(super) fn end_of_flag(bytes: &[u8]) -> Option<usize> {
    static PLAIN: LazyLock<Finder> = LazyLock::new(|| Finder::new("isError\""));
    let around = |letter| end_of_flag_around(bytes, letter);
    let plain = PLAIN.find_iter(bytes).find_map(around);
    let before = bytes.get(..plain.unwrap_or(bytes.len()))?;
    escaped_letters(before).find_map(around).or(plain)
}

fn end_of_flag_around(bytes: &[u8], letter: usize) -> Option<usize> {
    let earliest = letter.saturating_sub(MAX_SPELLING_BYTES);
    let quote = earliest + memrchr(b'"', bytes.get(earliest..letter)?)?;
    // No letter follows a closing quote. So this one opens a string, unless it is itself text.
    let [before, _, text @ ..] = bytes.get(quote.checked_sub(1)?..)? else {
        return None;
    };
    let rest = after_spelling(FLAG, text)?.strip_prefix(b"\"")?;
    (*before != b'\\' && !is_plainly_false(rest)).then_some(bytes.len() - rest.len())
}

/// Whether what follows a key gives it the value `false`, in the way that encoders write it.
pub(super) fn is_plainly_false(after_key: &[u8]) -> bool {
    after_key.starts_with(b":false") || after_key.starts_with(b": false")
}

/// Every place where an ASCII letter may be written as an escape, which no encoder does by default.
pub(super) fn escaped_letters(bytes: &[u8]) -> impl Iterator<Item = usize> {
    const BLOCK: usize = 128;
    static ESCAPE: LazyLock<Finder> = LazyLock::new(|| Finder::new(r"\u"));
    // From `u004` to `u007`. Some texts are mostly other escapes, so this has no branches and becomes vector code.
    let is_letter = |four: &[u8]| matches!(four, [u, a, b, c] if (*u == b'u') & (*a == b'0') & (*b == b'0') & (*c & !3 == b'4'));
    let may_have_letter = move |start: &usize| {
        let block = bytes.get(*start..).and_then(<[u8]>::first_chunk);
        block.is_none_or(|block: &[u8; BLOCK + 3]| {
            (block.windows(4)).fold(false, |any, four| any | is_letter(four))
        })
    };
    let first = ESCAPE.find(bytes).unwrap_or(bytes.len());
    let blocks = (first..bytes.len()).step_by(BLOCK).filter(may_have_letter);
    let places = blocks.flat_map(|start| start..start + BLOCK);
    places.filter(move |at| bytes.get(*at..at + 4).is_some_and(is_letter))
}
