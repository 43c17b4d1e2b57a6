//! Every way to make a call passes the same steps, and every reader of a list shares one catalog.

use futures_util::{StreamExt, stream};
use listenmux_testkit::legacy::{Session, legacy_request};
use listenmux_testkit::{Gateway, Reply, Server, eventually, request};
use serde_json::{Value, json};

use crate::eras::peers::*;
use crate::eras::stdio::Local;
use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CLIENT_SPAN: &str = "b7ad6b7169203331";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Direct,
    Bridged,
    InBatch,
    ThroughGroup,
    OverStdio,
}

/// Returns the reply.
async fn call(gateway: &Gateway, way: Way, name: &str) -> Value {
    let client = gateway.client().bearer("alice-key").at("/mcp/docs");
    let params =
        json!({"name": name, "_meta": {"traceparent": format!("00-{TRACE}-{CLIENT_SPAN}-01")}});
    match way {
        Way::Direct => client.call("tools/call", params).await.json,
        Way::ThroughGroup => client.at("/mcp/team").call("tools/call", params).await.json,
        Way::Bridged => {
            Session::open(&client)
                .await
                .call("tools/call", params)
                .await
                .json
        }
        Way::InBatch => {
            let session =
                Session::open_as(&client.with("accept", "application/json"), "2025-03-26").await;
            let batch = json!([legacy_request(1, "tools/call", params)]);
            session.post(batch).await.json[0].clone()
        }
        Way::OverStdio => {
            let url = format!("http://{}/mcp/docs", gateway.address());
            let mut local = Local::start_with(&url, "Authorization: Bearer alice-key");
            local.ask(request("tools/call", params)).await
        }
    }
}

#[tokio::test]
async fn a_call_meets_the_same_rule_audit_line_metric_and_trace_whichever_way_it_comes() {
    use Way::*;
    for way in [Direct, Bridged, InBatch, ThroughGroup, OverStdio] {
        let collector = Server::start();
        collector.intercept(|_| Some(Reply::new(200, "")));
        let top = format!(
            "{USERS}\nlog: {{allowed_calls: true, format: json}}\ngroups: {{team: {{servers: [docs]}}}}\ntraces: {{endpoint: '{}'}}",
            collector.url()
        );
        let (server, gateway, _) = start("access: [{deny: true, tools: [delete]}]", &top).await;
        let (route, prefix) = if way == ThroughGroup {
            ("team", "docs__")
        } else {
            ("docs", "")
        };
        let line = |message, tool, outcome| json!({"message": message, "subject": "alice", "server": route, "method": "tools/call", "name": format!("{prefix}{tool}"), "outcome": outcome});

        let denied = call(&gateway, way, &format!("{prefix}delete")).await;
        assert_eq!(denied["error"]["code"], -31403, "{way:?}: {denied}");
        let denial = audited(&gateway, line("denied", "delete", "denied")).await;
        assert_eq!(denial["reason"], "forbidden", "{way:?}");

        let allowed = call(&gateway, way, &format!("{prefix}search")).await;
        assert!(allowed["result"].is_object(), "{way:?}: {allowed}");
        audited(&gateway, line("allowed", "search", "ok")).await;

        let calls = format!(
            r#"listenmux_calls_total{{method="tools/call",outcome="ok",server="{route}"}}"#
        );
        gateway.metric_reaches(&calls, 1).await;
        gateway
            .metric_reaches(
                r#"listenmux_tool_calls_total{outcome="ok",server="docs"}"#,
                1,
            )
            .await;

        let [sent] = &server.requests_for("tools/call")[..] else {
            panic!("{way:?}: expected one call at the server")
        };
        let parent = Vec::from_iter(sent.header("traceparent").unwrap().split('-'));
        assert!(
            parent[1] == TRACE && parent[2] != CLIENT_SPAN,
            "{way:?}: {parent:?}"
        );
    }
}

