//! A new link may be another account, so nothing that came with the one before serves it.

use std::collections::HashSet;

use listenmux_testkit::events::{Mode, Subscriber};

use super::*;

fn with_watcher(more: &str) -> String {
    format!("listen_as: {{headers: {{authorization: Bearer {SERVICE_TOKEN}}}}}, {more}")
}

#[tokio::test]
async fn a_legacy_server_gets_a_new_session_for_a_new_link() {
    for route in [TRACKER, TEAM] {
        let setup = Setup::with(Settings {
            era: Era::Legacy,
            ..PLAIN
        })
        .await;
        let alice = setup.linked_user("alice", route).await;
        let sessions_of_a_call = async || {
            let server = &setup.peers.tracker.http;
            let before = server.requests_for("tools/call").len();
            assert_eq!(alice.account().await, "alice");
            let calls = server.requests_for("tools/call").split_off(before);
            let ids = calls
                .iter()
                .filter_map(|call| call.header("mcp-session-id"));
            HashSet::<String>::from_iter(ids.map(String::from))
        };
        let first = sessions_of_a_call().await;
        alice.unlink().await;
        alice.link().await;
        let second = sessions_of_a_call().await;
        assert!(
            second.len() == 1 && first.is_disjoint(&second),
            "{first:?} {second:?}"
        );
    }
}

#[tokio::test]
async fn a_stored_resource_is_not_served_after_an_unlink() {
    let tracker = &with_watcher("cache: {mode: store}");
    for (route, prefix) in [(TRACKER, ""), (TEAM, "tracker+")] {
        let setup = Setup::with(Settings { tracker, ..PLAIN }).await;
        let bob = setup.linked_user("bob", TRACKER).await;
        let _stream = Resumable::listen(&bob.client(), &[A]).await;
        let alice = setup.linked_user("alice", route).await;
        let uri = format!("{prefix}{A}");
        let text = async || {
            read(&alice.client(), &uri).await.json["result"]["contents"][0]["text"].clone()
        };
        let reads = || {
            setup
                .peers
                .tracker
                .http
                .requests_for("resources/read")
                .len()
        };
        eventually("a stored answer", async || {
            let before = reads();
            text().await == "alice" && reads() == before
        })
        .await;
        alice.unlink().await;
        assert_eq!(text().await, Value::Null, "{route}");
    }
}

#[tokio::test]
async fn the_events_of_a_former_link_are_not_served_and_other_users_keep_theirs() {
    let tracker = &with_watcher("change_events: true");
    let setup = Setup::with(Settings { tracker, ..PLAIN }).await;
    let mut pollers = Vec::new();
    for name in ["alice", "bob"] {
        let user = setup.linked_user(name, TRACKER).await;
        let (event, arguments) = ("listenmux.resource.updated", json!({"uri": A}));
        let mut poller =
            Subscriber::open(Mode::Poll, &user.client(), event, arguments.clone()).await;
        let from_start = json!({"name": event, "arguments": arguments, "cursor": poller.cursor});
        setup.peers.tracker.http.emit(A);
        poller
            .read_until("a change", |own| !own.events.is_empty())
            .await;
        pollers.push((user, from_start, poller.events[0]["eventId"].clone()));
    }
    pollers[0].0.unlink().await;
    pollers[0].0.link().await;
    for (user, from_start, id) in pollers {
        let answer = user.client().call("events/poll", from_start).await;
        let events = answer.result()["events"].as_array().unwrap();
        let is_served = events.iter().any(|event| event["eventId"] == id);
        assert_eq!(is_served, user.browser.user == "bob", "{answer:?}");
    }
}

#[tokio::test]
async fn a_link_in_use_counts_only_while_a_reload_names_its_issuer() {
    let setup = Setup::start().await;
    let alice = setup.linked_user("alice", TRACKER).await;
    assert_eq!(alice.account().await, "alice");
    let user_oauth = &format!("issuer: '{}'", setup.peers.company.issuer());
    setup
        .reload(Settings {
            user_oauth,
            ..PLAIN
        })
        .await;
    alice.offered_link().await;
    setup.reload(PLAIN).await;
    assert_eq!(alice.account().await, "alice");
}
