//! Merged lists, and members that fail.

use std::time::{Duration, Instant};

use listenmux_testkit::{Reply, VERSION};
use serde_json::Value;

use super::*;

fn always(server: &Server, result: Value) {
    server.intercept(move |_| Some(Reply::result(result.clone())));
}

#[tokio::test]
async fn two_members_with_three_pages_each_yield_every_tool_once() {
    let team = Team::start().await;
    let own = ["a", "b", "c", "d", "e"];
    for server in [&team.docs, &team.wiki] {
        offer(server, &own);
        server.script(|script| script.page_size = Some(2));
    }
    let expected = ["docs", "wiki"].map(|member| own.map(|name| format!("{member}__{name}")));
    assert_eq!(tools(&team.client).await, expected.concat());
    assert_eq!(team.wiki.requests_for("tools/list").len(), 3);
}

#[tokio::test]
async fn a_list_longer_than_a_page_goes_on_behind_a_cursor_that_any_gateway_knows() {
    let team = Team::start().await;
    team.docs
        .script(|script| script.tools = (0..10_001).map(|number| format!("t{number}")).collect());
    let first = team.client.call("tools/list", json!({})).await;
    assert_eq!(first.result()["tools"].as_array().unwrap().len(), 10_000);
    assert_eq!(first.result()["tools"][9_999]["name"], "docs__t9999");

    let (_other, client) = serve(&file(
        &[("docs", &team.docs, ""), ("wiki", &team.wiki, "")],
        "servers: [docs, wiki]",
    ))
    .await;
    let second = client
        .call(
            "tools/list",
            json!({"cursor": first.result()["nextCursor"]}),
        )
        .await;
    let names: Vec<_> = second.result()["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["name"])
        .collect();
    assert_eq!(names, ["docs__t10000", "wiki__search"]);
    assert!(second.result()["nextCursor"].is_null());
}

#[tokio::test]
async fn a_cursor_that_repeats_cannot_make_a_list_endless() {
    let team = Team::start().await;
    always(
        &team.docs,
        json!({"tools": [{"name": "again", "inputSchema": {"type": "object"}}], "nextCursor": "same"}),
    );
    let mut names = tools(&team.client).await;
    assert_eq!(names.pop().unwrap(), "wiki__search");
    assert!(names.len() <= 1, "{names:?}");
    assert!(team.docs.requests_for("tools/list").len() <= 3);
}

#[tokio::test]
async fn the_rest_are_listed_without_absent_members_whose_return_is_notified() {
    let (docs, mut refusing, hanging) = (offering(&["a"]), offering(&["b"]), offering(&["c"]));
    refusing.go_down().await;
    let mut unanswered = Vec::new();
    hanging.intercept(move |_| {
        let (reply, feed) = Reply::stream();
        unanswered.push(feed);
        Some(reply)
    });
    let servers = [
        ("docs", &docs, ""),
        ("refusing", &refusing, ""),
        ("hanging", &hanging, ""),
    ];
    let (_gateway, client) = serve(&file(&servers, "servers: [docs, refusing, hanging]")).await;
    assert_eq!(tools(&client).await, ["docs__a"]);
    assert!(
        hanging.requests().iter().any(|request| request.is_open()),
        "the list waited for the member to time out"
    );
    let mut stream = client.listen(&["tools"]).await;
    assert_eq!(stream.keys, ["tools"]);

    let mut learn = async |expected: &[&str]| loop {
        stream.expect("tools").await;
        if tools(&client).await == expected {
            return;
        }
    };
    refusing.come_back();
    learn(&["docs__a", "refusing__b"]).await;
    hanging.intercept(|_| None);
    learn(&["docs__a", "refusing__b", "hanging__c"]).await;
}

#[tokio::test]
async fn a_two_second_outage_leaves_the_list_unchanged() {
    let mut team = Team::start().await;
    let mut stream = team.client.listen(&["tools", "wiki+file:///a"]).await;
    let whole = ["docs__search", "wiki__search"];
    assert_eq!(tools(&team.client).await, whole);

    team.wiki.go_down().await;
    let since = Instant::now();
    while since.elapsed() < Duration::from_secs(2) {
        assert_eq!(tools(&team.client).await, whole);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    team.wiki.come_back();
    stream.until("wiki+file:///a").await;
    assert_eq!(tools(&team.client).await, whole);
}

#[tokio::test]
async fn a_merged_result_has_the_shortest_ttl_and_the_narrowest_scope() {
    let part = |ttl: u64, scope| json!({"tools": [], "supportedVersions": [VERSION], "capabilities": {}, "ttlMs": ttl, "cacheScope": scope});
    for docs_scope in ["private", "public"] {
        let team = Team::start().await;
        always(&team.docs, part(900_000, docs_scope));
        always(&team.wiki, part(5_000, "public"));
        for method in ["tools/list", "server/discover"] {
            let answer = team.client.call(method, json!({})).await;
            assert_eq!(answer.result()["ttlMs"], 5_000, "{method}");
            assert_eq!(answer.result()["cacheScope"], docs_scope, "{method}");
        }
    }
}

#[tokio::test]
async fn names_uris_templates_and_apps_are_prefixed() {
    let team = Team::start().await;
    let own = json!({
        "tools": [{"name": "draw", "inputSchema": {}, "_meta": {"ui": {"resourceUri": "ui://app/main"}}}],
        "prompts": [{"name": "review"}],
        "resources": [{"name": "a", "uri": A}, {"name": "app", "uri": "ui://app/main"}],
        "resourceTemplates": [{"name": "files", "uriTemplate": "file:///{path}"}],
    });
    always(&team.docs, own);
    for (method, pointer, expected) in [
        (
            "tools/list",
            "/tools/0/_meta/ui/resourceUri",
            "ui://docs+app/main",
        ),
        ("prompts/list", "/prompts/0/name", "docs__review"),
        ("resources/list", "/resources/0/uri", "docs+file:///a"),
        ("resources/list", "/resources/1/uri", "ui://docs+app/main"),
        (
            "resources/templates/list",
            "/resourceTemplates/0/uriTemplate",
            "docs+file:///{path}",
        ),
    ] {
        assert_eq!(
            team.client
                .call(method, json!({}))
                .await
                .result()
                .pointer(pointer),
            Some(&json!(expected))
        );
    }
}

#[tokio::test]
async fn a_long_name_is_reported_and_can_be_given_an_alias() {
    let (long, aliased, longest_allowed) = ("l".repeat(59), "a".repeat(59), "f".repeat(58));
    let team = Team::with("", &format!("aliases: {{short: docs__{aliased}}}"), "").await;
    offer(&team.docs, &[&longest_allowed, &aliased, &long]);
    let (listed_fitting, listed_long) =
        (format!("docs__{longest_allowed}"), format!("docs__{long}"));
    assert_eq!(
        tools(&team.client).await,
        [&listed_fitting, "short", &listed_long, "wiki__search"]
    );
    team.gateway.logged(&listed_long).await;
    assert!(
        !team.gateway.log().contains(&aliased) && !team.gateway.log().contains(&longest_allowed)
    );
    assert_eq!(
        team.client.call_tool("short").await.result()["content"][0]["text"],
        aliased
    );
}
