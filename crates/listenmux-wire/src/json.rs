//! Reading and editing JSON one level at a time, leaving the rest as it was written.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// The deepest nesting of arrays and objects that a request may have.
pub const MAX_DEPTH: usize = 512;

/// A JSON object whose values stay unparsed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(pub IndexMap<String, Box<RawValue>>);

impl Object {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    /// The same, with U+FFFD for bytes that are not UTF-8, as the SDK clients read them.
    pub fn parse_lossily(bytes: &[u8]) -> Option<Self> {
        serde_json::from_str(&String::from_utf8_lossy(bytes)).ok()
    }

    pub fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0.get(key).map(AsRef::as_ref)
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The member as a `T`, if it is there and has that type.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    pub fn string(&self, key: &str) -> Option<Cow<'_, str>> {
        string(self.raw(key)?)
    }

    /// The member as an object, or an empty one.
    pub fn object(&self, key: &str) -> Self {
        self.get(key).unwrap_or_default()
    }

    pub fn set(&mut self, key: &str, value: impl Serialize) {
        self.0.insert(key.to_owned(), to_raw(&value));
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Box<RawValue>> {
        self.0.shift_remove(key)
    }

    /// Edits a member as an object, creating it if need be.
    pub fn edit<R>(&mut self, key: &str, change: impl FnOnce(&mut Self) -> R) -> R {
        let mut member = self.object(key);
        let outcome = change(&mut member);
        self.set(key, member);
        outcome
    }

    /// About how many bytes it has as text.
    pub fn weight(&self) -> usize {
        self.0
            .iter()
            .map(|(key, value)| key.len() + value.get().len())
            .sum()
    }

    pub fn to_line(&self) -> String {
        to_line(self)
    }
}

fn to_raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

/// Serialises onto one line, as SSE and stdio need.
pub fn to_line(value: &impl Serialize) -> String {
    let text = String::from(Box::<str>::from(to_raw(value)));
    if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_none() {
        return text;
    }
    // A JSON string cannot hold a bare line break, so these are only white space.
    text.replace(['\n', '\r'], " ")
}

/// About the most memory that some JSON takes while it is taken apart and edited.
///
/// Each level that is opened copies the text, and each member or item is an allocation of its own.
pub fn parsed_size(json: &[u8]) -> usize {
    const COPIES: usize = 4;
    const BYTES_PER_MEMBER: usize = 64;
    let members = memchr::memchr_iter(b',', json).count();
    json.len() * COPIES + members * BYTES_PER_MEMBER
}

/// Some servers start a text with a byte order mark, which a reader may ignore (RFC 8259, 8.1).
pub fn without_byte_order_mark(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}

/// The value's text, if it is a JSON string.
pub fn string(raw: &RawValue) -> Option<Cow<'_, str>> {
    unquote(raw.get())
}

pub(crate) fn unquote(json: &str) -> Option<Cow<'_, str>> {
    let quoted = json.strip_prefix('"')?.strip_suffix('"')?;
    if quoted.contains('\\') {
        serde_json::from_str::<String>(json).ok().map(Cow::Owned)
    } else {
        Some(quoted.into())
    }
}

pub(crate) fn is_object(raw: &RawValue) -> bool {
    raw.get().starts_with('{')
}

/// Tells a member that is `null` from one that is absent.
pub(crate) fn present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// Whether it is deeper than [`MAX_DEPTH`]. `serde_json` puts no limit on the depth of a value that it skips.
pub fn nests_too_deep(json: &[u8]) -> bool {
    let mut openings = memchr::memchr2_iter(b'{', b'[', json);
    if json.len() <= MAX_DEPTH || openings.nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    for &byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            return true;
        }
    }
    false
}
