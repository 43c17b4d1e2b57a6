//! A legacy client's GET stream and subscriptions, served from the shared listen.

use futures_util::{StreamExt, stream};
use listenmux_testkit::{LISTEN, Signal, eventually};
use serde_json::json;

use crate::eras::peers::*;
use crate::support::*;

#[tokio::test]
async fn legacy_and_modern_streams_share_one_listen() {
    let (server, gateway, client) = start("", "").await;
    let mut modern = client.listen(&[B]).await;
    let clients = both_protocols(&client);
    let join = async |number: usize| {
        let session = Session::open(&clients[number % 2]).await;
        let stream = session.attach().await;
        session.subscribe(A).await;
        stream
    };
    let streams: Vec<_> = stream::iter(0..100).map(join).buffered(16).collect().await;
    server.settled_on(&lists_and(&[A, B])).await;
    gateway.metric_reaches(STREAMS, 101).await;

    [B, "tools", "prompts", "resources", A]
        .into_iter()
        .for_each(|key| server.emit(key));
    modern.expect(B).await;
    for mut stream in streams {
        assert_eq!(stream.until(A).await, LISTS);
    }
    gateway.metric_reaches(STREAMS, 1).await;
}

#[tokio::test]
async fn subscriptions_come_and_go_on_an_open_stream() {
    let (server, _gateway, client) = start("", "").await;
    let (session, _other) = (Session::open(&client).await, client.listen(&[A]).await);
    let mut stream = session.attach().await;
    for uri in [A, A, B] {
        session.subscribe(uri).await;
    }
    server.emit(A);
    assert_eq!(stream.key().await, A);

    session.unsubscribe(A).await;
    session.unsubscribe("file:///never").await;
    server.emit("tools");
    stream.until("tools").await;
    [A, B].into_iter().for_each(|key| server.emit(key));
    assert!(!stream.until(B).await.contains(&A.to_owned()));
}

#[tokio::test]
async fn a_subscription_that_would_stay_silent_is_refused() {
    let (server, _gateway, client) = start("", "limits: {max_uris: 1}").await;
    server.script(|script| {
        (script.unhonoured, script.rejected) = (vec![B.into()], vec![UNKNOWN.into()])
    });
    let session = Session::open(&client).await;
    let mut stream = session.attach().await;
    for params in [
        json!({"uri": B}),
        json!({"uri": UNKNOWN}),
        json!({"uri": 7}),
        json!({"uri": "x".repeat(8193)}),
    ] {
        assert_eq!(
            session.call("resources/subscribe", params).await.error(),
            (200, -32602)
        );
    }
    session.subscribe(A).await;
    assert_eq!(
        session
            .call("resources/subscribe", json!({"uri": SENTINEL}))
            .await
            .error(),
        (200, -32602)
    );
    server.emit(A);
    assert_eq!(stream.key().await, A);
}

#[tokio::test]
async fn a_stream_that_comes_late_or_again_is_repaired_and_replaces_the_last() {
    let (server, _gateway, client) = start("", "").await;
    let session = Session::open(&client).await;
    session.subscribe(A).await;
    let mut first = session.attach().await;
    first.hear_repair(&[A]).await;

    let mut second = Messages::of(session.come_back(&first).await);
    assert_eq!(first.next().await, None);
    second.hear_repair(&[A]).await;
    server.emit(A);
    assert_eq!(second.key().await, A);
}

#[tokio::test]
async fn a_gap_is_repaired_on_the_open_stream() {
    let (mut server, _gateway, client) = start("", "").await;
    let session = Session::open(&client).await;
    let mut stream = session.attach().await;
    session.subscribe(A).await;
    server.go_down().await;
    server.script(|script| script.tools.push("new".into()));
    server.come_back();
    let heard = [
        stream.key().await,
        stream.key().await,
        stream.key().await,
        stream.key().await,
    ];
    assert!(
        heard.contains(&A.into()) && heard.contains(&"tools".into()),
        "{heard:?}"
    );
}

#[tokio::test]
async fn before_2025_11_25_no_event_is_empty() {
    let (_server, _gateway, client) = start("", "").await;
    let session = Session::open_as(&client, "2025-06-18").await;
    let mut stream = session.attach().await;
    let ping = stream.message().await;
    assert!(
        ping["method"] == "ping" && stream.last_id.is_some(),
        "{ping}"
    );
    assert_eq!(
        session
            .post(json!({"jsonrpc": "2.0", "id": ping["id"], "result": {}}))
            .await
            .status,
        202
    );
}

#[tokio::test]
async fn after_a_restart_calls_work_and_a_stream_is_repaired_with_its_subscriptions() {
    let (server, mut gateway, client) = start("", "drain: {window: 100ms}").await;
    let mut before = Vec::new();
    for (subscribes, unsubscribes) in [(false, false), (true, true), (true, false)] {
        let session = Session::open(&client).await;
        let stream = session.attach().await;
        if subscribes {
            session.subscribe(A).await;
        }
        if unsubscribes {
            session.unsubscribe(A).await;
        }
        before.push((session, stream, subscribes && !unsubscribes));
    }
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit().await.code, Some(0));

    let gateway = launch().config(&config(&server, "", "")).start().await;
    for (session, mut lost, had_subscriptions) in before {
        lost.is_shed().await;
        let session = session.through(&gateway.client());
        session.call_tool("search").await.result();
        let response = session.come_back(&lost).await;
        let uris = Vec::from_iter(had_subscriptions.then_some(A));
        Messages::of(response).hear_repair(&uris).await;
    }
    let meta = &server.arrival("tools/call", 1).await.json["params"]["_meta"];
    assert_eq!(
        meta["io.modelcontextprotocol/clientCapabilities"],
        json!({"elicitation": {"form": {}}})
    );
}

