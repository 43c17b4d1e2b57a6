//! Matching a rule's selectors against a token's claims.

use serde_json::Value;

/// Issuers put scopes in `scope` or in `scp`, as words or as a list.
pub(crate) fn has_scope(claims: &Value, wanted: &str) -> bool {
    [&claims["scope"], &claims["scp"]]
        .into_iter()
        .any(|scopes| match scopes {
            Value::String(words) => words.split(' ').any(|scope| scope == wanted),
            scopes => holds(scopes, wanted),
        })
}

pub(crate) fn has_claim(claims: &Value, name: &str, wanted: &str) -> bool {
    let nested = || {
        name.split('.')
            .try_fold(claims, |value, member| value.get(member))
    };
    claims
        .get(name)
        .or_else(nested)
        .is_some_and(|value| holds(value, wanted))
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
