//! `change_events`, which gives events to a server that has none.

use listenmux_testkit::Server;
use listenmux_testkit::legacy::LegacyServer;

use super::*;

const UPDATED: &str = "listenmux.resource.updated";
const TOOLS_CHANGED: &str = "listenmux.tools.changed";

/// Like [`start`], with `change_events` and with Alice as the client.
async fn start_changing(settings: &str, top: &str) -> (Server, Gateway, Client) {
    let top = format!("{top}\n{}\n{ALLOW_RECEIVERS}", common_lines());
    let (server, gateway, _) = start(&format!("change_events: true, {settings}"), &top).await;
    let alice = user(&gateway, "alice");
    (server, gateway, alice)
}

async fn all_hear_events(subscribers: &mut [Subscriber], count: usize) {
    for subscriber in subscribers {
        let has_enough = |own: &Subscriber| own.events.len() >= count;
        subscriber.read_until("a change", has_enough).await;
    }
}

/// Asserts that changes of [`A`] and of the tools wake subscribers in every mode, and that those of [`B`] do not.
async fn assert_changes_wake(client: &Client, emit: impl Fn(&str)) {
    let mut of_a = in_every_mode(client, UPDATED, json!({"uri": A})).await;
    let mut of_b = in_every_mode(client, UPDATED, json!({"uri": B})).await;
    let mut of_tools = in_every_mode(client, TOOLS_CHANGED, json!({})).await;
    // Several events, because a gap in the listen gives one too.
    repeating(|| emit(B), all_hear_events(&mut of_b, 3)).await;
    repeating(|| emit("tools"), all_hear_events(&mut of_tools, 3)).await;
    repeating(|| emit(A), all_hear_events(&mut of_a, 3)).await;
    for event in of_a.iter().flat_map(|subscriber| &subscriber.events) {
        assert_eq!(event["data"], json!({"uri": A}));
    }
}

#[tokio::test]
async fn a_server_without_events_gets_four_event_types() {
    let (_server, _gateway, alice) = start_changing("", "").await;
    assert!(events_capability(&alice).await.is_object());
    let expected = [
        "listenmux.prompts.changed",
        UPDATED,
        "listenmux.resources.changed",
        TOOLS_CHANGED,
    ];
    assert_eq!(event_names(&alice).await, expected);
    assert_refused_in_every_mode(&alice, UPDATED, json!({}), INVALID_PARAMS).await;
}

#[tokio::test]
async fn a_server_keeps_its_own_events_beside_them() {
    let server = EventServer::start(&[Mode::Push]);
    let setup = Setup::with(server, "change_events: true", "").await;
    let names = event_names(&setup.alice()).await;
    assert_mentions(&names.join(" "), &[TICK, TOOLS_CHANGED]);
    let mut subscriber = setup.subscriber(Mode::Push).await;
    assert_hears(&mut subscriber, [setup.server.emit(1)]).await;
}

#[tokio::test]
async fn a_server_is_never_asked_for_their_webhooks() {
    // Its one user reaches a server's own webhooks.
    let group = "groups: {team: {servers: [docs]}}";
    let (server, _gateway, client) = start("change_events: true", group).await;
    for (route, prefix) in [("/mcp/docs", ""), ("/mcp/team", "docs__")] {
        let name = format!("{prefix}{TOOLS_CHANGED}");
        let mut subscriber = Subscriber::new(Mode::Webhook, &client.at(route), &name, json!({}));
        assert_eq!(subscriber.refusal().await, (200, UNSUPPORTED));
    }
    assert!(server.requests_for("events/subscribe").is_empty());
}

#[tokio::test]
async fn a_modern_servers_changes_wake_every_mode() {
    let (server, _gateway, alice) = start_changing("", "").await;
    assert_changes_wake(&alice, |key| server.emit(key)).await;
}

#[tokio::test]
async fn a_legacy_servers_changes_wake_every_mode() {
    let (server, _gateway, alice) = start_changing("", "").await;
    let legacy = LegacyServer::take_over(&server);
    assert_changes_wake(&alice, |key| legacy.emit(key)).await;
}

