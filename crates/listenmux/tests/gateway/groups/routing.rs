//! Requests that belong to one member.

use futures_util::future::join_all;
use listenmux_testkit::Reply;

use super::*;

#[tokio::test]
async fn a_request_reaches_its_member_under_its_own_name_in_body_and_header() {
    let team = Team::start().await;
    team.wiki.intercept(|_| Some(Reply::result(json!({}))));
    for (method, field, outer, own) in [
        ("tools/call", "name", "wiki__search", "search"),
        ("tools/call", "name", "wiki__docs__search", "docs__search"),
        ("tools/call", "name", "wiki____private", "__private"),
        ("prompts/get", "name", "wiki__review", "review"),
        (
            "resources/read",
            "uri",
            "wiki+git+ssh://host/a+b",
            "git+ssh://host/a+b",
        ),
        (
            "resources/read",
            "uri",
            "ui://wiki+app/main",
            "ui://app/main",
        ),
        ("tasks/get", "taskId", "wiki+42", "42"),
        ("tasks/update", "taskId", "wiki+42", "42"),
        ("tasks/cancel", "taskId", "wiki+42", "42"),
    ] {
        team.client
            .call(method, json!({field: outer}))
            .await
            .result();
        let request = team.wiki.requests_for(method).pop().unwrap();
        assert_eq!(request.json["params"][field], own);
        assert_eq!(
            (request.header("mcp-method"), request.header("mcp-name")),
            (Some(method), Some(own))
        );
    }
    assert_eq!(team.docs.connections(), 0);
}

#[tokio::test]
async fn a_completion_goes_to_the_member_that_it_refers_to() {
    let team = Team::start().await;
    team.wiki.intercept(|request| {
        Some(Reply::result(
            json!({"completion": {"values": [request.json["params"]["ref"].to_string()]}}),
        ))
    });
    for (kind, field, outer, own) in [
        ("ref/prompt", "name", "wiki__review", "review"),
        ("ref/resource", "uri", "wiki+file:///{x}", "file:///{x}"),
    ] {
        let params =
            json!({"ref": {"type": kind, field: outer}, "argument": {"name": "x", "value": ""}});
        let answer = team.client.call("completion/complete", params).await;
        let received = answer.result()["completion"]["values"][0].as_str().unwrap();
        assert_eq!(
            received.parse::<serde_json::Value>().unwrap(),
            json!({"type": kind, field: own})
        );
    }
}

#[tokio::test]
async fn an_input_required_retry_returns_to_its_member_with_its_state() {
    let team = Team::start().await;
    let asking = json!({"resultType": "input_required", "requestState": "docs+opaque", "inputRequests": {
        "who": {"method": "elicitation/create", "params": {"message": "Who?"}},
    }});
    let reply = asking.clone();
    team.wiki.intercept(move |request| {
        request.json["params"]["requestState"]
            .is_null()
            .then(|| Reply::result(reply.clone()))
    });
    assert_eq!(
        team.client.call_tool("wiki__search").await.result(),
        &asking
    );

    let responses = json!({"who": {"action": "accept"}});
    let retry =
        json!({"name": "wiki__search", "requestState": "docs+opaque", "inputResponses": responses});
    assert_eq!(
        team.client.call("tools/call", retry).await.result()["resultType"],
        "complete"
    );
    let request = team.wiki.arrival("tools/call", 2).await;
    assert_eq!(request.header("mcp-name"), Some("search"));
    assert_eq!(request.json["params"]["requestState"], "docs+opaque");
    assert_eq!(request.json["params"]["inputResponses"], responses);
}

