//! One budget: what one client or server does costs the others nothing.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use listenmux_testkit::legacy::{LEGACY_VERSION, Session, hello, legacy_request, tool};
use listenmux_testkit::{Client, Gateway, Reply, Server, eventually, request};
use serde_json::{Map, Value, json};

use crate::support::*;

const MIB: usize = 1 << 20;
/// The code of a debug build is resident too, and takes a quarter of a smaller limit.
const ROOM_FOR_DEBUG_CODE: &str = "max_memory: 256MiB";
/// Work of this size takes a debug build on a busy machine longer than the defaults allow.
const UNHURRIED: &str = "ack_timeout: 1m, stall_timeout: 10m";
const USED: &str = "listenmux_budget_used_bytes";

/// `docs` and the group `team` of it, for alice and bob.
async fn start_with(settings: &str, limits: &str) -> (Server, Gateway, [Client; 2]) {
    let top = format!("{USERS}\ngroups: {{team: {{servers: [docs]}}}}\nlimits: {{{limits}}}");
    let (server, gateway, client) = start(settings, &top).await;
    let users = ["alice-key", "bob-key"].map(|key| client.at("/mcp/docs").bearer(key));
    (server, gateway, users)
}

async fn used_by(gateway: &Gateway, kind: &str) -> usize {
    gateway.metric(&format!(r#"{USED}{{kind="{kind}"}}"#)).await as usize
}

async fn is_given_back(gateway: &Gateway, kind: &str) {
    (gateway.metric_reaches(&format!(r#"{USED}{{kind="{kind}"}}"#), 0)).await;
}

fn large_call(name: &str, bytes: usize) -> String {
    let call = request("tools/call", tool(name, json!({"padding": "@"})));
    call.to_string().replace('@', &"x".repeat(bytes))
}

#[tokio::test]
async fn large_calls_are_refused_and_no_stream_pays_for_them() {
    let (server, gateway, [alice, bob]) = start_with("", ROOM_FOR_DEBUG_CODE).await;
    let mut streams = open_streams(&alice, 200, &[A]).await;
    server.script(|script| script.delay = Duration::from_secs(2));
    let body = bytes::Bytes::from(large_call("search", 3 * MIB));
    let answers = join_all((0..70).map(|_| alice.post(body.clone())));
    let small_calls = async {
        server.arrival("tools/call", 5).await;
        join_all([&alice, &bob].map(|user| user.call_tool("search"))).await
    };
    let (answers, small_answers) = tokio::join!(answers, small_calls);

    let (served, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|one| one.status == 200);
    assert!(!served.is_empty() && !refused.is_empty());
    for refusal in refused {
        assert_eq!(refusal.error(), (503, -31503));
        assert!(refusal.header("retry-after").is_some());
    }
    assert!(small_answers.iter().all(|answer| answer.status == 200));
    server.emit(A);
    for stream in &mut streams {
        stream.expect(A).await;
    }
    is_given_back(&gateway, "requests").await;
}

#[tokio::test]
async fn a_body_that_has_no_room_is_refused_before_it_is_sent() {
    let (_server, gateway, _) = start("", "limits: {max_memory: 64MiB, max_body_size: 1GiB}").await;
    let head = "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-length: 100000000\r\n\r\n";
    let answer = gateway.client().send_raw(head).await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("limits.max_memory"));
    let refusals = r#"listenmux_budget_refusals_total{kind="requests"}"#;
    assert_eq!(gateway.metric(refusals).await, 1.0);
}

#[tokio::test]
async fn answers_left_unread_fill_only_their_own_clients_share() {
    let (server, gateway, [alice, bob]) = start_with("", ROOM_FOR_DEBUG_CODE).await;
    let text = "x".repeat(2 * MIB);
    let large = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"text":"{text}"}}}}"#);
    let large = bytes::Bytes::from(large);
    server.intercept(move |call| {
        let reply = Reply::new(200, large.clone()).header("content-type", "application/json");
        (call.json["params"]["name"] == "large").then_some(reply)
    });
    let call = request("tools/call", tool("docs__large", json!({}))).to_string();
    let noisy = alice.at("/mcp/team").http2();
    let mut unread = Vec::new();
    let refusal = loop {
        match noisy.send("POST", call.clone()).await {
            response if response.status == 200 => unread.push(response),
            response => break response.answer().await,
        }
    };
    assert!((20..80).contains(&unread.len()), "{}", unread.len());
    assert!(
        refusal.cause().contains("the server answered"),
        "{refusal:?}"
    );
    assert_eq!(bob.at("/mcp/team").post(call).await.status, 200);
    assert_eq!(alice.call_tool("search").await.status, 200);

    drop(unread);
    is_given_back(&gateway, "answers").await;
}

