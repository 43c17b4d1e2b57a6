//! The gateway as an HTTP server, and as a legacy MCP server.

use listenmux_testkit::legacy::{Session, legacy_request, tool};
use listenmux_testkit::{Reply, Response, eventually, in_time, request};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

async fn hear_comments(response: &mut Response) {
    for _ in 0..2 {
        let block = in_time("a comment", response.next_block()).await.unwrap();
        assert_eq!(block.as_deref(), Some(": keep-alive"));
    }
}

#[tokio::test]
async fn keep_alive_fills_the_silence_of_listens_and_of_slow_calls() {
    let (server, _gateway, client) = start("", "keep_alive: 500ms").await;
    let call = request("tools/call", tool("slow", json!({}))).to_string();
    for client in both_protocols(&client) {
        hear_comments(&mut client.listen(&[A]).await.response).await;

        server.hold("tools/call");
        let mut headless = client.send("POST", call.clone()).await;
        hear_comments(&mut headless).await;
        server.release();
        assert_eq!(
            headless.answer().await.result()["content"][0]["text"],
            "slow"
        );

        let feed = server.stream_next("tools/call");
        let mut silent = client.send("POST", call.clone()).await;
        hear_comments(&mut silent).await;
        drop(feed);
    }
}

#[tokio::test]
async fn a_client_that_accepts_only_json_gets_json() {
    let (server, _gateway, client) = start("", "").await;
    let only_json = client.with("accept", "application/json");
    let feed = server.stream_next("tools/call");
    feed.send(&json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {}}));
    feed.send(&json!({"jsonrpc": "2.0", "id": 1, "result": {"content": []}}));
    let (modern, legacy) = (
        only_json.call_tool("a").await,
        Session::open(&only_json).await.call_tool("b").await,
    );
    for answer in [modern, legacy] {
        assert_eq!(answer.header("content-type"), Some("application/json"));
        assert!(serde_json::from_slice::<Value>(&answer.body).unwrap()["result"].is_object());
    }
    let accepted = server.arrival("tools/call", 1).await;
    assert_eq!(
        accepted.header("accept"),
        Some("application/json, text/event-stream")
    );
}

fn raw_call() -> String {
    let body = request("tools/call", tool("slow", json!({}))).to_string();
    let mirrored = "mcp-protocol-version: 2026-07-28\r\nmcp-method: tools/call\r\nmcp-name: slow";
    format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\n{mirrored}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

#[tokio::test]
async fn a_half_closed_client_gets_its_answer_and_a_closed_one_cancels() {
    let (server, gateway, _) = start("", "").await;
    server.hold("tools/call");
    let mut sockets = Vec::new();
    for count in 1..=2 {
        let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
        socket.write_all(raw_call().as_bytes()).await.unwrap();
        if count == 1 {
            socket.shutdown().await.unwrap();
        }
        sockets.push((socket, server.arrival("tools/call", count).await));
    }
    let abandoned = sockets.pop().unwrap().1;
    eventually("the call to be cancelled", async || !abandoned.is_open()).await;
    server.release();
    let mut text = String::new();
    in_time("the answer", sockets[0].0.read_to_string(&mut text))
        .await
        .unwrap();
    assert!(
        text.starts_with("HTTP/1.1 200 OK\r\n") && text.contains("slow"),
        "{text}"
    );
}

#[tokio::test]
async fn an_old_connection_is_asked_to_close() {
    let (server, _gateway, client) = start("", "limits: {max_connection_age: 50ms}").await;
    server.script(|script| script.delay = std::time::Duration::from_millis(100));
    assert_mentions(
        &client.send_raw(raw_call()).await,
        &["200 OK", "connection: close"],
    );
}

#[tokio::test]
async fn each_part_of_a_batch_is_judged_and_answered() {
    let (server, _gateway, client) = start("access: [{deny: true, tools: [delete]}]", "").await;
    let session = Session::open_as(&client.with("accept", "application/json"), "2025-03-26").await;
    let note = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let call = |id, name| legacy_request(id, "tools/call", tool(name, json!({})));
    let answer = session
        .post(json!([
            call(1, "search"),
            note,
            call(2, "delete"),
            legacy_request(3, "ping", json!({}))
        ]))
        .await;
    let mut replies: Vec<_> = answer
        .json
        .as_array()
        .unwrap()
        .iter()
        .map(|reply| (reply["id"].as_u64().unwrap(), reply["result"].is_object()))
        .collect();
    replies.sort();
    assert_eq!(replies, [(1, true), (2, false), (3, true)]);
    assert_eq!(server.requests_for("tools/call").len(), 1);
    assert_eq!(session.post(json!([note])).await.status, 202);
    for refused in [json!([]), json!([[note]]), json!(vec![note; 101])] {
        assert_eq!(session.post(refused).await.error(), (400, -32600));
    }
}

#[tokio::test]
async fn a_legacy_client_gets_its_own_code_for_a_missing_resource_and_a_schema_is_read_once() {
    let (server, _gateway, client) = start("", "").await;
    let session = Session::open(&client).await;
    let schema = json!({"type": "object", "properties": {"region": {"x-mcp-header": "Region"}}});
    server.intercept(move |request| match request.method() {
        "resources/read" => Some(Reply::error(400, -32602, "no such resource")),
        "tools/list" => Some(Reply::result(
            json!({"tools": [{"name": "query", "inputSchema": schema}]}),
        )),
        _ => request
            .header("mcp-param-region")
            .is_none()
            .then(|| Reply::error(400, -32020, "mismatch")),
    });
    assert_eq!(
        session
            .call("resources/read", json!({"uri": A}))
            .await
            .error(),
        (200, -32002)
    );
    for region in ["eu", "us", "ap"] {
        session
            .call("tools/call", tool("query", json!({"region": region})))
            .await
            .result();
    }
    assert_eq!(
        ["tools/list", "tools/call"].map(|method| server.requests_for(method).len()),
        [1, 4]
    );
}