async fn series_of(gateway: &Gateway, server: &str) -> usize {
    let page = gateway.admin("/metrics?series=all").get().await.body;
    String::from_utf8_lossy(&page)
        .matches(&format!(r#"server="{server}""#))
        .count()
}

#[tokio::test]
async fn a_server_that_is_removed_or_never_comes_into_force_leaves_no_series() {
    let (server, gateway, client) = start("", "").await;
    client.call("tools/list", json!({})).await.result();
    client.call_tool("search").await.result();
    assert!(series_of(&gateway, "docs").await > 100);
    let url = server.url();
    gateway.reload(&format!("workers: 2\nservers: {{other: {{url: '{url}'}}}}"));
    gateway.logged("configuration reloaded").await;
    assert_eq!(series_of(&gateway, "docs").await, 0);
    assert!(series_of(&gateway, "other").await > 100);

    let unbuildable = "{url: 'https://localhost/', tls: {ca: listenmux.yaml}}";
    gateway.reload(&format!(
        "workers: 2\nservers: {{never: {{url: '{url}'}}, bad: {unbuildable}}}"
    ));
    gateway.logged("reload failed").await;
    assert_eq!(series_of(&gateway, "never").await, 0);
}

async fn start_with_legacy_member() -> (Server, LegacyServer, Gateway) {
    let server = Server::start();
    let legacy = LegacyServer::take_over(&server);
    let gateway = launch()
        .config(&config(&server, "", "groups: {team: {servers: [docs]}}"))
        .start()
        .await;
    (server, legacy, gateway)
}

#[tokio::test]
async fn a_legacy_server_that_has_left_its_last_group_shares_no_session() {
    let (server, _legacy, gateway) = start_with_legacy_member().await;
    let client = gateway.client().at("/mcp/docs");
    client.listen(&["tools"]).await;
    gateway.reload(&config(&server, "", ""));
    gateway.logged("configuration reloaded").await;
    assert!(client.try_listen(&[B]).await.is_err());
}

#[tokio::test]
async fn a_direct_list_that_a_legacy_member_refuses_never_answers_for_its_group() {
    let (_server, _legacy, gateway) = start_with_legacy_member().await;
    let list = async |route| {
        gateway
            .client()
            .at(route)
            .call("tools/list", json!({}))
            .await
    };
    for _ in 0..10 {
        let (_, _, of_group) =
            tokio::join!(list("/mcp/docs"), list("/mcp/docs"), list("/mcp/team"));
        of_group.result();
    }
    assert!(!gateway.log().contains("did not list"), "{}", gateway.log());
}

#[tokio::test]
async fn an_endless_list_is_given_up_on_and_its_server_is_shown_as_down() {
    let (server, gateway, client) = start("", "groups: {team: {servers: [docs]}}").await;
    let mut page = 0;
    server.intercept(move |request| {
        page += 1;
        let result = json!({"tools": [], "nextCursor": page.to_string()});
        (request.method() == "tools/list").then(|| Reply::result(result))
    });
    let team = client.at("/mcp/team");
    let _idle = team.listen(&["tools"]).await;
    team.call("tools/list", json!({})).await.result();
    let is_down = async || {
        gateway
            .metric(r#"listenmux_server_up{server="docs"}"#)
            .await
            == 0.0
    };
    while !is_down().await {
        let pages = server.requests().len();
        assert!(pages < 100_000);
        eventually("more pages, or the end of them", async || {
            server.requests().len() > pages + 200 || is_down().await
        })
        .await;
    }
    let status = gateway.admin("/status.json").get().await.json;
    assert_eq!(status["servers"][0]["health"]["reason"], "endless_list");

    // A page that was in flight may still arrive, but no list begins again.
    let first_pages = || {
        let lists = server.requests_for("tools/list");
        lists
            .iter()
            .filter(|list| list.json["params"]["cursor"].is_null())
            .count()
    };
    let before = first_pages();
    team.call("tools/list", json!({})).await.result();
    team.listen(&["tools"]).await;
    assert_eq!(first_pages(), before);
}

#[tokio::test]
async fn each_of_two_thousand_servers_has_its_own_rate() {
    let server = Server::start();
    let entry = json!({"url": server.url(), "max_rate": 1, "probe": "off", "era": "modern"});
    let servers =
        serde_json::Map::from_iter((0..2000).map(|number| (format!("s{number}"), entry.clone())));
    let gateway = launch()
        .config(&json!({"servers": servers}).to_string())
        .start()
        .await;
    let client = gateway.client().http2();
    let first_call = async |number| {
        client
            .at(&format!("/mcp/s{number}"))
            .call_tool("search")
            .await
            .status
    };
    let statuses: Vec<_> = stream::iter(0..2000)
        .map(first_call)
        .buffer_unordered(64)
        .collect()
        .await;
    assert_eq!(statuses.iter().filter(|status| **status != 200).count(), 0);
}
