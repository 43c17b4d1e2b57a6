//! Requests that the gateway answers itself, with an error that names the cause.

use listenmux_testkit::{Answer, LISTEN, request};
use serde_json::json;

use crate::support::*;

#[track_caller]
fn assert_own_error(answer: &Answer, status: u16) {
    let (actual, code) = answer.error();
    assert_eq!(actual, status);
    assert!(!(-32768..=-32000).contains(&code), "{code} is reserved");
    assert!(!answer.cause().is_empty());
}

#[tokio::test]
async fn an_unknown_path_gets_404() {
    let (server, _gateway, client) = start("", "").await;
    for path in ["/", "/mcp/other", "/mcp/docs/more", "/mcpdocs", "/metrics"] {
        assert_own_error(&client.at(path).call_tool("search").await, 404);
    }
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn a_body_that_is_not_json_gets_a_parse_error() {
    let (server, _gateway, client) = start("", "").await;
    for body in [
        &b"hello"[..],
        b"",
        br#"{"jsonrpc":"2.0","id":1"#,
        b"{} {}",
        b"{\"method\":\"\xff\"}",
    ] {
        assert_eq!(client.post(body).await.error(), (400, -32700), "{body:?}");
    }
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn a_modern_batch_or_null_id_is_an_invalid_request() {
    let (server, _gateway, client) = start("", "").await;
    let mut list = request("tools/list", json!({}));
    let batch = client
        .with("mcp-protocol-version", "2026-07-28")
        .post(json!([list]).to_string())
        .await;
    assert_eq!(batch.error(), (400, -32600));
    assert_mentions(batch.cause(), &["batch"]);

    list["id"] = json!(null);
    assert_eq!(client.post(list.to_string()).await.error(), (400, -32600));
    for id in ["null", "true", "[1]", "{}"] {
        let refusal = client
            .listen_as(id, json!({"notifications": {"toolsListChanged": true}}))
            .await
            .err()
            .unwrap();
        assert_eq!(refusal.error(), (400, -32600), "{id}");
    }
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn a_header_that_is_missing_or_unlike_the_body_is_named() {
    let (server, _gateway, client) = start("", "").await;
    for (header, wrong) in [
        ("mcp-method", "tools/list"),
        ("mcp-name", "other"),
        ("mcp-protocol-version", "2025-11-25"),
    ] {
        for faulty in [client.without(header), client.with(header, wrong)] {
            let answer = faulty.call_tool("search").await;
            assert_eq!(
                (answer.error(), &answer.json["id"]),
                ((400, -32020), &json!(1)),
                "{header}"
            );
            assert_mentions(answer.cause(), &[header]);
        }
    }
    assert_eq!(
        client
            .without("mcp-method")
            .try_listen(&[A])
            .await
            .err()
            .unwrap()
            .error(),
        (400, -32020)
    );
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn a_name_may_be_mirrored_in_base64() {
    let (server, _gateway, client) = start("", "").await;
    let client = client.with("mcp-name", "=?base64?Y2Fmw6k=?=");
    client.call_tool("café").await.result();
    assert_eq!(
        server.requests()[0].header("mcp-name"),
        Some("=?base64?Y2Fmw6k=?=")
    );
    assert_eq!(client.call_tool("cafe").await.error(), (400, -32020));
}

#[tokio::test]
async fn missing_meta_is_named() {
    let (server, _gateway, client) = start("", "").await;
    let client = client
        .with("mcp-protocol-version", "2026-07-28")
        .with("mcp-method", "tools/list");
    for key in [
        "io.modelcontextprotocol/protocolVersion",
        "io.modelcontextprotocol/clientCapabilities",
    ] {
        let mut list = request("tools/list", json!({}));
        list["params"]["_meta"].as_object_mut().unwrap().remove(key);
        let answer = client.post(list.to_string()).await;
        assert_eq!(answer.error(), (400, -32602));
        assert_mentions(answer.cause(), &[key]);
    }
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn a_malformed_filter_is_named() {
    let (server, _gateway, client) = start("", "").await;
    for (params, named) in [
        (json!({}), "notifications"),
        (json!({"notifications": []}), "notifications"),
        (
            json!({"notifications": {"toolsListChanged": "yes"}}),
            "toolsListChanged",
        ),
        (
            json!({"notifications": {"resourceSubscriptions": A}}),
            "resourceSubscriptions",
        ),
        (
            json!({"notifications": {"resourceSubscriptions": [A, 7]}}),
            "resourceSubscriptions",
        ),
    ] {
        let answer = client.call(LISTEN, params).await;
        assert_eq!(answer.error(), (400, -32602));
        assert_mentions(answer.cause(), &[named]);
    }
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn a_cancellation_is_forwarded_only_within_a_session() {
    let (server, _gateway, client) = start("legacy_clients: relay", "").await;
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})
            .to_string();
    for sessionless in [
        client.clone(),
        client.with("mcp-protocol-version", "2026-07-28"),
    ] {
        assert_eq!(sessionless.post(cancel.clone()).await.status, 202);
    }
    assert_eq!(
        client
            .with("mcp-session-id", "mine")
            .post(cancel)
            .await
            .status,
        202
    );
    let forwarded = server.requests_for("notifications/cancelled");
    assert_eq!(
        forwarded
            .iter()
            .map(|request| request.header("mcp-session-id"))
            .collect::<Vec<_>>(),
        [Some("mine")]
    );
}

#[tokio::test]
async fn an_unreachable_upstream_gets_502() {
    let (mut server, _gateway, client) = start("", "limits: {ack_timeout: 1s}").await;
    server.go_down().await;
    let answer = client.call_tool("search").await;
    assert_own_error(&answer, 502);
    assert_eq!(answer.json["id"], 1);
    assert_own_error(&client.try_listen(&[A]).await.err().unwrap(), 502);

    server.come_back();
    client.call_tool("search").await.result();
}

#[tokio::test]
async fn a_slow_upstream_gets_504_and_its_call_is_cancelled() {
    let (server, _gateway, client) = start("timeout: 1s", "").await;
    server.hold("tools/call");
    assert_own_error(&client.call_tool("search").await, 504);
    let call = server.arrival("tools/call", 1).await;
    listenmux_testkit::eventually("the call to be cancelled", async || !call.is_open()).await;
}
