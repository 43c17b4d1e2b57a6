//! What a reload does to instances, and to the streams that hear them.

use listenmux_testkit::Stream;

use super::*;

#[tokio::test]
async fn a_reload_of_limits_or_patterns_keeps_every_child_and_its_calls() {
    for isolate in ["user", "none"] {
        let entry = |more| with_keys(legacy_child(json!({"isolate": isolate})), more);
        let (gateway, [alice, _]) = serve(&entry(json!({})), "").await;
        let before = child_process(&alice).await;
        let mut stream = alice.listen(&[A, "tools"]).await;
        let held = tokio::spawn({
            let alice = alice.clone();
            async move { steer(&alice, "hold", json!({"label": "kept"})).await }
        });
        eventually("the call", async || {
            journal_of(&gateway, "tools/call").len() == 2
        })
        .await;
        let limit = (isolate == "user").then_some(7);
        for more in [
            json!({"timeout": "9m"}),
            json!({"max_isolated": limit}),
            json!({"max_rate": 999}),
            json!({"redact": ["sk-[a-z]+"]}),
        ] {
            reload(&gateway, &file(&entry(more), &users(50))).await;
        }
        steer(&alice, "release", json!({})).await;
        assert_eq!(held.await.unwrap()["label"], "kept");
        assert_eq!(child_process(&alice).await, before);
        child_emits(&alice, A).await;
        assert_eq!(stream.until(A).await, NOTHING);
    }
}

#[tokio::test]
async fn new_limits_apply_to_what_is_running() {
    let entry = |more| legacy_child(more);
    let (gateway, [alice, bob]) = serve(&entry(json!({"max_isolated": 1})), "").await;
    child_process(&alice).await;
    assert_eq!(bob.call_tool("describe").await.status, 503);
    reload(&gateway, &file(&entry(json!({"max_isolated": 2})), USERS)).await;
    child_process(&bob).await;
    reload(&gateway, &file(&entry(json!({"timeout": "100ms"})), USERS)).await;
    assert_eq!(
        alice
            .call("tools/call", tool("garble", json!({"line": ""})))
            .await
            .status,
        504
    );
}

#[tokio::test]
async fn a_reload_of_limits_or_policy_keeps_every_users_session() {
    let server = Server::start();
    let legacy = LegacyServer::take_over(&server);
    let (gateway, [alice, _]) = serve(&json!({"url": server.url()}), "").await;
    let before = steer(&alice, "work", json!({})).await;
    for more in [
        json!({"timeout": "9m", "max_isolated": 7}),
        json!({"redact": ["sk-[a-z]+"]}),
        json!({"access": [{"tools": ["*"]}, {"confirm": true, "tools": ["delete"]}]}),
        json!({}),
    ] {
        let entry = with_keys(json!({"url": server.url()}), more);
        reload(&gateway, &file(&entry, USERS)).await;
        assert_eq!(steer(&alice, "work", json!({})).await, before, "{entry}");
    }
    assert_eq!(legacy.opened(), 1);
}

#[tokio::test]
async fn a_child_that_a_reload_replaces_finishes_its_call_first() {
    for isolate in ["user", "none"] {
        let entry = |arguments| with_keys(child_entry(arguments), json!({"isolate": isolate}));
        let (gateway, [alice, _]) = serve(&entry(&["legacy"]), "").await;
        let (before, mut stream) = (child_process(&alice).await, alice.listen(&[A]).await);
        let waiting = tokio::spawn({
            let alice = alice.clone();
            async move { steer(&alice, "wait", json!({"file": "go"})).await }
        });
        eventually("the call", async || {
            journal_of(&gateway, "tools/call").len() == 2
        })
        .await;
        reload(&gateway, &file(&entry(&["legacy", "new"]), USERS)).await;
        stream.expect(A).await;
        assert_eq!(
            steer(&alice, "describe", json!({})).await["arguments"][1],
            "new"
        );
        std::fs::write(gateway.path("go"), "").unwrap();
        assert_eq!(waiting.await.unwrap()["arguments"], json!(["legacy"]));
        before.ends().await;
    }
}

