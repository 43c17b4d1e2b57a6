//! Groups in the config file.

use super::*;

#[tokio::test]
async fn a_bad_group_stops_start_up_with_a_message() {
    let server = Server::start();
    let cases: [(&str, &[&str]); 6] = [
        ("servers: [docs, absent]", &["unknown server absent"]),
        ("servers: [docs, team]", &["itself"]),
        ("servers: [docs, docs]", &["docs", "twice"]),
        (
            "servers: [inner]}\n  inner: {servers: [docs]",
            &["inner", "nest"],
        ),
        (
            "servers: [docs], aliases: {find: wiki__search}",
            &["aliases.find"],
        ),
        (
            "servers: [docs], aliases: {docs__find: docs__search}",
            &["aliases.docs__find", "prefix"],
        ),
    ];
    for (group, words) in cases {
        let launch = launch().config(&file(&[("docs", &server, "")], group));
        let exit = launch
            .args(["--bind", "127.0.0.1:0", "--admin-bind", "127.0.0.1:0"])
            .run()
            .await;
        assert_eq!((exit.code, exit.stdout.as_str()), (Some(1), ""), "{group}");
        assert_mentions(&exit.stderr, &[words, &["groups.team"]].concat());
    }
}

#[tokio::test]
async fn a_server_that_is_not_exposed_is_reached_only_through_its_group() {
    let team = Team::with("expose: false", "", "").await;
    assert_eq!(
        team.client.at("/mcp/docs").call_tool("search").await.status,
        404
    );
    assert_eq!(team.docs.connections(), 0);
    team.client.call_tool("docs__search").await.result();
    team.client
        .at("/mcp/wiki")
        .call_tool("search")
        .await
        .result();
}

#[tokio::test]
async fn a_members_access_rules_bind_in_its_group() {
    let rules = "access: [{subjects: [alice], tools: ['*'], resources: ['*']},
        {subjects: [bob], tools: [search], resources: ['file:///a']}]";
    let team = Team::with(rules, "aliases: {remove: docs__delete}", USERS).await;
    offer(&team.docs, &["search", "delete"]);
    let (alice, bob) = (
        team.client.bearer("alice-key"),
        team.client.bearer("bob-key"),
    );
    assert_eq!(
        tools(&alice).await,
        ["docs__search", "remove", "wiki__search"]
    );
    assert_eq!(tools(&bob).await, ["docs__search", "wiki__search"]);

    for name in ["docs__delete", "remove"] {
        assert_eq!(bob.call_tool(name).await.error().0, 403, "{name}");
    }
    assert_eq!(read(&bob, "docs+file:///b").await.error().0, 403);
    assert!(
        team.docs.requests_for("tools/call").is_empty()
            && team.docs.requests_for("resources/read").is_empty()
    );
    alice.call_tool("remove").await.result();

    let stream = bob
        .listen(&["docs+file:///a", "docs+file:///b", "wiki+file:///b"])
        .await;
    assert_eq!(stream.keys, ["docs+file:///a", "wiki+file:///b"]);
}

#[tokio::test]
async fn a_reload_that_adds_a_member_notifies_each_changed_list_once() {
    let (docs, wiki) = (offering(&["search"]), offering(&["edit"]));
    wiki.script(|script| script.resources = vec![A.into()]);
    let (gateway, client) = serve(&file(&[("docs", &docs, "")], "servers: [docs]")).await;
    let mut of_all = client
        .listen(&["tools", "prompts", "resources", DOCS_SENTINEL])
        .await;
    let mut of_tools = client.listen(&["tools", DOCS_SENTINEL]).await;
    let mut of_prompts = client.listen(&["prompts", DOCS_SENTINEL]).await;
    docs.settled_on(&["tools", "prompts", "resources", SENTINEL])
        .await;

    gateway.reload(&file(
        &[("docs", &docs, ""), ("wiki", &wiki, "")],
        "servers: [docs, wiki]",
    ));
    let mut changed = [of_all.event().await.key, of_all.event().await.key];
    changed.sort();
    assert_eq!(changed, ["resources", "tools"]);
    of_tools.expect("tools").await;
    assert_eq!(tools(&client).await, ["docs__search", "wiki__edit"]);
    wiki.settled_on(&["tools", "prompts", "resources"]).await;
    for stream in [&mut of_all, &mut of_tools, &mut of_prompts] {
        assert_eq!(heard(&docs, stream).await, NOTHING);
    }

    offer(&wiki, &[]);
    of_tools.until("tools").await;
}

#[tokio::test]
async fn a_reload_that_takes_tools_away_notifies_and_keeps_the_stream() {
    for (group, refusal) in [
        ("servers: [docs]", 400),
        ("servers: [docs, wiki], tools: ['docs__*']", 403),
    ] {
        let team = Team::start().await;
        let mut stream = team.client.listen(&["tools", DOCS_SENTINEL]).await;
        team.gateway.reload(&file(
            &[("docs", &team.docs, ""), ("wiki", &team.wiki, "")],
            group,
        ));
        stream.expect("tools").await;
        assert_eq!(tools(&team.client).await, ["docs__search"]);
        assert_eq!(
            team.client.call_tool("wiki__search").await.error().0,
            refusal,
            "{group}"
        );
        heard(&team.docs, &mut stream).await;
    }
}
