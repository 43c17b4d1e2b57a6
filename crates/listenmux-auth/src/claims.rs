//! Reading a token's claims, for a rule's selectors and for identity headers.

use std::collections::BTreeSet;

use listenmux_config::is_left_out;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

/// A comma parts the items of a list, and a space at either end of a header would be trimmed.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b',').add(b' ');

/// Issuers put scopes in `scope` or in `scp`.
pub(crate) fn scopes_in(claims: &Value) -> impl Iterator<Item = &str> {
    words(&claims["scope"]).chain(words(&claims["scp"]))
}

/// Scopes come as words or as a list.
fn words(scopes: &Value) -> impl Iterator<Item = &str> {
    let listed = scopes.as_array().into_iter().flatten();
    let spaced = scopes.as_str().into_iter().flat_map(|text| text.split(' '));
    spaced.chain(listed.filter_map(Value::as_str))
}

pub(crate) fn has_scope(claims: &Value, wanted: &str) -> bool {
    scopes_in(claims).any(|scope| scope == wanted)
}

/// Entra ID, which shortens the names of scopes, writes them in `scp`.
pub(crate) fn has_short_scope(claims: &Value, wanted: &str) -> bool {
    words(&claims["scp"]).any(|scope| scope == wanted)
}

/// Whether two answers about a token agree on a claim. The order of a list or of scopes means nothing.
pub(crate) fn same_claim(first: &Value, second: &Value, name: &str) -> bool {
    let items = |claims: &Value| {
        let mut readings = Vec::<BTreeSet<String>>::new();
        find_reading(claims, name, &mut |value| {
            readings.push(match value {
                scopes if matches!(name, "scope" | "scp") => {
                    words(scopes).map(str::to_owned).collect()
                }
                Value::Array(items) => items.iter().map(Value::to_string).collect(),
                single => [single.to_string()].into(),
            });
            false
        });
        // An empty list says what a missing claim says, unless it hides a later reading.
        while readings.last().is_some_and(BTreeSet::is_empty) {
            readings.pop();
        }
        readings
    };
    items(first) == items(second) && is_left_out(first, name) == is_left_out(second, name)
}

/// The first reading of a name that is `wanted`. A dot may be part of a member's name, or reach into an object.
///
/// A member with the whole name comes first, and then those with its shortest beginning. No value is visited twice.
fn find_reading<'a>(
    object: &'a Value,
    name: &str,
    wanted: &mut impl FnMut(&Value) -> bool,
) -> Option<&'a Value> {
    if let Some(whole) = object.get(name).filter(|value| wanted(value)) {
        return Some(whole);
    }
    name.match_indices('.').find_map(|(dot, _)| {
        let (member, rest) = (name.get(..dot)?, name.get(dot + 1..)?);
        find_reading(object.get(member)?, rest, wanted)
    })
}

pub(crate) fn find<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    find_reading(claims, name, &mut |_| true)
}

/// For a deny rule, which one reading of a name must not hide from another.
pub(crate) fn may_have_claim(claims: &Value, name: &str, wanted: &str) -> bool {
    find_reading(claims, name, &mut |value| holds(value, wanted)).is_some()
        || is_left_out(claims, name)
}

pub(crate) fn has_claim(claims: &Value, name: &str, wanted: &str) -> bool {
    find(claims, name).is_some_and(|value| holds(value, wanted))
}

pub(crate) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub(crate) fn as_header(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(escaped(text)),
        Value::Array(items) => Some(Vec::from_iter(items.iter().filter_map(as_header)).join(",")),
        other => Some(escaped(&other.to_string())),
    }
}

fn holds(value: &Value, wanted: &str) -> bool {
    match value {
        Value::String(text) => text == wanted,
        Value::Array(values) => values.iter().any(|value| holds(value, wanted)),
        Value::Bool(_) | Value::Number(_) => {
            wanted.parse::<Value>().is_ok_and(|wanted| *value == wanted)
        }
        Value::Null | Value::Object(_) => false,
    }
}
