//! Replicas of the gateway on a real Valkey.

use std::path::Path;

use super::lasting::assert_processes_act_as_one;
use super::many_logins::assert_least_used_logins_end;
use super::secrets::{VERBOSE, assert_no_secret_is_found, contents};
use super::strain::assert_no_call_fails;
use super::*;
use crate::real_world::valkey::Valkey;

const UP: &str = "listenmux_shared_state_up";

/// The replicas share nothing but Valkey, whose journal keeps all that was ever written to it.
async fn replicas(top: &str) -> (Valkey, Setup, Gateway) {
    let valkey = Valkey::with("port 0\nappendonly yes").await;
    let top = &format!(
        "{top}\nshared_state: {{url: '{}'}}",
        valkey.link().await.url
    );
    let setup = Setup::with(Settings { top, ..PLAIN }).await;
    let second = setup.distant_gateway().await;
    setup.gateway.metric_reaches(UP, 1).await;
    second.metric_reaches(UP, 1).await;
    (valkey, setup, second)
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn two_replicas_act_as_one() {
    let (_valkey, setup, second) = replicas("").await;
    assert_processes_act_as_one(&setup, &second).await;
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn parallel_callers_on_two_replicas_lose_no_call_and_no_link() {
    let (_valkey, setup, second) = replicas("").await;
    assert_no_call_fails(&setup, &second).await;
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn two_replicas_bound_a_users_logins_together() {
    let (_valkey, setup, second) = replicas("").await;
    assert_least_used_logins_end(&setup, &second).await;
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn no_secret_is_ever_written_to_valkey() {
    let (valkey, setup, _second) = replicas(VERBOSE).await;
    let folder: Vec<String> = valkey.ask(&["CONFIG", "GET", "dir"]);
    let journal = Path::new(&folder[1]).join("appendonlydir");
    assert_no_secret_is_found(&setup, || contents(&journal)).await;
}
