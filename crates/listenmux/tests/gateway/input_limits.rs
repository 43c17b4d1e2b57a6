//! Input past a limit of size, count, nesting or time is refused by name, and input at the limit works.

use listenmux_testkit::{filter, request};
use serde_json::json;

use crate::support::*;

const HEAD: &str = "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n";

fn call_with(arguments: &str) -> String {
    request("tools/call", json!({"name": "search", "arguments": "?"}))
        .to_string()
        .replace(r#""?""#, arguments)
}

#[tokio::test]
async fn body_size() {
    for (top, limit) in [("", 4 << 20), ("limits: {max_body_size: 2KiB}", 2048)] {
        let (server, _gateway, client) = start("", top).await;
        let call = call_with("{}");
        let padded = |size: usize| call.clone() + &" ".repeat(size - call.len());
        client.post(padded(limit)).await.result();

        // Neither body is ever finished, so an answer shows that the gateway did not wait for the rest.
        let declared = format!("{HEAD}content-length: {}\r\n\r\n", limit + 1);
        let chunked = format!(
            "{HEAD}transfer-encoding: chunked\r\n\r\n{:x}\r\n{}",
            limit + 1,
            padded(limit + 1)
        );
        for unfinished in [declared, chunked] {
            assert_mentions(
                &client.send_raw(unfinished).await,
                &["HTTP/1.1 413", "jsonrpc", "max_body_size"],
            );
        }
        assert_eq!(client.http2().post(padded(limit + 1)).await.error().0, 413);
        assert_eq!(server.requests().len(), 1);
    }
}

#[tokio::test]
async fn uris_in_a_filter() {
    for (top, limit) in [
        ("limits: {ack_timeout: 1m}", 100_000),
        ("limits: {max_uris: 3}", 3),
    ] {
        let (server, _gateway, client) = start("", top).await;
        let uris = uris(limit + 1);
        let refusal = client.try_listen(&uris).await.err().unwrap();
        assert_eq!(refusal.error(), (400, -32602));
        assert_mentions(refusal.cause(), &["max_uris"]);
        assert_eq!(server.connections(), 0);

        let mut stream = client.listen(&uris[1..]).await;
        assert_eq!(stream.keys.len(), limit);
        server.emit(&uris[limit]);
        stream.expect(&uris[limit]).await;
    }
}

#[tokio::test]
async fn length_of_a_uri() {
    let (server, _gateway, client) = start("", "").await;
    let longest = format!("{A:x<8192}");
    let refusal = client
        .try_listen(&[format!("{longest}x")])
        .await
        .err()
        .unwrap();
    assert_eq!(refusal.error(), (400, -32602));
    assert_mentions(refusal.cause(), &["URI", "8192"]);

    let mut stream = client.listen(&[&longest]).await;
    server.emit(&longest);
    stream.expect(&longest).await;
}

#[tokio::test]
async fn length_of_an_id() {
    let (server, _gateway, client) = start("", "").await;
    let listen = async |letters| {
        client
            .listen_as(
                &format!(r#""{}""#, "i".repeat(letters)),
                json!({"notifications": filter(&[A])}),
            )
            .await
    };
    let refusal = listen(1025).await.err().unwrap();
    assert_eq!(refusal.error(), (400, -32600));
    assert_mentions(refusal.cause(), &["id", "1024"]);

    let mut stream = listen(1022).await.unwrap();
    server.emit(A);
    stream.expect(A).await;
}

#[tokio::test]
async fn nesting() {
    let (server, _gateway, client) = start("", "").await;
    let client = client
        .with("mcp-protocol-version", "2026-07-28")
        .with("mcp-method", "tools/call");
    let client = client.with("mcp-name", "search");
    // The envelope and `params` are two levels.
    let nested = |depth: usize| call_with(&("[".repeat(depth - 2) + &"]".repeat(depth - 2)));
    for depth in [513, 1_000_000] {
        let refusal = client.post(nested(depth)).await;
        assert_eq!(refusal.error(), (400, -32600));
        assert_mentions(refusal.cause(), &["nest", "512"]);
    }
    for allowed in [
        nested(512),
        call_with(&format!(r#""\"{}""#, "[".repeat(600))),
    ] {
        client.post(allowed.clone()).await;
        assert_eq!(server.requests().pop().unwrap().body, allowed);
    }
}

#[tokio::test]
async fn size_of_a_head() {
    let (_server, _gateway, client) = start("", "").await;
    for client in both_protocols(&client) {
        client
            .with("x-padding", &"x".repeat(63 << 10))
            .call_tool("search")
            .await
            .result();
    }
    let answer = client
        .send_raw(format!("{HEAD}x-padding: {}", "x".repeat(65 << 10)))
        .await;
    assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
}

#[tokio::test]
async fn size_of_a_notification() {
    let (server, gateway, client) = start("", "").await;
    let mut stream = client.listen(&[A]).await;
    let padding = "x".repeat((1 << 20) - 1024);
    server.emit_with(A, json!({"padding": padding}));
    assert!(stream.expect(A).await["padding"] == padding);
    assert_eq!(gateway.metric(GAPS).await, 0.0);
}

#[tokio::test]
async fn time_for_a_head_or_a_body() {
    let (server, _gateway, client) = start("", "limits: {request_timeout: 1s}").await;
    let streams = [client.listen(&[A]).await, client.http2().listen(&[A]).await];
    let slow_body = format!("{HEAD}content-length: 100\r\n\r\n{{");
    let (silent, head, body) = tokio::join!(
        client.send_raw(""),
        client.send_raw(HEAD),
        client.send_raw(slow_body)
    );
    for closed in [silent, head] {
        assert!(
            closed.is_empty() || closed.starts_with("HTTP/1.1 408"),
            "{closed}"
        );
    }
    assert_mentions(&body, &["HTTP/1.1 408", "jsonrpc", "request_timeout"]);

    server.emit(A);
    for mut older_than_the_timeout in streams {
        older_than_the_timeout.expect(A).await;
    }
}
