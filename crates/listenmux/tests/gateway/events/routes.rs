//! What a route offers: for one server, a group, replicas and a child, and to a legacy client.

use listenmux_testkit::legacy::{Session, legacy_request};
use listenmux_testkit::{Reply, Server, in_time};

use super::*;

async fn delivery(client: &Client) -> Vec<String> {
    sorted(event_types(client).await[0]["delivery"].as_array().unwrap())
}

#[tokio::test]
async fn a_route_offers_every_mode_whatever_its_server_has() {
    for server_mode in Mode::ALL {
        let setup = Setup::start(server_mode).await;
        assert!(events_capability(&setup.alice()).await.is_object());
        assert_eq!(delivery(&setup.alice()).await, ["poll", "push", "webhook"]);
    }
}

#[tokio::test]
async fn without_the_key_webhooks_that_mode_is_neither_offered_nor_served() {
    let server = EventServer::start(&[Mode::Push]);
    let file = config(&server.http, "", &common_lines());
    let setup = Setup::with_file(server, file).await;
    assert_eq!(delivery(&setup.alice()).await, ["poll", "push"]);
    let mut subscriber = Subscriber::new(Mode::Webhook, &setup.alice(), TICK, json!({}));
    assert_eq!(subscriber.refusal().await, (200, UNSUPPORTED));
}

#[tokio::test]
async fn a_bridged_legacy_client_is_told_that_there_is_no_such_method() {
    let setup = Setup::start(Mode::Push).await;
    let session = Session::open(&setup.alice()).await;
    for method in Mode::ALL
        .map(Mode::method)
        .into_iter()
        .chain(["events/list"])
    {
        let answer = session.call(method, json!({"name": TICK})).await;
        assert_eq!(answer.error().1, -32601, "{method}");
    }
    assert_eq!(setup.server.subscriptions_begun(), 0);
}

#[tokio::test]
async fn a_relayed_legacy_client_cannot_use_webhooks_in_the_gateways_name() {
    for policy in [ALLOW_RECEIVERS, ""] {
        let (server, receiver) = (EventServer::start(&[Mode::Webhook]), Receiver::start());
        let top = format!("{}\n{policy}", common_lines());
        let file = config(&server.http, "legacy_clients: relay", &top);
        let setup = Setup::with_file(server, file).await;
        for method in ["events/subscribe", "events/unsubscribe"] {
            let params = json!({"name": TICK, "delivery": receiver.delivery()});
            let request = legacy_request(1, method, params).to_string();
            let batch = setup.alice().post(format!("[{request}]")).await;
            assert_eq!(batch.error().1, -32600);
            assert_eq!(setup.alice().post(request).await.error(), (200, -32601));
            assert!(setup.server.http.requests_for(method).is_empty());
        }
    }
}

/// The group `team` of `docs`, `wiki` and `plain`, which has no events.
struct Team {
    docs: Setup,
    wiki: EventServer,
    _plain: Server,
    client: Client,
}

async fn team(settings: &str) -> Team {
    let (wiki, plain) = (EventServer::start(&[Mode::Poll]), Server::start());
    let lines = [
        format!("  wiki: {{url: '{}'}}", wiki.http.url()),
        format!("  plain: {{url: '{}'}}", plain.url()),
        format!("groups: {{team: {{servers: [docs, wiki, plain], {settings}}}}}"),
    ];
    let docs = Setup::with(EventServer::start(&[Mode::Push]), "", &lines.join("\n")).await;
    Team {
        client: docs.alice().at("/mcp/team"),
        docs,
        wiki,
        _plain: plain,
    }
}

#[tokio::test]
async fn a_group_declares_events_and_lists_them_with_prefixes() {
    let team = team("").await;
    assert_eq!(events_capability(&team.client).await["listChanged"], true);
    let expected = [
        "docs__alarm.raised",
        "docs__clock.tick",
        "wiki__alarm.raised",
        "wiki__clock.tick",
    ];
    assert_eq!(event_names(&team.client).await, expected);
    for name in [TICK, "other__clock.tick", "docs__other"] {
        assert_refused_in_every_mode(&team.client, name, json!({}), NOT_FOUND).await;
    }
}

#[tokio::test]
async fn a_groups_events_come_from_their_own_member_under_the_prefixed_name() {
    let team = team("").await;
    let mut of_docs = in_every_mode(&team.client, "docs__clock.tick", json!({})).await;
    let mut of_wiki = in_every_mode(&team.client, "wiki__clock.tick", json!({})).await;
    team.wiki.emit_named(ALARM);
    assert_all_hear(&mut of_docs, [team.docs.server.emit(1)]).await;
    assert_all_hear(&mut of_wiki, [team.wiki.emit(1)]).await;
}

#[tokio::test]
async fn a_group_and_its_members_route_share_a_subscription() {
    let team = team("").await;
    let mut subscribers = [
        Subscriber::open(Mode::Push, &team.client, "docs__clock.tick", json!({})).await,
        team.docs.subscriber(Mode::Push).await,
    ];
    assert_all_hear(&mut subscribers, [team.docs.server.emit(1)]).await;
    assert_eq!(team.docs.server.subscriptions_begun(), 1);
}

#[tokio::test]
async fn a_group_offers_only_the_events_that_its_globs_name() {
    let team = team("events: ['docs__clock.*']").await;
    assert_eq!(event_names(&team.client).await, ["docs__clock.tick"]);
    let mut hidden = Subscriber::new(Mode::Poll, &team.client, "wiki__clock.tick", json!({}));
    assert!([NOT_FOUND, FORBIDDEN].contains(&hidden.refusal().await.1));
    assert_eq!(team.wiki.polls(), 0);
}

