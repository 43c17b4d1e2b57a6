//! One user who logs in again and again.

use futures_util::future::join_all;
use listenmux_state::State;
use tokio::time::{Interval, MissedTickBehavior};

use super::*;

/// Alice's browser, and a pace at which two of them at one process stay under its rate for an address.
fn paced_browser(setup: &Setup, gateway: &Gateway) -> (Browser, Interval) {
    let mut browser = setup.browser("alice");
    browser.reach(PUBLIC_URL, gateway.address());
    let mut pace = tokio::time::interval(Duration::from_millis(25));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    (browser, pace)
}

async fn get_codes(setup: &Setup, gateway: &Gateway, app: &App, count: usize) {
    let (browser, mut pace) = paced_browser(setup, gateway);
    for _ in 0..count {
        pace.tick().await;
        app.code(&browser).await;
    }
}

/// Returns how many codes it got first.
async fn get_codes_until_refused(setup: &Setup, gateway: &Gateway, app: &App) -> usize {
    let (browser, mut pace) = paced_browser(setup, gateway);
    // The hour may turn meanwhile.
    for count in 0..2_000 {
        pace.tick().await;
        let page = allow(&browser, &app.authorization(json!({}))).await;
        if page.status == 429 {
            assert!(page.text.contains("too often in this hour"), "{page:?}");
            return count;
        }
        code_in(&page);
    }
    panic!("no login was refused");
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

#[tokio::test]
async fn past_1000_logins_in_an_hour_a_user_is_refused_and_nobody_else() {
    let setup = Setup::start().await;
    let (second, alice) = (
        setup.second_gateway().await,
        setup.user("alice", DOCS).await,
    );
    let gateways = [&setup.gateway, &second, &setup.gateway, &second];
    let counts = gateways.map(|gateway| get_codes_until_refused(&setup, gateway, &alice.app));
    let logins = 1 + join_all(counts).await.into_iter().sum::<usize>();
    assert!(logins >= 1_000, "{logins}");
    assert_eq!(setup.user("bob", DOCS).await.status().await, 200);
}
