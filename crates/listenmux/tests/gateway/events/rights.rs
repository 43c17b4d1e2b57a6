//! `events` in access rules, and reloads.

use super::*;
use crate::issuer::Issuer;

const BOTH_HAVE_ALL: &str = "access: [{subjects: [alice, bob], events: ['*']}]";
const BOB_HAS_ALARMS: &str =
    "access: [{subjects: [alice], events: ['*']}, {subjects: [bob], events: ['alarm.*']}]";

async fn under(rules: &str) -> Setup {
    Setup::with(EventServer::start(&[Mode::Push]), rules, "").await
}

#[tokio::test]
async fn rules_narrow_the_list_of_event_types() {
    let setup = under(BOB_HAS_ALARMS).await;
    assert_eq!(event_names(&setup.alice()).await, [ALARM, TICK]);
    assert_eq!(event_names(&setup.bob()).await, [ALARM]);
}

#[tokio::test]
async fn a_forbidden_subscription_never_reaches_the_server() {
    let setup = under(BOB_HAS_ALARMS).await;
    assert_refused_in_every_mode(&setup.bob(), TICK, json!({}), FORBIDDEN).await;
    assert_eq!(setup.server.subscriptions_begun(), 0);
}

#[tokio::test]
async fn a_right_to_tools_is_no_right_to_events() {
    let setup = under("access: [{tools: ['*']}]").await;
    assert_eq!(event_names(&setup.alice()).await, NOTHING);
    assert_refused_in_every_mode(&setup.alice(), TICK, json!({}), FORBIDDEN).await;
}

#[tokio::test]
async fn a_deny_rule_takes_away_only_the_events_that_it_names() {
    let setup = under("access: [{events: ['*']}, {deny: true, events: ['clock.*']}]").await;
    assert_refused_in_every_mode(&setup.alice(), TICK, json!({}), FORBIDDEN).await;
    let mut alarms = in_every_mode(&setup.alice(), ALARM, json!({})).await;
    assert_all_hear(&mut alarms, [setup.server.emit_named(ALARM)]).await;
}

#[tokio::test]
async fn a_right_that_is_taken_away_terminates_in_every_mode_and_nothing_follows() {
    let mut setup = under(BOTH_HAVE_ALL).await;
    let mut alices = in_every_mode(&setup.alice(), TICK, json!({})).await;
    let mut bobs = in_every_mode(&setup.bob(), TICK, json!({})).await;
    assert_all_hear(&mut bobs, [setup.server.emit(1)]).await;

    setup.reload(BOB_HAS_ALARMS).await;
    assert_all_hear(&mut alices, 0..=setup.server.emit(20)).await;
    for bob in &mut bobs {
        bob.hear_termination().await;
        let expected = [Heard::Event(0), Heard::Terminated(FORBIDDEN)];
        assert_eq!(bob.heard, expected, "{:?}", bob.mode);
    }

    assert_all_hear(&mut alices, 0..=setup.server.emit(20)).await;
    for bob in &mut bobs {
        assert_eq!(bob.refusal().await, (200, FORBIDDEN), "{:?}", bob.mode);
    }
    let webhook = bobs.iter().find(|bob| bob.mode == Mode::Webhook).unwrap();
    let last = webhook.receiver().attempts().pop().unwrap();
    assert_eq!(last.body["type"], "terminated");
}

#[tokio::test]
async fn a_reload_that_keeps_a_right_loses_nothing() {
    let mut setup = under(BOTH_HAVE_ALL).await;
    let mut subscribers = in_every_mode(&setup.alice(), TICK, json!({})).await;
    setup.server.emit(50);
    setup.reload(BOB_HAS_ALARMS).await;
    assert_all_hear(&mut subscribers, 0..=setup.server.emit(50)).await;
}

#[tokio::test]
async fn a_reload_that_moves_the_server_loses_nothing() {
    join_all(Mode::ALL.map(async |server_mode| {
        let mut setup = Setup::start(server_mode).await;
        let mut subscribers = in_every_mode(&setup.alice(), TICK, json!({})).await;
        assert_all_hear(&mut subscribers, 0..=setup.server.emit(20)).await;

        let moved = setup.server.replica();
        std::mem::replace(&mut setup.server, moved).go_down().await;
        setup.server.emit(20);
        setup.reload("").await;
        assert_all_hear(&mut subscribers, 0..=setup.server.emit(20)).await;
    }))
    .await;
}

