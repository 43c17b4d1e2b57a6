//! Webhook subscriptions in the state, which processes share and which outlives them.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use listenmux_state::State;

use super::*;

fn has(bytes: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(bytes, part).is_some()
}

#[tokio::test]
async fn a_subscription_survives_sigkill_with_its_secret_in_neither_the_state_nor_the_log() {
    let server = EventServer::start(&[Mode::Push]);
    let mut setup = Setup::with(server, "", "log: {level: trace, access: true}").await;
    let mut subscriber = setup.subscriber(Mode::Webhook).await;
    subscriber.receiver().behave(Behaviour::AnswerOnce(500));
    subscriber.hear(setup.server.emit(1)).await;
    setup.kill_gateway().await;

    let files = fs::read_dir(&setup.state).unwrap();
    let mut written = Vec::from_iter(files.map(|file| fs::read(file.unwrap().path()).unwrap()));
    assert!(!written.is_empty());
    written.push(setup.gateway.log().into());
    let secret = subscriber.receiver().secret().replace("whsec_", "");
    let key = STANDARD.decode(&secret).unwrap();
    for bytes in written {
        assert!(!has(&bytes, secret.as_bytes()) && !has(&bytes, &key));
    }

    let last = setup.server.emit(5);
    setup.restart_gateway().await;
    assert_hears(&mut subscriber, 0..=last).await;
}

/// Asserts that one of two processes delivers a subscription that both know, and that the other does once it is killed.
///
/// The server must be polled. Each event then takes a second, so that the run outlasts the time after which a process
/// adopts a subscription.
pub(super) async fn assert_one_delivers_at_a_time(setup: Setup, second: Gateway) {
    let mut subscriber = setup.subscriber(Mode::Webhook).await;
    subscriber.move_to(&user(&second, "alice"));
    subscriber.refresh(json!({})).await;
    for _ in 0..8 {
        subscriber.hear(setup.server.emit(1)).await;
    }
    assert_eq!(subscriber.repeats, 0);

    let metrics = setup.gateway.admin("/metrics").get().await.body;
    let has_delivered =
        |line: &str| line.starts_with("listenmux_webhook_attempts_total") && !line.ends_with(" 0");
    match String::from_utf8_lossy(&metrics).lines().any(has_delivered) {
        true => drop(setup.gateway),
        false => drop(second),
    }
    assert_hears(&mut subscriber, 0..=setup.server.emit(5)).await;
}

#[tokio::test]
async fn one_of_two_processes_delivers_and_the_other_takes_over() {
    let setup = Setup::start(Mode::Poll).await;
    let second = setup.second_gateway().await;
    assert_one_delivers_at_a_time(setup, second).await;
}

#[tokio::test]
async fn an_unsubscribe_through_another_process_stops_deliveries() {
    let setup = Setup::start(Mode::Push).await;
    let second = setup.second_gateway().await;
    let mut subscriber = setup.subscriber(Mode::Webhook).await;
    assert_hears(&mut subscriber, [setup.server.emit(1)]).await;

    subscriber.move_to(&user(&second, "alice"));
    subscriber.unsubscribe().await.result();
    eventually("the upstream subscription to end", async || {
        setup.server.open_streams() == 0
    })
    .await;
    subscriber.move_to(&setup.alice());
    assert_eq!(subscriber.unsubscribe().await.error(), (200, NOT_FOUND));
}

#[tokio::test]
async fn every_process_puts_its_subscriptions_back_when_the_state_loses_its_data() {
    let setup = Setup::start(Mode::Push).await;
    let second = setup.second_gateway().await;
    let mut subscribers = [
        setup.subscriber(Mode::Webhook).await,
        Subscriber::open(Mode::Webhook, &user(&second, "bob"), TICK, json!({})).await,
    ];

    // In this order, no process can tell that the tables were not lost at once.
    let state = State::in_folder(setup.state.path());
    let witness = vec![(String::new(), None)];
    state.write("webhook_holders", witness).await.unwrap();
    for table in ["webhooks", "webhook_progress", "webhook_holders"] {
        empty_table(&state, table).await;
    }
    eventually("both records to be back", async || {
        state.list("webhooks").await.unwrap().len() == 2
    })
    .await;
    assert_all_hear(&mut subscribers, [setup.server.emit(1)]).await;
}

#[tokio::test]
async fn a_scan_stops_a_delivery_whose_record_has_gone() {
    let setup = Setup::start(Mode::Push).await;
    let _subscriber = setup.subscriber(Mode::Webhook).await;
    setup.gateway.metric_reaches(WEBHOOKS, 1).await;

    let state = State::in_folder(setup.state.path());
    empty_table(&state, "webhooks").await;
    // A holder that has left brings the next scan forward.
    let farewell = vec![("another".to_owned(), Some(Vec::new()))];
    state.write("webhook_holders", farewell).await.unwrap();
    setup.gateway.metric_reaches(WEBHOOKS, 0).await;
}

/// Alice subscribes under one secret. Her process then goes, and the one that is left has only another.
async fn left_without_the_key() -> (Setup, Gateway, Subscriber) {
    let mut setup = Setup::start(Mode::Push).await;
    let mut subscriber = setup.subscriber(Mode::Webhook).await;
    assert_hears(&mut subscriber, [setup.server.emit(1)]).await;
    let file = setup.file.replace("a-secret-of", "another-secret-of");
    let second = launch_in(&setup.state, &file).await;
    setup.gateway.signal(Signal::TERM);
    setup.gateway.exit().await;
    second.logged("no key opens a webhook subscription").await;
    (setup, second, subscriber)
}

#[tokio::test]
async fn a_process_takes_up_a_subscription_once_it_has_its_key() {
    let (setup, second, mut subscriber) = left_without_the_key().await;
    let last = setup.server.emit(2);
    second.reload(&setup.file);
    assert_hears(&mut subscriber, 0..=last).await;
}

#[tokio::test]
async fn the_refresh_of_a_subscription_that_no_key_opens_tells_of_the_gap_once() {
    let (setup, second, mut subscriber) = left_without_the_key().await;
    setup.server.emit(1);
    subscriber.move_to(&user(&second, "alice"));
    let first = subscriber.refresh(json!({"cursor": null})).await;
    assert_eq!(first["truncated"], true);
    let next = subscriber.refresh(json!({"cursor": first["cursor"]})).await;
    assert_eq!(next["truncated"], false);
}

#[tokio::test]
async fn a_subscribe_that_is_sent_again_tells_of_its_gap_again_at_any_process() {
    let mut setup = Setup::start(Mode::Push).await;
    let mut poller = setup.subscriber(Mode::Poll).await;
    poller.hear(setup.server.emit(1)).await;
    setup.kill_gateway().await;
    setup.server.emit_and_forget();
    setup.restart_gateway().await;

    let mut subscriber = Subscriber::new(Mode::Webhook, &setup.alice(), TICK, json!({}));
    let from_before = json!({"cursor": poller.cursor});
    let first = subscriber.refresh(from_before.clone()).await;
    let second = setup.second_gateway().await;
    subscriber.move_to(&user(&second, "alice"));
    let again = subscriber.refresh(from_before).await;
    assert_eq!(again["truncated"], first["truncated"]);
    if first["truncated"] == false {
        // The replay was slower than the answer, so the receiver is told.
        let has_gap = |own: &Subscriber| own.heard.contains(&Heard::Gap);
        subscriber.read_until("the gap", has_gap).await;
    }
    let next = subscriber.refresh(json!({"cursor": again["cursor"]})).await;
    assert_eq!(next["truncated"], false);
}
