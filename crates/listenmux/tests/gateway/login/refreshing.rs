//! How a login goes on, and how it ends.

use futures_util::future::join_all;
use listenmux_auth::Seal;
use listenmux_state::{State, keys};

use super::*;

#[tokio::test]
async fn an_access_token_expires_and_a_refresh_gives_a_new_one() {
    let login = "token_lifetime: 1s";
    let setup = Setup::with(Settings { login, ..PLAIN }).await;
    let mut alice = setup.user("alice", DOCS).await;
    eventually("the token to expire", async || alice.status().await == 401).await;
    setup.reload(PLAIN).await;
    alice.refresh().await;
    assert_eq!(alice.status().await, 200);
    assert_eq!(counted(&setup.gateway, "", "refresh", "ok").await, 1.0);
}

#[tokio::test]
async fn a_refresh_token_rotates_and_the_previous_one_gives_the_same_successor() {
    let setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    let previous = alice.refresh().await;
    assert_ne!(previous.refresh, alice.tokens.refresh);
    let again = Tokens::of(&alice.app.refresh(&previous.refresh).await);
    assert_eq!(again.refresh, alice.tokens.refresh);
    assert_eq!(alice.app.status_with(&again.access).await, 200);
    alice.refresh().await;
}

#[tokio::test]
async fn parallel_refreshes_on_two_processes_all_succeed_and_agree() {
    let setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    let second = setup.second_gateway().await;
    let apps = [alice.app.clone(), alice.app.at(&second)];
    for _ in 0..3 {
        let refreshes = (0..8).map(|turn| apps[turn % 2].refresh(&alice.tokens.refresh));
        let all = Vec::from_iter(join_all(refreshes).await.iter().map(Tokens::of));
        assert!(all.iter().all(|tokens| tokens.refresh == all[0].refresh));
        alice.tokens = all[7].clone();
    }
    assert_eq!(alice.status().await, 200);
    assert_eq!(setup.peers.company.reuses(), 0);
}

#[tokio::test]
async fn a_refresh_token_from_two_generations_back_ends_only_its_grant() {
    let setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    let mut elsewhere = setup.user("alice", DOCS).await;
    let oldest = alice.refresh().await;
    alice.refresh().await;
    assert_refused(&alice.app.refresh(&oldest.refresh).await, "invalid_grant");
    alice.assert_logged_out().await;
    assert_eq!(counted(&setup.gateway, "", "refresh", "reused").await, 1.0);
    assert_eq!(elsewhere.status().await, 200);
    elsewhere.refresh().await;
}

/// Waits until the only login has been refreshed and is at rest, and then puts that refresh an hour back.
async fn let_the_grace_pass(setup: &Setup, is_undelivered: bool) {
    let (state, seal) = (State::in_folder(setup.state.path()), Seal::default());
    seal.adopt(&keys::read(&state).await.unwrap());
    eventually("the refresh to be stored", async || {
        let (id, stored) = state.list("grants").await.unwrap().pop_first().unwrap();
        let context = format!("grants/{id}");
        let mut row: Value = serde_json::from_slice(&stored).unwrap();
        let plain = seal.decrypt(&string(&row["data"]), &context).unwrap();
        let mut grant: Value = serde_json::from_slice(&plain).unwrap();
        if !row["holder"].is_null()
            || grant["generation"] != 2
            || grant["is_undelivered"] != is_undelivered
        {
            return false;
        }
        grant["rotated_at"]["secs"] = json!(crate::issuer::now() - 3600);
        row["data"] = json!(seal.encrypt(grant.to_string().into(), &context));
        let write = (id, Some(row.to_string().into()));
        state.swap("grants", Some(&stored), write).await.unwrap()
    })
    .await;
}

#[tokio::test]
async fn the_previous_refresh_token_ends_the_grant_after_its_grace() {
    let setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    let previous = alice.refresh().await;
    let_the_grace_pass(&setup, false).await;
    assert_refused(&alice.app.refresh(&previous.refresh).await, "invalid_grant");
    alice.assert_logged_out().await;
}

#[tokio::test]
async fn requests_that_are_refused_meanwhile_do_not_prolong_the_grace() {
    let setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    let (app, stolen) = (alice.app.clone(), alice.tokens.refresh.clone());
    let wider =
        json!({"grant_type": "refresh_token", "refresh_token": stolen, "resource": public(TEAM)});
    let refused = join_all((0..40).map(|_| app.post("/oauth/token", wider.clone())));
    tokio::join!(alice.refresh(), refused);
    let_the_grace_pass(&setup, false).await;
    assert_refused(&app.refresh(&stolen).await, "invalid_grant");
}

/// Alice's client gives up on a refresh while the provider is asked, and comes back an hour later.
async fn after_an_abandoned_refresh(setup: &Setup) -> User {
    let alice = setup.user("alice", DOCS).await;
    let provider = &setup.peers.company.http;
    let asked = provider.requests().len();
    provider.hold("");
    tokio::select! {
        answer = alice.try_refresh() => panic!("{answer:?}"),
        _ = provider.arrival("", asked + 1) => {}
    }
    let connections = async || setup.gateway.metric("listenmux_connections").await;
    eventually("the client to be gone", async || connections().await == 0.0).await;
    provider.release();
    let_the_grace_pass(setup, true).await;
    alice
}

