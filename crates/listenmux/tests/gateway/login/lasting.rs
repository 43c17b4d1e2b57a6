//! Logins and links across restarts, processes and reloads.

use listenmux_state::State;

use super::*;

/// Asserts that the user's token, grant, link and client all work.
async fn assert_intact(user: &mut User) {
    assert_eq!(user.account().await, user.browser.user);
    user.refresh().await;
    assert_eq!(user.account().await, user.browser.user);
    user.app.code(&user.browser).await;
}

/// Each step of a login and of a link goes to another process than the one before.
pub async fn assert_processes_act_as_one(setup: &Setup, second: &Gateway) {
    let mut browser = setup.browser("alice");
    let app = setup.app().await;
    let resource = json!({"resource": public(TRACKER)});
    let consent = browser.get(&app.authorization(resource.clone())).await;
    browser.reach(PUBLIC_URL, second.address());
    let to_provider = browser.submit(&consent.form("Allow")).await;
    browser.reach(PUBLIC_URL, setup.gateway.address());
    let code = code_in(&browser.follow(to_provider).await);
    let tokens = Tokens::of(&app.at(second).redeem(&code, resource).await);
    let tokens = Tokens::of(&app.refresh(&tokens.refresh).await);

    let client = second.client().at(TRACKER).bearer(&tokens.access);
    let mut stream = Resumable::listen(&client, &["tools"]).await;
    let page = browser
        .open(&link_in(&client.call_tool("whoami").await))
        .await;
    browser.reach(PUBLIC_URL, second.address());
    let to_provider = browser.submit(&page.form("Continue")).await;
    browser.reach(PUBLIC_URL, setup.gateway.address());
    assert_stopped(&browser.follow(to_provider).await, 200);
    stream.hear(&["tools"]).await;
    assert_eq!(text_in(&client.call_tool("whoami").await), "alice");
}

#[tokio::test]
async fn two_processes_on_one_state_folder_act_as_one() {
    let setup = Setup::start().await;
    assert_processes_act_as_one(&setup, &setup.second_gateway().await).await;
}

#[tokio::test]
async fn logins_and_links_outlive_the_process() {
    let mut setup = Setup::start().await;
    let alice = setup.linked_user("alice", TRACKER).await;
    let bob = setup.linked_user("bob", TEAM).await;
    setup.gateway.restart().await;
    for mut user in [alice, bob] {
        user.move_to(&setup.gateway);
        assert_intact(&mut user).await;
    }
}

#[tokio::test]
async fn a_revoked_token_stays_revoked_after_a_restart() {
    let mut setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    alice.app.revoke(&alice.tokens.refresh).await;
    // Rows that sort first and do not open, so that reading the news takes longer than a first call.
    let state = State::in_folder(setup.state.path());
    let (_, row) = (state.list("oauth_news").await.unwrap().into_iter())
        .find(|(name, _)| name != "latest")
        .unwrap();
    let ballast = (0..1_000).map(|number| (format!("!{number}"), Some(row.clone())));
    state.write("oauth_news", ballast.collect()).await.unwrap();
    setup.gateway.restart().await;
    alice.move_to(&setup.gateway);
    alice.assert_logged_out().await;
}

#[tokio::test]
async fn a_process_that_gets_the_secret_late_learns_what_has_ended_meanwhile() {
    let setup = Setup::start().await;
    let late = setup.second_gateway().await;
    let mut alice = setup.user("alice", DOCS).await;
    let mut bob = setup.linked_user("bob", TRACKER).await;
    let carol = setup.user("carol", DOCS).await;
    let whoami = async |user: &User| user.client_of(&late).call_tool("whoami").await;
    assert_eq!(text_in(&whoami(&bob).await), "bob");

    let top = "secret: a-secret-that-comes-later";
    setup.reload(Settings { top, ..PLAIN }).await;
    alice.app.revoke(&alice.tokens.refresh).await;
    bob.unlink().await;
    // The late process has passed over those items once it has read a later one, which has the old key.
    let (third, mut stream) = (
        setup.second_gateway().await,
        Resumable::listen(&carol.client_of(&late), &[A]).await,
    );
    carol.app.at(&third).revoke(&carol.tokens.refresh).await;
    assert_eq!(stream.ending().await.as_deref(), Some("revoked"));

    late.reload(&setup.peers.config(Settings { top, ..PLAIN }));
    alice.move_to(&late);
    eventually("a refusal", async || alice.status().await == 401).await;
    bob.move_to(&late);
    eventually("the link's end", async || {
        whoami(&bob).await.json["result"]["content"][0]["text"] != "bob"
    })
    .await;
    bob.offered_link().await;
}

#[tokio::test]
async fn a_gateway_with_another_state_takes_none_of_the_tokens() {
    let setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    let stranger = setup.distant_gateway().await;
    alice.move_to(&stranger);
    assert_eq!(alice.status().await, 401);
    assert!(matches!(alice.try_refresh().await.status, 400 | 401));
}

#[tokio::test]
async fn a_reload_keeps_logins_links_streams_and_a_login_in_progress() {
    let setup = Setup::start().await;
    let mut alice = setup.linked_user("alice", TRACKER).await;
    let mut stream = Resumable::listen(&alice.client(), &[A]).await;
    let (app, browser) = (setup.app().await, setup.browser("bob"));
    let consent = browser.get(&app.authorization(json!({}))).await;

    let login = "token_lifetime: 5m";
    setup.reload(Settings { login, ..PLAIN }).await;
    let code = code_in(&browser.press(&consent, "Allow").await);
    assert_eq!(app.redeem(&code, json!({})).await.json["expires_in"], 300);
    setup.peers.tracker.http.emit(A);
    stream.hear(&[A]).await;
    assert_intact(&mut alice).await;
}
