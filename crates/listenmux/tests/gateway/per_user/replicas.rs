//! State stays with the replica that has it, through any gateway process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;
use crate::issuer::Issuer;

const SECRET: &str = "secret: a-secret-of-some-length";

fn replicated(replicas: &[Server]) -> Value {
    json!({"endpoints": Vec::from_iter(replicas.iter().map(Server::url))})
}

async fn start_on(replicas: &[Server], top: &str) -> Gateway {
    launch()
        .config(&file(&replicated(replicas), top))
        .start()
        .await
}

fn legacy_replicas<const N: usize>() -> ([LegacyServer; N], [Server; N]) {
    let replicas = [(); N].map(|()| Server::start());
    (replicas.each_ref().map(LegacyServer::take_over), replicas)
}

/// The replica that serves a call, and its session there.
async fn place_of(
    replicas: &[Server],
    call: impl Future<Output = listenmux_testkit::Answer>,
) -> (usize, Value) {
    let on_sessions = |replica: &Server| {
        let calls = replica.requests_for("tools/call");
        calls
            .iter()
            .filter_map(|call| call.header("mcp-session-id"))
            .count()
    };
    let counts = || Vec::from_iter(replicas.iter().map(on_sessions));
    let before = counts();
    let session = call.await.result()["session"].clone();
    let replica = counts()
        .iter()
        .zip(before)
        .position(|(after, before)| *after > before);
    (replica.unwrap(), session)
}

#[tokio::test]
async fn every_task_and_request_state_is_found_again_through_another_gateway() {
    for top in [String::new(), format!("{USERS}\n{SECRET}")] {
        let mut replicas = ["a", "b", "c"].map(keeping_state);
        let first = start_on(&replicas, &top).await;
        replicas.reverse();
        let second = start_on(&replicas, &top).await;
        for (route, prefix, _) in ROUTES {
            let [here, there] =
                [&first, &second].map(|gateway| as_user(gateway, "alice").at(route));
            let mut homes = std::collections::HashSet::new();
            for number in 0..12 {
                let task = begin(&here, prefix, &number.to_string()).await;
                let found = get_task(&there, &task).await;
                assert_eq!(
                    (&found.result()["label"], &found.result()["taskId"]),
                    (&json!(number.to_string()), &task)
                );
                homes.insert(found.result()["replica"].clone());

                let name = format!("{prefix}ask");
                let state = steer(&there, &name, json!({})).await["requestState"].clone();
                let answered = here
                    .call("tools/call", json!({"name": name, "requestState": state}))
                    .await;
                assert_eq!(answered.result()["isError"], false);
            }
            assert_eq!(homes.len(), 3);
        }
    }
}

#[tokio::test]
async fn a_handle_whose_replica_has_gone_is_not_found_and_no_other_replica_is_asked() {
    let mut replicas = ["a", "b", "c"].map(keeping_state);
    let gateway = start_on(&replicas, USERS).await;
    let alice = as_user(&gateway, "alice");
    let mut by_home = std::collections::HashMap::new();
    for _ in 0..3 {
        let task = begin(&alice, "", "hers").await;
        let home = get_task(&alice, &task).await.result()["replica"].clone();
        by_home.insert(home.as_str().unwrap().to_owned(), task);
    }
    replicas[0].go_down().await;
    reload(&gateway, &file(&replicated(&replicas[..2]), USERS)).await;
    assert_eq!(get_task(&alice, &by_home["a"]).await.status, 502);
    eventually("the replica to be given up", async || {
        get_task(&alice, &by_home["a"]).await.status != 502
    })
    .await;
    for home in ["a", "c"] {
        assert_eq!(
            get_task(&alice, &by_home[home]).await.error(),
            (200, -32602)
        );
    }
    assert_eq!(replicas[1].requests_for("tasks/get").len(), 1);
    get_task(&alice, &by_home["b"]).await.result();
}

