//! Modern clients of a legacy HTTP server, with `share_session`.

use listenmux_testkit::{VERSION, eventually, request};
use serde_json::json;

use crate::eras::peers::*;
use crate::support::*;

const SHARED: &str = "share_session: true";

#[tokio::test]
async fn a_thousand_streams_cost_one_session_one_get_and_one_subscription() {
    let (legacy, server, _gateway, client) =
        start_legacy(SHARED, "limits: {ack_timeout: 1m}").await;
    let streams = open_streams(&client.http2(), 1_000, &["tools", A]).await;
    ["tools", A].into_iter().for_each(|key| legacy.emit(key));
    for mut stream in streams {
        assert_eq!(stream.until(A).await, ["tools"]);
    }
    let gets = server
        .requests()
        .iter()
        .filter(|request| request.http_method == "GET")
        .count();
    assert_eq!(
        [
            legacy.opened(),
            gets,
            server.requests_for("resources/subscribe").len()
        ],
        [1; 3]
    );
    assert_eq!(
        server.arrival("initialize", 1).await.json["params"]["capabilities"],
        json!({})
    );
}

#[tokio::test]
async fn answers_look_modern_and_requests_look_legacy() {
    let (_legacy, server, _gateway, client) = start_legacy(SHARED, "").await;
    let discovery = client.call("server/discover", json!({})).await;
    assert_eq!(discovery.result()["supportedVersions"], json!([VERSION]));
    assert_eq!(
        discovery.result()["capabilities"]["resources"],
        json!({"subscribe": true})
    );
    assert_eq!(
        discovery.result()["_meta"]["io.modelcontextprotocol/serverInfo"]["name"],
        "old-server"
    );
    let list = client.call("tools/list", json!({})).await;
    assert_eq!(
        list.result(),
        &json!({"tools": [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"})
    );
    assert_eq!(list.json["id"], 1);
    assert_eq!(read(&client, UNKNOWN).await.error().1, -32602);

    let sent = server.arrival("tools/list", 1).await;
    assert_eq!(sent.header("mcp-protocol-version"), Some(LEGACY_VERSION));
    assert!(
        !sent.json.to_string().contains("io.modelcontextprotocol"),
        "{}",
        sent.json
    );
}

#[tokio::test]
async fn no_client_can_change_the_session_for_the_others() {
    let (legacy, server, _gateway, client) = start_legacy(SHARED, "").await;
    let mut stream = client.listen(&[A]).await;
    for method in ["resources/unsubscribe", "logging/setLevel", "tasks/list"] {
        assert_eq!(
            client
                .call(method, json!({"uri": A, "level": "debug"}))
                .await
                .error(),
            (404, -32601)
        );
        assert!(server.requests_for(method).is_empty());
    }
    assert_eq!(
        client.call("invented/method", json!({})).await.error(),
        (404, -32601)
    );
    legacy.emit(A);
    stream.expect(A).await;
    assert_eq!(legacy.opened(), 1);
}

#[tokio::test]
async fn a_request_that_gets_a_plain_400_does_not_cost_the_session() {
    let (legacy, server, _gateway, client) = start_legacy(SHARED, "").await;
    let _stream = client.listen(&[A]).await;
    client.call("plain/refusal", json!({})).await.error();
    assert_eq!(
        [legacy.opened(), server.requests_for("plain/refusal").len()],
        [1, 1]
    );
}

#[tokio::test]
async fn each_scope_has_its_own_session() {
    let (legacy, server, _gateway, client) = start_legacy(SHARED, "").await;
    for (token, session) in [
        ("one", "session-1"),
        ("two", "session-2"),
        ("one", "session-1"),
    ] {
        assert_eq!(
            client.bearer(token).call_tool("search").await.result()["session"],
            session
        );
    }
    assert_eq!(legacy.opened(), 2);
    for request in server
        .requests()
        .iter()
        .filter(|request| request.header("mcp-session-id") == Some("session-2"))
    {
        assert_eq!(request.header("authorization"), Some("Bearer two"));
    }
}

#[tokio::test]
async fn a_uri_is_subscribed_once_and_until_its_last_stream_leaves() {
    let (legacy, server, _gateway, client) =
        start_legacy(&format!("{SHARED}, max_listen_age: 1s"), "").await;
    let both = client.listen(&[A, B]).await;
    let mut one = client.listen(&["tools", A]).await;
    legacy.settled_on(&[A, B]).await;
    drop(both);
    legacy.settled_on(&[A]).await;
    legacy.emit(A);
    one.expect(A).await;
    assert_eq!(
        ["resources/subscribe", "resources/unsubscribe"]
            .map(|method| server.requests_for(method).len()),
        [2, 1]
    );
}

#[tokio::test]
async fn the_ack_leaves_out_what_the_server_does_not_offer() {
    let (_legacy, _server, _gateway, client) = start_legacy(SHARED, "").await;
    assert_eq!(
        client
            .listen(&["tools", "prompts", "resources", A, UNKNOWN])
            .await
            .keys,
        [A, "resources", "tools"]
    );
}

#[tokio::test]
async fn when_a_server_restarts_subscriptions_recover_and_clients_are_notified() {
    for status in [400, 404] {
        let (legacy, mut server, _gateway, client) = start_legacy(SHARED, "").await;
        let mut stream = client.listen(&["tools", A]).await;
        server.go_down().await;
        legacy.forget(status);
        server.come_back();
        stream.hear_all().await;
        legacy.settled_on(&[A]).await;
        legacy.emit(A);
        stream.until(A).await;
        assert_eq!(
            client.call_tool("search").await.result()["session"],
            "session-2"
        );
    }
}

#[tokio::test]
async fn a_call_that_finds_the_session_forgotten_works_and_repairs_the_streams() {
    for status in [400, 404] {
        let (legacy, _server, _gateway, client) = start_legacy(SHARED, "").await;
        let mut stream = client.listen(&[A]).await;
        let _silent_streams = legacy.forget(status);
        assert_eq!(
            client.call_tool("search").await.result()["session"],
            "session-2"
        );
        stream.hear_all().await;
        legacy.settled_on(&[A]).await;
    }
}

#[tokio::test]
async fn an_internal_error_while_subscribing_again_does_not_end_the_streams() {
    let (legacy, _server, _gateway, client) = start_legacy(SHARED, "").await;
    let mut stream = client.listen(&[A]).await;
    legacy.fail_once("resources/subscribe");
    legacy.forget(404);
    stream.hear_all().await;
    legacy.settled_on(&[A]).await;
    legacy.emit(A);
    stream.expect(A).await;
}

#[tokio::test]
async fn a_renewal_notices_a_forgotten_session_whose_stream_stays_open() {
    let (legacy, _server, _gateway, client) =
        start_legacy(&format!("{SHARED}, max_listen_age: 1s"), "").await;
    let mut stream = client.listen(&[A]).await;
    let _silent_streams = legacy.forget(404);
    stream.hear_all().await;
    legacy.settled_on(&[A]).await;
}

#[tokio::test]
async fn equal_ids_and_tokens_are_told_apart_and_leaving_cancels() {
    let (_legacy, server, _gateway, client) = start_legacy(SHARED, "").await;
    let hold = request(
        "tools/call",
        json!({"name": "hold", "_meta": {"progressToken": "same"}}),
    );
    let mut calls = vec![
        Messages::answering(&client, hold.clone()).await,
        Messages::answering(&client, hold).await,
    ];
    for call in &mut calls {
        assert_eq!(call.message().await["params"]["progressToken"], "same");
    }
    let [first, second] = &server.requests_for("tools/call")[..] else {
        panic!("expected two calls")
    };
    assert_ne!(first.json["id"], second.json["id"]);
    assert_ne!(
        first.json["params"]["_meta"]["progressToken"],
        second.json["params"]["_meta"]["progressToken"]
    );

    calls.pop();
    assert_eq!(
        server.arrival("notifications/cancelled", 1).await.json["params"]["requestId"],
        second.json["id"]
    );
    assert!(first.is_open());
}

#[tokio::test]
async fn the_servers_own_requests_are_answered_and_reach_no_client() {
    let (legacy, server, _gateway, client) = start_legacy(SHARED, "").await;
    let mut stream = client.listen(&["tools", A]).await;
    legacy.broadcast(
        &json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "error"}}),
    );
    legacy.broadcast(&legacy_request("alive", "ping", json!({})));
    legacy.broadcast(&legacy_request("asking", "elicitation/create", json!({})));
    legacy.emit(A);
    stream.expect(A).await;

    let reply_to = |id: &str| {
        server
            .requests()
            .into_iter()
            .find(|request| request.json["id"] == id)
    };
    eventually("both replies", async || {
        reply_to("alive").and(reply_to("asking")).is_some()
    })
    .await;
    assert_eq!(reply_to("alive").unwrap().json["result"], json!({}));
    assert_eq!(reply_to("asking").unwrap().json["error"]["code"], -32601);
}

#[tokio::test]
async fn the_session_is_deleted_when_its_server_leaves_the_config() {
    let (_legacy, server, gateway, client) = start_legacy(SHARED, "").await;
    let mut stream = client.listen(&[A]).await;
    gateway.reload(&config(&server, "", "").replace("docs", "other"));
    assert_eq!(stream.closing_reason().await, "reconfigured");
    eventually("a DELETE", async || {
        server
            .requests()
            .iter()
            .any(|request| request.http_method == "DELETE")
    })
    .await;
}
