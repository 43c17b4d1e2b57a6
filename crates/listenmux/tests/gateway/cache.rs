//! Collapsed reads and the store.

use std::time::Instant;

use futures_util::future::join_all;
use listenmux_testkit::{Answer, Client, Gateway, Reply, Server, Stream, eventually, request};
use serde_json::{Value, json};

use crate::support::*;

const READ: &str = "resources/read";
const STORE: &str = "cache: {mode: store}";
const IN_FLIGHT: &str = "listenmux_calls_in_flight";

fn text(answer: &Answer) -> &str {
    answer.result()["contents"][0]["text"].as_str().unwrap()
}

async fn read_as(client: &Client, id: Value) -> Answer {
    let mut message = request(READ, json!({"uri": A}));
    message["id"] = id.clone();
    let answer = client.post(message.to_string()).await;
    assert_eq!(answer.json["id"], id);
    answer
}

/// A gateway in front of a server whose results last ten minutes, with a stream that watches `A`.
async fn watching(settings: &str, top: &str) -> (Server, Gateway, Client, Stream) {
    let (server, gateway, client) = start(settings, top).await;
    server.script(|script| (script.ttl_ms, script.text) = (600_000, "old".into()));
    let stream = client.listen(&[A]).await;
    (server, gateway, client, stream)
}

/// How many upstream calls two reads in a row cost.
async fn cost_of_two_reads(server: &Server, client: &Client, params: Value) -> usize {
    let before = server.requests_for(READ).len();
    for _ in 0..2 {
        client.call(READ, params.clone()).await;
    }
    server.requests_for(READ).len() - before
}

/// Holds the server's answers until all the reads are in the gateway.
async fn reads_at_once(server: &Server, gateway: &Gateway, clients: &[Client]) -> Vec<Answer> {
    server.hold(READ);
    let id = |number: usize| {
        if number.is_multiple_of(2) {
            json!(number)
        } else {
            json!(number.to_string())
        }
    };
    let reads = join_all(
        clients
            .iter()
            .enumerate()
            .map(|(number, client)| read_as(client, id(number))),
    );
    let release = async {
        gateway.metric_reaches(IN_FLIGHT, clients.len()).await;
        server.release();
    };
    tokio::join!(reads, release).0
}

#[tokio::test]
async fn a_thousand_reads_at_once_cost_few_calls_and_each_has_its_own_id() {
    for (settings, reads, cost) in [
        ("", 1_000, 2..=25),
        (STORE, 1_000, 1..=25),
        ("cache: {mode: off}", 50, 50..=50),
    ] {
        let (server, gateway, client, _stream) = watching(settings, "").await;
        let clients = vec![client.http2(); reads];
        assert!(
            reads_at_once(&server, &gateway, &clients)
                .await
                .iter()
                .all(|answer| text(answer) == "old")
        );
        assert!(
            cost.contains(&server.requests_for(READ).len()),
            "{settings}: {}",
            server.requests_for(READ).len()
        );
    }
}

#[tokio::test]
async fn with_the_store_those_who_wait_get_the_first_answer() {
    let (server, gateway, client, _stream) = watching(STORE, "").await;
    reads_at_once(&server, &gateway, &vec![client.http2(); 20]).await;
    assert_eq!(server.requests_for(READ).len(), 1);
}

#[tokio::test]
async fn an_answer_sent_as_sse_is_shared_too() {
    let (server, gateway, client, _stream) = watching("", "").await;
    server.intercept(|request| {
        let (reply, feed) = Reply::stream();
        let result =
            json!({"resultType": "complete", "contents": [{"uri": A, "text": "streamed"}]});
        feed.send_raw("id: 1\r\ndata: \r\n\r\n");
        feed.send(&json!({"jsonrpc": "2.0", "id": request.json["id"], "result": result}));
        Some(reply)
    });
    let answers = reads_at_once(&server, &gateway, &vec![client; 50]).await;
    assert!(answers.iter().all(|answer| text(answer) == "streamed"));
    assert!(server.requests_for(READ).len() < 25);
}

#[tokio::test]
async fn a_client_that_was_notified_never_reads_what_was_in_flight() {
    for settings in ["", STORE] {
        let (server, gateway, client, mut stream) = watching(settings, "").await;
        server.hold(READ);
        let after_the_change = async {
            server.arrival(READ, 1).await;
            server.script(|script| script.text = "new".into());
            server.emit(A);
            stream.expect(A).await;
            let release = async {
                gateway.metric_reaches(IN_FLIGHT, 2).await;
                server.release();
            };
            tokio::join!(read(&client, A), release).0
        };
        let (early, late) = tokio::join!(read(&client, A), after_the_change);
        assert_eq!(
            [text(&early), text(&late), text(&read(&client, A).await)],
            ["old", "new", "new"],
            "{settings}"
        );
    }
}

