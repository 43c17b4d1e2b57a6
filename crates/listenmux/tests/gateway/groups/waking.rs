//! Clients that see only part of a list.

use listenmux_testkit::{Reply, Stream};

use super::*;

/// Alice sees the tools that start with `a`, and Bob those that start with `b`.
const RULES: &str = "access: [{subjects: [alice], tools: ['a*']}, {subjects: [bob], tools: ['b*']}, {resources: ['*']}]";

/// A stream of a client that has listed the tools.
async fn watching(client: &Client, sentinel: &str) -> Stream {
    let stream = client.listen(&["tools", sentinel]).await;
    tools(client).await;
    stream
}

#[tokio::test]
async fn a_hidden_tool_wakes_nobody_and_cannot_be_called_but_a_visible_one_wakes_all() {
    let team = Team::with("", "tools: ['*__search*']", "").await;
    let mut streams = [
        watching(&team.client, DOCS_SENTINEL).await,
        watching(&team.client, DOCS_SENTINEL).await,
    ];
    for version in 1..=100 {
        let listed = team.docs.requests_for("tools/list").len();
        offer(&team.docs, &["search", &format!("hidden_{version}")]);
        if version % 10 == 0 {
            team.docs.arrival("tools/list", listed + 1).await;
        }
    }
    assert_eq!(tools(&team.client).await, ["docs__search", "wiki__search"]);
    assert_eq!(
        team.client.call_tool("docs__hidden_100").await.error().0,
        403
    );
    assert!(team.docs.requests_for("tools/call").is_empty());
    for stream in &mut streams {
        assert_eq!(heard(&team.docs, stream).await, NOTHING);
    }

    offer(&team.docs, &["search", "search_more", "hidden_100"]);
    for stream in &mut streams {
        stream.until("tools").await;
    }
}

#[tokio::test]
async fn under_access_rules_a_change_wakes_only_those_who_see_it() {
    let (server, _gateway, client) = start(RULES, USERS).await;
    let mut alice = watching(&client.bearer("alice-key"), SENTINEL).await;
    let mut bob = watching(&client.bearer("bob-key"), SENTINEL).await;
    for name in ["a1", "a2", "a3"] {
        offer(&server, &[name]);
        alice.until("tools").await;
        assert_eq!(heard(&server, &mut bob).await, NOTHING);
    }
    offer(&server, &["a3", "b1"]);
    bob.until("tools").await;
    assert_eq!(heard(&server, &mut alice).await, NOTHING);
}

#[tokio::test]
async fn a_change_that_is_undone_wakes_a_client_that_was_served_it() {
    let (server, _gateway, client) = start(RULES, USERS).await;
    let alice = client.bearer("alice-key");
    let mut stream = watching(&alice, SENTINEL).await;
    server.script(|script| script.tools = vec!["a1".into()]);
    assert_eq!(tools(&alice).await, ["a1"]);
    offer(&server, &[]);
    stream.expect("tools").await;
}

#[tokio::test]
async fn a_client_is_woken_when_the_comparison_cannot_be_made() {
    let (server, _gateway, client) = start(RULES, USERS).await;
    let mut stream = watching(&client.bearer("alice-key"), SENTINEL).await;
    server.intercept(|request| {
        (request.method() == "tools/list").then(|| Reply::error(500, -32603, "broken"))
    });
    server.emit("tools");
    stream.expect("tools").await;
}

#[tokio::test]
async fn a_server_that_announces_every_listing_is_followed_only_so_far() {
    let (server, _gateway, client) = start(RULES, USERS).await;
    let mut stream = client.bearer("alice-key").listen(&["tools"]).await;
    let echo = async {
        for listed in 1.. {
            server.arrival("tools/list", listed).await;
            server.emit("tools");
        }
    };
    tokio::select! {
        () = echo => {}
        _ = stream.expect("tools") => {}
    }
    let listed = server.requests_for("tools/list").len();
    assert!(
        (8..20).contains(&listed),
        "the client was woken after {listed} listings"
    );
}

#[tokio::test]
async fn a_members_rules_decide_who_is_woken_in_its_group() {
    let team = Team::with(RULES, "", USERS).await;
    let mut alice = watching(&team.client.bearer("alice-key"), DOCS_SENTINEL).await;
    let mut bob = watching(&team.client.bearer("bob-key"), DOCS_SENTINEL).await;
    offer(&team.docs, &["a1"]);
    alice.expect("tools").await;
    assert_eq!(heard(&team.docs, &mut bob).await, NOTHING);
    offer(&team.wiki, &[]);
    alice.until("tools").await;
    bob.until("tools").await;
}
