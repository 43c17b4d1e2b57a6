//! A legacy child for each user, with no setting.

use futures_util::{StreamExt, stream};

use super::*;
use crate::issuer::Issuer;

#[tokio::test]
async fn each_user_has_one_child_on_every_route_and_in_both_eras() {
    let (_gateway, users) = serve(&legacy_child(json!({})), "").await;
    let mut pids = Vec::new();
    for user in users {
        let pid = described(&user, "").await["pid"].clone();
        for (route, prefix, _) in ROUTES {
            assert_eq!(described(&user.at(route), prefix).await["pid"], pid);
            let session = Session::open(&user.at(route)).await;
            let on_session = session.call_tool(&format!("{prefix}describe")).await;
            assert_eq!(on_session.result()["pid"], pid);
        }
        pids.push(pid);
    }
    assert_ne!(pids[0], pids[1]);
}

#[tokio::test]
async fn a_modern_child_and_one_that_the_config_shares_serve_all() {
    for entry in [
        child_entry(&["modern"]),
        legacy_child(json!({"isolate": "none"})),
        legacy_child(json!({"share_session": true})),
    ] {
        let (gateway, [alice, bob]) = serve(&entry, "").await;
        assert_eq!(child_process(&alice).await, child_process(&bob).await);
        assert_eq!(children_started(&gateway), 1, "{entry}");
    }
}

#[tokio::test]
async fn a_thousand_users_who_list_and_listen_cost_one_child_and_one_listen_on_each_other_member() {
    let docs = Server::start();
    let servers = json!({"local": legacy_child(json!({})), "docs": {"url": docs.url()}});
    let text = format!(
        "servers: {servers}\ngroups: {{team: {{servers: [local, docs]}}}}\n{}",
        users(1000)
    );
    let gateway = launch().config(&text).start().await;
    let join = async |number| {
        let user = as_user(&gateway, &format!("user{number}")).at("/mcp/team");
        tools_of(&user).await;
        user.listen(&["tools"]).await
    };
    let mut streams: Vec<_> = stream::iter(0..1000).map(join).buffered(64).collect().await;
    docs.emit("tools");
    for stream in &mut streams {
        stream.expect("tools").await;
    }
    assert_eq!(children_started(&gateway), 1);
    assert_eq!(docs.requests_for("subscriptions/listen").len(), 1);
    assert_eq!(journal_of(&gateway, "tools/call").len(), 0);
}

#[tokio::test]
async fn users_who_only_list_take_no_place_from_one_who_works() {
    let (gateway, [alice, _]) = serve(&legacy_child(json!({"max_isolated": 1})), "").await;
    steer(&alice, "learn", json!({"name": "diary"})).await;
    for number in 0..10 {
        let user = as_user(&gateway, &format!("user{number}"));
        assert_eq!(tools_of(&user).await, NOTHING);
        Session::open(&user).await.attach().await;
    }
    assert_eq!(tools_of(&alice).await, ["diary"]);
    assert_eq!(children_started(&gateway), 2);
}

#[tokio::test]
async fn streams_that_were_open_before_the_first_call_hear_the_users_child_and_no_other() {
    for (route, prefix, uri_prefix) in ROUTES {
        let (_gateway, users) = serve(&legacy_child(json!({})), "").await;
        let [alice, bob] = users.map(|user| user.at(route));
        let (uri, sentinel) = (format!("{uri_prefix}{A}"), format!("{uri_prefix}{B}"));
        let mut hers = alice.listen(&["tools", &uri]).await;
        let mut his = bob.listen(&["tools", &uri]).await;
        let session = Session::open(&alice).await;
        session.subscribe(&uri).await;
        let mut her_legacy = session.attach().await;

        steer(&alice, &format!("{prefix}learn"), json!({"name": "diary"})).await;
        hers.hear_all().await;
        her_legacy.until("tools").await;
        let update = json!({"method": "notifications/resources/updated", "params": {"uri": format!("{A}/hers")}});
        steer(&alice, &format!("{prefix}say"), update).await;
        hers.until(&format!("{uri}/hers")).await;
        her_legacy.until(&format!("{uri}/hers")).await;
        session.subscribe(&sentinel).await;
        steer(&alice, &format!("{prefix}emit"), json!({"key": B})).await;
        her_legacy.until(&sentinel).await;

        // His own child lists what the spare does, so he is told only of the URI that he may have missed.
        let update = json!({"method": "notifications/resources/updated", "params": {"uri": format!("{A}/his")}});
        described(&bob, prefix).await;
        his.expect(&uri).await;
        steer(&bob, &format!("{prefix}say"), update).await;
        assert_eq!(his.until(&format!("{uri}/his")).await, NOTHING);
    }
}

