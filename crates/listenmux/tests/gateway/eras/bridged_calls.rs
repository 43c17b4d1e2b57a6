//! A legacy client's requests to a modern server.

use listenmux_testkit::{Reply, Request, Server, VERSION, eventually};
use serde_json::{Value, json};

use crate::eras::peers::*;
use crate::support::*;

fn meta<'a>(request: &'a Request, name: &str) -> &'a Value {
    &request.json["params"]["_meta"][format!("io.modelcontextprotocol/{name}")]
}

#[tokio::test]
async fn initialize_is_answered_from_discovery_in_the_clients_revision() {
    let (server, _gateway, client) = start("", "").await;
    let info = json!({"name": "docs", "version": "7"});
    let discovery = json!({
        "supportedVersions": [VERSION],
        "capabilities": {"tools": {"listChanged": true}, "extensions": {"io.modelcontextprotocol/tasks": {}}},
        "instructions": "Search first.",
        "_meta": {"io.modelcontextprotocol/serverInfo": info},
    });
    server.intercept(move |_| Some(Reply::result(discovery.clone())));
    let known = ["2025-03-26", "2025-06-18", "2025-11-25"].map(|version| (version, version));
    for (asked, agreed) in known
        .into_iter()
        .chain([("2024-11-05", LEGACY_VERSION), (VERSION, LEGACY_VERSION)])
    {
        let expected = json!({
            "protocolVersion": agreed,
            "capabilities": {"tools": {"listChanged": true}},
            "serverInfo": info,
            "instructions": "Search first.",
        });
        assert_eq!(Session::open_as(&client, asked).await.greeting, expected);
    }
    assert!(
        server
            .requests()
            .iter()
            .all(|request| request.method() == "server/discover")
    );
}

#[tokio::test]
async fn a_call_goes_up_modern_and_comes_back_legacy() {
    let (server, _gateway, client) = start("", "").await;
    for client in both_protocols(&client) {
        let session = Session::open(&client).await;
        assert_eq!(
            session.call_tool("search").await.result(),
            &json!({"content": [{"type": "text", "text": "search"}]})
        );
        assert_eq!(
            session.call("tools/list", json!({})).await.result(),
            &json!({"tools": []})
        );
        // A 404 would tell this client that its session is gone.
        assert_eq!(
            session.call("invented/method", json!({})).await.error(),
            (200, -32601)
        );
    }
    let call = server.arrival("tools/call", 1).await;
    let headers = [
        "mcp-protocol-version",
        "mcp-method",
        "mcp-name",
        "mcp-session-id",
    ]
    .map(|name| call.header(name));
    assert_eq!(
        headers,
        [Some(VERSION), Some("tools/call"), Some("search"), None]
    );
    assert_eq!(meta(&call, "protocolVersion"), VERSION);
    assert_eq!(
        meta(&call, "clientCapabilities"),
        &json!({"elicitation": {"form": {}}})
    );
    assert_eq!(
        meta(&call, "clientInfo"),
        &json!({"name": "old-client", "version": "1.2"})
    );
}

#[tokio::test]
async fn an_output_schema_that_a_legacy_client_would_reject_is_left_out() {
    let (server, _gateway, client) = start("", "").await;
    let session = Session::open(&client).await;
    let giving = |kind| json!({"name": kind, "inputSchema": {"type": "object"}, "outputSchema": {"type": kind}});
    server.intercept(move |_| {
        Some(Reply::result(
            json!({"tools": [giving("object"), giving("array")]}),
        ))
    });
    let expected = json!([giving("object"), {"name": "array", "inputSchema": {"type": "object"}}]);
    assert_eq!(
        session.call("tools/list", json!({})).await.result()["tools"],
        expected
    );
}