#[tokio::test]
async fn huge_filters_are_shed_and_another_clients_is_not() {
    let limits = format!("max_memory: 128MiB, {UNHURRIED}");
    let (server, gateway, [alice, bob]) = start_with("", &limits).await;
    let filter = |name: usize| -> Vec<String> {
        let uri = |number| format!("file:///{name}/{number}");
        (0..10_000).map(uri).chain([A.to_owned()]).collect()
    };
    let mut held = Vec::new();
    loop {
        let mut stream = alice.listen(&filter(held.len())).await;
        server.emit(A);
        match stream.next().await {
            Ok(_) => held.push(stream),
            Err(ending) => break assert!(format!("{ending:?}").contains("memory"), "{ending:?}"),
        }
    }
    assert!((2..10).contains(&held.len()), "{}", held.len());
    let mut polite = bob.listen(&filter(99)).await;
    server.emit(A);
    polite.expect(A).await;

    drop((held, polite));
    is_given_back(&gateway, "streams").await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_payload_is_held_once_however_many_streams_wait_for_it() {
    let (server, gateway, [alice, _]) = start_with("", UNHURRIED).await;
    let mut stalled = open_streams(&alice, 150, &[A]).await;
    stalled.extend(open_streams(&alice.http2(), 150, &[A]).await);
    let before = gateway.resident_bytes();
    let padding = "x".repeat(900_000);
    server.emit_with(A, json!({"padding": padding}));
    (gateway.metric_reaches("listenmux_deliveries_total", 300)).await;
    let growth = gateway.resident_bytes().saturating_sub(before);
    assert!(growth < 16 * MIB, "grew by {growth} bytes");
    assert!((900_000..MIB).contains(&used_by(&gateway, "notifications").await));

    for stream in stalled.iter_mut().step_by(100) {
        assert_eq!(stream.expect(A).await["padding"], padding);
    }
    drop(stalled);
    is_given_back(&gateway, "notifications").await;
}

#[tokio::test]
async fn payloads_that_have_no_room_become_plain_notifications() {
    let limits = format!("max_memory: 144MiB, {UNHURRIED}");
    let (server, gateway, [alice, bob]) = start_with("", &limits).await;
    let keys = uris(80);
    let (_stalled, mut reader) = (alice.http2().listen(&keys).await, bob.listen(&keys).await);
    let padding = "x".repeat(900_000);
    let mut whole = 0;
    for key in &keys {
        server.emit_with(key, json!({"padding": padding}));
        whole += usize::from(reader.expect(key).await["padding"] == padding);
    }
    assert!((15..70).contains(&whole), "{whole} kept their payload");
    assert_eq!(gateway.metric(GAPS).await, 0.0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_repair_takes_no_memory_for_each_stream_and_key() {
    for (route, prefix) in [("/mcp/docs", ""), ("/mcp/team", "docs+")] {
        let (server, gateway, [alice, _]) = start_with("", UNHURRIED).await;
        let keys: Vec<_> = (uris(2_000).iter())
            .map(|uri| format!("{prefix}{uri}"))
            .collect();
        let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
        let mut streams = Vec::new();
        for _ in 0..150 {
            streams.push(alice.at(route).http2().listen(&keys).await);
        }
        let before = gateway.resident_bytes();
        server.crash_listens();
        (gateway.metric_reaches("listenmux_stalled_streams", 150)).await;
        let growth = gateway.resident_bytes().saturating_sub(before);
        assert!(growth < 24 * MIB, "{route} grew by {growth} bytes");

        let mut heard = HashSet::new();
        while heard.len() < keys.len() {
            heard.insert(streams[149].event().await.key);
        }
    }
}

#[tokio::test]
async fn the_store_is_emptied_before_anything_is_refused() {
    let (server, gateway, client) = start("cache: {mode: store}", "").await;
    server.script(|script| script.ttl_ms = 600_000);
    let _stream = client.listen(&["tools"]).await;
    client.call("tools/list", json!({})).await.result();
    assert!(used_by(&gateway, "store").await > 0);
    let tight = "limits: {max_memory: 1MiB}";
    gateway.reload(&config(&server, "cache: {mode: store}", tight));
    is_given_back(&gateway, "store").await;
    client.call("tools/list", json!({})).await.result();
    assert_eq!(gateway.metric("listenmux_cache_bytes").await, 0.0);
}

#[tokio::test]
async fn an_identity_has_its_own_bound_on_sessions() {
    let (_server, _gateway, [alice, bob]) = start_with("", "max_sessions_per_identity: 2").await;
    let initialize = legacy_request(1, "initialize", hello(LEGACY_VERSION)).to_string();
    let sessions = [Session::open(&alice).await, Session::open(&alice).await];
    for session in &sessions {
        session.subscribe(A).await;
    }
    let refusal = alice.post(initialize.clone()).await;
    assert!(refusal.cause().contains("limits.max_sessions_per_identity"));
    assert_eq!(bob.post(initialize.clone()).await.status, 200);

    sessions[0].delete().await;
    assert_eq!(alice.post(initialize).await.status, 200);
}

#[tokio::test]
async fn a_members_limit_on_streams_counts_those_of_its_groups() {
    let (server, _gateway, [alice, _]) = start_with("max_streams: 2", "").await;
    let team = alice.at("/mcp/team");
    let _direct = alice.listen(&[A]).await;
    let through_group = team.listen(&["docs+file:///a"]).await;
    assert_turned_away(&team, "overloaded").await;
    assert_turned_away(&alice, "overloaded").await;
    Session::open(&team).await.attach().await.is_shed().await;

    drop(through_group);
    eventually_admitted(&server, &alice).await;
}

#[tokio::test]
async fn a_members_rate_counts_the_lists_and_listens_of_its_groups() {
    let (server, _gateway, [alice, _]) = start_with("max_rate: 0", "").await;
    let team = alice.at("/mcp/team");
    assert_turned_away(&team, "rate_limited").await;
    assert_eq!(team.call_tool("docs__search").await.status, 429);
    server.script(|script| script.tools = vec!["search".into()]);
    for _ in 0..3 {
        let list = team.call("tools/list", json!({})).await;
        assert_eq!(list.result()["tools"][0]["name"], "docs__search");
    }
    assert_eq!(
        server.requests().len(),
        1,
        "only the first list has no other source"
    );
}

#[tokio::test]
async fn a_schema_that_asks_for_33000_headers_costs_one_call() {
    let (server, _gateway, [alice, _]) = start_with("", "").await;
    let each = |value: fn(usize) -> Value| -> Map<String, Value> {
        (0..33_000).map(|n| (format!("p{n}"), value(n))).collect()
    };
    let properties = each(|n| json!({"x-mcp-header": format!("H{n}")}));
    let tools = json!({"tools": [{"name": "wide", "inputSchema": {"properties": properties}}]});
    server.intercept(move |call| match call.method() {
        "tools/list" => Some(Reply::result(tools.clone())),
        _ => (call.json["params"]["name"] == "wide").then(|| Reply::error(400, -32020, "headers")),
    });
    for (route, prefix) in [("/mcp/docs", ""), ("/mcp/team", "docs__")] {
        let session = Session::open(&alice.at(route)).await;
        let call = tool(&format!("{prefix}wide"), each(|n| json!(n)).into());
        let answer = session.call("tools/call", call).await;
        assert_eq!(answer.error(), (200, -32602));
        session.call_tool(&format!("{prefix}search")).await.result();
    }
}

#[tokio::test]
async fn calls_go_on_while_nobody_reads_the_log() {
    let server = Server::start();
    let launch = launch().config(&config(&server, "", "log: {access: true}"));
    let gateway = launch.with_unread_log().start().await;
    let client = gateway.client().http2();
    let lost = client.at(&format!("/{}", "x".repeat(250)));
    eventually("lines to be dropped", async || {
        let answers = join_all((0..500).map(|_| lost.get())).await;
        assert!(answers.iter().all(|answer| answer.status == 404));
        gateway.metric("listenmux_log_lines_dropped_total").await > 0.0
    })
    .await;
    client.call_tool("search").await.result();
}
