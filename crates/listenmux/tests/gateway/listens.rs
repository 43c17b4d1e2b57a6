//! The true ack, the strict filter and each client's own id.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use listenmux_testkit::{Ending, LISTEN, Reply, SUBSCRIPTION_ID, eventually, filter, in_time};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn streams_with_mixed_filters_share_one_listen_and_hear_only_their_own() {
    let (server, _gateway, client) = start("", "").await;
    let keys = ["tools", "prompts", "resources", A, B];
    let mut streams = vec![(
        keys.to_vec(),
        client.listen(&[&keys[..], &[SENTINEL]].concat()).await,
    )];
    for client in both_protocols(&client) {
        for subset in 0..32 {
            let own: Vec<&str> = (0..5)
                .filter(|bit| subset >> bit & 1 == 1)
                .map(|bit| keys[bit])
                .collect();
            let stream = client.listen(&[&own[..], &[SENTINEL]].concat()).await;
            streams.push((own, stream));
        }
    }
    keys.iter()
        .chain(&[SENTINEL])
        .for_each(|key| server.emit(key));
    for (own, stream) in &mut streams {
        assert_eq!(stream.until(SENTINEL).await, *own);
    }
    assert_eq!(server.requests_for(LISTEN).len(), 1);
}

#[tokio::test]
async fn each_client_gets_exactly_its_own_id_back() {
    let (server, gateway, client) = start("", "").await;
    let ids = [
        "1",
        "1",
        r#""1""#,
        "0",
        "-1",
        "9007199254740993",
        "123456789012345678901234567890",
        r#""""#,
    ];
    let odd_strings = [r#""listen:0""#, r#""\u0031\n\"}}}""#, r#""é😀""#];
    let mut streams = Vec::new();
    for client in both_protocols(&client) {
        let listen = |id| client.listen_as(id, json!({"notifications": filter(&["tools", A])}));
        streams.extend(
            join_all(ids.into_iter().chain(odd_strings).map(listen))
                .await
                .into_iter()
                .map(Result::unwrap),
        );
    }
    server.emit("tools");
    server.emit(A);
    for stream in &mut streams {
        stream.hear_all().await;
    }
    gateway.signal(listenmux_testkit::Signal::TERM);
    for stream in &mut streams {
        assert_eq!(stream.closing_reason().await, "draining");
    }
}

#[tokio::test]
async fn text_that_resembles_a_subscription_id_is_untouched() {
    let (server, _gateway, client) = start("", "").await;
    let uri = format!(r#"file:///"{SUBSCRIPTION_ID}":0}}}}}}"#);
    let mut stream = client.listen(&[&uri]).await;
    let upstream_id = &server.listens()[0].json["id"];
    let mut params = json!({
        "_meta": {"example.com/first": {SUBSCRIPTION_ID: upstream_id}, SUBSCRIPTION_ID: null, "example.com/last": 2},
        "text": format!(r#""{SUBSCRIPTION_ID}":{upstream_id}"#),
        "nested": {"_meta": {SUBSCRIPTION_ID: upstream_id}},
        "uri": uri,
    });
    server.emit_with(&uri, params.clone());
    let received = stream.expect(&uri).await;
    params["_meta"][SUBSCRIPTION_ID] = received["_meta"][SUBSCRIPTION_ID].clone();
    assert_eq!(received, params);
}

#[tokio::test]
async fn an_event_emitted_the_instant_after_an_ack_arrives() {
    let (server, _gateway, client) = start("", "").await;
    server.script(|script| script.delay = Duration::from_millis(10));
    let clients = both_protocols(&client);
    let mut streams = Vec::new();
    for uri in &uris(40) {
        // The first grows the union, and the second is covered by it.
        for client in &clients {
            let mut stream = client.listen(&[uri]).await;
            server.emit_with(uri, json!({"after": streams.len()}));
            while stream.event().await.params["after"] != streams.len() {}
            streams.push(stream);
        }
    }
}

#[tokio::test]
async fn the_ack_waits_for_the_upstreams_and_covered_clients_do_not() {
    let (server, _gateway, client) = start("", "").await;
    let _first = client.listen(&[A]).await;
    server.hold(LISTEN);
    let mut waiting = Box::pin(client.listen(&[A, B]));
    tokio::select! {
        _ = &mut waiting => panic!("acknowledged before the upstream did"),
        _ = async { server.arrival(LISTEN, 2).await; client.listen(&[A]).await } => {}
    }
    server.release();
    assert_eq!(waiting.await.keys, [A, B]);
}

#[tokio::test]
async fn the_ack_names_only_what_the_upstream_honours() {
    let (server, _gateway, client) = start("", "").await;
    server.script(|script| script.unhonoured = vec!["prompts".into(), B.into()]);
    for client in both_protocols(&client) {
        assert_eq!(
            client.listen(&["tools", "prompts", A, B, A]).await.ack,
            filter(&["tools", A])
        );
    }
    let declined =
        json!({"notifications": {"toolsListChanged": false, "resourceSubscriptions": [A]}});
    assert_eq!(
        client.listen_as("1", declined).await.unwrap().ack,
        filter(&[A])
    );
}

#[tokio::test]
async fn a_filter_with_nothing_honoured_ends_at_once_and_leaves_no_socket() {
    let (server, gateway, client) = start("", "").await;
    server.script(|script| script.unhonoured = vec!["prompts".into(), A.into()]);
    #[cfg(target_os = "linux")]
    let sockets = gateway.sockets();
    for keys in [&["prompts", A][..], &[]] {
        let mut stream = client.listen(keys).await;
        assert_eq!(stream.ack, json!({}));
        assert!(matches!(stream.next().await, Err(Ending::Result(_))));
    }
    eventually("the listen to close", async || server.listens().is_empty()).await;
    gateway.metric_reaches(STREAMS, 0).await;
    #[cfg(target_os = "linux")]
    eventually("every socket to close", async || {
        gateway.sockets() <= sockets
    })
    .await;
    assert_eq!(server.requests_for(LISTEN).len(), 1);
}

#[tokio::test]
async fn progress_logs_and_unasked_events_never_reach_a_stream() {
    let (server, _gateway, client) = start("", "").await;
    let mut stream = client.listen(&["tools", SENTINEL]).await;
    server.broadcast(
        "notifications/progress",
        json!({"progressToken": 1, "progress": 1}),
    );
    server.broadcast(
        "notifications/message",
        json!({"level": "info", "data": "hello"}),
    );
    server.broadcast("notifications/prompts/list_changed", json!({}));
    server.broadcast("notifications/resources/updated", json!({"uri": A}));
    server.broadcast("notifications/invented", json!({}));
    assert_eq!(heard(&server, &mut stream).await, NOTHING);
}

#[tokio::test]
async fn an_upstreams_refusal_reaches_the_client_under_its_own_id() {
    let (server, _gateway, client) = start("", "").await;
    for (status, code) in [
        (403, 4030),
        (404, -32601),
        (200, -32603),
        (429, 4290),
        (400, -32021),
    ] {
        server.intercept(move |_| Some(Reply::error(status, code, "not today")));
        let refusal = client
            .bearer(&status.to_string())
            .try_listen(&[A])
            .await
            .err()
            .unwrap();
        assert_eq!(
            (refusal.error(), refusal.cause()),
            ((status, code), "not today")
        );
        assert!(refusal.json["id"].is_string());
    }
}

#[tokio::test]
async fn the_last_listen_lingers_and_is_then_released() {
    let (server, gateway, client) = start("", "").await;
    drop(client.listen(&[A]).await);
    gateway.metric_reaches(STREAMS, 0).await;
    let returning = client.http2().listen(&[A]).await;
    let left = Instant::now();
    drop(returning);
    eventually("the listen to be released", async || {
        server.listens().is_empty()
    })
    .await;
    assert!(
        left.elapsed() >= Duration::from_secs(4),
        "released after {:?}",
        left.elapsed()
    );
    assert_eq!(server.requests_for(LISTEN).len(), 1);
    gateway.metric_reaches(LISTENS, 0).await;
}

#[tokio::test]
async fn a_silent_stream_gets_a_comment() {
    let (_server, _gateway, client) = start("", "").await;
    for mut stream in [client.listen(&[A]).await, client.http2().listen(&[A]).await] {
        let block = in_time("a keep-alive", stream.response.next_block())
            .await
            .unwrap()
            .unwrap();
        assert!(block.starts_with(':'), "{block}");
    }
}

#[tokio::test]
async fn an_update_reaches_those_who_named_an_ancestor_at_a_slash() {
    let (server, _gateway, client) = start("", "").await;
    let named = [
        "file:///dir",
        "file:///dir/",
        "file:///di",
        "file:///dir/named",
    ];
    let _whole_union = client.listen(&[&named[..], &[SENTINEL]].concat()).await;
    let mut streams = join_all(named.map(async |uri| client.listen(&[uri, SENTINEL]).await)).await;
    for (changed, expected) in [
        (
            "file:///dir/sub/child",
            [
                &["file:///dir/sub/child"][..],
                &["file:///dir/sub/child"],
                &[],
                &[],
            ],
        ),
        // The server may have sent this one only because somebody else named it.
        (
            "file:///dir/named",
            [
                &["file:///dir"],
                &["file:///dir/"],
                &[],
                &["file:///dir/named"],
            ],
        ),
    ] {
        server.emit(changed);
        for (stream, expected) in streams.iter_mut().zip(expected) {
            assert_eq!(
                heard(&server, stream).await,
                expected,
                "{changed} on {:?}",
                stream.keys
            );
        }
    }
}

#[tokio::test]
async fn a_merge_window_passes_the_first_event_at_once_and_the_last_at_its_end() {
    let (server, _gateway, client) = start("merge_window: 3s", "").await;
    let mut stream = client.listen(&[A, B]).await;
    let began = Instant::now();
    (0..50).for_each(|version| server.emit_with(A, json!({"version": version})));
    server.emit(B);
    assert_eq!(stream.expect(A).await["version"], 0);
    stream.expect(B).await;
    assert_eq!(stream.expect(A).await["version"], 49);
    assert!(began.elapsed() >= Duration::from_secs(3));
}