#[tokio::test]
async fn a_refresh_whose_answer_was_never_given_can_be_made_again_on_any_process() {
    let setup = Setup::start().await;
    let mut alice = after_an_abandoned_refresh(&setup).await;
    let second = setup.second_gateway().await;
    alice.move_to(&second);
    let previous = alice.refresh().await;
    assert_eq!(alice.status().await, 200);
    assert_eq!(setup.peers.company.reuses(), 0);

    let_the_grace_pass(&setup, false).await;
    assert_refused(&alice.app.refresh(&previous.refresh).await, "invalid_grant");
}

#[tokio::test]
async fn a_refresh_that_is_made_again_asks_the_provider_again() {
    let setup = Setup::start().await;
    let alice = after_an_abandoned_refresh(&setup).await;
    setup.peers.company.disable("alice");
    assert_refused(&alice.try_refresh().await, "invalid_grant");
    assert_eq!(counted(&setup.gateway, "", "refresh", "reused").await, 0.0);
}

#[tokio::test]
async fn a_refresh_token_serves_no_other_client_or_route() {
    let setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    let other = App::register(&setup.gateway, json!({"client_name": "Other"})).await;
    assert_refused(&other.refresh(&alice.tokens.refresh).await, "invalid_grant");
    assert_refused(
        &alice.app.refresh(&alice.tokens.access).await,
        "invalid_grant",
    );
    let wider = json!({"grant_type": "refresh_token", "refresh_token": alice.tokens.refresh, "resource": public(TEAM)});
    assert_refused(
        &alice.app.post("/oauth/token", wider).await,
        "invalid_target",
    );
    alice.refresh().await;
}

#[tokio::test]
async fn a_disabled_user_loses_access_at_the_next_refresh() {
    for gives_refresh_tokens in [true, false] {
        let setup = Setup::start().await;
        let company = &setup.peers.company;
        company.script(|script| script.gives_refresh_tokens = gives_refresh_tokens);
        let mut alice = setup.user("alice", DOCS).await;
        let mut bob = setup.user("bob", DOCS).await;
        alice.refresh().await;
        company.disable("alice");
        assert_refused(&alice.try_refresh().await, "invalid_grant");
        alice.assert_logged_out().await;
        bob.refresh().await;
    }
}

#[tokio::test]
async fn an_outage_of_the_provider_logs_nobody_out_and_is_shown() {
    let docs = "access: [{claims: {email: alice@example.com}, tools: ['*']}]";
    let mut setup = Setup::with(Settings { docs, ..PLAIN }).await;
    let mut alice = setup.user("alice", DOCS).await;
    let company = &mut setup.peers.company;
    company.script(|script| script.is_failing = true);
    alice.refresh().await;
    company.http.go_down().await;
    alice.refresh().await;
    alice.client().call_tool("search").await.result();
    assert_eq!(
        counted(&setup.gateway, "", "refresh", "unconfirmed").await,
        2.0
    );
    let status = setup.gateway.admin("/status.json").get().await.json;
    let mut rows = status["oauth"].as_array().unwrap().iter();
    let row = rows.find(|row| row["outcome"] == "unconfirmed").unwrap();
    assert_eq!(
        (&row["step"], &row["count"]),
        (&json!("refresh"), &json!(2))
    );
    assert!(!string(&row["cause"]).is_empty());

    company.script(|script| script.is_failing = false);
    company.http.come_back();
    alice.refresh().await;
    assert_eq!((company.refreshes(), company.reuses()), (1, 0));
}

#[tokio::test]
async fn revoking_either_token_ends_the_grant_and_its_streams_on_every_process() {
    let setup = Setup::start().await;
    let second = setup.second_gateway().await;
    for is_by_access_token in [true, false] {
        let alice = setup.user("alice", DOCS).await;
        let near = Resumable::listen(&alice.client(), &[A]).await;
        let far = Resumable::listen(&alice.client_of(&second), &[A]).await;
        let Tokens { access, refresh } = &alice.tokens;
        let token = if is_by_access_token { access } else { refresh };
        assert_eq!(alice.app.revoke(token).await.status, 200);
        alice.assert_logged_out().await;
        for mut stream in [near, far] {
            assert_eq!(stream.ending().await.as_deref(), Some("revoked"));
        }
        assert_eq!(alice.app.at(&second).status_with(access).await, 401);
    }
}

#[tokio::test]
async fn revoking_an_unknown_token_or_another_clients_changes_nothing() {
    let setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    assert_eq!(alice.app.revoke("unknown").await.status, 200);
    let other = App::register(&setup.gateway, json!({"client_name": "Other"})).await;
    other.revoke(&alice.tokens.refresh).await;
    assert_eq!(alice.status().await, 200);
    alice.refresh().await;
}
