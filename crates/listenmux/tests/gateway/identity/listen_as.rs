//! Callers with credentials of their own on one listen.

use futures_util::future::join_all;
use listenmux_testkit::legacy::{LegacyServer, Session};

use super::*;

const WATCHED: &str = "listen_as: {headers: {authorization: Bearer watcher}}";

fn is_by(request: &Request, token: &str) -> bool {
    request.header("authorization") == Some(&format!("Bearer {token}"))
}

async fn only_the_watcher_listens(server: &Server) {
    eventually(
        "one listen",
        async || matches!(&server.listens()[..], [one] if is_by(one, "watcher")),
    )
    .await;
}

#[tokio::test]
async fn a_storm_of_users_has_few_checks_open_and_ends_on_one_listen() {
    let (server, gateway, client) = start(&format!("era: modern, {WATCHED}"), "").await;
    let users = Vec::from_iter((0..100).map(|number| client.bearer(&format!("user-{number}"))));
    server.hold("subscriptions/listen");
    let releasing = async {
        server.arrival("subscriptions/listen", 32).await;
        client.call_tool("round-trip").await;
        assert_eq!(server.requests_for("subscriptions/listen").len(), 32);
        server.release();
    };
    let (streams, ()) = tokio::join!(
        join_all(users.iter().map(|user| user.listen(&[A]))),
        releasing
    );
    only_the_watcher_listens(&server).await;
    server.emit(A);
    for mut stream in streams {
        stream.expect(A).await;
    }
    users[7].call_tool("echo").await.result();
    assert_eq!(
        seen(&server, "tools/call", "authorization"),
        ["none", "Bearer user-7"]
    );
    assert_eq!(gateway.metric("listenmux_caller_checks_total").await, 100.0);
}

#[tokio::test]
async fn a_user_gets_the_servers_own_refusal_or_its_narrower_ack() {
    let (server, _gateway, client) = start(WATCHED, "").await;
    server.intercept(|request| match request.header("authorization") {
        _ if !request.is_listen() => None,
        Some("Bearer ada") => Some(ack_only(request, &[A, SENTINEL])),
        Some("Bearer eve") => Some(Reply::error(403, 4030, "not for eve")),
        None => Some(Reply::error(401, 4010, "log in").header("www-authenticate", CHALLENGE)),
        _ => None,
    });
    let _wide = client.bearer("bob").listen(&[A, B]).await;
    let refusal = async |client: &Client| client.try_listen(&[A]).await.err().unwrap().error();
    assert_eq!(refusal(&client.bearer("eve")).await, (403, 4030));
    assert_eq!(refusal(&client).await, (401, 4010));
    let mut narrow = client.bearer("ada").listen(&[A, B, SENTINEL]).await;
    assert_eq!(narrow.keys, [A, SENTINEL]);
    server.emit(B);
    assert_eq!(heard(&server, &mut narrow).await, NOTHING);
    server.emit(A);
    narrow.expect(A).await;
}

#[tokio::test]
async fn a_key_that_the_watcher_may_not_hear_stays_on_the_callers_listen() {
    for is_refused in [false, true] {
        let (server, _gateway, client) = start(WATCHED, "").await;
        server.intercept(move |request| {
            let is_too_wide = is_by(request, "watcher")
                && request.is_listen()
                && request.keys().contains(&B.to_owned());
            is_too_wide.then(|| {
                if is_refused {
                    Reply::error(403, 4030, "no")
                } else {
                    ack_only(request, &[])
                }
            })
        });
        let mut stream = client.bearer("ada").listen(&[B]).await;
        server.emit(B);
        stream.expect(B).await;
    }
}

