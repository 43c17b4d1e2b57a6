//! Subscriptions to events on users' own instances.

use listenmux_testkit::events::{Mode, Subscriber};

use super::*;

const WEBHOOKS: &str = "webhooks: {allow: ['http://127.0.0.1:*/hooks/*']}";

#[tokio::test]
async fn a_reload_that_adds_or_removes_caller_id_moves_each_subscriber_to_its_own_child() {
    for ((route, prefix, _), mode) in ROUTES
        .into_iter()
        .flat_map(|route| Mode::ALL.map(|mode| (route, mode)))
    {
        let with_file = |path: &str| {
            legacy_child(json!({"isolate": "user", "change_events": true, "env": {"FILE": path}}))
        };
        let (gateway, clients) = serve(&with_file("all"), WEBHOOKS).await;
        let clients = clients.map(|client| client.at(route));
        let name = format!("{prefix}listenmux.tools.changed");
        let mut subscribers = Vec::new();
        for client in &clients {
            subscribers.push(Subscriber::open(mode, client, &name, json!({})).await);
        }
        let top = format!("{}\n{WEBHOOKS}", users(50));

        reload(&gateway, &file(&with_file("${caller.id}"), &top)).await;
        let [of_alice, of_bob] = files_once_woken(&clients, &mut subscribers, prefix).await;
        assert!(
            of_alice != of_bob && of_alice.len() == 32 && of_bob.len() == 32,
            "{route} {mode:?}: {of_alice:?} {of_bob:?}"
        );

        reload(&gateway, &file(&with_file("again"), &top)).await;
        let files = files_once_woken(&clients, &mut subscribers, prefix).await;
        assert_eq!(files, ["again", "again"]);
    }
}

/// Each user's `FILE`. A user's subscription has reached the new server before their call does.
async fn files_once_woken(
    clients: &[Client; 2],
    subscribers: &mut [Subscriber],
    prefix: &str,
) -> [String; 2] {
    let mut files = Vec::new();
    for (client, subscriber) in clients.iter().zip(subscribers) {
        let before = subscriber.events.len();
        let is_woken = |own: &Subscriber| own.events.len() > before;
        subscriber.read_until("a change", is_woken).await;
        let description = described(client, prefix).await;
        files.push(description["environment"]["FILE"].as_str().unwrap().into());
    }
    files.try_into().unwrap()
}

#[tokio::test]
async fn a_subscription_keeps_its_instance_between_two_polls_of_the_server() {
    for (route, prefix, _) in ROUTES {
        let entry = with_keys(
            child_entry(&["modern", "polled"]),
            json!({"isolate": "user"}),
        );
        let (_gateway, [alice, bob]) = serve(&entry, "limits: {session_timeout: 1s}").await;
        let name = format!("{prefix}rare");
        let _stream = Subscriber::open(Mode::Push, &alice.at(route), &name, json!({})).await;
        let of_alice = child_process(&alice).await;
        child_process(&bob).await.ends().await;
        assert_eq!(child_process(&alice).await, of_alice);
    }
}