#[tokio::test]
async fn caller_id_is_one_safe_name_for_each_identity_and_outlasts_a_restart() {
    let issuer = Issuer::start();
    let mut entry = child_entry(&["legacy", "--data=${caller.id}.db"]);
    entry["env"] = json!({"FILE": "/data/${caller.id}/${caller.id}"});
    entry["cwd"] = json!("homes/${caller.id}");
    let auth = issuer
        .auth("")
        .replacen('{', "{api_keys: [{name: ada, key: ada-key}], ", 1);
    let mut gateway = launch().config(&file(&entry, &auth)).start().await;
    let subjects = [
        "ada",
        "../x",
        "/",
        ".",
        "Ada",
        "a\0b",
        &"x".repeat(4096),
        "",
    ];
    let mut tokens = Vec::from_iter(subjects.map(|subject| issuer.token(subject, json!({}))));
    tokens.push("ada-key".to_owned());
    let ids = async |gateway: &Gateway| {
        let mut ids = Vec::new();
        for token in &tokens {
            let child = described(&gateway.client().bearer(token), "").await;
            let argument = child["arguments"][1].as_str().unwrap();
            let id = argument
                .trim_start_matches("--data=")
                .trim_end_matches(".db");
            assert!(
                id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()),
                "{id}"
            );
            assert_eq!(child["environment"]["FILE"], format!("/data/{id}/{id}"));
            assert!(
                child["directory"]
                    .as_str()
                    .unwrap()
                    .ends_with(&format!("/homes/{id}"))
            );
            assert!(!ids.contains(&id.to_owned()));
            ids.push(id.to_owned());
        }
        ids
    };
    let before = ids(&gateway).await;
    // Users' files have these names, so no release may change them.
    assert_eq!(before.last().unwrap(), "37592a0d12edcc9d87cc96ce1336fd92");
    assert_eq!(
        children_started(&gateway),
        tokens.len(),
        "there is no spare"
    );
    gateway.restart().await;
    assert_eq!(ids(&gateway).await, before);
}

#[tokio::test]
async fn a_wrong_use_of_caller_is_a_config_error() {
    let child = |more| with_keys(json!({"command": ["true"]}), more);
    for (entry, words) in [
        (
            child(json!({"env": {"A": "${caller.email}"}})),
            ["caller.email", "caller.id"],
        ),
        (
            child(json!({"cwd": "${caller.}"})),
            ["caller.}", "caller.id"],
        ),
        (
            child(json!({"cwd": "${caller.id}", "isolate": "none"})),
            ["isolate", "caller.id"],
        ),
        (
            json!({"url": "http://localhost/${caller.id}"}),
            ["url", "`command`"],
        ),
        (
            json!({"url": "http://localhost/", "forward_roots": true}),
            ["forward_roots", "`command`"],
        ),
        (
            child(json!({"isolate": "none", "max_isolated": 5})),
            ["max_isolated", "none"],
        ),
    ] {
        let exit = launch()
            .args(["check"])
            .config(&file(&entry, USERS))
            .run()
            .await;
        assert_eq!(exit.code, Some(1), "{entry}");
        assert_mentions(&exit.stderr, &words);
    }
}

fn offering_roots(mut call: Value) -> Value {
    call["_meta"] =
        json!({"io.modelcontextprotocol/clientCapabilities": {"roots": {}, "elicitation": {}}});
    call
}