#[tokio::test]
async fn uris_and_task_ids_in_results_are_prefixed_but_a_tools_own_data_is_not() {
    let team = Team::start().await;
    assert_eq!(
        read(&team.client, "wiki+file:///a").await.result()["contents"][0]["uri"],
        "wiki+file:///a"
    );

    let finished = |task: &str, uri: &str| {
        json!({"resultType": "complete", "taskId": task, "status": "completed", "result": {
            "content": [
                {"type": "resource_link", "name": "a", "uri": uri},
                {"type": "resource", "resource": {"uri": uri, "text": A}},
                {"type": "text", "text": A},
            ],
            "structuredContent": {"uri": A, "taskId": "42"},
        }})
    };
    team.wiki.intercept(move |request| match request.method() {
        "tools/call" => Some(Reply::result(
            json!({"resultType": "task", "taskId": "42", "status": "working"}),
        )),
        _ => Some(Reply::result(finished("42", A))),
    });
    let task = team.client.call_tool("wiki__search").await.result()["taskId"].clone();
    let answer = team.client.call("tasks/get", json!({"taskId": task})).await;
    assert_eq!(answer.result(), &finished("wiki+42", "wiki+file:///a"));
}

#[tokio::test]
async fn an_unknown_prefix_a_bad_cursor_or_an_unknown_version_reaches_no_member() {
    let team = Team::start().await;
    for (method, params) in [
        ("tools/call", json!({"name": "other__search"})),
        ("tools/call", json!({"name": "search"})),
        ("prompts/get", json!({"name": "team__docs__review"})),
        ("resources/read", json!({"uri": A})),
        ("resources/read", json!({"uri": "docs+ui://app/main"})),
        ("tasks/get", json!({"taskId": "other+42"})),
        (
            "completion/complete",
            json!({"ref": {"type": "ref/prompt", "name": "review"}}),
        ),
        ("tools/list", json!({"cursor": "2"})),
        ("resources/list", json!({"cursor": 2})),
    ] {
        assert_eq!(
            team.client.call(method, params.clone()).await.error().1,
            -32602,
            "{method} {params}"
        );
    }
    let from_the_future =
        json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}});
    assert_eq!(
        team.client
            .call("tools/list", from_the_future)
            .await
            .error(),
        (400, -32022)
    );
    assert_eq!(team.docs.connections() + team.wiki.connections(), 0);
}

#[tokio::test]
async fn a_members_rate_binds_its_calls_through_the_group_and_no_others() {
    let team = Team::with("expose: false, max_rate: 2", "", "").await;
    let burst = async |name| {
        join_all((0..60).map(async |_| team.client.call_tool(name).await.status)).await
    };
    let refused = burst("docs__search")
        .await
        .iter()
        .filter(|status| **status == 429)
        .count();
    assert!(refused > 30, "{refused} refused");
    assert_eq!(team.docs.requests_for("tools/call").len(), 60 - refused);
    assert_eq!(burst("wiki__search").await, [200; 60]);
    assert_eq!(tools(&team.client).await, ["docs__search", "wiki__search"]);
}

#[tokio::test]
async fn a_uri_is_prefixed_however_it_is_spelled_and_wherever_it_stands() {
    let team = Team::start().await;
    let answer_to = async |result: String| {
        let text = format!(r#"{{"jsonrpc": "2.0", "id": 1, "result": {result}}}"#);
        let reply =
            move || Reply::new(200, text.clone()).header("content-type", "application/json");
        team.wiki.intercept(move |_| Some(reply()));
        team.client.call_tool("wiki__search").await.result().clone()
    };
    for length in [0, 30_000, 40_000, 300_000] {
        let bulk = json!({"type": "text", "text": "x".repeat(length)});
        for key in ["uri", r"ur\u0069"] {
            let link = format!(r#"{{"type": "resource_link", "{key}" : "a:b"}}"#);
            let result = answer_to(format!(r#"{{"content": [{bulk}, {link}]}}"#)).await;
            assert_eq!(result["content"][1]["uri"], "wiki+a:b", "{length} {key}");
        }
        for key in [r"ui\/resourceUri", "openai/outputTemplate"] {
            let meta = format!(r#"{{"{key}": "ui://app"}}"#);
            let result = answer_to(format!(r#"{{"content": [{bulk}], "_meta": {meta}}}"#)).await;
            let own = key.replace('\\', "");
            assert_eq!(result["_meta"][own], "ui://wiki+app", "{length} {key}");
        }
    }
}
