//! Calls are counted by tool, and by what the reply says.

use listenmux_testkit::{Client, Gateway, Reply, Server, eventually, request};
use serde_json::{Value, json};

use super::{TEAM, status_of};
use crate::eras::peers::Session;
use crate::support::{config, start};

fn calls(server: &str, tool: &str, outcome: &str) -> String {
    format!(r#"listenmux_tool_calls_total{{outcome="{outcome}",server="{server}",tool="{tool}"}}"#)
}

/// The server lists three tools, each named for how it answers, and the gateway has seen that list.
async fn start_tools(top: &str) -> (Server, Gateway, Client) {
    let (server, gateway, client) = start("", top).await;
    server.script(|script| script.tools = ["works", "fails", "breaks"].map(String::from).into());
    server.intercept(|request| match request.json["params"]["name"].as_str()? {
        "fails" => Some(Reply::result(json!({"content": [], "isError": true}))),
        "breaks" => Some(Reply::error(200, -32603, "it broke")),
        _ => {
            let nested = json!({"isError": true, "error": "only data"});
            Some(Reply::result(
                json!({"content": [], "structuredContent": nested}),
            ))
        }
    });
    client.call("tools/list", json!({})).await.result();
    (server, gateway, client)
}

const OUTCOMES: [(&str, &str); 3] = [
    ("works", "ok"),
    ("fails", "tool_error"),
    ("breaks", "rpc_error"),
];

#[tokio::test]
async fn outcomes_are_told_apart_for_clients_of_both_eras() {
    let (_server, gateway, client) = start_tools("").await;
    let session = Session::open(&client).await;
    for (tool, outcome) in OUTCOMES {
        client.call_tool(tool).await;
        session.call_tool(tool).await;
        gateway
            .metric_reaches(&calls("docs", tool, outcome), 2)
            .await;
    }
    assert_eq!(gateway.metric("listenmux_tool_calls_total").await, 6.0);
    gateway
        .metric_reaches("listenmux_tool_call_duration_seconds_count", 6)
        .await;

    let status = status_of(&gateway, "docs").await;
    let mut tools = status["tools"].as_array().unwrap().iter();
    let failing = tools.find(|tool| tool["name"] == "fails").unwrap();
    let expected = json!({"ok": 0, "tool_error": 2, "rpc_error": 0, "unanswered": 0});
    assert_eq!(failing["calls_total"], expected);
}

#[tokio::test]
async fn a_call_through_a_group_counts_once_under_the_member() {
    let (_server, gateway, client) = start_tools(TEAM).await;
    let team = client.at("/mcp/team");
    let listed = team.call("tools/list", json!({})).await;
    for (index, (tool, outcome)) in OUTCOMES.into_iter().enumerate() {
        let name = listed.result()["tools"][index]["name"].as_str().unwrap();
        team.call_tool(name).await;
        gateway
            .metric_reaches(&calls("docs", tool, outcome), 1)
            .await;
    }
    assert_eq!(gateway.metric("listenmux_tool_calls_total").await, 3.0);
}

#[tokio::test]
async fn an_event_stream_is_judged_by_its_reply_and_is_not_held_back() {
    let (server, gateway, client) = start_tools("").await;
    let call = request("tools/call", json!({"name": "works"}));
    let params = json!({"progressToken": 1, "progress": 1, "message": "x".repeat(1 << 20)});
    let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
    let reply =
        json!({"jsonrpc": "2.0", "id": call["id"], "result": {"content": [], "isError": true}});

    for (last, outcome) in [(Some(&reply), "tool_error"), (None::<&Value>, "unanswered")] {
        let feed = server.stream_next("tools/call");
        feed.send(&progress);
        let mut response = client.send("POST", call.to_string()).await;
        assert!(response.next_block().await.unwrap().unwrap().len() > 1 << 20);
        match last {
            Some(last) => feed.send(last),
            None => feed.crash(),
        }
        gateway
            .metric_reaches(&calls("docs", "works", outcome), 1)
            .await;
    }
    assert_eq!(gateway.metric("listenmux_tool_calls_total").await, 2.0);
}

#[tokio::test]
async fn a_json_answer_passes_before_its_end_has_come() {
    let (server, gateway, client) = start_tools("").await;
    let (reply, feed) = Reply::stream();
    let mut reply = Some(reply.header("content-type", "application/json"));
    server.intercept(move |_| reply.take());
    let text = "x".repeat(1 << 20);
    // `next_block` waits for a blank line, which JSON allows here.
    feed.send_raw(format!(
        "{{\"id\":1,\"result\":{{\"content\":[{{\"text\":\"{text}\"}}],\n\n"
    ));

    let call = request("tools/call", json!({"name": "works"}));
    let mut response = client.send("POST", call.to_string()).await;
    assert_eq!(response.headers["content-type"], "application/json");
    assert!(
        response
            .next_block()
            .await
            .unwrap()
            .unwrap()
            .contains(&text)
    );
    feed.send_raw(r#""isError":true}}"#);
    drop(feed);
    gateway
        .metric_reaches(&calls("docs", "works", "tool_error"), 1)
        .await;
}

#[tokio::test]
async fn a_large_answer_is_judged_by_its_own_flag_wherever_that_stands() {
    let (server, gateway, client) = start_tools("").await;
    let rows = json!(vec![json!({"id": 1, "ok": true}); 10_000]);
    let results = [
        json!({"isError": true, "content": rows}),
        json!({"content": rows, "isError": true}),
        json!({"content": rows, "isError": true, "structuredContent": rows}),
        json!({"content": rows, "structuredContent": {"isError": true}}),
        json!({"content": rows, "text": "\"isError\":true}}", "isError": false}),
    ];
    for result in &results {
        let whole = result.clone();
        server.intercept(move |_| Some(Reply::result(whole.clone())));
        assert_eq!(client.call_tool("works").await.result()["content"], rows);

        let call = request("tools/call", json!({"name": "works"}));
        let feed = server.stream_next("tools/call");
        feed.send(&json!({"jsonrpc": "2.0", "id": call["id"], "result": result}));
        let mut response = client.send("POST", call.to_string()).await;
        response.next_block().await.unwrap().unwrap();
    }
    for (outcome, count) in [("tool_error", 6), ("ok", 4)] {
        let series = calls("docs", "works", outcome);
        gateway.metric_reaches(&series, count).await;
    }
}

#[tokio::test]
async fn a_large_answer_that_breaks_off_after_a_brace_is_unanswered() {
    let (server, gateway, client) = start_tools("").await;
    let (reply, feed) = Reply::stream();
    let mut reply = Some(reply.header("content-type", "application/json"));
    server.intercept(move |_| reply.take());
    let rows = "{},".repeat(10_000);
    feed.send_raw(format!(
        "{{\"id\":1,\"result\":{{\"content\":[{rows}{{}}\n\n"
    ));

    let call = request("tools/call", json!({"name": "works"}));
    let mut response = client.send("POST", call.to_string()).await;
    response.next_block().await.unwrap().unwrap();
    feed.crash();
    gateway
        .metric_reaches(&calls("docs", "works", "unanswered"), 1)
        .await;
}

#[tokio::test]
async fn a_server_that_is_removed_takes_its_tools_series_along() {
    let (server, gateway, client) = start_tools("").await;
    client.call_tool("works").await;
    gateway
        .metric_reaches(&calls("docs", "works", "ok"), 1)
        .await;
    gateway.reload(&config(&server, "", "").replace("docs:", "wiki:"));
    eventually("the series to go", async || {
        let page = gateway.admin("/metrics").get().await.body;
        !String::from_utf8_lossy(&page).contains(r#"tool="works""#)
    })
    .await;
}

#[tokio::test]
async fn a_list_that_fails_under_status_200_marks_its_server() {
    let (server, gateway, client) = start("", TEAM).await;
    server.intercept(|request| match request.json["method"].as_str()? {
        "tools/list" => Some(Reply::error(200, -32603, "it broke")),
        "prompts/list" => Some(Reply::error(200, -32601, "there are no prompts")),
        "resources/list" => Some(Reply::error(200, -32602, "no such cursor")),
        _ => None,
    });
    for method in ["prompts/list", "resources/list", "tools/list"] {
        client.call(method, json!({})).await;
    }
    let failing = async || status_of(&gateway, "docs").await["failing"].take();
    let times = |count| json!([{"method": "tools/list", "attempts": count, "failures": count}]);
    assert_eq!(failing().await, times(1));
    client.at("/mcp/team").call("tools/list", json!({})).await;
    assert_eq!(failing().await, times(2));

    server.intercept(|_| None);
    for _ in 0..3 {
        client.call("tools/list", json!({})).await.result();
    }
    assert_eq!(failing().await, json!([]));
}