#[tokio::test]
async fn a_legacy_child_gets_a_clients_roots_only_with_forward_roots() {
    for (route, prefix, _) in ROUTES {
        let ask = offering_roots(tool(
            &format!("{prefix}ask"),
            json!({"method": "roots/list"}),
        ));
        let (gateway, [alice, _]) = serve(&legacy_child(json!({})), "").await;
        let refused = alice.at(route).call("tools/call", ask.clone()).await;
        assert_eq!(refused.result()["answer"]["error"]["code"], -32601);
        let greeting = journal_of(&gateway, "initialize").pop().unwrap();
        assert_eq!(
            greeting["params"]["capabilities"],
            json!({"elicitation": {}})
        );

        let (_gateway, [alice, _]) = serve(&legacy_child(json!({"forward_roots": true})), "").await;
        let asked = alice.at(route).call("tools/call", ask).await;
        assert_eq!(
            asked.result()["inputRequests"]["question"]["method"],
            "roots/list"
        );
    }
}

#[tokio::test]
async fn a_modern_child_gets_roots_by_default_only_on_a_loopback_gateway_without_auth() {
    let mut call = offering_roots(tool("describe", json!({})));
    call["inputResponses"] =
        json!({"where": {"roots": [{"uri": "file:///"}]}, "who": {"action": "decline"}});
    for (top, gets_roots) in [(USERS, false), ("", true)] {
        let text = file(&child_entry(&["modern"]), top);
        let gateway = launch().config(&text).start().await;
        as_user(&gateway, "alice")
            .call("tools/call", call.clone())
            .await
            .result();
        let params = &child_reads(&gateway, "tools/call").await["params"];
        let declared = &params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
        assert_eq!(declared.get("roots").is_some(), gets_roots);
        assert_eq!(params["inputResponses"].get("where").is_some(), gets_roots);
        assert_eq!(params["inputResponses"]["who"]["action"], "decline");
    }
}

#[tokio::test]
async fn a_token_that_a_group_forwards_to_one_member_is_an_identity_for_all() {
    let web = Server::start();
    let servers = json!({
        "web": {"url": web.url()},
        "plain": legacy_child(json!({})),
        "filed": legacy_child(json!({"env": {"FILE": "${caller.id}"}})),
        "modern": with_keys(child_entry(&["modern"]), json!({"isolate": "user"})),
    });
    let groups = "groups: {team: {servers: [web, plain, filed, modern], as_caller: [web]}}";
    let gateway = launch()
        .config(&format!("servers: {servers}\n{groups}"))
        .start()
        .await;
    let [alice, bob] = ["alice", "bob"].map(|token| gateway.client().bearer(token).at("/mcp/team"));
    for prefix in ["plain__", "modern__"] {
        assert_ne!(
            described(&alice, prefix).await["pid"],
            described(&bob, prefix).await["pid"]
        );
    }
    assert_ne!(
        described(&alice, "filed__").await["environment"]["FILE"],
        described(&bob, "filed__").await["environment"]["FILE"]
    );
}

#[tokio::test]
async fn a_listen_of_a_clients_own_starts_no_child_and_ends_when_its_user_gets_one() {
    for (route, prefix, _) in ROUTES {
        let (gateway, [alice, _]) = serve(&legacy_child(json!({})), "").await;
        let alice = alice.at(route);
        let mut stream = alice
            .listen_as(
                "1",
                json!({"notifications": {"toolsListChanged": true, "taskIds": []}}),
            )
            .await
            .ok()
            .unwrap();
        assert_eq!(children_started(&gateway), 1);
        described(&alice, prefix).await;
        assert_eq!(stream.closing_reason().await, "reconfigured");
    }
}

#[tokio::test]
async fn an_operator_ends_one_users_child_although_a_stream_wants_it() {
    let (gateway, [alice, bob]) = serve(&legacy_child(json!({})), ADMIN_TOKEN).await;
    described(&alice.at("/mcp/team"), "local__").await;
    let shown = look_up(&gateway, "subject=alice").await["instances"][0].take();
    assert_eq!(shown["server"], "local");
    let (of_alice, of_bob) = (child_process(&alice).await, child_process(&bob).await);
    assert_eq!(look_up(&gateway, "").await["instance_count"], 2);
    let mut stream = alice.listen(&["tools"]).await;

    assert_eq!(act_on(&gateway, "end_instance", &shown).await, 200);
    of_alice.ends().await;
    stream.expect("tools").await;
    assert_ne!(child_process(&alice).await, of_alice);
    assert_eq!(child_process(&bob).await, of_bob);
    assert_eq!(act_on(&gateway, "end_instance", &shown).await, 404);
}