#[tokio::test]
async fn they_come_from_the_shared_listen_and_a_gap_in_it_is_an_event() {
    let (server, _gateway, alice) = start_changing("", "").await;
    let mut stream = alice.listen(&[A]).await;
    let mut subscribers = in_every_mode(&alice, UPDATED, json!({"uri": A})).await;
    server.emit(A);
    stream.expect(A).await;
    all_hear_events(&mut subscribers, 1).await;
    assert_eq!(server.most_listens(), 1);

    server.crash_listens();
    all_hear_events(&mut subscribers, 2).await;
}

#[tokio::test]
async fn they_obey_the_rules_on_resources() {
    let rules = format!("access: [{{events: ['*'], resources: ['{A}']}}]");
    let (server, _gateway, alice) = start_changing(&rules, "").await;
    assert_refused_in_every_mode(&alice, UPDATED, json!({"uri": B}), FORBIDDEN).await;
    let mut subscribers = in_every_mode(&alice, UPDATED, json!({"uri": A})).await;
    repeating(|| server.emit(A), all_hear_events(&mut subscribers, 1)).await;
}

#[tokio::test]
async fn a_group_has_them_with_the_members_prefix() {
    let (server, _gateway, alice) = start_changing("", "groups: {team: {servers: [docs]}}").await;
    let (team, name) = (alice.at("/mcp/team"), format!("docs__{TOOLS_CHANGED}"));
    assert!(events_capability(&team).await.is_object());
    assert!(event_names(&team).await.contains(&name));
    let mut subscribers = in_every_mode(&team, &name, json!({})).await;
    let woken = all_hear_events(&mut subscribers, 1);
    repeating(|| server.emit("tools"), woken).await;
}

#[tokio::test]
async fn a_webhook_that_starts_while_a_legacy_server_is_down_joins_its_users_session() {
    let server = EventServer::start(&[]);
    LegacyServer::take_over(&server.http);
    let mut setup = Setup::with(server, "change_events: true", "").await;
    let _subscriber =
        Subscriber::open(Mode::Webhook, &setup.alice(), UPDATED, json!({"uri": A})).await;
    setup.kill_gateway().await;
    setup.server.http.go_down().await;
    setup.restart_gateway().await;
    setup.gateway.metric_reaches(WEBHOOKS, 1).await;

    setup.server.http.come_back();
    let sessions_of = |method: &str| {
        let requests = setup.server.http.requests().into_iter();
        let requests = requests.filter(|request| request.method() == method);
        Vec::from_iter(requests.map(|request| request.header("mcp-session-id").map(str::to_owned)))
    };
    eventually("a subscription on the session of her calls", async || {
        setup.alice().call_tool("search").await;
        let own = sessions_of("tools/call").pop();
        own.is_some_and(|own| own.is_some() && sessions_of("resources/subscribe").contains(&own))
    })
    .await;
}

#[tokio::test]
async fn a_change_that_only_another_replica_has_found_is_heard_after_a_move_there() {
    let (server, _slow, alice) = start_changing("poll: 1h", "").await;
    let file = config(&server, "change_events: true, poll: 1s", &common_lines());
    let quick = launch().config(&file).start().await;
    let (her_other, none) = (user(&quick, "alice"), json!({}));
    let mut there = [Subscriber::open(Mode::Push, &her_other, TOOLS_CHANGED, none.clone()).await];
    let mut moving = Subscriber::open(Mode::Poll, &alice, TOOLS_CHANGED, none).await;
    let add_tool = || server.script(|script| script.tools.push(script.tools.len().to_string()));
    repeating(add_tool, all_hear_events(&mut there, 1)).await;

    // A new one comes each second, so the last is from well after the other replica's event.
    for _ in 0..6 {
        let before = moving.cursor.clone();
        moving
            .read_until("a cursor", |own| own.cursor != before)
            .await;
    }
    assert_eq!(moving.events.len(), 0);
    moving.move_to(&her_other);
    all_hear_events(&mut [moving], 1).await;
}