#[tokio::test]
async fn a_listen_follows_each_task_on_its_own_replica_and_hears_every_replicas_lists() {
    for (route, prefix, _) in ROUTES {
        let replicas = ["a", "b"].map(keeping_state);
        let gateway = start_on(&replicas, USERS).await;
        let alice = as_user(&gateway, "alice").at(route);
        let tasks = [
            begin(&alice, prefix, "one").await,
            begin(&alice, prefix, "two").await,
        ];
        for replica in &replicas {
            replica.intercept(|request| {
                let filter = &request.json["params"]["notifications"];
                let tasks = filter.get("taskIds")?;
                let (reply, feed) = Reply::stream();
                feed.acknowledge(request, filter);
                let meta = json!({listenmux_testkit::SUBSCRIPTION_ID: request.json["id"]});
                let params = json!({"taskId": tasks[0], "_meta": meta});
                feed.send(
                    &json!({"jsonrpc": "2.0", "method": "notifications/tasks", "params": params}),
                );
                // The listen stays open for as long as the server.
                std::mem::forget(feed);
                Some(reply)
            });
        }
        let filter = json!({"toolsListChanged": true, "taskIds": tasks});
        let request =
            listenmux_testkit::request("subscriptions/listen", json!({"notifications": filter}));
        let mut messages = Messages::answering(&alice, request).await;
        assert_eq!(messages.message().await["params"]["notifications"], filter);
        let heard = [messages.message().await, messages.message().await];
        assert!(tasks.iter().all(|task| {
            heard
                .iter()
                .any(|message| message["params"]["taskId"] == *task)
        }));
        for (number, replica) in replicas.iter().enumerate() {
            replica.emit_with("tools", json!({"number": number}));
            assert_eq!(messages.message().await["params"]["number"], number);
        }
    }
}

#[tokio::test]
async fn relayed_sessions_spread_out_and_outlive_a_new_token_a_new_replica_and_a_new_gateway() {
    let issuer = Issuer::start();
    for top in [String::new(), format!("{}\n{SECRET}", issuer.auth(""))] {
        let (legacy, replicas) = legacy_replicas::<4>();
        let gateway = start_on(&replicas[..3], &top).await;
        let token = |number: usize, age| issuer.token(&number.to_string(), json!({"jti": age}));
        let mut sessions = Vec::new();
        for number in 0..30 {
            let session = Session::open(&gateway.client().bearer(&token(number, "old"))).await;
            sessions.push((
                place_of(&replicas, session.call_tool("work")).await,
                session,
            ));
        }
        assert!(legacy[..3].iter().all(|replica| replica.opened() >= 5));

        reload(&gateway, &file(&replicated(&replicas), &top)).await;
        let other = start_on(&replicas, &top).await;
        for (number, (place, session)) in sessions.iter().enumerate() {
            for gateway in [&gateway, &other] {
                let session = session.through(&gateway.client().bearer(&token(number, "new")));
                assert_eq!(place_of(&replicas, session.call_tool("work")).await, *place);
            }
        }
    }
}

#[tokio::test]
async fn a_relayed_session_whose_replica_has_gone_gets_404() {
    let (_legacy, replicas) = legacy_replicas::<2>();
    let gateway = start_on(&replicas, "").await;
    let session = Session::open(&gateway.client()).await;
    let (home, _) = place_of(&replicas, session.call_tool("work")).await;
    reload(&gateway, &file(&replicated(&replicas[1 - home..][..1]), "")).await;
    assert_eq!(session.ping().await, 404);
    assert_eq!(session.client.send("GET", "").await.status, 404);
}

#[tokio::test]
async fn a_session_that_the_gateway_holds_stays_on_its_replica_when_more_come() {
    for top in [String::new(), users(12)] {
        let (_legacy, replicas) = legacy_replicas::<5>();
        let gateway = start_on(&replicas[..2], &top).await;
        let users = Vec::from_iter(
            (0..12).map(|number| as_user(&gateway, &format!("user{number}")).at("/mcp/team")),
        );
        let places = async || {
            let mut places = Vec::new();
            for user in &users {
                places.push(place_of(&replicas, user.call_tool("local__work")).await);
            }
            places
        };
        let before = places().await;
        let distinct = std::collections::HashSet::<_>::from_iter(&before).len();
        assert_eq!(distinct, if top.is_empty() { 1 } else { 12 });
        assert_eq!(places().await, before);
        reload(&gateway, &file(&replicated(&replicas), &top)).await;
        assert_eq!(places().await, before);
    }
}

