use std::fmt;

use serde_json::value::RawValue;

/// A JSON-RPC request id, kept as the exact text that the client sent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id(Box<str>);

impl Id {
    /// An id is repeated in every frame of its stream, so its size is limited.
    pub const MAX_BYTES: usize = 1024;

    /// Accepts a string or a number of at most [`Id::MAX_BYTES`].
    pub fn new(raw: &RawValue) -> Option<Self> {
        let text = raw.get();
        let is_scalar = matches!(text.as_bytes().first(), Some(b'"' | b'-' | b'0'..=b'9'));
        (is_scalar && text.len() <= Self::MAX_BYTES).then(|| Self(text.into()))
    }

    /// The id as JSON text.
    pub fn as_json(&self) -> &str {
        &self.0
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self(number.to_string().into())
    }
}

impl serde::Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0)
            .map_err(serde::ser::Error::custom)?
            .serialize(serializer)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
