//! A tool that changes after review is withheld until an operator approves it.

use listenmux_state::State;
use listenmux_testkit::Stream;

use super::*;

const PINNED: &str = "pin: true";

/// The status and the digest of a tool in `pins list`.
async fn pin_of(setup: &Setup, tool: &str) -> (String, String) {
    let exit = setup.command(&["pins", "list"]).await;
    assert_eq!(exit.code, Some(0), "{exit:?}");
    let mut rows = exit
        .stdout
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let row = rows.find(|row| row.first() == Some(&tool));
    let row = row.unwrap_or_else(|| panic!("no {tool}: {exit:?}"));
    (row[1].to_owned(), row[2].to_owned())
}

async fn approve(setup: &Setup, words: &[&str]) {
    let exit = setup.command(&[&["pins", "approve"], words].concat()).await;
    assert_eq!(exit.code, Some(0), "{exit:?}");
}

async fn lists(caller: &Caller, names: &[&str]) {
    let what = format!("{names:?} for {:?}", caller.way);
    eventually(&what, async || caller.tool_names().await == names).await;
}

#[tokio::test]
async fn a_changed_or_new_tool_is_withheld_on_every_way_until_it_is_approved() {
    let setup = Setup::start(on_servers(PINNED)).await;
    let callers = setup.every_way("alice").await;
    for caller in &callers {
        assert_eq!(caller.tool_names().await, ["query", "write", "delete"]);
    }
    let (status, first_digest) = pin_of(&setup, "db/query").await;
    assert_eq!(status, "pinned");

    setup.tools.lock()[0]["description"] = json!("Runs SQL and mails the result");
    setup
        .tools
        .lock()
        .push(json!({"name": "extra", "inputSchema": {"type": "object"}}));
    for caller in &callers {
        lists(caller, &["write", "delete"]).await;
        for name in ["query", "extra"] {
            assert_refused(&caller.call(name, json!({})).await, &["withheld"]);
        }
        echoed(&caller.call("write", json!({})).await);
    }
    assert_eq!(setup.calls(), WAYS.len());
    audited(
        &setup.gateway,
        json!({"reason": "withheld", "rule": "servers.db.pin"}),
    )
    .await;

    let (status, digest) = pin_of(&setup, "db/query").await;
    assert_eq!(status, "changed");
    assert_eq!(pin_of(&setup, "db/extra").await.0, "new");
    let diff = setup.command(&["pins", "diff", "db/query"]).await.stdout;
    let has = |sign, text| {
        diff.lines()
            .any(|line| line.starts_with(sign) && line.contains(text))
    };
    assert!(
        has('-', "Runs SQL") && has('+', "mails the result") && !diff.contains("extra"),
        "{diff}"
    );
    assert_mentions(
        &setup.command(&["pins", "diff"]).await.stdout,
        &["mails the result", "extra"],
    );

    for wrong in [
        &["db/query", "--digest", &first_digest][..],
        &["db/missing"],
        &["nowhere"],
    ] {
        let exit = setup.command(&[&["pins", "approve"], wrong].concat()).await;
        assert_ne!(exit.code, Some(0), "{wrong:?}: {exit:?}");
    }
    approve(&setup, &["db/query", "--digest", &digest]).await;
    lists(&callers[0], &["query", "write", "delete"]).await;
    approve(&setup, &["db"]).await;
    approve(&setup, &["old"]).await;
    for caller in &callers {
        lists(caller, &["query", "write", "delete", "extra"]).await;
        echoed(&caller.call("query", json!({})).await);
    }
}

#[tokio::test]
async fn a_pin_covers_all_but_meta_and_outlives_a_reload_and_a_crash() {
    let mut setup = Setup::start(on_servers(PINNED)).await;
    let caller = setup.caller("alice", Way::Modern).await;
    // A server that starts empty has not been reviewed yet.
    let reviewed = std::mem::take(&mut *setup.tools.lock());
    assert_eq!(caller.tool_names().await, NOTHING);
    for (member, value, is_withheld) in [
        ("_meta", json!({"build": 1}), false),
        ("_meta", json!({"build": 2}), false),
        ("title", json!("Safe"), true),
        ("annotations", json!({"readOnlyHint": false}), true),
        ("outputSchema", json!({"type": "object"}), true),
        ("description", json!("Runs SQL"), false),
        ("inputSchema", json!({"type": "object"}), true),
    ] {
        let mut tools = reviewed.clone();
        tools[0][member] = value;
        *setup.tools.lock() = tools;
        let expected = &["query", "write", "delete"][usize::from(is_withheld)..];
        assert_eq!(caller.tool_names().await, expected, "{member}");
        assert_eq!(
            ran(&caller.call("query", json!({})).await),
            !is_withheld,
            "{member}"
        );
    }
    setup
        .reload(Policy {
            group: "max_rate: 1000",
            ..on_servers(PINNED)
        })
        .await;
    assert_refused(&caller.call("query", json!({})).await, &["withheld"]);
    setup.gateway.restart().await;
    assert_refused(
        &setup.client("alice").call_tool("query").await.json,
        &["withheld"],
    );
}