#[tokio::test]
async fn a_users_listen_is_on_the_replica_of_its_session_and_follows_when_that_dies() {
    let (legacy, mut replicas) = legacy_replicas::<2>();
    let gateway = start_on(&replicas, USERS).await;
    let alice = as_user(&gateway, "alice");
    let (home, _) = place_of(&replicas, alice.call_tool("work")).await;
    let mut stream = alice.listen(&[A]).await;
    assert_eq!((legacy[home].opened(), legacy[1 - home].opened()), (1, 0));
    replicas[home].go_down().await;
    stream.expect(A).await;
    legacy[1 - home].emit(A);
    stream.expect(A).await;
    replicas[home].come_back();
    gateway.logged("up again").await;
    assert_eq!(
        place_of(&replicas, alice.call_tool("work")).await.0,
        1 - home
    );
}

#[tokio::test]
async fn sessions_outlive_a_brief_loss_of_every_replica() {
    let (_legacy, mut replicas) = legacy_replicas::<2>();
    let gateway = start_on(&replicas, USERS).await;
    let alice = as_user(&gateway, "alice");
    let relayed = Session::open(&as_user(&gateway, "bob")).await;
    let places = async |replicas: &[Server]| {
        let held = place_of(replicas, alice.call_tool("work")).await;
        (held, place_of(replicas, relayed.call_tool("work")).await)
    };
    let before = places(&replicas).await;
    for replica in &mut replicas {
        replica.go_down().await;
    }
    // The first attempts may meet pooled connections that have just broken.
    for _ in 0..3 {
        assert_eq!(alice.call_tool("work").await.status, 502);
        assert_eq!(relayed.ping().await, 502);
    }
    replicas.iter_mut().for_each(Server::come_back);
    assert_eq!(places(&replicas).await, before);
}

#[tokio::test]
async fn a_replica_that_is_left_out_is_tried_with_a_new_session_which_leaves_it_if_it_fails() {
    let (legacy, replicas) = legacy_replicas::<2>();
    let issuer = Issuer::start();
    let gateway = start_on(&replicas, &issuer.auth("")).await;
    let mut newcomers = (0..).map(|number| issuer.token(&format!("user{number}"), json!({})));
    let mut newcomer = || gateway.client().bearer(&newcomers.next().unwrap());
    let is_failing = Arc::new(AtomicBool::new(true));
    let (fails, [_, flaky]) = (is_failing.clone(), legacy);
    replicas[1].intercept(move |request| {
        Some(
            match request.method() == "tools/call" && fails.load(SeqCst) {
                true => Reply::new(500, ""),
                false => flaky.answer(request),
            },
        )
    });
    let has_failed = |answer: listenmux_testkit::Answer| answer.json["result"].is_null();
    while !gateway.log().contains("is left out") {
        newcomer().call_tool("work").await;
    }

    let mut on_trial = newcomer();
    eventually("a trial", async || {
        on_trial = newcomer();
        has_failed(on_trial.call_tool("work").await)
    })
    .await;
    assert!(!has_failed(on_trial.call_tool("work").await));

    replicas[1].hold("tools/call");
    let held_before = replicas[1].requests_for("tools/call").len();
    eventually("a trial whose client gives up", async || {
        on_trial = newcomer();
        tokio::select! {
            _ = on_trial.call_tool("work") => false,
            _ = replicas[1].arrival("tools/call", held_before + 1) => true,
        }
    })
    .await;
    replicas[1].release();
    eventually("its session to move", async || {
        !has_failed(on_trial.call_tool("work").await)
    })
    .await;

    is_failing.store(false, SeqCst);
    eventually("the replica to get sessions again", async || {
        place_of(&replicas, newcomer().call_tool("work")).await.0 == 1
    })
    .await;
}
