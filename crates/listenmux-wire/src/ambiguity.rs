//! Bodies that two JSON parsers could read differently, so that a check on one reading would not bind the other.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::RpcError;
use crate::json::nests_too_deep;

/// Go matches members to fields in any letter case, so `Name` can stand in for `name`.
const DECISIVE: [&str; 13] = [
    "id",
    "method",
    "params",
    "name",
    "uri",
    "ref",
    "type",
    "notifications",
    "taskId",
    "taskIds",
    "requestState",
    "arguments",
    "inputResponses",
];

/// `serde_json` reads an object with this key as the JSON in its text, and no other parser does.
const READ_AS_ITS_VALUE: &str = "$serde_json::private::RawValue";

/// Whether two keys are not the same, but would be to a reader that ignores case.
pub fn differ_only_by_case(first: &str, second: &str) -> bool {
    // Through upper case and back, so that the long s and the Kelvin sign fold too.
    fn folded(key: &str) -> impl Iterator<Item = char> {
        key.chars()
            .flat_map(char::to_uppercase)
            .flat_map(char::to_lowercase)
    }
    first != second
        && match first.is_ascii() && second.is_ascii() {
            true => first.eq_ignore_ascii_case(second),
            false => folded(first).eq(folded(second)),
        }
}

/// Refuses a repeated key at any depth, and a key that differs only by case from one that decides access.
pub fn check(body: &[u8]) -> Result<(), RpcError> {
    check_as(body, true)
}

/// The same for a part of a message, in which no key decides access.
pub fn check_value(json: &[u8]) -> Result<(), RpcError> {
    check_as(json, false)
}

fn check_as(body: &[u8], is_envelope: bool) -> Result<(), RpcError> {
    if nests_too_deep(body) {
        return Err(RpcError::invalid_request("JSON nesting is too deep"));
    }
    let ambiguous = |why: &dyn fmt::Display| {
        RpcError::invalid_request(format!("the message is ambiguous: {why}"))
    };
    let text = str::from_utf8(body).map_err(|error| ambiguous(&error))?;
    let mut json = serde_json::Deserializer::from_str(text);
    // The depth is already bounded, more generously than `serde_json` would.
    json.disable_recursion_limit();
    let checked = Unambiguous { is_envelope }.deserialize(&mut json);
    checked.map_err(|error| ambiguous(&error))
}

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// The keys of one object. Most have so few that comparing them is cheaper than hashing them.
#[derive(Default)]
struct Keys<'a> {
    first: [Option<&'a str>; 8],
    others: Option<HashSet<Cow<'a, str>>>,
}

impl<'a> Keys<'a> {
    /// Returns whether the key is new.
    fn insert(&mut self, key: Cow<'a, str>) -> bool {
        if self.first.contains(&Some(&*key)) {
            return false;
        }
        let free = self.first.iter_mut().find(|place| place.is_none());
        match (key, free, &mut self.others) {
            (Cow::Borrowed(key), Some(free), None) => free.replace(key).is_none(),
            (key, _, others) => others.get_or_insert_default().insert(key),
        }
    }
}

/// The key that decides access which this one could be taken for.
fn decisive_lookalike(key: &str) -> Option<&'static str> {
    let is_ascii = key.is_ascii();
    let mut candidates =
        (DECISIVE.into_iter()).filter(|decisive| !is_ascii || decisive.len() == key.len());
    candidates.find(|decisive| differ_only_by_case(key, decisive))
}

#[derive(Clone, Copy)]
struct Unambiguous {
    /// Whether this is the message, its `params` or their `ref`.
    is_envelope: bool,
}

impl<'de> DeserializeSeed<'de> for Unambiguous {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident: $scalar:ty),*) => {
        $(fn $method<E>(self, _: $scalar) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = ();

    accept!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items
            .next_element_seed(Self { is_envelope: false })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut seen = Keys::default();
        while let Some(Key(key)) = members.next_key()? {
            if key == READ_AS_ITS_VALUE {
                return Err(A::Error::custom("a key is reserved"));
            }
            if self.is_envelope
                && let Some(decisive) = decisive_lookalike(&key)
            {
                return Err(A::Error::custom(format_args!(
                    "a key differs from `{decisive}` only by case"
                )));
            }
            members.next_value_seed(Self {
                is_envelope: self.is_envelope && matches!(&*key, "params" | "ref"),
            })?;
            if !seen.insert(key) {
                return Err(A::Error::custom("a key is repeated"));
            }
        }
        Ok(())
    }
}
