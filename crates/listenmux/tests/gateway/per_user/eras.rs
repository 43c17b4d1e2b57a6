//! A server that changes its era while users have instances of it.

use listenmux_testkit::events::{Mode, Subscriber};

use super::*;

/// Ends a child. It and all that start later come back in the other era.
fn restart_in_other_era(gateway: &Gateway, child: Process) {
    std::fs::write(gateway.path("other-era"), "").unwrap();
    child.kill();
}

#[tokio::test]
async fn a_users_child_that_restarts_as_legacy_is_heard_again() {
    for (route, _, prefix) in ROUTES {
        let entry = with_keys(child_entry(&["modern"]), json!({"isolate": "user"}));
        let (gateway, [alice, _]) = serve(&entry, "").await;
        let (process, uri) = (child_process(&alice).await, format!("{prefix}{A}"));
        let mut stream = alice.at(route).listen(&[&uri]).await;
        restart_in_other_era(&gateway, process);
        stream.expect(&uri).await;
    }
}

#[tokio::test]
async fn a_user_subscribes_to_the_child_that_gets_their_calls_after_it_has_become_modern() {
    let (gateway, [alice, _]) = serve(&legacy_child(json!({"change_events": true})), "").await;
    gateway.logged("started a child").await;
    let log = gateway.log();
    let pid = log
        .split("pid=")
        .nth(1)
        .and_then(|rest| rest.lines().next());
    let spare = Process::of(pid.unwrap().parse().unwrap());
    let before = child_process(&alice).await;
    restart_in_other_era(&gateway, before);
    spare.kill();
    eventually("her new child", async || {
        let pid = alice.call_tool("describe").await.json["result"]["pid"].as_i64();
        pid.is_some_and(|pid| Process::of(pid) != before)
    })
    .await;
    let (event, arguments) = ("listenmux.resource.updated", json!({"uri": A}));
    let mut subscriber = Subscriber::open(Mode::Push, &alice, event, arguments).await;
    child_emits(&alice, A).await;
    subscriber
        .read_until("her change", |own| !own.events.is_empty())
        .await;
}

/// The second is legacy.
async fn replicas_of_both_eras() -> (Gateway, [Server; 2], LegacyServer) {
    let replicas = [(); 2].map(|()| Server::start());
    let legacy = LegacyServer::take_over(&replicas[1]);
    let entry = json!({"endpoints": replicas.each_ref().map(Server::url)});
    (serve(&entry, "").await.0, replicas, legacy)
}

#[tokio::test]
async fn replicas_of_both_eras_serve_every_call_and_every_legacy_client() {
    for (route, prefix, _) in ROUTES {
        let (gateway, _replicas, _legacy) = replicas_of_both_eras().await;
        let tool = format!("{prefix}search");
        for user in 0..8 {
            let client = as_user(&gateway, &format!("user{user}")).at(route);
            for _ in 0..3 {
                client.call_tool(&tool).await.result();
            }
            Session::open(&client).await.call_tool(&tool).await.result();
        }
    }
}

#[tokio::test]
async fn a_user_whose_replica_is_upgraded_first_listens_to_the_others_too() {
    let replicas = [(); 2].map(|()| Server::start());
    let _legacy = replicas.each_ref().map(LegacyServer::take_over);
    let entry = json!({"endpoints": replicas.each_ref().map(Server::url)});
    let (gateway, [alice, _]) = serve(&entry, "").await;
    alice.call_tool("search").await.result();
    let is_home = |replica: &&Server| {
        let calls = replica.requests_for("tools/call");
        calls
            .iter()
            .any(|call| call.header("mcp-session-id").is_some())
    };
    let home = replicas.iter().find(is_home).unwrap();
    let other = replicas.iter().find(|one| !is_home(one)).unwrap();
    // It is modern from now on, and so knows no session.
    home.intercept(|request| {
        request
            .header("mcp-session-id")
            .map(|_| Reply::new(404, ""))
    });
    // Somebody else's session has the server as a whole taken for legacy again.
    for user in 0..50 {
        let before = other.requests_for("tools/call").len();
        as_user(&gateway, &format!("user{user}"))
            .call_tool("search")
            .await;
        if other.requests_for("tools/call").len() > before {
            break;
        }
    }
    let _stream = alice.listen(&[A]).await;
    other.arrival("resources/subscribe", 1).await;
}
