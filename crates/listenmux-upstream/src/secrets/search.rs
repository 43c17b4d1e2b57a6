//! Finding a secret in an answer's bytes: whole, escaped, or as a large piece of its start or its end.

use std::ops::Range;

use memchr::memmem;

/// How much of a secret's start or end is searched for. No shorter piece is hidden.
const ANCHOR_BYTES: usize = 8;
const LONG_PIECE: usize = 12;
/// As in JSON within JSON within JSON.
const MAX_BACKSLASHES: usize = 8;
/// The length of `\u002b`.
const ESCAPE_BYTES: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct Secret<'a> {
    pub(super) bytes: &'a [u8],
    /// False where its parts are ordinary words, as in `postgres:postgres`.
    pub(super) has_secret_pieces: bool,
}

impl Secret<'_> {
    /// A short piece without a digit is likely to be a word, such as `password`.
    fn is_given_away_by(&self, piece: Option<&[u8]>) -> bool {
        let piece = piece.unwrap_or_default();
        let is_half = piece.len() >= ANCHOR_BYTES.max(self.bytes.len() / 2);
        let is_telling =
            piece.len() >= LONG_PIECE || (is_half && piece.iter().any(u8::is_ascii_digit));
        self.has_secret_pieces && piece.is_ascii() && is_telling
    }
}

/// What a search has found in some bytes.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) hidden: Vec<Range<usize>>,
    /// From here on, the bytes may be part of a secret whose rest has yet to come.
    pub(super) undecided_from: usize,
}

/// No encoder escapes these.
fn is_plain(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}

