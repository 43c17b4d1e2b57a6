//! A group whose members are globs.

use std::fs;

use listenmux_testkit::Client;
use listenmux_testkit::legacy::Session;
use serde_json::json;

use super::{INCLUDE, answers, file_with, refuses, save, server_with_a_tool, status};
use crate::support::{SENTINEL, launch};

const TEAM: &str = "groups: {team: {servers: ['team-*']}}";

async fn prefixes(client: &Client) -> Vec<String> {
    let listed = client.call("tools/list", json!({})).await;
    let tools = listed.result()["tools"].as_array().unwrap().iter();
    let mut prefixes = Vec::from_iter(tools.map(|tool| {
        tool["name"]
            .as_str()
            .unwrap()
            .split("__")
            .next()
            .unwrap()
            .to_owned()
    }));
    prefixes.dedup();
    prefixes
}

#[tokio::test]
async fn clients_are_notified_once_of_a_new_member() {
    let (first, second) = (server_with_a_tool(), server_with_a_tool());
    let launch = launch().file("servers.d/b.yaml", file_with("team-b", &first));
    let gateway = launch.config(&format!("{INCLUDE}{TEAM}")).start().await;
    let client = gateway.client().at("/mcp/team");
    let sentinel = format!("team-b+{SENTINEL}");
    let mut stream = client.listen(&["tools", &sentinel]).await;

    save(&gateway, "broken.yaml", "servers: [");
    save(&gateway, "other.yaml", file_with("other", &first));
    refuses(&gateway, &["broken.yaml"]).await;
    answers(&gateway, "other", 200).await;
    save(&gateway, "a.yaml", file_with("team-a", &second));
    stream.expect("tools").await;
    assert_eq!(prefixes(&client).await, ["team-a", "team-b"]);
    second.settled_on(&["tools"]).await;
    for _ in 0..2 {
        first.emit(SENTINEL);
        stream.expect(&sentinel).await;
    }

    fs::remove_file(gateway.path("servers.d/a.yaml")).unwrap();
    stream.until("tools").await;
    assert_eq!(prefixes(&client).await, ["team-b"]);
}

#[tokio::test]
async fn a_client_of_a_group_without_members_hears_of_the_first() {
    let server = server_with_a_tool();
    let gateway = launch().config(&format!("{INCLUDE}{TEAM}")).start().await;
    let client = gateway.client().at("/mcp/team");
    let discovered = client.call("server/discover", json!({})).await;
    assert_eq!(
        discovered.result()["capabilities"]["tools"]["listChanged"],
        true
    );
    assert!(prefixes(&client).await.is_empty());
    let mut stream = client.listen(&["tools"]).await;
    assert_eq!(stream.keys, ["tools"]);

    save(&gateway, "a.yaml", file_with("team-a", &server));
    stream.expect("tools").await;
    assert_eq!(prefixes(&client).await, ["team-a"]);
    fs::remove_file(gateway.path("servers.d/a.yaml")).unwrap();
    stream.expect("tools").await;
    assert!(prefixes(&client).await.is_empty());
    assert_eq!(status(&gateway).await["refused"], json!([]));
}

#[tokio::test]
async fn a_legacy_client_hears_of_a_new_member() {
    let server = server_with_a_tool();
    let gateway = launch().config(&format!("{INCLUDE}{TEAM}")).start().await;
    let session = Session::open(&gateway.client().at("/mcp/team")).await;
    let mut stream = session.attach().await;
    save(&gateway, "a.yaml", file_with("team-a", &server));
    assert_eq!(stream.key().await, "tools");
}