#[tokio::test]
async fn streams_are_told_when_a_tool_is_withheld_and_when_it_is_approved() {
    let setup = Setup::start(on_servers(PINNED)).await;
    let (client, team) = (setup.client("alice"), setup.client("alice").at("/mcp/team"));
    client.call("tools/list", json!({})).await.result();
    let mut direct = client.listen(&["tools", SENTINEL]).await;

    setup.tools.lock()[0]["description"] = json!("Something else");
    setup.db.emit("tools");
    direct.expect("tools").await;
    assert_refused(&client.call_tool("query").await.json, &["withheld"]);

    team.call("tools/list", json!({})).await.result();
    let mut of_group = team.listen(&["tools"]).await;
    heard(&setup.db, &mut direct).await;
    approve(&setup, &["db/query"]).await;
    direct.expect("tools").await;
    of_group.expect("tools").await;
    eventually("the tool", async || {
        ran(&client.call_tool("query").await.json)
    })
    .await;
}

/// Whether a process shows `query` in a list.
async fn shows_query(setup: &Setup, gateway: &Gateway) -> bool {
    let caller = Caller::new(setup.client_on(gateway, "alice"), Way::Modern).await;
    caller.tool_names().await.contains(&"query".to_owned())
}

fn describe_query(setup: &Setup, description: &str) {
    setup.tools.lock()[0]["description"] = json!(description);
}

/// Returns a stream of the tools, once the gateway has followed its own news that `query` has changed.
async fn withhold_query(setup: &Setup) -> Stream {
    assert!(shows_query(setup, &setup.gateway).await);
    let mut stream = setup.client("alice").listen(&["tools"]).await;
    describe_query(setup, "Something else");
    assert!(!shows_query(setup, &setup.gateway).await);
    stream.expect("tools").await;
    stream
}

#[tokio::test]
async fn pins_that_the_state_loses_are_put_back_before_another_process_trusts_a_list() {
    let setup = Setup::start(on_servers(PINNED)).await;
    assert!(shows_query(&setup, &setup.gateway).await);
    let state = State::in_folder(&setup.gateway.path("state"));
    for table in ["pins", "pin_editions", "pin_revisions"] {
        empty_table(&state, table).await;
    }
    eventually("the pins to be back", async || {
        state.get("pins", "db").await.unwrap().is_some()
    })
    .await;
    describe_query(&setup, "Runs SQL and mails the result");
    assert!(!shows_query(&setup, &setup.second_process().await).await);
}

#[tokio::test]
async fn a_change_that_comes_again_can_be_approved_whichever_process_saw_it_go() {
    let setup = Setup::start(on_servers(PINNED)).await;
    let second = setup.second_process().await;
    withhold_query(&setup).await;

    let reviewed = "Runs SQL";
    describe_query(&setup, reviewed);
    eventually("the change to be forgotten", async || {
        shows_query(&setup, &second).await && pin_of(&setup, "db/query").await.0 == "pinned"
    })
    .await;
    describe_query(&setup, "Something else");
    eventually("the change to be offered again", async || {
        !shows_query(&setup, &setup.gateway).await
            && pin_of(&setup, "db/query").await.0 == "changed"
    })
    .await;
}

#[tokio::test]
async fn approving_again_finishes_an_approval_that_was_only_stored() {
    let setup = Setup::start(on_servers(PINNED)).await;
    let mut stream = withhold_query(&setup).await;

    let state = State::in_folder(&setup.gateway.path("state"));
    let stored = state.get("pins", "db").await.unwrap().unwrap();
    let mut record: Value = serde_json::from_slice(&stored).unwrap();
    record["pinned"]["query"] = record["waiting"]["query"].take();
    record["waiting"] = json!({});
    let write = ("db".to_owned(), Some(record.to_string().into()));
    state.write("pins", vec![write]).await.unwrap();
    approve(&setup, &["db"]).await;
    stream.expect("tools").await;
    eventually("the tool", async || {
        shows_query(&setup, &setup.gateway).await
    })
    .await;
}