#[tokio::test]
async fn a_fetch_that_a_notification_overtook_is_not_stored() {
    let (server, _gateway, client, mut stream) = watching(STORE, "").await;
    server.hold(READ);
    tokio::join!(read(&client, A), async {
        server.arrival(READ, 1).await;
        server.script(|script| script.text = "new".into());
        server.emit(A);
        stream.expect(A).await;
        server.release();
    });
    assert_eq!(text(&read(&client, A).await), "new");
}

#[tokio::test]
async fn two_credentials_that_read_at_the_same_moment_get_their_own_results() {
    for settings in ["", STORE] {
        let (server, gateway, client) = start(settings, "").await;
        let tokens = ["alice", "bob"].repeat(10);
        let clients: Vec<Client> = tokens.iter().map(|token| client.bearer(token)).collect();
        let _streams = [clients[0].listen(&[A]).await, clients[1].listen(&[A]).await];
        server.intercept(|request| {
            let contents = json!([{"uri": A, "text": request.header("authorization")}]);
            Some(Reply::result(
                json!({"contents": contents, "ttlMs": 600_000, "cacheScope": "public"}),
            ))
        });
        let cold = reads_at_once(&server, &gateway, &clients).await;
        let warm = join_all(clients.iter().map(|client| read(client, A))).await;
        for (token, answer) in tokens.iter().cycle().zip(cold.iter().chain(&warm)) {
            assert_eq!(text(answer), format!("Bearer {token}"));
        }
    }
}

#[tokio::test]
async fn one_waiters_disconnect_cancels_nobody_elses_call() {
    let (server, gateway, client, _stream) = watching("", "").await;
    server.hold(READ);
    let mut readers = Vec::new();
    for number in 1..=3 {
        let client = client.clone();
        readers.push(tokio::spawn(async move {
            read_as(&client, json!(number)).await
        }));
        gateway.metric_reaches(IN_FLIGHT, number).await;
    }
    // The second request is the one that goes upstream for the third.
    let last = readers.pop().unwrap();
    readers.iter().for_each(|reader| reader.abort());
    gateway.metric_reaches(IN_FLIGHT, 1).await;
    server.release();
    assert_eq!(text(&last.await.unwrap()), "old");
}

