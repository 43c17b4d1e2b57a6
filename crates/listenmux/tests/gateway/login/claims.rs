//! What the provider says about a user, in rules and in headers.

use super::*;

const FOR_ADMINS: &str = "access: [{claims: {groups: admins}, tools: ['*']}]";

fn set_groups(setup: &Setup, user: &str, groups: Value) {
    let company = &setup.peers.company;
    company.script(|script| script.userinfo[user] = json!({"groups": groups}));
}

async fn search(user: &User) -> u16 {
    user.client().call_tool("search").await.status
}

#[tokio::test]
async fn identity_headers_carry_the_id_tokens_claims_overlaid_with_userinfo() {
    let docs = "identity_headers: {x-user: sub, x-mail: email, x-team: team}";
    let setup = Setup::with(Settings { docs, ..PLAIN }).await;
    setup.peers.company.script(|script| {
        script.id_token = json!({"team": "old"});
        script.userinfo["alice"] = json!({"team": "new"});
    });
    assert_eq!(search(&setup.user("alice", DOCS).await).await, 200);
    let call = setup.peers.docs.arrival("tools/call", 1).await;
    let headers = ["x-user", "x-mail", "x-team"].map(|name| call.header(name).unwrap());
    assert_eq!(headers, ["alice", "alice@example.com", "new"]);
}

#[tokio::test]
async fn a_rule_matches_a_claim_as_of_the_last_refresh() {
    let setup = Setup::with(Settings {
        docs: FOR_ADMINS,
        ..PLAIN
    })
    .await;
    set_groups(&setup, "alice", json!(["staff", "admins"]));
    set_groups(&setup, "bob", json!(["staff"]));
    let mut alice = setup.user("alice", DOCS).await;
    let mut bob = setup.user("bob", DOCS).await;
    assert_eq!((search(&alice).await, search(&bob).await), (200, 403));

    set_groups(&setup, "alice", json!(["staff"]));
    set_groups(&setup, "bob", json!(["admins"]));
    alice.refresh().await;
    bob.refresh().await;
    assert_eq!((search(&alice).await, search(&bob).await), (403, 200));
}

#[tokio::test]
async fn a_user_in_300_groups_has_a_small_token_and_a_rule_on_one_of_them_works() {
    let setup = Setup::with(Settings {
        docs: FOR_ADMINS,
        ..PLAIN
    })
    .await;
    // Random names, as some providers have, so that compression does not help.
    let mut random = fastrand::Rng::with_seed(300);
    let mut groups = Vec::from_iter((0..300).map(|_| format!("{:032x}", random.u128(..))));
    set_groups(&setup, "bob", json!(groups));
    groups[299] = "admins".into();
    set_groups(&setup, "alice", json!(groups));
    for (name, status) in [("alice", 200), ("bob", 403)] {
        let user = setup.user(name, DOCS).await;
        let length = user.tokens.access.len();
        assert!(length < 4096, "{name} has a token of {length} bytes");
        assert_eq!(search(&user).await, status, "{name}");
    }
}

#[tokio::test]
async fn nobody_logs_in_without_userinfo_unless_that_is_turned_off() {
    let setup = Setup::start().await;
    let mut alice = setup.user("alice", DOCS).await;
    setup
        .peers
        .company
        .script(|script| script.refuses_userinfo = true);
    let url = setup.app().await.authorization(json!({}));
    assert_stopped(&allow(&setup.browser("bob"), &url).await, 502);
    alice.refresh().await;
    assert_eq!(
        counted(&setup.gateway, "", "refresh", "unconfirmed").await,
        1.0
    );

    let login = "userinfo: false";
    setup.reload(Settings { login, ..PLAIN }).await;
    assert_eq!(search(&setup.user("bob", DOCS).await).await, 200);
}

#[tokio::test]
async fn a_token_that_was_cut_for_other_rules_does_not_pass_a_new_deny() {
    let setup = Setup::start().await;
    set_groups(
        &setup,
        "alice",
        json!(Vec::from_iter(
            (0..300).map(|number| format!("group-{number}"))
        )),
    );
    let mut alice = setup.user("alice", DOCS).await;
    let docs = "access: [{deny: true, claims: {groups: group-7}}]";
    setup.reload(Settings { docs, ..PLAIN }).await;
    assert_eq!(search(&alice).await, 401);
    alice.refresh().await;
    assert_eq!(search(&alice).await, 403);
}

#[tokio::test]
async fn a_claim_that_the_id_token_leaves_out_is_known_once_userinfo_has_it() {
    let docs = "access: [{tools: ['*']}, {deny: true, claims: {groups: temps}, tools: ['*']}]";
    let setup = Setup::with(Settings { docs, ..PLAIN }).await;
    let left_out = json!({"_claim_names": {"groups": "src1"}, "hasgroups": true});
    (setup.peers.company).script(|script| script.id_token = left_out);
    set_groups(&setup, "alice", json!(["staff"]));
    assert_eq!(search(&setup.user("alice", DOCS).await).await, 200);
    assert_eq!(search(&setup.user("bob", DOCS).await).await, 403);
}