#[tokio::test]
async fn subscriptions_that_are_too_many_for_an_event_id_end_in_404_elsewhere() {
    let (server, _gateway, client) = start("", "").await;
    let session = Session::open(&client).await;
    let mut stream = session.attach().await;
    for uri in [&format!("file:///{}", "x".repeat(4_000)), A] {
        session.subscribe(uri).await;
    }
    server.emit(A);
    stream.until(A).await;
    let other = launch().config(&config(&server, "", "")).start().await;
    let answer = session
        .through(&other.client())
        .come_back(&stream)
        .await
        .answer()
        .await;
    assert_eq!(answer.status, 404);
    assert_mentions(answer.cause(), &["subscriptions", "gone"]);
}

#[tokio::test]
async fn a_subscription_that_the_server_stops_honouring_ends_in_404() {
    let (server, _gateway, client) = start("", "").await;
    let session = Session::open(&client).await;
    let mut stream = session.attach().await;
    session.subscribe(A).await;
    server.script(|script| script.unhonoured = vec![A.into()]);
    server.crash_listens();
    stream.is_shed().await;
    assert_eq!(session.come_back(&stream).await.status, 404);
}

#[tokio::test]
async fn over_a_limit_or_without_a_server_the_client_is_asked_to_come_back() {
    let (mut server, gateway, client) = start("", "limits: {max_streams: 1}").await;
    let session = Session::open(&client).await;
    server.go_down().await;
    session.attach().await.is_shed().await;
    server.come_back();

    let mut holder = None;
    eventually("the only seat", async || {
        gateway.metric_reaches(STREAMS, 0).await;
        holder = client.try_listen(&[A]).await.ok();
        holder.is_some()
    })
    .await;
    let mut shed = session.attach().await;
    shed.is_shed().await;
    assert_eq!(
        gateway
            .metric(r#"listenmux_sheds_total{reason="overloaded"}"#)
            .await,
        1.0
    );

    drop(holder);
    gateway.metric_reaches(STREAMS, 0).await;
    let mut admitted = Messages::of(session.come_back(&shed).await);
    admitted.hear_repair(&[]).await;
    assert_turned_away(&client, "overloaded").await;
}

#[tokio::test]
async fn a_stream_shed_for_its_age_keeps_its_subscriptions() {
    let (_server, _gateway, client) = start("", "limits: {max_stream_age: 2s}").await;
    let session = Session::open(&client).await;
    let mut stream = session.attach().await;
    session.subscribe(A).await;
    stream.is_shed().await;
    Messages::of(session.come_back(&stream).await)
        .hear_repair(&[A])
        .await;
}

#[tokio::test]
async fn delete_ends_the_stream_even_one_that_still_waits_for_the_server() {
    let (server, gateway, client) = start("", "").await;
    let (waiting, attached) = (Session::open(&client).await, Session::open(&client).await);
    server.hold(LISTEN);
    let (response, ()) = tokio::join!(waiting.client.send("GET", ""), async {
        server.arrival(LISTEN, 1).await;
        assert_eq!(waiting.delete().await, 200);
        server.release();
    });
    assert_eq!(response.status, 404);

    let mut stream = attached.attach().await;
    assert_eq!(attached.delete().await, 200);
    assert_eq!((stream.next().await, stream.retry_ms), (None, None));
    gateway.metric_reaches(STREAMS, 0).await;
}

#[tokio::test]
async fn access_rules_hold_for_calls_lists_and_subscriptions_and_after_a_reload() {
    let rules =
        |uris: &str| format!("access: [{{subjects: [bob], tools: [search], resources: [{uris}]}}]");
    let (server, gateway, client) = start(&rules("'file:///a'"), USERS).await;
    server.script(|script| script.tools = vec!["search".into(), "delete".into()]);
    let session = Session::open(&client.bearer("bob-key")).await;
    assert_eq!(
        session.call("tools/list", json!({})).await.result()["tools"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(session.call_tool("delete").await.error(), (200, -31403));
    assert_eq!(
        session
            .call("resources/subscribe", json!({"uri": B}))
            .await
            .error(),
        (200, -31403)
    );
    assert!(server.requests_for("tools/call").is_empty() && server.requests_for(LISTEN).is_empty());

    let mut stream = session.attach().await;
    session.subscribe(A).await;
    server.settled_on(&["tools", "resources", A]).await;
    server.emit(A);
    assert_eq!(stream.key().await, A);

    gateway.reload(&config(&server, &rules("'file:///b'"), USERS));
    stream.is_shed().await;
    assert_eq!(session.come_back(&stream).await.status, 404);
}
