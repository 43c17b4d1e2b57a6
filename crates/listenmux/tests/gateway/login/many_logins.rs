//! One user who logs in again and again.

use futures_util::future::join_all;
use listenmux_state::State;
use tokio::time::MissedTickBehavior;

use super::*;

/// Two of these at one process stay under its rate for an address.
async fn get_codes(setup: &Setup, gateway: &Gateway, app: &App, count: usize) {
    let mut browser = setup.browser("alice");
    browser.reach(PUBLIC_URL, gateway.address());
    let mut pace = tokio::time::interval(Duration::from_millis(25));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for _ in 0..count {
        pace.tick().await;
        app.code(&browser).await;
    }
}

/// Alice makes 501 logins, in parallel at both processes.
pub async fn assert_least_used_logins_end(setup: &Setup, second: &Gateway) {
    let bob = setup.user("bob", DOCS).await;
    let mut busy = setup.user("alice", DOCS).await;
    let mut idle = setup.user("alice", DOCS).await;
    let gateways = [&setup.gateway, second, &setup.gateway, second];
    join_all(gateways.map(|gateway| get_codes(setup, gateway, &idle.app, 124))).await;
    get_codes(setup, second, &idle.app, 2).await;
    busy.refresh().await;
    assert_eq!(idle.status().await, 200);

    let newest = setup.user("alice", DOCS).await;
    idle.assert_logged_out().await;
    idle.move_to(second);
    eventually("a refusal", async || idle.status().await == 401).await;
    for mut user in [bob, busy, newest] {
        user.refresh().await;
        assert_eq!(user.status().await, 200);
    }
}

#[tokio::test]
async fn past_500_logins_a_users_least_used_end_and_nobody_elses() {
    let setup = Setup::start().await;
    assert_least_used_logins_end(&setup, &setup.second_gateway().await).await;

    setup.gateway.logged("logins ended to make room").await;

    let state = State::in_folder(setup.state.path());
    let rows = async |table| state.list(table).await.unwrap().len();
    assert_eq!(
        rows("grants").await,
        400 + 2,
        "the kept, the newest and Bob's"
    );
    assert_eq!(rows("oauth_news").await, 100 + 1, "the ended, and `latest`");
    assert_eq!(rows("user_grants").await, 2);
}
