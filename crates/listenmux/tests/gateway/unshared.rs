//! Streams with an upstream stream of their own: listens that the gateway does not understand, and legacy GETs.

use listenmux_testkit::{
    Client, Ending, Reply, Server, Signal, Stream, eventually, filter, in_time,
};
use serde_json::json;

use crate::support::*;

async fn listen_to_tasks(client: &Client) -> Stream {
    let params =
        json!({"notifications": {"resourceSubscriptions": [A, SENTINEL], "taskIds": ["t1"]}});
    client.listen_as(r#""tasks""#, params).await.unwrap()
}

#[tokio::test]
async fn an_extensions_filter_or_a_later_version_gets_a_listen_of_its_own() {
    let (server, _gateway, client) = start("", "").await;
    let mut shared = client.listen(&[A, SENTINEL]).await;
    let tasks = json!({"notifications": {"resourceSubscriptions": [A], "taskIds": ["t1"]}});
    let later = json!({"notifications": filter(&[A]), "_meta": {"io.modelcontextprotocol/protocolVersion": "2027-01-01"}});
    let mut with_tasks = client.listen_as("7", tasks.clone()).await.unwrap();
    let twin = client.listen_as("7", tasks.clone()).await.unwrap();
    let mut from_the_future = client.listen_as("8", later).await.unwrap();
    assert_eq!(with_tasks.ack, tasks["notifications"]);
    assert_eq!(server.listens().len(), 4);
    assert_eq!(
        server.listens()[3].header("mcp-protocol-version"),
        Some("2027-01-01")
    );

    server.emit(A);
    from_the_future.expect(A).await;
    drop((twin, from_the_future));
    eventually("their listens to close", async || {
        server.listens().len() == 2
    })
    .await;
    server.broadcast("notifications/tasks", json!({"taskId": "t1"}));
    assert_eq!(with_tasks.until("notifications/tasks").await, [A]);
    assert_eq!(heard(&server, &mut shared).await, [A]);

    server.crash_listens();
    assert_eq!(with_tasks.ending().await, Ending::Abrupt);
}

#[tokio::test]
async fn an_unshared_stream_is_limited_and_drained_like_any_other() {
    let (server, mut gateway, client) = start("", "limits: {max_streams: 1}").await;
    let mut admitted = listen_to_tasks(&client).await;
    assert_eq!(
        listen_to_tasks(&client).await.closing_reason().await,
        "overloaded"
    );
    assert_eq!(server.requests().len(), 1);
    gateway.signal(Signal::TERM);
    assert_eq!(admitted.closing_reason().await, "draining");
    assert_eq!(gateway.exit().await.code, Some(0));
}

#[tokio::test]
async fn an_unshared_stream_gets_no_progress_logs_or_sse_ids() {
    let (server, _gateway, client) = start("", "").await;
    server.script(|script| script.framing = listenmux_testkit::Framing::AfterEmptyEvent);
    let mut stream = listen_to_tasks(&client).await;
    server.broadcast(
        "notifications/progress",
        json!({"progressToken": 1, "progress": 1}),
    );
    server.broadcast(
        "notifications/message",
        json!({"level": "info", "data": "hello"}),
    );
    assert_eq!(heard(&server, &mut stream).await, NOTHING);
    server.end_listens();
    assert!(matches!(stream.ending().await, Ending::Result(_)));
}

#[tokio::test]
async fn an_unshared_stream_does_not_stay_on_an_old_address() {
    let (old, gateway, client) = start("", "").await;
    let mut stream = listen_to_tasks(&client).await;
    let new = Server::start();
    gateway.reload(&config(&new, "", ""));
    assert_eq!(stream.closing_reason().await, "reconfigured");
    eventually("the old listen to close", async || old.listens().is_empty()).await;
}

#[tokio::test]
async fn a_legacy_session_is_relayed_and_its_get_counts_as_a_stream() {
    let (server, gateway, client) = start("legacy_clients: relay", "").await;
    let (events, feed) = Reply::stream();
    let mut events = Some(events);
    server.intercept(
        move |request| match (request.http_method.as_str(), request.method()) {
            ("GET", _) => events.take(),
            ("DELETE", _) => Some(Reply::new(200, "")),
            (_, "initialize") => Some(
                Reply::result(json!({"protocolVersion": "2025-11-25"}))
                    .header("mcp-session-id", "s1"),
            ),
            _ => Some(Reply::error(400, -32000, "no valid session")),
        },
    );
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}});
    let answer = client
        .post(
            json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
                .to_string(),
        )
        .await;
    assert_eq!(answer.header("mcp-session-id"), Some("s1"));

    let session = client
        .with("mcp-session-id", "s1")
        .with("mcp-protocol-version", "2025-11-25");
    let mut get = session.with("last-event-id", "41").send("GET", "").await;
    assert_eq!(
        server.requests().last().unwrap().header("last-event-id"),
        Some("41")
    );
    feed.send_raw("id: 42\ndata: {}\n\n");
    assert_eq!(
        in_time("an event", get.next_block())
            .await
            .unwrap()
            .unwrap(),
        "id: 42\ndata: {}"
    );
    gateway.metric_reaches(STREAMS, 1).await;
    drop(get);
    gateway.metric_reaches(STREAMS, 0).await;

    assert_eq!(session.send("DELETE", "").await.status, 200);
    assert_eq!(
        server.requests().last().unwrap().header("mcp-session-id"),
        Some("s1")
    );
}

/// The legacy client never retries a 503, but it reconnects after a 200 and honours `retry:`.
#[tokio::test]
async fn a_legacy_get_over_the_limit_is_told_when_to_retry() {
    let (server, _gateway, client) =
        start("legacy_clients: relay", "limits: {max_streams: 1}").await;
    let _admitted = client.listen(&[A]).await;
    let answer = client.with("mcp-session-id", "s1").get().await;
    assert_eq!(
        (answer.status, answer.header("content-type")),
        (200, Some("text/event-stream"))
    );
    assert!(answer.body.starts_with(b"retry: "), "{answer:?}");
    assert_eq!(server.requests().len(), 1);
}
