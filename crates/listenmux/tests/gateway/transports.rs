//! HTTP/1.0, HTTP/1.1 and HTTP/2 clients.

use listenmux_testkit::{LISTEN, Signal, eventually, filter, request};
use serde_json::{Value, json};

use crate::support::*;

fn raw(version: &str, headers: &str, message: &Value) -> String {
    let (method, body) = (message["method"].as_str().unwrap(), message.to_string());
    format!(
        "POST /mcp {version}\r\nhost: localhost\r\n{headers}content-type: application/json\r\n\
         accept: application/json, text/event-stream\r\nmcp-protocol-version: 2026-07-28\r\nmcp-method: {method}\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn listen() -> Value {
    request(LISTEN, json!({"notifications": filter(&[A])}))
}

/// Writes requests that end in a listen, emits an event, drains the gateway, and returns all that it sent.
async fn transcript(requests: String) -> String {
    let (server, gateway, client) = start("", "").await;
    let (transcript, ()) = tokio::join!(client.send_raw(requests), async {
        eventually("a delivery", async || {
            server.emit(A);
            gateway.metric("listenmux_deliveries_total").await > 0.0
        })
        .await;
        gateway.signal(Signal::TERM);
    });
    assert_mentions(
        &transcript,
        &["acknowledged", "resources/updated", "draining"],
    );
    transcript
}

/// nginx speaks HTTP/1.0 to its upstreams unless told otherwise.
#[tokio::test]
async fn an_http_1_0_stream_has_no_chunks() {
    let transcript = transcript(raw("HTTP/1.0", "", &listen())).await;
    let (head, body) = transcript.split_once("\r\n\r\n").unwrap();
    assert_mentions(
        head,
        &[
            " 200 ",
            "text/event-stream",
            "x-accel-buffering: no",
            "cache-control: no-",
        ],
    );
    assert!(!head.to_lowercase().contains("transfer-encoding"), "{head}");
    assert!(
        body.lines()
            .all(|line| line.is_empty() || line == "event: message" || line.starts_with("data: {")),
        "{body}"
    );
}

#[tokio::test]
async fn an_http_1_0_call_is_answered_and_closed() {
    let (_server, _gateway, client) = start("", "").await;
    let answer = client
        .send_raw(raw("HTTP/1.0", "", &request("tools/list", json!({}))))
        .await;
    let body: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(body["result"]["tools"], json!([]));
}

#[tokio::test]
async fn a_listen_may_follow_a_call_on_one_connection() {
    let call = raw("HTTP/1.1", "", &request("tools/list", json!({})));
    let transcript = transcript(call + &raw("HTTP/1.1", "", &listen())).await;
    let responses: Vec<&str> = transcript.split("HTTP/1.1 200").skip(1).collect();
    assert_eq!(responses.len(), 2);
    assert_mentions(responses[0], &[r#""tools":[]"#]);
    // The gateway closes the socket after a stream, and a pooling client has to know.
    assert_mentions(
        responses[1],
        &["transfer-encoding: chunked", "connection: close"],
    );
    assert!(transcript.ends_with("\r\n0\r\n\r\n"));
}

/// Java's client offers an upgrade on every cleartext request.
#[tokio::test]
async fn an_offer_to_upgrade_is_ignored() {
    let offer =
        "connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n";
    assert!(
        transcript(raw("HTTP/1.1", offer, &listen()))
            .await
            .starts_with("HTTP/1.1 200")
    );
}

#[tokio::test]
async fn one_http2_connection_carries_many_streams_that_end_separately() {
    let (server, gateway, client) = start("", "").await;
    let client = client.http2();
    let mut streams = open_streams(&client, 500, &[A]).await;
    streams.truncate(250);
    gateway.metric_reaches(STREAMS, 250).await;
    client.call_tool("search").await.result();
    server.emit(A);
    for stream in &mut streams {
        stream.expect(A).await;
    }
}

/// curl asks before it sends a large body.
#[tokio::test]
async fn a_client_that_expects_100_continue_gets_it() {
    let transcript = transcript(raw("HTTP/1.1", "expect: 100-continue\r\n", &listen())).await;
    assert!(
        transcript.starts_with("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200"),
        "{transcript}"
    );
}
