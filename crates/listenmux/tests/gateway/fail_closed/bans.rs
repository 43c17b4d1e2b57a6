//! A deny that names nothing, and the top-level `access`.

use listenmux_testkit::legacy::{Messages, legacy_request};

use super::*;

const BAN: &str = "access: [{deny: true, subjects: [bob]}]";

/// The ban as the server's rule, and as everyone's: the server's settings, and the further lines.
fn both_places() -> [(&'static str, String); 2] {
    [
        (BAN, format!("{USERS}\n{TEAM}")),
        ("", format!("{USERS}\n{TEAM}\n{BAN}")),
    ]
}

#[tokio::test]
async fn a_deny_that_names_nothing_denies_every_request() {
    for (settings, top) in both_places() {
        let (server, _gateway, client) = start(settings, &top).await;
        for (client, names, uris) in routes(&client) {
            let (bob, requests) = (client.bearer("bob-key"), server.requests().len());
            let calls = [
                ("server/discover", json!({})),
                ("tools/list", json!({})),
                ("tools/call", json!({"name": format!("{names}search")})),
                ("prompts/get", json!({"name": format!("{names}review")})),
                ("resources/read", json!({"uri": format!("{uris}{A}")})),
            ];
            for (method, params) in calls.clone() {
                assert_eq!(bob.call(method, params).await.status, 403, "{method}");
            }
            assert_eq!(bob.try_listen(&["tools"]).await.err().unwrap().status, 403);
            let answer = json!({"jsonrpc": "2.0", "id": 1, "result": {}});
            for legacy in [
                hello(LEGACY_VERSION),
                legacy_request(1, "ping", json!({})),
                answer,
            ] {
                assert_eq!(bob.post(legacy.to_string()).await.status, 403, "{legacy}");
            }
            for verb in ["GET", "DELETE"] {
                assert_eq!(bob.send(verb, "").await.status, 403, "{verb}");
            }
            assert_eq!(server.requests().len(), requests);
            for (method, params) in calls {
                client
                    .bearer("alice-key")
                    .call(method, params)
                    .await
                    .result();
            }
        }
    }
}

#[tokio::test]
async fn a_ban_ends_its_callers_streams_at_the_reload_and_no_others() {
    for (settings, top) in both_places() {
        let (server, gateway, client) = start("", &format!("{USERS}\n{TEAM}")).await;
        let (mut ending, mut legacy, mut staying) = (Vec::new(), Vec::new(), Vec::new());
        for (client, _, prefix) in routes(&client) {
            let (bob, key) = (client.bearer("bob-key"), format!("{prefix}{SENTINEL}"));
            ending.push(bob.listen(&["tools"]).await);
            let session = Session::open(&bob).await;
            legacy.push((session.attach().await, session));
            staying.push((client.bearer("alice-key").listen(&[&key]).await, key));
        }
        gateway.reload(&config(&server, settings, &top));
        for mut stream in ending {
            assert_eq!(stream.closing_reason().await, "revoked");
        }
        for (mut stream, session) in legacy {
            stream.is_shed().await;
            assert_eq!(session.client.send("GET", "").await.status, 403);
        }
        server.emit(SENTINEL);
        for (mut stream, key) in staying {
            stream.expect(&key).await;
        }
    }
}

#[tokio::test]
async fn a_ban_ends_a_relayed_stream_and_spares_the_others() {
    let server = Server::start();
    let legacy = LegacyServer::take_over(&server);
    let gateway = launch().config(&config(&server, "legacy_clients: relay", USERS));
    let gateway = gateway.start().await;
    let attach = async |key| {
        Session::open(&gateway.client().bearer(key))
            .await
            .attach()
            .await
    };
    let (mut alice, mut bob) = (attach("alice-key").await, attach("bob-key").await);
    gateway.reload(&config(
        &server,
        "legacy_clients: relay",
        &format!("{USERS}\n{BAN}"),
    ));
    assert_eq!(bob.next().await, None);
    legacy.emit("tools");
    assert_eq!(alice.key().await, "tools");
}

#[tokio::test]
async fn a_ban_ends_a_relayed_stream_of_events_and_no_batch_can_hide_one() {
    let (server, gateway, client) = start("legacy_clients: relay", USERS).await;
    let (bob, request) = (
        client.bearer("bob-key"),
        legacy_request(1, "events/stream", json!({"name": "tick"})),
    );
    assert_eq!(
        bob.post(json!([request]).to_string()).await.error().1,
        -32600
    );

    let feed = server.stream_next("events/stream");
    let event = json!({"jsonrpc": "2.0", "method": "notifications/events/event", "params": {}});
    feed.send(&event);
    let mut stream = Messages::answering(&bob, request).await;
    assert_eq!(stream.message().await, event);
    let banned = config(&server, "legacy_clients: relay", &format!("{USERS}\n{BAN}"));
    gateway.reload(&banned);
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn a_top_level_deny_reaches_included_servers_and_their_groups_by_every_name() {
    let server = Server::start();
    server.script(|script| script.tools = ["search", "drop", "wipe"].map(String::from).to_vec());
    let team = format!(
        "servers: {{docs: {{url: '{}', access: [{{tools: ['*']}}]}}, wiki: {{url: '{0}'}}}}\n\
         groups: {{team: {{servers: [docs, wiki], aliases: {{tidy: wiki__drop, purge: docs__wipe}}}}}}",
        server.url()
    );
    let main = format!(
        "{USERS}\ninclude: team.yaml\naccess: [{{deny: true, tools: [drop, purge, wiki__wipe]}}, {{deny: true, subjects: [bob]}}]"
    );
    let gateway = launch().file("team.yaml", team).config(&main).start().await;
    let alice = gateway.client().bearer("alice-key");
    for (route, name) in [
        ("docs", "drop"),
        ("wiki", "drop"),
        ("team", "docs__drop"),
        ("team", "tidy"),
        ("team", "purge"),
        ("team", "docs__wipe"),
        ("team", "wiki__wipe"),
    ] {
        let client = alice.at(&format!("/mcp/{route}"));
        assert_eq!(client.call_tool(name).await.status, 403, "{route} {name}");
        assert_eq!(status_with(&client, "bob-key").await, 403);
    }
    let listed = alice.at("/mcp/team").call("tools/list", json!({})).await;
    let tools = listed.result()["tools"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(tools.map(|tool| &tool["name"])),
        ["docs__search", "wiki__search"]
    );
    gateway.logged("denies nothing at /mcp/wiki").await;
}

#[tokio::test]
async fn a_top_level_deny_neither_grants_nor_limits_anyone_else() {
    for (settings, status) in [("access: []", 403), ("", 200)] {
        let (server, _gateway, client) = start(settings, &format!("{USERS}\n{TEAM}\n{BAN}")).await;
        for (client, prefix, _) in routes(&client.bearer("alice-key")) {
            assert_eq!(
                client.call_tool(&format!("{prefix}search")).await.status,
                status
            );
        }
        client
            .bearer("alice-key")
            .call("vendor/method", json!({}))
            .await;
        assert_eq!(
            server.requests_for("vendor/method").is_empty(),
            status == 403
        );
    }
}

#[tokio::test]
async fn a_members_ban_hides_only_that_member_of_a_group() {
    let server = Server::start();
    let config = format!(
        "{USERS}\nservers: {{docs: {{url: '{}', {BAN}}}, wiki: {{url: '{0}'}}}}\ngroups: {{team: {{servers: [docs, wiki]}}}}",
        server.url()
    );
    let gateway = launch().config(&config).start().await;
    let bob = gateway.client().at("/mcp/team").bearer("bob-key");
    assert_eq!(bob.call_tool("docs__search").await.status, 403);
    assert_eq!(bob.call_tool("wiki__search").await.status, 200);
}

#[tokio::test]
async fn a_top_level_rule_must_deny_and_its_selectors_need_auth() {
    let grant =
        format!("{USERS}\naccess: [{{deny: true, tools: [a]}}, {{subjects: [bob], tools: ['*']}}]");
    assert_mentions(
        &config_error(&grant).await,
        &["access[1]", "deny: true", "line"],
    );
    assert_mentions(&config_error(BAN).await, &["access[0]", "need `auth`"]);
}