#[tokio::test]
async fn a_new_event_type_is_announced_on_the_route_and_on_the_group() {
    let team = team("").await;
    let (filter, mut streams) = (json!({"eventsListChanged": true}), Vec::new());
    for client in [&team.docs.alice(), &team.client] {
        let listen = client.listen_as("1", json!({"notifications": filter}));
        streams.push(listen.await.unwrap());
    }
    team.docs.server.add_type("door.opened");
    for mut stream in streams {
        assert_eq!(stream.ack, filter);
        let notification = async {
            let method = "notifications/events/list_changed";
            while !(stream.response.next_block().await.unwrap().unwrap()).contains(method) {}
        };
        in_time("a change of the list", notification).await;
    }
    let names = event_names(&team.client).await;
    assert!(names.contains(&"docs__door.opened".into()), "{names:?}");
}

async fn with_entry(server: EventServer, entry: Value) -> Setup {
    let common = common_lines();
    let file = format!("workers: 2\nservers:\n  docs: {entry}\n{common}\n{ALLOW_RECEIVERS}\n");
    Setup::with_file(server, file).await
}

#[tokio::test]
async fn a_subscription_moves_to_another_replica_and_loses_nothing() {
    let first = EventServer::start(&[Mode::Push]);
    let mut second = first.replica();
    let entry = json!({"endpoints": [first.http.url(), second.http.url()]});
    let mut setup = with_entry(first, entry).await;
    let mut subscribers = in_every_mode(&setup.alice(), TICK, json!({})).await;
    assert_all_hear(&mut subscribers, 0..=second.emit(20)).await;

    match (setup.server.open_streams(), second.open_streams()) {
        (1, 0) => setup.server.go_down().await,
        (0, 1) => second.go_down().await,
        streams => panic!("expected one stream in all, not {streams:?}"),
    }
    assert_all_hear(&mut subscribers, 0..=second.emit(20)).await;
}

/// Alice's subscribers in every mode, and the replica that does not have their subscription.
async fn on_one_of_two_replicas(mode: Mode) -> (Setup, Vec<Subscriber>, EventServer) {
    let first = EventServer::start(&[mode]);
    let mut idle = first.replica();
    let entry = json!({"endpoints": [first.http.url(), idle.http.url()]});
    let mut setup = with_entry(first, entry).await;
    let subscribers = in_every_mode(&setup.alice(), TICK, json!({})).await;
    if idle.open_streams() + idle.webhook_subscriptions() > 0 {
        std::mem::swap(&mut setup.server, &mut idle);
    }
    (setup, subscribers, idle)
}

#[tokio::test]
async fn a_subscription_leaves_a_replica_that_a_reload_removes_while_it_still_runs() {
    let (setup, mut subscribers, idle) = on_one_of_two_replicas(Mode::Push).await;
    let file = setup
        .file
        .replace(&setup.server.http.url(), "http://127.0.0.1:1/mcp");
    setup.gateway.reload(&file);
    eventually("the stream to move", async || {
        (setup.server.open_streams(), idle.open_streams()) == (0, 1)
    })
    .await;
    assert_all_hear(&mut subscribers, 0..=idle.emit(20)).await;
}

#[tokio::test]
async fn the_webhooks_of_a_replica_that_was_removed_are_no_longer_believed() {
    let (setup, mut subscribers, idle) = on_one_of_two_replicas(Mode::Webhook).await;
    let latest_url = |replica: &EventServer| {
        let request = replica.http.requests_for("events/subscribe").pop();
        request.map(|request| request.json["params"]["delivery"]["url"].clone())
    };
    let former = latest_url(&setup.server);
    let file = setup
        .file
        .replace(&setup.server.http.url(), "http://127.0.0.1:1/mcp");
    setup.gateway.reload(&file);
    eventually("a subscription with a new URL", async || {
        latest_url(&idle).is_some() && latest_url(&idle) != former
    })
    .await;
    assert_all_hear(&mut subscribers, 0..=idle.emit(5)).await;
}

#[tokio::test]
async fn a_subscription_leaves_a_replica_that_keeps_failing() {
    let (mut setup, mut subscribers, idle) = on_one_of_two_replicas(Mode::Push).await;
    setup.server.http.intercept(|_| Some(Reply::new(503, "")));
    setup.server.go_down().await;
    setup.server.http.come_back();
    assert_all_hear(&mut subscribers, 0..=idle.emit(20)).await;
}

/// The child is `listenmux stdio`, which makes a stdio server of the event server.
#[tokio::test]
async fn a_child_keeps_two_subscriptions_apart_and_replays_after_a_restart() {
    let server = EventServer::start(&[Mode::Push, Mode::Poll]);
    let entry = json!({"command": [BINARY, "stdio", "--upstream", server.http.url()]});
    let mut setup = with_entry(server, entry).await;
    let mut ticks = in_every_mode(&setup.alice(), TICK, json!({})).await;
    let mut alarms = in_every_mode(&setup.alice(), ALARM, json!({})).await;
    assert_all_hear(&mut ticks, 0..=setup.server.emit(50)).await;
    assert_all_hear(&mut alarms, [setup.server.emit_named(ALARM)]).await;

    setup.kill_gateway().await;
    let missed = setup.server.emit(1);
    setup.restart_gateway().await;
    ticks.retain(|subscriber| subscriber.mode != Mode::Webhook);
    for subscriber in &mut ticks {
        subscriber.move_to(&setup.alice());
    }
    assert_all_hear(&mut ticks, (0..50).chain([missed])).await;
}