/// A gateway that gives events only to the team `ops`.
async fn for_ops(issuer: &Issuer) -> Setup {
    let server = EventServer::start(&[Mode::Push]);
    let rules = "access: [{claims: {team: ops}, events: ['*']}]";
    let top = format!(
        "{}\nsecret: a-secret-of-some-length\n{ALLOW_RECEIVERS}",
        issuer.auth("")
    );
    let file = config(&server.http, rules, &top);
    Setup::with_file(server, file).await
}

fn alice_in(team: &str, issuer: &Issuer, gateway: &Gateway) -> Client {
    let token = issuer.token("alice", json!({"team": team}));
    gateway.client().bearer(&token)
}

#[tokio::test]
async fn a_forbidden_refresh_terminates_the_webhook_at_any_process() {
    let issuer = Issuer::start();
    let setup = for_ops(&issuer).await;
    let second = setup.second_gateway().await;
    for refreshed_at in [&setup.gateway, &second] {
        let before = alice_in("ops", &issuer, &setup.gateway);
        let mut subscriber = Subscriber::open(Mode::Webhook, &before, TICK, json!({})).await;
        subscriber.move_to(&alice_in("sales", &issuer, refreshed_at));
        assert_eq!(subscriber.refusal().await, (200, FORBIDDEN));
        assert_eq!(subscriber.hear_termination().await, FORBIDDEN);
    }
}

#[tokio::test]
async fn a_caller_who_has_lost_the_right_can_still_unsubscribe() {
    let issuer = Issuer::start();
    let setup = for_ops(&issuer).await;
    let before = alice_in("ops", &issuer, &setup.gateway);
    let mut subscriber = Subscriber::open(Mode::Webhook, &before, TICK, json!({})).await;
    subscriber.move_to(&alice_in("sales", &issuer, &setup.gateway));
    subscriber.unsubscribe().await.result();
    setup.gateway.metric_reaches(WEBHOOKS, 0).await;
}

#[tokio::test]
async fn a_webhook_ends_when_its_stored_request_is_no_longer_what_the_server_would_get() {
    let with_team = "forward_headers: [x-team]";
    let with_query = "forward_query: [who]";
    for (before, path, after, ends) in [
        ("", "/mcp/docs", with_team, true),
        (
            with_team,
            "/mcp/docs",
            "forward_headers: [x-team, x-org]",
            true,
        ),
        (with_team, "/mcp/docs", "", false),
        (with_query, "/mcp/docs?who=alice", "", true),
        (with_query, "/mcp/docs", "", false),
    ] {
        let mut setup = under(before).await;
        let alice = setup.alice().at(path).with("x-team", "data");
        let mut subscriber = Subscriber::open(Mode::Webhook, &alice, TICK, json!({})).await;
        setup.reload(after).await;
        if ends {
            assert_eq!(subscriber.hear_termination().await, FORBIDDEN);
            continue;
        }
        subscriber.hear(setup.server.emit(1)).await;
        assert_eq!(subscriber.termination(), None, "{before} {path}");
    }
}

#[tokio::test]
async fn a_webhook_ends_when_its_key_gets_another_name() {
    let setup = under("").await;
    let mut subscriber = setup.subscriber(Mode::Webhook).await;
    let renamed = setup.file.replace("name: alice", "name: alicia");
    setup.gateway.reload(&renamed);
    assert_eq!(subscriber.hear_termination().await, FORBIDDEN);
}

#[tokio::test]
async fn a_stream_leaves_a_groups_member_when_the_name_comes_to_mean_a_server() {
    let (member, other) = (
        EventServer::start(&[Mode::Push]),
        EventServer::start(&[Mode::Push]),
    );
    let file = |top: &str| format!("{}\n{top}", config(&member.http, "expose: false", ""));
    let as_group = file(&format!("groups: {{team: {{servers: [docs]}}}}\n{USERS}"));
    let as_server = file(&format!(
        "  team: {{url: '{}', isolate: none}}\n{USERS}",
        other.http.url()
    ));
    let gateway = launch().config(&as_group).start().await;
    let (team, name) = (
        user(&gateway, "alice").at("/mcp/team"),
        format!("docs__{TICK}"),
    );
    let mut subscriber = Subscriber::open(Mode::Push, &team, &name, json!({})).await;
    gateway.reload(&as_server);
    assert_eq!(subscriber.hear_termination().await, NOT_FOUND);
}
