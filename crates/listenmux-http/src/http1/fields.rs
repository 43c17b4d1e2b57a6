//! What the heads of requests and of responses have in common: their header fields.

use std::sync::OnceLock;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use httparse::Header;

use super::Malformed;

/// Each with its text, which a standard name would otherwise look up every time.
static USUAL_NAMES: OnceLock<Vec<(String, HeaderName)>> = OnceLock::new();
static USUAL_VALUES: OnceLock<Vec<HeaderValue>> = OnceLock::new();

/// Names and values that nearly every head has. They are then read with no allocation, and no check of each byte.
/// Only the first call counts, and it changes nothing but the speed.
pub fn set_usual_fields(names: Vec<HeaderName>, values: Vec<HeaderValue>) {
    let names = Vec::from_iter(names.into_iter().map(|name| (name.to_string(), name)));
    let _ = (USUAL_NAMES.set(names), USUAL_VALUES.set(values));
}

pub(crate) fn name_of(field: &Header<'_>) -> Result<HeaderName, Malformed> {
    let usual = USUAL_NAMES.get().map_or(&[][..], Vec::as_slice);
    let is_same = |text: &str| {
        text.len() == field.name.len()
            && (text == field.name || text.eq_ignore_ascii_case(field.name))
    };
    match usual.iter().find(|(text, _)| is_same(text)) {
        Some((_, name)) => Ok(name.clone()),
        None => HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Malformed::Syntax),
    }
}

fn value_of(value: &[u8], head: &Bytes) -> Result<HeaderValue, Malformed> {
    let usual = USUAL_VALUES.get().map_or(&[][..], Vec::as_slice);
    match usual.iter().find(|usual| usual.as_bytes() == value) {
        Some(usual) => Ok(usual.clone()),
        None => {
            HeaderValue::from_maybe_shared(head.slice_ref(value)).map_err(|_| Malformed::Syntax)
        }
    }
}

/// `value` must lie within `head`, whose memory it goes on sharing.
pub(crate) fn append(
    headers: &mut HeaderMap,
    name: HeaderName,
    value: &[u8],
    head: &Bytes,
) -> Result<(), Malformed> {
    match headers.try_append(name, value_of(value, head)?) {
        Ok(_) => Ok(()),
        Err(_) => Err(Malformed::HeadTooLarge),
    }
}

pub(crate) fn version_of(minor: Option<u8>) -> Version {
    match minor {
        Some(0) => Version::HTTP_10,
        _ => Version::HTTP_11,
    }
}

/// The items of a list that commas separate.
pub(crate) fn items(value: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

/// Notes one `Content-Length`. Any other in the same head must agree with it.
pub(crate) fn note_length(length: &mut Option<u64>, digits: &[u8]) -> Result<(), Malformed> {
    let add_digit = |number: u64, digit: &u8| {
        let digit = char::from(*digit).to_digit(10)?;
        number.checked_mul(10)?.checked_add(digit.into())
    };
    let stated = digits.iter().try_fold(0, add_digit);
    let stated = (stated.filter(|_| !digits.is_empty())).ok_or(Malformed::Length)?;
    let is_possible = i64::try_from(stated).is_ok();
    if is_possible && *length.get_or_insert(stated) == stated {
        Ok(())
    } else {
        Err(Malformed::Length)
    }
}

/// The `Content-Length` of a head in any version of HTTP, if it has a valid one.
pub fn content_length(headers: &HeaderMap) -> Option<u64> {
    let mut length = None;
    note_length(&mut length, headers.get(CONTENT_LENGTH)?.as_bytes()).ok()?;
    length
}

/// What the `Connection` headers of one head say.
#[derive(Default)]
pub(crate) struct Persistence {
    says_close: bool,
    says_keep_alive: bool,
}

impl Persistence {
    /// Returns whether the value also names headers, which a proxy must then drop.
    pub(crate) fn note(&mut self, value: &[u8]) -> bool {
        let mut names_headers = false;
        for item in items(value) {
            if item.eq_ignore_ascii_case(b"close") {
                self.says_close = true;
            } else if item.eq_ignore_ascii_case(b"keep-alive") {
                self.says_keep_alive = true;
            } else {
                names_headers = true;
            }
        }
        names_headers
    }

    pub(crate) fn keeps_alive(&self, version: Version) -> bool {
        !self.says_close && (version == Version::HTTP_11 || self.says_keep_alive)
    }
}

/// `httparse` ends a line at a lone line feed, where a proxy in front may have seen part of a value.
pub(crate) fn check_line_ends(lines: &[u8]) -> Result<(), Malformed> {
    let mut has_bare_one = lines.starts_with(b"\n");
    // With no early exit, the compiler checks many bytes at once.
    for (before, byte) in lines.iter().zip(lines.get(1..).unwrap_or_default()) {
        has_bare_one |= (*byte == b'\n') & (*before != b'\r');
    }
    match has_bare_one {
        true => Err(Malformed::BareLineFeed),
        false => Ok(()),
    }
}