#[tokio::test]
async fn ping_and_set_level_stay_in_the_gateway_and_the_level_rides_on_that_sessions_calls() {
    let (server, _gateway, client) = start("", "").await;
    let (session, other) = (Session::open(&client).await, Session::open(&client).await);
    let before = server.requests().len();
    assert_eq!(session.call("ping", json!({})).await.result(), &json!({}));
    assert_eq!(
        session
            .call("logging/setLevel", json!({"level": "warning"}))
            .await
            .result(),
        &json!({})
    );
    assert_eq!(
        session
            .call("logging/setLevel", json!({"level": "loud"}))
            .await
            .error(),
        (200, -32602)
    );
    assert_eq!(server.requests().len(), before);

    session.call_tool("search").await.result();
    other.call_tool("search").await.result();
    assert_eq!(
        meta(&*server.arrival("tools/call", 1).await, "logLevel"),
        "warning"
    );
    assert!(meta(&*server.arrival("tools/call", 2).await, "logLevel").is_null());
}

#[tokio::test]
async fn a_cancellation_or_a_delete_closes_only_that_sessions_call() {
    let (server, _gateway, client) = start("", "").await;
    server.hold("tools/call");
    let mut calls = Vec::new();
    for number in 1..=3 {
        let session = Session::open(&client).await;
        let caller = session.clone();
        let answer = tokio::spawn(async move { caller.call_tool("slow").await });
        calls.push((session, server.arrival("tools/call", number).await, answer));
    }
    assert_eq!(calls[0].0.post(cancellation("call")).await.status, 202);
    assert_eq!(calls[1].0.delete().await, 200);
    let (_, kept, answer) = calls.pop().unwrap();
    for (_, upstream, answer) in calls {
        eventually("the call to close", async || !upstream.is_open()).await;
        assert!(answer.await.unwrap().json.is_null());
    }
    assert!(kept.is_open());
    server.release();
    answer.await.unwrap().result();
}

#[tokio::test]
async fn progress_comes_before_the_result_and_a_broken_answer_becomes_an_error() {
    let (server, _gateway, client) = start("", "").await;
    let session = Session::open(&client).await;
    let feed = server.stream_next("tools/call");
    let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": "p", "progress": 1}});
    feed.send(&progress);
    let request = legacy_request(
        7,
        "tools/call",
        json!({"name": "slow", "_meta": {"progressToken": "p"}}),
    );
    let mut answers = Messages::answering(&session.client, request).await;
    assert_eq!(answers.message().await, progress);
    assert_eq!(
        server.arrival("tools/call", 1).await.json["params"]["_meta"]["progressToken"],
        "p"
    );

    feed.crash();
    let reply = answers.message().await;
    assert!(reply["id"] == 7 && reply["error"].is_object(), "{reply}");
    assert_eq!(server.requests_for("tools/call").len(), 1);
}

/// Makes every call ask for a name, and starts one. Returns its answers and its first question.
async fn be_asked(server: &Server, session: &Session) -> (Messages, Value) {
    let question =
        json!({"method": "elicitation/create", "params": {"mode": "form", "message": "Name?"}});
    let required = json!({"resultType": "input_required", "requestState": "s1", "inputRequests": {"name": question}});
    server.intercept(move |request| {
        let is_first =
            request.method() == "tools/call" && request.json["params"]["inputResponses"].is_null();
        is_first.then(|| Reply::result(required.clone()))
    });
    let request = legacy_request(7, "tools/call", tool("greet", json!({"tone": "warm"})));
    let mut answers = Messages::answering(&session.client, request).await;
    let asked = answers.message().await;
    assert_eq!(
        (&asked["method"], &asked["params"]),
        (&question["method"], &question["params"])
    );
    (answers, asked["id"].clone())
}