fn from_hex(digits: &[u8]) -> Option<u8> {
    u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

fn is_hex_of(digits: Option<&[u8]>, byte: u8) -> bool {
    digits.and_then(from_hex) == Some(byte)
}

/// How many bytes at the start of `text` stand for `byte`, in JSON or in a URL.
fn spelling_of(byte: u8, text: &[u8]) -> Option<usize> {
    let backslashes = text
        .iter()
        .take(MAX_BACKSLASHES)
        .take_while(|next| **next == b'\\')
        .count();
    match text.get(backslashes..)? {
        _ if byte == b'\\' && backslashes > 0 => Some(backslashes),
        [b'u', rest @ ..] if backslashes > 0 && is_hex_of(rest.get(..4), byte) => {
            Some(backslashes + 5)
        }
        [b'%', rest @ ..] if is_hex_of(rest.get(..2), byte) => Some(backslashes + 3),
        // A bare quote ends a JSON string, and `\n` is no `n`.
        [b'"', ..] if backslashes == 0 => None,
        [next, ..] if *next == byte && (backslashes == 0 || !is_plain(next)) => {
            Some(backslashes + 1)
        }
        _ => None,
    }
}

/// How much of the secret the text starts with, and how many of the text's bytes that is.
fn common_start(secret: &[u8], text: &[u8]) -> (usize, usize) {
    let mut length = 0;
    for (matched, byte) in secret.iter().enumerate() {
        match text.get(length..).and_then(|rest| spelling_of(*byte, rest)) {
            Some(spelling) => length += spelling,
            None => return (matched, length),
        }
    }
    (secret.len(), length)
}

impl Findings {
    /// `is_whole` says that no more bytes will follow.
    pub(super) fn of<'a>(
        secrets: impl Iterator<Item = Secret<'a>>,
        text: &[u8],
        is_whole: bool,
    ) -> Self {
        let mut findings = Self {
            hidden: Vec::new(),
            undecided_from: text.len(),
        };
        for secret in secrets {
            findings.find_starts(secret, text, is_whole);
            findings.find_ends(secret, text);
            let secret = secret.bytes;
            if !is_whole {
                let is_in_word = |byte: &&u8| !matches!(byte, b'"' | b' ' | b'\n' | b'\r');
                let last_word = text
                    .iter()
                    .rev()
                    .take(secret.len() + ESCAPE_BYTES)
                    .take_while(is_in_word);
                findings.undecided_from =
                    findings.undecided_from.min(text.len() - last_word.count());
            }
        }
        findings
    }

    fn find_starts(&mut self, secret: Secret<'_>, text: &[u8], is_whole: bool) {
        let head = secret.bytes.get(..ANCHOR_BYTES).unwrap_or(secret.bytes);
        let plain = head.iter().take_while(|byte| is_plain(byte)).count();
        let anchor = memmem::Finder::new(head.get(..plain.max(1)).unwrap_or(head));
        let mut from = 0;
        while let Some(found) = text.get(from..).and_then(|rest| anchor.find(rest)) {
            from += found + self.look_at(secret, text, from + found, is_whole).max(1);
        }
        // An escape may stand for any byte of the anchor.
        for escape in memmem::find_iter(text, br"\u00") {
            let digits = text.get(escape + 4..escape + ESCAPE_BYTES);
            let escaped = digits.and_then(from_hex);
            let places = head
                .iter()
                .enumerate()
                .filter(|(_, byte)| digits.is_none() || escaped == Some(**byte));
            for start in places.filter_map(|(place, _)| escape.checked_sub(place)) {
                self.look_at(secret, text, start, is_whole);
            }
        }
    }

    /// Hides a secret or a piece that begins at `start`. Returns how many bytes need no further look.
    fn look_at(&mut self, secret: Secret<'_>, text: &[u8], start: usize, is_whole: bool) -> usize {
        let (matched, length) = common_start(secret.bytes, text.get(start..).unwrap_or_default());
        let rest = text.get(start + length..).unwrap_or_default();
        let is_in_escape = rest.len() < MAX_BACKSLASHES + ESCAPE_BYTES
            && !rest.contains(&b'\n')
            && matches!(rest, [b'\\' | b'%', ..]);
        if matched < secret.bytes.len() && !is_whole && (rest.is_empty() || is_in_escape) {
            self.undecided_from = self.undecided_from.min(start.saturating_sub(ESCAPE_BYTES));
            return length;
        }
        // Other tokens begin alike, so a piece counts only where its word ends.
        let ends_word = !rest.first().is_some_and(u8::is_ascii_alphanumeric);
        if matched == secret.bytes.len()
            || (ends_word && secret.is_given_away_by(secret.bytes.get(..matched)))
        {
            self.hide(start..start + length, text);
            return length;
        }
        0
    }

    fn find_ends(&mut self, secret: Secret<'_>, text: &[u8]) {
        let Some(anchor) = secret.bytes.last_chunk::<ANCHOR_BYTES>() else {
            return;
        };
        for found in memmem::find_iter(text, anchor) {
            let end = found + ANCHOR_BYTES;
            let before = text.get(..end).unwrap_or_default().iter().rev();
            let pairs = before.zip(secret.bytes.iter().rev());
            let matched = pairs
                .take_while(|(a, b)| a == b && !matches!(a, b'"' | b'\\'))
                .count();
            if secret.is_given_away_by(text.get(end - matched..end)) {
                self.hide(end - matched..end, text);
            }
        }
    }

    /// Leaves an escape whole, if the range begins within one.
    fn hide(&mut self, range: Range<usize>, text: &[u8]) {
        let before = text
            .get(range.start.saturating_sub(ESCAPE_BYTES - 1)..range.start)
            .unwrap_or_default();
        let escape = before
            .iter()
            .rposition(|byte| *byte == b'\\')
            .and_then(|at| before.get(at..));
        let kept = match escape {
            Some([_]) if text.get(range.start) == Some(&b'u') => ESCAPE_BYTES - 1,
            Some([_]) => 1,
            Some(begun @ [_, b'u', ..]) => ESCAPE_BYTES - begun.len(),
            _ => 0,
        };
        self.hidden.push(range.start + kept..range.end);
    }

    /// The text keeps its length, and stays valid JSON.
    pub(super) fn mask(&self, text: &mut [u8]) {
        for range in &self.hidden {
            let secret = text.get_mut(range.clone()).unwrap_or_default();
            let may_be_number = secret
                .iter()
                .all(|byte| byte.is_ascii_digit() || *byte == b'.');
            match may_be_number {
                true => secret
                    .iter_mut()
                    .filter(|byte| **byte != b'.')
                    .for_each(|digit| *digit = b'9'),
                false => secret.fill(b'*'),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "nk7Qp2/Xv9+Lm4Tz8RbW3yHd";

    fn masked(secret: &str, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        Findings::of(
            [Secret {
                bytes: secret.as_bytes(),
                has_secret_pieces: true,
            }]
            .into_iter(),
            &bytes,
            true,
        )
        .mask(&mut bytes);
        serde_json::from_slice::<serde_json::Value>(&bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn a_secret_is_hidden_however_it_is_spelt() {
        for spelling in [
            SECRET,
            r"nk7Qp2\/Xv9\u002BLm4Tz8RbW3yHd",
            r"nk7Qp2\\/Xv9\\u002bLm4Tz8RbW3yHd",
            r"\u006ek\u0037Qp2/Xv9+Lm4Tz8RbW3yHd",
            r"nk\u0037Qp2/Xv9+Lm4Tz8RbW3yHd",
            "nk7Qp2%2FXv9%2BLm4Tz8RbW3yHd",
        ] {
            assert_eq!(
                masked(SECRET, &format!(r#""a {spelling}b""#)),
                format!(r#""a {}b""#, "*".repeat(spelling.len()))
            );
        }
    }

    #[test]
    fn of_a_secret_in_two_pieces_the_larger_is_always_hidden() {
        for cut in 1..SECRET.len() {
            let (first, second) = SECRET.split_at(cut);
            let text = masked(SECRET, &format!(r#"["{first}", "{second}"]"#));
            assert!(
                text.matches('*').count() >= first.len().max(second.len()),
                "{text}"
            );
        }
    }

    #[test]
    fn a_token_that_only_begins_alike_stays() {
        let other = r#""eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJib2IifQ.c2lnbmF0dXJl""#;
        assert_eq!(
            masked(
                "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhZGEifQ.b3RoZXJzaWdu",
                other
            ),
            other
        );
    }

    #[test]
    fn a_word_or_a_letter_of_a_secret_stays() {
        for secret in ["mysecretpassword", "!@#$%^&e", "пароль1"] {
            let text = r#"{"password": true, "n": 1}"#;
            assert_eq!(masked(secret, text), text);
            assert_eq!(
                masked(secret, &format!("{secret:?}")),
                format!("{:?}", "*".repeat(secret.len()))
            );
        }
    }

    #[test]
    fn escapes_and_numbers_stay_valid() {
        assert_eq!(
            masked(SECRET, &format!(r#""\{SECRET}""#)),
            format!(r#""\n{}""#, "*".repeat(23))
        );
        assert_eq!(
            masked("e9abcdefgh", r#""\u00e9abcdefgh""#),
            r#""\u00e9********""#
        );
        assert_eq!(masked("12345678", "[12345678]"), "[99999999]");
    }
}
