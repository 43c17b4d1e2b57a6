//! Set-ups and assertions that many behaviours share.

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, stream};
use listenmux_state::State;
use listenmux_testkit::{
    Answer, Client, Ending, Gateway, Launch, Reply, Server, Stream, eventually,
};
use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_listenmux");
pub const STREAMS: &str = "listenmux_downstream_streams";
pub const LISTENS: &str = "listenmux_upstream_listens";
pub const GAPS: &str = "listenmux_gaps_total";

pub const A: &str = "file:///a";
pub const B: &str = "file:///b";
/// A stream that asks for this URI can be asked what it has [`heard`].
pub const SENTINEL: &str = "test:sentinel";
pub const NOTHING: [&str; 0] = [];
pub const CHALLENGE: &str =
    r#"Bearer resource_metadata="https://gateway.example/metadata", error="invalid_token""#;

/// The config line that gives `alice` and `bob` the keys `alice-key` and `bob-key`.
pub const USERS: &str =
    "auth: {api_keys: [{name: alice, key: alice-key}, {name: bob, key: bob-key}]}";

/// The config line that lets an [`operator`] in.
pub const ADMIN_TOKEN: &str = "admin_token: open-sesame";

pub fn operator(gateway: &Gateway, path: &str) -> Client {
    gateway.admin(path).bearer("open-sesame")
}

/// What `clients.json` has for a query.
pub async fn look_up(gateway: &Gateway, query: &str) -> Value {
    let answer = operator(gateway, &format!("/clients.json?{query}"))
        .get()
        .await;
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json
}

/// Has an operator act on an entry of `clients.json`, and returns the status.
pub async fn act_on(gateway: &Gateway, action: &str, entry: &Value) -> u16 {
    let body = json!({"action": action, "id": entry["id"]}).to_string();
    operator(gateway, "/actions").post(body).await.status
}

pub fn launch() -> Launch {
    Launch::new(BINARY)
}

/// A file with one server, `docs`. `settings` are further members of its flow mapping; `top` are further lines.
pub fn config(server: &Server, settings: &str, top: &str) -> String {
    format!(
        "workers: 2\nservers:\n  docs: {{url: '{}', {settings}}}\n{top}\n",
        server.url()
    )
}

/// A gateway with that [`config`] in front of a new server, and a client of it.
pub async fn start(settings: &str, top: &str) -> (Server, Gateway, Client) {
    let server = Server::start();
    let gateway = launch()
        .config(&config(&server, settings, top))
        .start()
        .await;
    let client = gateway.client();
    (server, gateway, client)
}

/// The client over HTTP/1.1 and over HTTP/2.
pub fn both_protocols(client: &Client) -> [Client; 2] {
    [client.clone(), client.http2()]
}

pub async fn read(client: &Client, uri: &str) -> Answer {
    client.call("resources/read", json!({"uri": uri})).await
}

pub fn uris(count: usize) -> Vec<String> {
    (0..count)
        .map(|number| format!("file:///many/{number}"))
        .collect()
}

pub async fn open_streams(client: &Client, count: usize, keys: &[&str]) -> Vec<Stream> {
    stream::iter(0..count)
        .map(|_| client.listen(keys))
        .buffered(64)
        .collect()
        .await
}

/// A stream for each URI, in order.
pub async fn stream_per_uri(client: &Client, uris: &[String]) -> Vec<Stream> {
    stream::iter(uris)
        .map(async |uri| client.listen(&[uri]).await)
        .buffered(64)
        .collect()
        .await
}

/// Emits a numbered sentinel, and returns the keys that the stream heard before it.
///
/// It does so twice, because a sentinel that is still pending is replaced in its old place, ahead of later changes.
pub async fn heard(server: &Server, stream: &mut Stream) -> Vec<String> {
    [
        heard_before_sentinel(server, stream).await,
        heard_before_sentinel(server, stream).await,
    ]
    .concat()
}

async fn heard_before_sentinel(server: &Server, stream: &mut Stream) -> Vec<String> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    server.emit_with(SENTINEL, json!({"number": number}));
    let mut keys = Vec::new();
    loop {
        let event = stream.event().await;
        match event.params["number"].as_u64() {
            Some(seen) if seen == number => return keys,
            Some(_) => {}
            None => keys.push(event.key),
        }
    }
}

/// Asserts that a newcomer gets an ack of its filter and then only the closing result.
pub async fn assert_turned_away(client: &Client, reason: &str) {
    let mut stream = client.listen(&["tools", B]).await;
    assert_eq!(stream.keys, [B, "tools"]);
    let Err(Ending::Result(meta)) = stream.next().await else {
        panic!("expected the closing result")
    };
    assert_eq!(meta["listenmux/reason"], reason);
    assert!(meta["listenmux/retryAfterMs"].is_u64(), "{meta}");
}

/// Opens streams until one is not turned away.
pub async fn eventually_admitted(server: &Server, client: &Client) {
    eventually("a stream to be admitted", async || {
        let mut stream = client.listen(&[A]).await;
        server.emit(A);
        stream.next().await.is_ok()
    })
    .await;
}

/// Makes the server answer 401 to one bearer token.
pub fn revoke(server: &Server, token: &str) {
    let revoked = format!("Bearer {token}");
    server.intercept(move |request| {
        (request.header("authorization") == Some(&revoked))
            .then(|| Reply::error(401, 4010, "invalid token").header("www-authenticate", CHALLENGE))
    });
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(
            text.to_lowercase().contains(&word.to_lowercase()),
            "expected {word:?} in {text:?}"
        );
    }
}

/// The lines of a JSON audit log that have all these fields.
pub fn audit_lines(gateway: &Gateway, fields: &Value) -> Vec<Value> {
    let fields = fields.as_object().unwrap();
    (gateway.log().lines())
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|line| line["target"] == "audit")
        .filter(|line| fields.iter().all(|(name, value)| line[name] == *value))
        .collect()
}

/// Waits for such a line, and returns the newest.
pub async fn audited(gateway: &Gateway, fields: Value) -> Value {
    eventually(&format!("{fields} in the audit log"), async || {
        !audit_lines(gateway, &fields).is_empty()
    })
    .await;
    audit_lines(gateway, &fields).pop().unwrap()
}

pub async fn empty_table(state: &State, table: &'static str) {
    let names = state.list(table).await.unwrap().into_keys();
    let removals = names.map(|name| (name, None)).collect();
    state.write(table, removals).await.unwrap();
}
