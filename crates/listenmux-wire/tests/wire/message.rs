use http::{HeaderMap, HeaderValue};
use listenmux_wire::json::MAX_DEPTH;
use listenmux_wire::{Era, Id, Message, VERSION, code, header, meta};
use serde_json::json;

fn call() -> (String, HeaderMap) {
    let meta = json!({meta::PROTOCOL_VERSION: VERSION, meta::CLIENT_CAPABILITIES: {}});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "é", "_meta": meta}});
    let headers = [
        (header::PROTOCOL_VERSION, VERSION),
        (header::METHOD, "tools/call"),
        (header::NAME, "é"),
    ];
    (
        body.to_string(),
        headers
            .into_iter()
            .map(|(name, value)| (name, header::encode(value)))
            .collect(),
    )
}

fn error_code(body: &str, headers: &HeaderMap) -> Option<i64> {
    Message::parse(body.as_bytes())
        .and_then(|message| message.validate(headers))
        .err()
        .map(|error| error.code)
}

#[test]
fn each_fault_of_the_body_has_its_code() {
    let (body, headers) = call();
    let id_of = |bytes: usize| format!(r#""id":"{}""#, "x".repeat(bytes - 2));
    for (from, to, expected) in [
        (r#""id":1"#, id_of(Id::MAX_BYTES).as_str(), None),
        (
            r#""id":1"#,
            id_of(Id::MAX_BYTES + 1).as_str(),
            Some(code::INVALID_REQUEST),
        ),
        (r#""id":1"#, r#""id":null"#, Some(code::INVALID_REQUEST)),
        (
            r#""id":1"#,
            r#""id":1,"\u006dethod":"ping""#,
            Some(code::INVALID_REQUEST),
        ),
        (
            r#""name":"#,
            r#""name":"other","name":"#,
            Some(code::INVALID_REQUEST),
        ),
        (r#""id":1"#, r#""id":"#, Some(code::PARSE_ERROR)),
        ("2.0", "1.0", Some(code::INVALID_REQUEST)),
        (&body, &format!("[{body}]"), Some(code::INVALID_REQUEST)),
        ("é", "e", Some(code::HEADER_MISMATCH)),
        ("é", "\\u00e9", None),
        ("protocolVersion", "x", Some(code::INVALID_PARAMS)),
        ("clientCapabilities", "x", Some(code::INVALID_PARAMS)),
    ] {
        assert_eq!(
            error_code(&body.replace(from, to), &headers),
            expected,
            "{to}"
        );
    }
}

#[test]
fn a_mirrored_header_must_be_there_once() {
    let (body, headers) = call();
    for (name, value) in &headers {
        let (mut missing, mut repeated) = (headers.clone(), headers.clone());
        missing.remove(name);
        repeated.append(name, value.clone());
        assert_eq!(
            [missing, repeated].map(|headers| error_code(&body, &headers)),
            [Some(code::HEADER_MISMATCH); 2]
        );
    }
}

#[test]
fn the_era_follows_the_body_or_the_headers() {
    let (modern, headers) = call();
    let era =
        |body: &str, headers: &HeaderMap| Message::parse(body.as_bytes()).unwrap().era(headers);
    let (ping, none) = (r#"{"method":"ping"}"#, HeaderMap::new());
    assert_eq!([era(&modern, &none), era(ping, &headers)], [Era::Modern; 2]);
    assert_eq!(
        [
            era(ping, &none),
            era(r#"{"method":"initialize"}"#, &headers)
        ],
        [Era::Legacy; 2]
    );
}

#[test]
fn nesting_is_limited_but_brackets_in_strings_are_not() {
    let nested = |depth: usize| {
        format!(
            r#"{{"a":"\\","params":{}{}}}"#,
            "[".repeat(depth - 1),
            "]".repeat(depth - 1)
        )
    };
    assert!(Message::parse(nested(MAX_DEPTH).as_bytes()).is_ok());
    assert!(
        Message::parse(nested(MAX_DEPTH + 1).as_bytes())
            .unwrap_err()
            .message
            .contains("nesting")
    );
    assert!(
        Message::parse(format!(r#"{{"params":"\"{}"}}"#, "[".repeat(2 * MAX_DEPTH)).as_bytes())
            .is_ok()
    );
}

#[test]
fn a_header_is_in_base64_only_when_it_must_be() {
    let encoded = ["a b", " a", "é", "a\n", "=?base64?YQ==?="].map(header::encode);
    let expected = [
        "a b",
        "=?base64?IGE=?=",
        "=?base64?w6k=?=",
        "=?base64?YQo=?=",
        "=?base64?PT9iYXNlNjQ/WVE9PT89?=",
    ];
    assert_eq!(encoded, expected);
    assert_eq!(
        header::decode(&HeaderValue::from_static("=?base64?!?=")),
        None
    );
}
