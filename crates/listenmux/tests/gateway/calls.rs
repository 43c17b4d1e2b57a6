//! Everything but a listen is relayed.

use listenmux_testkit::{Reply, Server, eventually, in_time, request};
use serde_json::json;

use crate::support::*;

fn tool_call() -> String {
    request(
        "tools/call",
        json!({"name": "slow", "_meta": {"progressToken": "p"}}),
    )
    .to_string()
}

#[tokio::test]
async fn bodies_status_and_end_to_end_headers_pass_unchanged() {
    let (server, _gateway, client) = start("", "").await;
    let body = tool_call().replace(
        r#""name""#,
        "\n \"arguments\": {\"n\": 1.10, \"big\": 123456789012345678901234567890, \"s\": \"\\u0041\"}, \"name\"",
    );
    server.intercept(|_| {
        let reply =
            Reply::new(418, &b"\xff not JSON"[..]).header("content-type", "application/x-odd");
        Some(
            reply
                .header("retry-after", "7")
                .header("keep-alive", "timeout=5")
                .header("connection", "x-hop")
                .header("x-hop", "1"),
        )
    });
    for client in both_protocols(&client) {
        let answer = client.post(body.clone()).await;
        assert_eq!(server.requests().last().unwrap().body, body);
        assert_eq!(
            (answer.status, &answer.body[..]),
            (418, &b"\xff not JSON"[..])
        );
        let headers =
            ["content-type", "retry-after", "keep-alive", "x-hop"].map(|name| answer.header(name));
        assert_eq!(headers, [Some("application/x-odd"), Some("7"), None, None]);
    }
}

#[tokio::test]
async fn each_server_has_its_route_and_the_default_also_has_mcp() {
    let (docs, wiki) = (Server::start(), Server::start());
    let file = format!(
        "default: wiki\nservers:\n  docs: {{url: '{}'}}\n  wiki: {{url: '{}?k=v'}}",
        docs.url(),
        wiki.url()
    );
    let gateway = launch().config(&file).start().await;
    for path in ["/mcp/docs", "/mcp/wiki", "/mcp"] {
        gateway.client().at(path).call_tool(path).await.result();
    }
    let seen = |server: &Server| -> Vec<String> {
        server
            .requests()
            .iter()
            .map(|call| format!("{} {}", call.header("mcp-name").unwrap(), call.target))
            .collect()
    };
    assert_eq!(seen(&docs), ["/mcp/docs /mcp"]);
    assert_eq!(seen(&wiki), ["/mcp/wiki /mcp?k=v", "/mcp /mcp?k=v"]);
    assert_mentions(
        &gateway.stdout(),
        &["route /mcp/docs:", "route /mcp/wiki (also /mcp):"],
    );
}

/// Each event is sent only once the one before has arrived, so any buffering would stop the test.
#[tokio::test]
async fn progress_arrives_as_it_is_sent_and_on_no_stream() {
    let (server, _gateway, client) = start("", "").await;
    let mut stream = client.listen(&["tools", SENTINEL]).await;
    for client in both_protocols(&client) {
        let feed = server.stream_next("tools/call");
        let mut response = client.send("POST", tool_call()).await;
        for step in 1..=3 {
            let params = json!({"progressToken": "p", "progress": step});
            let progress =
                json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
            feed.send(&progress);
            let block = in_time("progress", response.next_block())
                .await
                .unwrap()
                .unwrap();
            assert_eq!(block, format!("event: message\ndata: {progress}"));
        }
        drop(feed);
        assert_eq!(response.answer().await.body, "");
    }
    assert_eq!(heard(&server, &mut stream).await, NOTHING);
}

#[tokio::test]
async fn a_disconnect_before_the_response_cancels_the_call() {
    let (server, _gateway, client) = start("", "").await;
    server.hold("tools/call");
    for (earlier, client) in both_protocols(&client).iter().enumerate() {
        let call = tokio::select! {
            answer = client.call_tool("slow") => panic!("a held call was answered: {answer:?}"),
            call = server.arrival("tools/call", earlier + 1) => call,
        };
        eventually("the call to be cancelled", async || !call.is_open()).await;
    }
}

#[tokio::test]
async fn a_disconnect_during_the_response_cancels_the_call() {
    let (server, _gateway, client) = start("", "").await;
    for client in both_protocols(&client) {
        let _feed = server.stream_next("tools/call");
        let response = client.send("POST", tool_call()).await;
        let call = server.requests().pop().unwrap();
        assert!(call.is_open());
        drop(response);
        eventually("the call to be cancelled", async || !call.is_open()).await;
    }
}

#[tokio::test]
async fn a_call_that_reached_the_server_is_never_retried() {
    let (server, _gateway, client) = start("", "").await;
    // One HTTP/2 connection stays with one worker, so the second call meets a pooled connection.
    let client = client.http2();
    server.intercept(|call| (call.header("mcp-name") == Some("charge")).then(Reply::hang_up));
    client.call_tool("before").await.result();
    assert_eq!(client.call_tool("charge").await.error().0, 502);
    client.call_tool("after").await.result();
    let calls = server.requests();
    assert_eq!(
        calls
            .iter()
            .filter_map(|call| call.header("mcp-name"))
            .collect::<Vec<_>>(),
        ["before", "charge", "after"]
    );
}

#[tokio::test]
async fn a_response_that_breaks_upstream_breaks_for_the_client() {
    let (server, _gateway, client) = start("", "").await;
    for client in both_protocols(&client) {
        let feed = server.stream_next("tools/call");
        let mut response = client.send("POST", tool_call()).await;
        feed.crash();
        assert!(in_time("the break", response.next_block()).await.is_err());
    }
}

#[tokio::test]
async fn upstream_connections_are_pooled_and_expire_before_an_sdk_closes_them() {
    let (server, _gateway, client) = start("http2: never", "").await;
    let client = client.http2();
    for _ in 0..20 {
        client.call_tool("search").await.result();
    }
    let pooled = server.connections();
    assert!(pooled < 10, "{pooled} connections for 20 calls");
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    client.call_tool("search").await.result();
    assert_eq!(server.connections(), pooled + 1);
}
