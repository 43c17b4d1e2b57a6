use serde_json::{Value, json};

use super::message::STEP_BYTES;
use super::*;

fn scan_pieces<'a>(
    mut pieces: impl Iterator<Item = &'a [u8]>,
    is_event_stream: bool,
    may_skim: bool,
) -> Option<Outcome> {
    let mut scanner = Scanner::new(is_event_stream);
    (pieces.find_map(|piece| scanner.feed(piece, may_skim))).or_else(|| scanner.finish())
}

/// Feeds the text in pieces of several sizes, which must all agree.
fn scan(text: &str, is_event_stream: bool) -> Option<Outcome> {
    let in_pieces = |size| scan_pieces(text.as_bytes().chunks(size), is_event_stream, true);
    let whole = in_pieces(usize::MAX);
    for size in 1..8 {
        assert_eq!(in_pieces(size), whole, "{text}");
    }
    whole
}

#[test]
fn only_the_results_own_flag_makes_a_tool_error() {
    for (reply, outcome) in [
        (
            r#"{"id":1,"result":{"isError" : true}}"#,
            Some(Outcome::ToolError),
        ),
        (
            r#"{"result":{"isError":false,"x":true},"error":null}"#,
            Some(Outcome::Ok),
        ),
        (
            r#"{"result":{"structuredContent":{"isError":true}}}"#,
            Some(Outcome::Ok),
        ),
        (
            r#"{"result":{"text":"\\\",\"isError\":true"}}"#,
            Some(Outcome::Ok),
        ),
        (
            r#"{"error":{"code":1,"data":{"result":{}}}}"#,
            Some(Outcome::RpcError),
        ),
        (
            r#"{"result":{"isErro\u0072":true}}"#,
            Some(Outcome::ToolError),
        ),
        (
            r#"{"\u0065rr\u006Fr":{"data":{"result":{}}}}"#,
            Some(Outcome::RpcError),
        ),
        (r#"{"result":{"isError":true"#, None),
        ("<html>", None),
    ] {
        assert_eq!(scan(reply, false), outcome, "{reply}");
        let is_plain = is_plain_success(reply.as_bytes());
        assert!(!is_plain || outcome == Some(Outcome::Ok), "{reply}");
    }
    assert!(is_plain_success(br#"{"id":1,"result":{"content":[]}}"#));
    assert!(is_plain_success(br#"{"result":{"isError":false},"id":1}"#));
}

#[test]
fn an_event_stream_is_read_past_comments_and_notifications() {
    let stream = ": {\"error\":{}}\r\nid: {\r\ndata: {\"method\":\"m\",\"params\":{\"error\":{}}}\r\n\r\n\
                      event: message\ndata:{\"result\":\ndata: {\"isError\":true}}\n\n";
    assert_eq!(scan(stream, true), Some(Outcome::ToolError));
}

fn any_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
    let words = [
        "result", "error", "isError", "tools", "name", "a\"b\\", "{[:,", "é",
    ];
    let word = words[rng.usize(..words.len())];
    match rng.u8(..if depth == 0 { 2 } else { 4 }) {
        0 => rng.bool().into(),
        1 => word.into(),
        2 => (0..rng.u8(..3))
            .map(|_| any_value(rng, depth - 1))
            .collect(),
        _ => json!({word: any_value(rng, depth - 1), "z": any_value(rng, depth - 1)}),
    }
}

#[test]
fn it_agrees_with_a_parser() {
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let names = ["plain", "a\"b\\", "é\n"];
        let tools = names
            .map(|name| json!({"inputSchema": any_value(rng, 3), "name": name, "title": "name"}));
        let flag = any_value(rng, 1);
        let reply = json!({"result": {"a": any_value(rng, 4), "isError": flag, "tools": tools}, "z": any_value(rng, 4)});
        let outcome = if flag == true {
            Outcome::ToolError
        } else {
            Outcome::Ok
        };
        let expected = Some(outcome);
        assert_eq!(scan(&format!("{reply:#}"), false), expected);
        assert_eq!(scan(&format!("data: {reply}\n\n"), true), expected);
    }
}

#[test]
fn a_long_text_ends_where_json_says_whatever_its_escapes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..150 {
        let alphabet = [&['a', '"'][..], &['a', 'a', 'a', '"', '\\', '\n', '}']][round % 2];
        let length = rng.usize(..400);
        let text = String::from_iter((0..length).map(|_| *rng.choice(alphabet).unwrap()));
        let reply = json!({"result": {"text": text, "isError": true}}).to_string();
        assert_eq!(scan(&reply, false), Some(Outcome::ToolError), "{reply}");
    }
}

/// Writes JSON in the ways that no encoder does: with any whitespace, and with any letter as an escape.
struct Writer {
    rng: fastrand::Rng,
    /// One letter in so many is escaped.
    escapes_every: u8,
}

impl Writer {
    fn space(&mut self) -> String {
        match self.rng.u8(..30) {
            0 => " ".repeat(60),
            1 => "\n\t".to_owned(),
            2..5 => " ".to_owned(),
            _ => String::new(),
        }
    }

    fn string(&mut self, text: &str) -> String {
        let spell = |letter: char| match (letter, self.rng.u8(..self.escapes_every) == 0) {
            (_, true) if self.rng.bool() => format!("\\u{:04x}", u32::from(letter)),
            (_, true) => format!("\\u{:04X}", u32::from(letter)),
            ('"' | '\\', _) => format!("\\{letter}"),
            _ => letter.to_string(),
        };
        format!("\"{}\"", String::from_iter(text.chars().map(spell)))
    }

    fn member(&mut self, key: &str, value: &str) -> String {
        let (key, before, after) = (self.string(key), self.space(), self.space());
        format!(
            "{}{key}{before}:{after}{value}{}",
            self.space(),
            self.space()
        )
    }

    fn object(&mut self, mut members: Vec<(&str, String)>) -> String {
        self.rng.shuffle(&mut members);
        let members = members.iter().map(|(key, value)| self.member(key, value));
        format!("{{{}}}", Vec::from_iter(members).join(","))
    }

    /// Full of what looks like a flag.
    fn decoy(&mut self, depth: u8) -> String {
        let words = [
            "isError",
            "\"isError",
            "\"isError\":true}}",
            "error",
            "isErrors",
            "\\",
            "]}é",
        ];
        let word = words[self.rng.usize(..words.len())];
        match self.rng.u8(..if depth == 0 { 3 } else { 7 }) {
            0 => "true".to_owned(),
            1 => "false".to_owned(),
            2 => self.string(word),
            3 => format!("[{},{}]", self.decoy(depth - 1), self.decoy(depth - 1)),
            _ => {
                let members = vec![(word, self.decoy(depth - 1)), ("z", self.decoy(depth - 1))];
                self.object(members)
            }
        }
    }

    fn bulk(&mut self) -> String {
        // The first step may end anywhere near the end of it.
        let size = self.rng.usize(STEP_BYTES - 300..STEP_BYTES + 300);
        match self.rng.u8(..4) {
            0 => format!("\"{}\"", "a\\\"\\\\\\u00e9}".repeat(size / 12)),
            1 => format!("[{}{}]", "{\"a\":true},".repeat(size / 11), self.decoy(3)),
            2 => format!("[{},\"{}\"]", self.decoy(3), "a".repeat(size)),
            _ => self.decoy(3),
        }
    }

    fn reply(&mut self) -> String {
        let mut members = vec![("content", self.bulk()), ("structuredContent", self.bulk())];
        members.push(("\"isError", self.decoy(2)));
        match self.rng.u8(..4) {
            0 => {}
            1 => members.push(("isError", self.decoy(1))),
            _ => members.push(("isError", self.rng.bool().to_string())),
        }
        let key = if self.rng.u8(..8) == 0 {
            "error"
        } else {
            "result"
        };
        let reply = vec![(key, self.object(members)), ("id", self.string("isError"))];
        self.object(reply)
    }

    fn events(&mut self, reply: &str) -> String {
        let end = ["\n", "\r\n", "\r"][self.rng.usize(..3)];
        let other = format!("{{\"method\":\"m\",\"params\":{}}}", self.bulk());
        let event = |data: &str| {
            let lines = data.replace('\n', &format!("{end}: }}{end}data:"));
            format!("id: 1{end}data: {lines}{end}{end}")
        };
        event(&other) + &event(reply)
    }

    fn pieces<'a>(&mut self, text: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let (mut rest, most) = (text.as_bytes(), [8, 100, 30_000][self.rng.usize(..3)]);
        std::iter::from_fn(move || {
            let size = self.rng.usize(1..most).min(rest.len());
            rest.split_off(..size).filter(|piece| !piece.is_empty())
        })
    }
}

#[test]
fn a_large_reply_agrees_with_a_parser_however_it_is_written_and_cut() {
    for seed in 0..600 {
        let mut writer = Writer {
            rng: fastrand::Rng::with_seed(seed),
            escapes_every: [1, 5, u8::MAX][seed as usize % 3],
        };
        let reply = writer.reply();
        let parsed: Value = serde_json::from_str(&reply).unwrap();
        let expected = match parsed.get("result") {
            Some(result) if result["isError"] == true => Outcome::ToolError,
            Some(_) => Outcome::Ok,
            None => Outcome::RpcError,
        };
        let events = writer.events(&reply);
        for (text, is_event_stream) in [(&reply, false), (&events, true)] {
            let may_skim = seed % 10 != 0;
            let outcome = scan_pieces(writer.pieces(text), is_event_stream, may_skim);
            assert_eq!(outcome, Some(expected), "seed {seed}");
        }
        let is_plain = is_plain_success(reply.as_bytes());
        assert!(!is_plain || expected == Outcome::Ok, "seed {seed}");
    }
}

#[test]
fn a_flag_is_found_wherever_two_pieces_meet() {
    let bulk = "x".repeat(STEP_BYTES);
    let longest = r"\u0069\u0073\u0045\u0072\u0072\u006f\u0072";
    for (key, outcome) in [
        ("isError", Outcome::ToolError),
        (longest, Outcome::ToolError),
        (&format!("\\\"{longest}"), Outcome::Ok),
    ] {
        let reply = format!(r#"{{"result":{{"a":"{bulk}","{key}":true,"b":"{bulk}"}}}}"#);
        for cut in STEP_BYTES..STEP_BYTES + 100 {
            let pieces = <[_; 2]>::from(reply.as_bytes().split_at(cut));
            assert_eq!(
                scan_pieces(pieces.into_iter(), false, true),
                Some(outcome),
                "{key} {cut}"
            );
        }
    }
}

#[test]
fn a_large_reply_that_stops_short_has_no_outcome() {
    let start = format!(r#"{{"result":{{"text":"{}"#, "x".repeat(2 * STEP_BYTES));
    assert_eq!(scan(&start, false), None);
    assert_eq!(scan(&format!("data: {start}\n\n"), true), None);
    assert_eq!(scan(&format!("data: {start}}}"), true), None);
}
