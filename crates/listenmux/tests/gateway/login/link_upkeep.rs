//! What becomes of a link: more scopes, refreshes, outages and its end.

use listenmux_testkit::legacy::Session;

use super::*;

#[tokio::test]
async fn a_call_that_needs_another_scope_asks_to_link_again_with_both() {
    let setup = Setup::start().await;
    for (name, route) in [("alice", TRACKER), ("bob", TEAM)] {
        let user = setup.linked_user(name, route).await;
        let link = link_in(&user.call("write").await);
        assert_eq!(user.account().await, name, "the link works meanwhile");
        finish_link(&user.browser, &link).await;
        let mut scopes = scopes_in(&setup.peers.accounts.asked("/authorize").pop().unwrap());
        scopes.retain(|scope| scope != "offline_access");
        assert_eq!(scopes, ["read", "write"]);
        assert_eq!(text_in(&user.call("write").await), name);
    }
}

#[tokio::test]
async fn a_revoked_grant_asks_its_user_to_link_again() {
    let setup = Setup::start().await;
    let alice = setup.linked_user("alice", TRACKER).await;
    let bob = setup.linked_user("bob", TRACKER).await;
    assert_eq!(alice.account().await, "alice");
    setup.peers.accounts.revoke("alice");
    let link = alice.offered_link().await;
    assert_eq!(tools(&alice.client()).await, ["connect"]);
    assert_eq!(bob.account().await, "bob");
    let refusals = counted(
        &setup.gateway,
        "tracker",
        "link_refresh",
        "provider_refused",
    );
    assert_eq!(refusals.await, 1.0);

    finish_link(&alice.browser, &link).await;
    assert_eq!(alice.account().await, "alice");
}

#[tokio::test]
async fn an_outage_of_the_provider_loses_no_link() {
    let mut setup = Setup::start().await;
    let lifetime = Duration::from_secs(1);
    setup
        .peers
        .accounts
        .script(|script| script.lifetime = lifetime);
    let alice = setup.linked_user("alice", TRACKER).await;
    let accounts = &mut setup.peers.accounts;
    let works = async || {
        let answer = alice.call("whoami").await;
        assert!(!answer.json.to_string().contains("ticket="), "{answer:?}");
        answer.json["result"]["content"][0]["text"] == "alice"
    };
    accounts.script(|script| script.is_failing = true);
    eventually("the token to expire", async || !works().await).await;
    accounts.http.go_down().await;
    assert!(!works().await);
    assert!(counted(&setup.gateway, "tracker", "link_refresh", "provider_down").await >= 1.0);

    accounts.script(|script| script.is_failing = false);
    accounts.http.come_back();
    eventually("the link to work again", works).await;
    assert_eq!(accounts.asked("/authorize").len(), 1);
}

#[tokio::test]
async fn unlinking_ends_one_users_link_on_every_process() {
    let setup = Setup::start().await;
    let second = setup.second_gateway().await;
    let alice = setup.linked_user("alice", TRACKER).await;
    let bob = setup.linked_user("bob", TRACKER).await;
    let far = alice.client_of(&second);
    assert_eq!(text_in(&far.call_tool("whoami").await), "alice");

    alice.unlink().await;
    alice.offered_link().await;
    eventually("the other process to know", async || {
        tools(&far).await == ["connect"]
    })
    .await;
    let links = alice.browser.open(&public("/oauth/links")).await;
    assert!(!links.has_button("Unlink"));
    assert_eq!(bob.account().await, "bob");
    assert_eq!(
        counted(&setup.gateway, "tracker", "unlink", "ok").await,
        1.0
    );
}

/// Alice's link has no refresh token, and the server refuses it until her account is enabled again.
async fn with_refused_link(route: &'static str) -> (Setup, User) {
    let setup = Setup::start().await;
    let accounts = &setup.peers.accounts;
    accounts.script(|script| script.gives_refresh_tokens = false);
    let alice = setup.linked_user("alice", route).await;
    accounts.disable("alice");
    (setup, alice)
}

#[tokio::test]
async fn a_link_without_a_refresh_token_outlasts_a_passing_401() {
    let (setup, alice) = with_refused_link(TRACKER).await;
    alice.offered_link().await;
    setup.peers.accounts.enable("alice");
    assert_eq!(alice.account().await, "alice");
}

#[tokio::test]
async fn an_operator_sees_whose_a_link_is_and_ends_it_on_every_process() {
    let setup = Setup::with(Settings {
        top: ADMIN_TOKEN,
        ..PLAIN
    })
    .await;
    let second = setup.second_gateway().await;
    let alice = setup.linked_user("alice", TRACKER).await;
    let bob = setup.linked_user("bob", TRACKER).await;
    assert_eq!(alice.account().await, "alice");
    assert_eq!(look_up(&second, "server=tracker").await["link_count"], 2);
    let found = look_up(&second, "subject=alice").await;
    assert_eq!(found["link_count"], 1);
    assert!(!found.to_string().contains("token"), "{found}");

    let shown = &found["links"][0];
    assert_eq!(act_on(&second, "end_link", shown).await, 200);
    eventually("the other process to know", async || {
        tools(&alice.client()).await == ["connect"]
    })
    .await;
    assert_eq!(bob.account().await, "bob");
    assert_eq!(act_on(&second, "end_link", shown).await, 404);
}

#[tokio::test]
async fn a_stream_that_began_during_a_passing_401_hears_the_server_after_it() {
    let (setup, alice) = with_refused_link(TRACKER).await;
    assert_eq!(tools(&alice.client()).await, ["connect"]);
    let mut stream = Resumable::listen(&alice.client(), &["tools"]).await;

    setup.peers.accounts.enable("alice");
    stream.hear(&["tools"]).await;
    assert!(tools(&alice.client()).await.contains(&"whoami".into()));
    assert_eq!(
        text_in(&alice.call("connect").await),
        "alice",
        "the name is the server's again"
    );
}

#[tokio::test]
async fn a_legacy_stream_on_a_group_outlasts_a_passing_401_and_a_reload() {
    let (setup, alice) = with_refused_link(TEAM).await;
    assert!(
        tools(&alice.client())
            .await
            .contains(&alice.tool("connect"))
    );
    let mut stream = Session::open(&alice.client()).await.attach().await;
    let top = "drain: {window: 200ms}";
    setup.reload(Settings { top, ..PLAIN }).await;

    setup.peers.accounts.enable("alice");
    stream.until("tools").await;
    let server = &setup.peers.tracker.http;
    eventually("a listen as the user", async || {
        !server.listens().is_empty()
    })
    .await;
    assert!(tools(&alice.client()).await.contains(&alice.tool("whoami")));
}

#[tokio::test]
async fn a_link_counts_only_while_its_issuer_is_the_configured_one() {
    let setup = Setup::start().await;
    let alice = setup.linked_user("alice", TRACKER).await;
    let user_oauth = &format!("issuer: '{}'", setup.peers.company.issuer());
    let moved = setup.peers.config(Settings {
        user_oauth,
        ..PLAIN
    });
    let second = launch_in(&setup.state).config(&moved).start().await;
    assert_eq!(tools(&alice.client_of(&second)).await, ["connect"]);
    assert_eq!(
        tools(&alice.client_of(&setup.second_gateway().await))
            .await
            .len(),
        3
    );
}
