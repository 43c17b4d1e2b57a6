//! The fuzzers' properties, on damaged copies of valid input.

use crate::properties::{client_message, listen_message, sse};

const ROUNDS: u64 = 5_000;
const JSON: &[&str] = &[
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "]",
    ",",
    " ",
    "\n",
    "\r",
    "0",
    "é",
    "\\u0061",
    "\\ud800",
    "1e999",
    r#""id":null,"#,
    r#""method":"x","#,
    r#""_meta":0,"#,
    r#""uri":"a/","#,
    r#""params":[],"#,
];

/// `check` says whether an input was understood. Both answers must be common, or little is being tested.
fn mutate(samples: &[&str], tokens: &[&str], check: fn(&[u8]) -> bool) {
    let mut understood = 0;
    for seed in 0..ROUNDS {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input = samples[rng.usize(..samples.len())].as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let from = rng.usize(..=input.len());
            let to = input
                .len()
                .min(from + if rng.bool() { rng.usize(..4) } else { 0 });
            input.splice(from..to, tokens[rng.usize(..tokens.len())].bytes());
        }
        let Ok(was_understood) = std::panic::catch_unwind(|| check(&input)) else {
            panic!("seed {seed}: {}", input.escape_ascii());
        };
        understood += u64::from(was_understood);
    }
    assert!(
        (ROUNDS / 20..ROUNDS * 19 / 20).contains(&understood),
        "{understood} understood"
    );
}

#[test]
fn event_streams() {
    let tokens = [
        "\n", "\r", "\r\n", ":", " ", "data", "data:", "event:", "message", "\u{feff}",
    ];
    mutate(
        &[
            "\u{feff}data: 1\r\n\r\n",
            ": hi\revent: message\rdata: {\rdata: 0123456789}\r\r",
        ],
        &tokens,
        sse::check,
    );
}

#[test]
fn client_messages() {
    let samples = [
        r#"{"jsonrpc":"2.0","id":1,"method":"resources/read","params":{"uri":"file:///a","_meta":{"x":[1]}}}"#,
        r#"{"jsonrpc":"2.0","id":"1","method":"subscriptions/listen","params":{"notifications":{"toolsListChanged":true,"resourceSubscriptions":["a","b"]}}}"#,
    ];
    mutate(&samples, JSON, client_message::check);
}

#[test]
fn listen_messages() {
    let samples = [
        r#"{"method":"notifications/resources/updated","params":{"uri":"file:///a/b","_meta":{"a":0},"b":[0]},"id":0}"#,
        r#"{"method":"notifications/subscriptions/acknowledged","params":{"notifications":{"resourceSubscriptions":["a"]}}}"#,
    ];
    mutate(&samples, JSON, listen_message::check);
}