#[tokio::test]
async fn a_hit_has_the_remaining_ttl_and_lasts_until_a_notification() {
    let (server, gateway, client, mut stream) = watching(STORE, "").await;
    read(&client, A).await;
    let meta = json!({"io.modelcontextprotocol/clientInfo": {"name": "other", "version": "1"}, "traceparent": "x"});
    let hit = client.call(READ, json!({"uri": A, "_meta": meta})).await;
    assert!(
        (500_000..600_000).contains(&hit.result()["ttlMs"].as_u64().unwrap()),
        "{hit:?}"
    );
    assert_eq!(server.requests_for(READ).len(), 1);
    assert_eq!(
        gateway
            .metric(r#"listenmux_cache_requests_total{result="hit"}"#)
            .await,
        1.0
    );

    server.script(|script| (script.ttl_ms, script.text) = (300, "new".into()));
    server.emit(A);
    stream.expect(A).await;
    assert_eq!(text(&read(&client, A).await), "new");
    server.script(|script| script.text = "unannounced".into());
    eventually("the entry to expire", async || {
        text(&read(&client, A).await) == "unannounced"
    })
    .await;
}

#[tokio::test]
async fn an_update_of_a_child_outdates_the_folder_that_clients_are_told_of() {
    let (server, _gateway, client, mut stream) = watching(STORE, "").await;
    read(&client, A).await;
    server.script(|script| script.text = "new".into());
    server.emit(&format!("{A}/child"));
    stream.event().await;
    assert_eq!(text(&read(&client, A).await), "new");
}

#[tokio::test]
async fn each_page_of_a_list_is_stored_until_the_list_changes() {
    let (server, _gateway, client, _stream) = watching(STORE, "").await;
    server.script(|script| {
        (script.tools, script.page_size) = (vec!["a".into(), "b".into()], Some(1))
    });
    let mut stream = client.listen(&["tools"]).await;
    let pages = async || {
        let page = async |params| {
            client.call("tools/list", params).await.result()["tools"][0]["name"].clone()
        };
        [page(json!({})).await, page(json!({"cursor": "1"})).await]
    };
    assert_eq!(pages().await, ["a", "b"]);
    server.script(|script| script.tools = vec!["c".into(), "d".into()]);
    assert_eq!(pages().await, ["a", "b"]);
    server.emit("tools");
    stream.expect("tools").await;
    assert_eq!(pages().await, ["c", "d"]);
}

#[tokio::test]
async fn a_gap_empties_the_store_and_nothing_is_stored_during_it() {
    let (server, gateway, client, mut stream) = watching(STORE, "limits: {ack_timeout: 1m}").await;
    assert_eq!(
        cost_of_two_reads(&server, &client, json!({"uri": A})).await,
        1
    );
    server.hold(listenmux_testkit::LISTEN);
    server.crash_listens();
    gateway.metric_reaches("listenmux_scopes_in_gap", 1).await;
    assert_eq!(
        cost_of_two_reads(&server, &client, json!({"uri": A})).await,
        2
    );

    server.script(|script| script.text = "new".into());
    server.release();
    stream.hear_all().await;
    assert_eq!(text(&read(&client, A).await), "new");
}

#[tokio::test]
async fn errors_input_requests_and_oversized_answers_are_never_stored() {
    let (server, _gateway, client, _stream) =
        watching(STORE, "limits: {max_cache_size: 1MiB}").await;
    let replies: [fn() -> Reply; 5] = [
        || Reply::error(200, -32603, "broken"),
        || Reply::error(400, -32602, "no such resource"),
        || {
            Reply::result(
                json!({"resultType": "input_required", "requestState": "s", "ttlMs": 600_000}),
            )
        },
        || {
            Reply::result(
                json!({"contents": [{"uri": A, "text": "x".repeat(2 << 20)}], "ttlMs": 600_000}),
            )
        },
        || Reply::result(json!({"contents": [], "ttlMs": 0})),
    ];
    for (case, reply) in replies.into_iter().enumerate() {
        server.intercept(move |_| Some(reply()));
        assert_eq!(
            cost_of_two_reads(&server, &client, json!({"uri": A})).await,
            2,
            "case {case}"
        );
    }
    server.intercept(|_| None);
    assert_eq!(
        cost_of_two_reads(&server, &client, json!({"uri": A})).await,
        1
    );
}

#[tokio::test]
async fn an_input_request_is_never_shared() {
    let (server, gateway, client, _stream) = watching("", "").await;
    server.intercept(|read| {
        Some(Reply::result(
            json!({"resultType": "input_required", "requestState": read.json["id"]}),
        ))
    });
    for answer in reads_at_once(&server, &gateway, &vec![client; 10]).await {
        assert_eq!(answer.result()["requestState"], answer.json["id"]);
    }
}

#[tokio::test]
async fn unwatched_and_personal_requests_are_not_answered_from_the_store() {
    let (server, _gateway, client, _stream) = watching(STORE, "").await;
    assert_eq!(
        cost_of_two_reads(&server, &client, json!({"uri": A})).await,
        1
    );
    for params in [
        json!({"uri": B}),
        json!({"uri": A, "_meta": {"progressToken": 1}}),
        json!({"uri": A, "_meta": {"io.modelcontextprotocol/logLevel": "info"}}),
        json!({"uri": A, "inputResponses": {}}),
        json!({"uri": A, "requestState": "s"}),
    ] {
        assert_eq!(
            cost_of_two_reads(&server, &client, params.clone()).await,
            2,
            "{params}"
        );
    }
    assert_eq!(
        cost_of_two_reads(
            &server,
            &client.with("mcp-session-id", "s"),
            json!({"uri": A})
        )
        .await,
        2
    );
}

#[tokio::test]
async fn a_server_that_announces_a_change_whenever_it_is_listed_causes_no_loop() {
    for settings in ["", STORE] {
        let (server, _gateway, client) = start(settings, "").await;
        let mut stream = client.listen(&["tools", SENTINEL]).await;
        let (began, mut echoed) = (Instant::now(), 0);
        // Nobody but the gateway lists for five seconds, which is over twice its delay after an announcement.
        eventually("five seconds of echoes", async || {
            let listed = server.requests_for("tools/list").len();
            (std::mem::replace(&mut echoed, listed)..listed).for_each(|_| server.emit("tools"));
            began.elapsed().as_secs() >= 5
        })
        .await;
        assert!(echoed <= 2, "the gateway listed {echoed} times");
        assert!(heard(&server, &mut stream).await.len() <= echoed);
    }
}

#[tokio::test]
async fn clients_that_list_without_pause_cause_a_bounded_rate_upstream() {
    let (server, _gateway, client) = start("", "").await;
    let (client, began) = (client.http2(), Instant::now());
    join_all((0..50).map(async |_| {
        for _ in 0..20 {
            client.call("tools/list", json!({})).await.result();
        }
    }))
    .await;
    let calls = server.requests_for("tools/list").len();
    assert!(
        calls < 500,
        "{calls} calls for 1,000 lists in {:?}",
        began.elapsed()
    );
}
