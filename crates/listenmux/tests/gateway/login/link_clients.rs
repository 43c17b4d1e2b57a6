//! The gateway as a client of a hosted server's authorization server.

use super::*;

/// Links Alice, and returns the request for authorization.
async fn authorization_of_a_link(setup: &Setup) -> Value {
    let alice = setup.linked_user("alice", TRACKER).await;
    assert_eq!(alice.account().await, "alice");
    setup.peers.accounts.asked("/authorize").remove(0)
}

#[tokio::test]
async fn it_registers_once_and_asks_for_the_challenges_scope_at_this_server() {
    let setup = Setup::start().await;
    let asked = authorization_of_a_link(&setup).await;
    assert_eq!(asked["resource"], setup.peers.tracker.url());
    assert_eq!(asked["redirect_uri"], public("/oauth/callback/tracker"));
    assert!(scopes_in(&asked).contains(&"read".into()), "{asked}");
    assert!(!scopes_in(&asked).contains(&"write".into()), "{asked}");
    setup.linked_user("bob", TRACKER).await;
    assert_eq!(setup.peers.accounts.asked("/register").len(), 1);
}

#[tokio::test]
async fn a_configured_client_and_its_scopes_come_first() {
    let user_oauth =
        &format!("client_id: {CLIENT_ID}, client_secret: {CLIENT_SECRET}, scopes: [read, write]");
    let setup = Setup::with(Settings {
        user_oauth,
        ..PLAIN
    })
    .await;
    let accounts = &setup.peers.accounts;
    accounts.script(|script| script.takes_metadata_documents = true);
    let asked = authorization_of_a_link(&setup).await;
    assert_eq!(asked["client_id"], CLIENT_ID);
    assert!(scopes_in(&asked).contains(&"write".into()), "{asked}");
    assert!(accounts.asked("/register").is_empty());
}

#[tokio::test]
async fn a_metadata_document_comes_before_registration() {
    let setup = Setup::start().await;
    let accounts = &setup.peers.accounts;
    accounts.script(|script| script.takes_metadata_documents = true);
    let (asked, path) = (
        authorization_of_a_link(&setup).await,
        "/oauth/client/tracker.json",
    );
    assert_eq!(asked["client_id"], public(path));
    let document = setup.gateway.client().at(path).get().await.json;
    assert_eq!(document["client_id"], asked["client_id"]);
    assert_eq!(document["redirect_uris"], json!([asked["redirect_uri"]]));
    assert!(document["client_name"].is_string());
    assert!(accounts.asked("/register").is_empty());
}

#[tokio::test]
async fn a_provider_without_pkce_or_with_another_issuer_is_not_used() {
    let faults: [fn(&mut Behaviour); 2] = [
        |script| script.advertises_pkce = false,
        |script| script.issuer_in_metadata = Some(OTHER_ISSUER),
    ];
    for fault in faults {
        let setup = Setup::start().await;
        setup.peers.accounts.script(fault);
        let alice = setup.user("alice", TRACKER).await;
        let mut page = alice.browser.open(&alice.offered_link().await).await;
        if page.has_button("Continue") {
            page = alice.browser.press(&page, "Continue").await;
        }
        assert!(page.status >= 400, "{page:?}");
        assert!(setup.peers.accounts.asked("/authorize").is_empty());
    }
}

#[tokio::test]
async fn a_code_from_another_issuer_is_not_redeemed() {
    let setup = Setup::start().await;
    let (alice, accounts) = (setup.user("alice", TRACKER).await, &setup.peers.accounts);
    accounts.script(|script| script.issuer_in_response = Some(OTHER_ISSUER));
    assert_stopped(
        &try_link(&alice.browser, &alice.offered_link().await).await,
        400,
    );
    assert!(accounts.asked("/token").is_empty());
    alice.offered_link().await;
}

#[tokio::test]
async fn the_state_of_a_link_works_once() {
    let setup = Setup::start().await;
    let alice = setup.user("alice", TRACKER).await;
    let page = alice.browser.open(&alice.offered_link().await).await;
    let provider = alice
        .browser
        .submit(&page.form("Continue"))
        .await
        .location();
    assert_stopped(&alice.browser.open(&provider).await, 200);
    assert_stopped(&alice.browser.open(&provider).await, 400);
    assert_eq!(setup.peers.accounts.asked("/token").len(), 1);
    assert_eq!(alice.account().await, "alice");
}

#[tokio::test]
async fn the_first_issuer_of_a_configured_client_outlasts_a_change_of_the_secret() {
    let with_secret = |top| Settings {
        user_oauth: "client_id: listenmux-test, client_secret: unused",
        top,
        ..PLAIN
    };
    let setup = Setup::with(with_secret("secret: the-first-secret-of-some-length")).await;
    let alice = setup.user("alice", TRACKER).await;
    let begin = async |user: &User| {
        let page = user.browser.open(&user.offered_link().await).await;
        user.browser.submit(&page.form("Continue")).await.status
    };
    assert!(begin(&alice).await < 400);

    setup
        .reload(with_secret("secret: another-secret-of-some-length"))
        .await;
    setup.peers.tracker.name_issuer(&setup.peers.company);
    assert!(begin(&setup.user("bob", TRACKER).await).await >= 400);
    assert_mentions(
        &setup.gateway.log(),
        &["has changed its authorization server"],
    );
}
