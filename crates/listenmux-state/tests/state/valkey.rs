//! A server that is down, shared or forgetful.

use listenmux_state::{Problem, Risk, State, keys};

use crate::stores::{Store, Valkey};

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn the_keys_are_a_hash_without_expiry_in_one_database() {
    let valkey = Valkey::start(&[]).await;
    keys::offer(&valkey.state(), &[b'k'; 32]).await.unwrap();
    let hash = "listenmux:1:state:keys";
    assert_eq!(valkey.ask::<String>(&["HGET", hash, "00"]), "k".repeat(32));
    assert_eq!(valkey.ask::<i64>(&["TTL", hash]), -1);
    let other = State::on_valkey(valkey.client(1));
    assert!(keys::read(&other).await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn a_server_that_was_down_is_tried_again() {
    let mut valkey = Valkey::start(&[]).await;
    let state = valkey.state();
    assert!(state.insert("pins", "a", b"b").await.unwrap());
    valkey.stop();
    let error = state.list("pins").await.unwrap_err();
    assert!(matches!(error.problem, Problem::Unusable(_)), "{error}");
    assert!(state.examine().await.is_err());
    valkey.start_again().await;
    assert!(state.insert("pins", "a", b"b").await.unwrap());
}

#[tokio::test]
async fn those_who_wait_for_a_silent_server_share_one_attempt() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", silent.local_addr().unwrap());
    let state = State::on_valkey(redis::Client::open(url).unwrap());
    let reads = futures_util::future::join_all(["a", "b", "c"].map(|name| state.get("pins", name)));
    assert!(reads.await.iter().all(Result::is_err));
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn a_value_of_another_type_is_named_and_left() {
    let valkey = Valkey::start(&[]).await;
    let hash = "listenmux:1:state:keys";
    valkey.ask::<()>(&["SET", hash, "text"]);
    let error = keys::offer(&valkey.state(), &[1; 32]).await.unwrap_err();
    assert!(matches!(&error.problem, Problem::Damaged(words) if words.contains(hash)));
    assert_eq!(valkey.ask::<String>(&["GET", hash]), "text");
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn no_error_repeats_a_stored_value() {
    let valkey = Valkey::start(&["--rename-command", "HSETNX", ""]).await;
    let error = keys::offer(&valkey.state(), &[b'k'; 32]).await.unwrap_err();
    assert!(!error.to_string().contains("kkkk"), "{error}");

    let mut damage = redis::cmd("HSET");
    damage
        .arg("listenmux:1:state:keys")
        .arg(b"\xff")
        .arg("kkkk");
    let mut connection = valkey.client(0).get_connection().unwrap();
    damage.exec(&mut connection).unwrap();
    let error = keys::read(&valkey.state()).await.unwrap_err();
    assert!(matches!(&error.problem, Problem::Damaged(words) if !words.contains("kkkk")));
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn each_way_to_lose_the_state_is_found() {
    let eviction = || Risk::Eviction {
        policy: "allkeys-lru".to_owned(),
    };
    let evicting = "--maxmemory 64mb --maxmemory-policy allkeys-lru";
    let user = "--user default on nopass ~* &* +@all";
    for (options, expected) in [
        ("--appendonly yes".to_owned(), vec![]),
        ("--appendonly no".to_owned(), vec![Risk::NoPersistence]),
        ("--save 60 1".to_owned(), vec![Risk::OnlySnapshots]),
        (format!("--appendonly yes {evicting}"), vec![eviction()]),
        (
            "--appendonly yes --maxmemory-policy allkeys-lru".to_owned(),
            vec![],
        ),
        (
            "--appendonly yes --maxmemory 64mb --maxmemory-policy volatile-lru".to_owned(),
            vec![],
        ),
        (format!("--appendonly yes {user} -config"), vec![]),
        (
            format!("{evicting} {user} -config"),
            vec![eviction(), Risk::PersistenceUnknown],
        ),
        (
            format!("{user} -@dangerous"),
            vec![Risk::EvictionUnknown, Risk::PersistenceUnknown],
        ),
    ] {
        let valkey = Valkey::start(&Vec::from_iter(options.split(' '))).await;
        let found = valkey.state().examine().await.unwrap();
        assert_eq!(found, expected, "{options}");
    }
}