#[tokio::test]
async fn input_required_becomes_a_request_that_only_its_session_can_answer() {
    let (server, _gateway, client) = start("", "").await;
    let (session, other) = (Session::open(&client).await, Session::open(&client).await);
    let (mut answers, id) = be_asked(&server, &session).await;
    let accept = |name| json!({"action": "accept", "content": {"name": name}});
    for (from, name) in [(&other, "Eve"), (&session, "Ada")] {
        assert_eq!(
            from.post(json!({"jsonrpc": "2.0", "id": id, "result": accept(name)}))
                .await
                .status,
            202
        );
    }
    let result = json!({"content": [{"type": "text", "text": "greet"}]});
    assert_eq!(
        answers.message().await,
        json!({"jsonrpc": "2.0", "id": 7, "result": result})
    );
    assert_eq!(answers.next().await, None);

    let [first, second] = &server.requests_for("tools/call")[..] else {
        panic!("expected two rounds")
    };
    let params = &second.json["params"];
    assert_eq!(params["inputResponses"], json!({"name": accept("Ada")}));
    assert_eq!(
        (&params["requestState"], &params["arguments"]),
        (&json!("s1"), &json!({"tone": "warm"}))
    );
    assert_ne!(first.json["id"], second.json["id"]);
}

#[tokio::test]
async fn a_refused_or_cancelled_question_ends_the_call_without_another_round() {
    let (server, _gateway, client) = start("", "").await;
    let session = Session::open(&client).await;
    let (mut answers, id) = be_asked(&server, &session).await;
    let error = json!({"code": -32601, "message": "no forms here"});
    session
        .post(json!({"jsonrpc": "2.0", "id": id, "error": error}))
        .await;
    assert_eq!(
        answers.message().await,
        json!({"jsonrpc": "2.0", "id": 7, "error": error})
    );

    let (mut answers, _) = be_asked(&server, &session).await;
    session.post(cancellation(7)).await;
    assert_eq!(answers.next().await, None);
    assert_eq!(server.requests_for("tools/call").len(), 2);
}

#[tokio::test]
async fn the_headers_that_a_tools_schema_asks_for_are_added() {
    let (server, _gateway, client) = start("", "").await;
    let session = Session::open(&client).await;
    let mirrored = |kind, header| json!({"type": kind, "x-mcp-header": header});
    let properties = json!({
        "region": mirrored("string", "Region"),
        "absent": mirrored("string", "Absent"),
        "options": {"type": "object", "properties": {"shard": mirrored("integer", "Shard")}},
    });
    let tools = json!({"tools": [{"name": "query", "inputSchema": {"type": "object", "properties": properties}}]});
    server.intercept(move |request| match request.method() {
        "tools/list" => Some(Reply::result(tools.clone())),
        _ => request
            .header("mcp-param-region")
            .is_none()
            .then(|| Reply::error(400, -32020, "header mismatch")),
    });
    session
        .call(
            "tools/call",
            tool(
                "query",
                json!({"region": "Zürich", "options": {"shard": 42}}),
            ),
        )
        .await
        .result();
    let call = server.requests_for("tools/call").pop().unwrap();
    let headers =
        ["mcp-param-region", "mcp-param-shard", "mcp-param-absent"].map(|name| call.header(name));
    assert_eq!(headers, [Some("=?base64?WsO8cmljaA==?="), Some("42"), None]);
    assert_eq!(session.call_tool("query").await.error(), (200, -32020));
}

#[tokio::test]
async fn a_servers_challenge_reaches_the_client_and_its_token_is_not_in_the_session_id() {
    use base64::Engine;

    let (server, _gateway, client) = start("", "").await;
    let client = client.bearer("a-secret-token");
    let session = Session::open(&client).await;
    let decode = |part| {
        base64::engine::general_purpose::URL_SAFE_NO_PAD
            .decode(part)
            .unwrap_or_default()
    };
    let decoded =
        String::from_utf8_lossy(&session.id.split('.').flat_map(decode).collect::<Vec<_>>())
            .into_owned();
    assert!(
        decoded.contains("old-client") && !decoded.contains("a-secret-token"),
        "{decoded}"
    );

    revoke(&server, "a-secret-token");
    let hello = client.post(hello(LEGACY_VERSION).to_string()).await;
    for answer in [
        hello,
        session.call_tool("search").await,
        session.client.get().await,
    ] {
        assert_eq!(
            (answer.status, answer.header("www-authenticate")),
            (401, Some(CHALLENGE))
        );
    }
}
