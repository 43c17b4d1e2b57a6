use listenmux_wire::{Filter, Key, List, MAX_URI_BYTES, RpcError, code};
use serde_json::{Value, json};

fn parse(filter: &Value) -> Result<(Filter, bool), RpcError> {
    Filter::parse(
        &serde_json::value::to_raw_value(filter).expect("any value can be written"),
        3,
    )
}

#[test]
fn keeps_what_is_asked_for_once() {
    let asked = json!({"toolsListChanged": true, "promptsListChanged": false, "resourceSubscriptions": ["b", "a", "b"]});
    let (filter, is_extended) = parse(&asked).unwrap();
    assert_eq!(
        filter.keys(),
        [
            Key::List(List::Tools),
            Key::Uri("b".into()),
            Key::Uri("a".into())
        ]
    );
    assert!(!is_extended);
}

#[test]
fn an_unknown_field_is_an_extension_unless_null() {
    assert_eq!(
        [json!([]), json!(null)].map(|ids| parse(&json!({"taskIds": ids})).unwrap().1),
        [true, false]
    );
}

#[test]
fn a_malformed_or_oversized_filter_is_refused_by_name() {
    assert!(
        parse(&json!({"resourceSubscriptions": ["a", "b", "x".repeat(MAX_URI_BYTES)]})).is_ok()
    );
    for (filter, named) in [
        (json!([]), "must be an object"),
        (json!({"toolsListChanged": 1}), "toolsListChanged"),
        (
            json!({"resourceSubscriptions": [1]}),
            "resourceSubscriptions",
        ),
        (
            json!({"resourceSubscriptions": ["a", "b", "c", "d"]}),
            "max_uris",
        ),
        (
            json!({"resourceSubscriptions": ["x".repeat(MAX_URI_BYTES + 1)]}),
            "8192 bytes",
        ),
    ] {
        let error = parse(&filter).unwrap_err();
        assert!(
            error.code == code::INVALID_PARAMS && error.message.contains(named),
            "{error}"
        );
    }
}

#[test]
fn ancestors_end_at_a_slash() {
    let ancestors = |uri: &str| Key::Uri(uri.into()).ancestors().collect::<Vec<_>>();
    assert_eq!(
        ancestors("s:é/bc/d"),
        ["s:é", "s:é/", "s:é/bc", "s:é/bc/"].map(|uri| Key::Uri(uri.into()))
    );
    assert_eq!(ancestors("a/"), [Key::Uri("a".into())]);
    assert_eq!(
        [ancestors(""), ancestors("/"), ancestors("ab")].concat(),
        []
    );
    assert_eq!(Key::List(List::Tools).ancestors().count(), 0);
}