#[tokio::test]
async fn a_user_that_loses_access_loses_the_stream_and_the_others_keep_theirs() {
    let top = "groups: {team: {servers: [docs], as_caller: [docs]}}\ndefault: docs";
    let (server, _gateway, client) = start(&format!("{WATCHED}, max_listen_age: 500ms"), top).await;
    let [ada, bob, eve] = ["ada", "bob", "eve"].map(|token| client.bearer(token));
    let (mut kept, mut refused, mut narrowed) = (
        ada.listen(&[A]).await,
        bob.listen(&[A]).await,
        eve.listen(&[A, B]).await,
    );
    let mut in_group = bob.at("/mcp/team").listen(&["docs+file:///a"]).await;
    let session = Session::open(&bob).await;
    let mut legacy = session.attach().await;
    session.subscribe(A).await;

    server.intercept(|request| match request.header("authorization") {
        Some("Bearer bob") => Some(Reply::error(403, 4030, "no more")),
        Some("Bearer eve") if request.is_listen() => Some(ack_only(request, &[B])),
        _ => None,
    });
    assert_eq!(refused.closing_reason().await, "revoked");
    assert_eq!(narrowed.closing_reason().await, "revoked");
    while legacy.next().await.is_some() {}
    while in_group.next().await.is_ok() {}
    server.emit(A);
    kept.expect(A).await;
}

#[tokio::test]
async fn a_list_change_wakes_a_user_under_rules_though_the_watchers_list_is_the_same() {
    let settings = "identity_headers: {x-user: sub}, listen_as: {}, cache: {mode: store}, access: [{tools: ['my_*']}]";
    let (server, _gateway, client) = start(settings, USERS).await;
    let version = Arc::new(AtomicUsize::new(0));
    let served = version.clone();
    server.intercept(move |request| {
        let user = request.header("x-user").filter(|_| request.method() == "tools/list")?;
        let tool = json!({"name": format!("my_{user}_{}", served.load(SeqCst)), "inputSchema": {"type": "object"}});
        Some(Reply::result(json!({"tools": [tool], "ttlMs": 60_000, "cacheScope": "private"})))
    });
    let [alice, bob] = ["alice-key", "bob-key"].map(|key| client.bearer(key));
    let first_tool = async |user: &Client| {
        user.call("tools/list", json!({})).await.result()["tools"][0]["name"].clone()
    };
    let mut stream = alice.listen(&["tools"]).await;
    assert_eq!(
        [first_tool(&alice).await, first_tool(&bob).await],
        ["my_alice_0", "my_bob_0"]
    );
    version.store(1, SeqCst);
    assert_eq!(first_tool(&alice).await, "my_alice_0");
    server.emit("tools");
    stream.expect("tools").await;
    assert_eq!(first_tool(&alice).await, "my_alice_1");
}

#[tokio::test]
async fn a_new_credential_for_the_watcher_ends_no_stream_and_a_rejected_one_is_502() {
    let (server, gateway, client) = start(&WATCHED.replace("watcher", "old"), "").await;
    let mut stream = client.bearer("ada").listen(&[A, SENTINEL]).await;
    gateway.reload(&config(&server, WATCHED, ""));
    only_the_watcher_listens(&server).await;
    assert_eq!(heard(&server, &mut stream).await, NOTHING);
    revoke(&server, "watcher");
    assert_eq!(
        client
            .bearer("bob")
            .try_listen(&[B])
            .await
            .err()
            .unwrap()
            .status,
        502
    );
}

#[tokio::test]
async fn replicas_and_a_legacy_server_each_keep_only_the_watchers_listen() {
    let replicas = [Server::start(), Server::start()];
    let text = format!(
        "servers: {{docs: {{endpoints: ['{}', '{}'], {WATCHED}}}}}",
        replicas[0].url(),
        replicas[1].url()
    );
    let gateway = launch().config(&text).start().await;
    let mut stream = gateway.client().bearer("ada").listen(&[A]).await;
    for replica in &replicas {
        only_the_watcher_listens(replica).await;
        replica.emit(A);
        stream.expect(A).await;
    }

    let (server, _gateway, client) = start(&format!("share_session: true, {WATCHED}"), "").await;
    let legacy = LegacyServer::take_over(&server);
    let mut stream = client.bearer("ada").listen(&[A]).await;
    assert_eq!(
        seen(&server, "resources/subscribe", "authorization"),
        ["Bearer ada", "Bearer watcher"]
    );
    legacy.emit(A);
    stream.expect(A).await;
}
