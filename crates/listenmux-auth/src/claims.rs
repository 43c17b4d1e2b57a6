//! Reading a token's claims, for a rule's selectors and for identity headers.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

/// A comma parts the items of a list, and a space at either end of a header would be trimmed.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b',').add(b' ');

/// Issuers put scopes in `scope` or in `scp`, as words or as a list.
pub(crate) fn has_scope(claims: &Value, wanted: &str) -> bool {
    [&claims["scope"], &claims["scp"]]
        .into_iter()
        .any(|scopes| match scopes {
            Value::String(words) => words.split(' ').any(|scope| scope == wanted),
            scopes => holds(scopes, wanted),
        })
}

/// A dot in the name reaches into an object, unless a claim has that very name.
pub(crate) fn find<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    let nested = || {
        name.split('.')
            .try_fold(claims, |value, member| value.get(member))
    };
    claims.get(name).or_else(nested)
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