#[tokio::test]
async fn a_groups_streams_outlive_an_isolated_member_that_comes_moves_and_goes() {
    for own in [
        json!({}),
        json!({"isolate": "user"}),
        json!({"env": {"USER": "${caller.id}"}}),
    ] {
        let docs = Server::start();
        let servers = json!({"docs": {"url": docs.url()}, "local": legacy_child(own), "other": legacy_child(json!({}))});
        let text = |members: &str| {
            format!(
                "servers: {servers}\ngroups: {{team: {{servers: [{members}]}}}}\ndefault: team\n{USERS}"
            )
        };
        let gateway = launch().config(&text("docs")).start().await;
        let alice = as_user(&gateway, "alice");
        let sentinel = format!("docs+{SENTINEL}");
        let mut stream = alice.listen(&["tools", &sentinel]).await;
        let session = Session::open(&alice).await;
        let mut legacy = session.attach().await;
        steer(&alice.at("/mcp/local"), "learn", json!({"name": "diary"})).await;

        reload(&gateway, &text("docs, local, other")).await;
        stream.until("tools").await;
        legacy.until("tools").await;
        assert_eq!(tools_of(&alice).await, ["local__diary"]);
        for (number, members) in ["other, local, docs", "local, docs"]
            .into_iter()
            .enumerate()
        {
            reload(&gateway, &text(members)).await;
            let change =
                json!({"method": "notifications/tools/list_changed", "params": {"number": number}});
            let keep_changing = async {
                loop {
                    steer(&alice, "local__say", change.clone()).await;
                }
            };
            let heard = async {
                while stream.event().await.params["number"] != number {}
                while legacy.message().await["params"]["number"] != number {}
            };
            tokio::select! {
                () = keep_changing => {}
                () = heard => {}
            }
        }
        reload(&gateway, &text("docs")).await;
        docs.emit(SENTINEL);
        stream.until(&sentinel).await;
        assert_eq!(session.ping().await, 200);
        docs.settled_on(&lists_and(&[SENTINEL])).await;
    }
}

#[tokio::test]
async fn a_reload_that_adds_caller_id_gives_listening_users_their_own() {
    for (route, prefix, _) in ROUTES {
        let with_file =
            |path: &str| legacy_child(json!({"isolate": "user", "env": {"FILE": path}}));
        let (gateway, users_of_test) = serve(&with_file("all"), "").await;
        let clients = users_of_test.map(|client| client.at(route));
        let mut streams = Vec::new();
        for client in &clients {
            described(client, prefix).await;
            streams.push(client.listen(&["tools"]).await);
        }
        reload(&gateway, &file(&with_file("${caller.id}"), &users(50))).await;
        for stream in &mut streams {
            stream.expect("tools").await;
        }
        let mut files = Vec::new();
        for client in &clients {
            files.push(described(client, prefix).await["environment"]["FILE"].clone());
        }
        assert!(
            files[0] != files[1] && !files.contains(&json!("anonymous")),
            "{files:?}"
        );
    }
}

#[tokio::test]
async fn sessions_leave_no_child_behind_when_each_user_is_to_have_one() {
    let entry = |isolate| legacy_child(json!({"isolate": isolate, "max_isolated": 2}));
    let (gateway, [alice, _]) = serve(&entry("session"), "").await;
    for _ in 0..2 {
        let session = Session::open(&alice).await;
        session.call_tool("describe").await.result();
    }
    reload(&gateway, &file(&entry("user"), USERS)).await;
    eventually("a place", async || {
        alice.call_tool("describe").await.status == 200
    })
    .await;
}

/// Alice and Bob each have a child of their own, and a stream of [`A`] on the route. Returns once the entry is in force.
async fn replace_under_streams(
    (before, after): (&Value, &Value),
    (route, _, prefix): (&str, &str, &str),
) -> (Gateway, [Client; 2], Vec<Stream>) {
    let (gateway, clients) = serve(before, "").await;
    let mut streams = Vec::new();
    for client in &clients {
        child_process(client).await;
        streams.push(client.at(route).listen(&[format!("{prefix}{A}")]).await);
    }
    reload(&gateway, &file(after, &users(50))).await;
    (gateway, clients, streams)
}

#[tokio::test]
async fn a_child_that_becomes_shared_has_one_session_whatever_a_groups_old_listens_name() {
    let (own, shared) = (json!({}), json!({"isolate": "none"}));
    let entries = (&legacy_child(own), &legacy_child(shared));
    let (gateway, [alice, _], mut streams) = replace_under_streams(entries, ROUTES[1]).await;
    for stream in &mut streams {
        stream.expect(&format!("local+{A}")).await;
    }
    let mut newcomer = alice.listen(&[A]).await;
    for server in ["team", "local"] {
        let scopes = format!(r#"listenmux_scopes{{server="{server}"}}"#);
        gateway.metric_reaches(&scopes, 1).await;
    }
    let handshakes = journal_of(&gateway, "initialize").len();
    assert!(
        handshakes <= 4,
        "{handshakes} for the spare, two instances and the shared child"
    );
    child_emits(&alice, A).await;
    newcomer.expect(A).await;
}

#[tokio::test]
async fn a_child_that_becomes_modern_is_shared_also_by_those_who_were_listening() {
    let modern = child_entry(&["modern"]);
    let isolated = with_keys(modern.clone(), json!({"isolate": "user"}));
    let cases = [
        (legacy_child(json!({})), ROUTES[0]),
        (legacy_child(json!({})), ROUTES[1]),
        (isolated, ROUTES[1]),
    ];
    for (before, route) in cases {
        let (gateway, clients, mut streams) =
            replace_under_streams((&before, &modern), route).await;
        for stream in &mut streams {
            stream.event().await;
        }
        let shared = child_process(&as_user(&gateway, "user0")).await;
        for client in &clients {
            assert_eq!(child_process(client).await, shared, "{before} {route:?}");
        }
    }
}
