//! What a server loses, garbles or ends is told to clients.

use super::*;

/// Asserts for all nine pairs that what `emit` does between two good events is heard as a gap.
async fn assert_heard_as_gap(emit: impl Fn(&EventServer)) {
    join_all(Mode::ALL.map(async |server_mode| {
        let setup = Setup::start(server_mode).await;
        let mut subscribers = in_every_mode(&setup.alice(), TICK, json!({})).await;
        assert_all_hear(&mut subscribers, [setup.server.emit(1)]).await;
        emit(&setup.server);
        let last = setup.server.emit(1);
        for mut subscriber in subscribers {
            subscriber.hear(last).await;
            subscriber.heard.dedup();
            let expected = [Heard::Event(0), Heard::Gap, Heard::Event(last)];
            let mode = subscriber.mode;
            assert_eq!(subscriber.heard, expected, "{server_mode:?} to {mode:?}");
        }
        assert!(setup.gateway.metric("listenmux_event_gaps_total").await >= 1.0);
    }))
    .await;
}

#[tokio::test]
async fn an_event_without_an_id_is_a_gap() {
    let remove_id = |event: &mut Value| drop(event.as_object_mut().unwrap().remove("eventId"));
    assert_heard_as_gap(|server| _ = server.emit_edited(remove_id)).await;
}

#[tokio::test]
async fn an_event_of_over_a_mebibyte_is_a_gap() {
    let pad = |event: &mut Value| event["data"]["padding"] = json!("x".repeat(1 << 20));
    assert_heard_as_gap(|server| _ = server.emit_edited(pad)).await;
}

#[tokio::test]
async fn a_gap_that_the_server_reports_is_passed_on() {
    assert_heard_as_gap(EventServer::emit_and_forget).await;
}

#[tokio::test]
async fn a_cursor_that_the_server_can_no_longer_replay_from_is_truncated() {
    for mode in [Mode::Push, Mode::Poll] {
        let mut setup = Setup::start(mode).await;
        let mut subscriber = setup.subscriber(mode).await;
        subscriber.hear(setup.server.emit(1)).await;
        setup.kill_gateway().await;
        setup.server.emit_and_forget();
        let last = setup.server.emit(1);
        setup.restart_gateway().await;
        subscriber.move_to(&setup.alice());
        subscriber.hear(last).await;
        subscriber.heard.dedup();
        let expected = [Heard::Event(0), Heard::Gap, Heard::Event(last)];
        assert_eq!(subscriber.heard, expected, "{mode:?}");
    }
}

#[tokio::test]
async fn a_removed_event_type_ends_its_subscriptions_and_no_others() {
    join_all(Mode::ALL.map(async |server_mode| {
        let setup = Setup::start(server_mode).await;
        let mut ticks = in_every_mode(&setup.alice(), TICK, json!({})).await;
        let alarms = in_every_mode(&setup.alice(), ALARM, json!({})).await;
        setup.server.remove_type(ALARM);
        for mut subscriber in alarms {
            assert_eq!(subscriber.hear_termination().await, NOT_FOUND);
        }
        assert_all_hear(&mut ticks, [setup.server.emit(1)]).await;
    }))
    .await;
}

#[tokio::test]
async fn a_servers_termination_comes_after_its_events_and_with_its_code() {
    let setup = Setup::start(Mode::Push).await;
    let mut subscribers = [
        setup.subscriber(Mode::Push).await,
        setup.subscriber(Mode::Webhook).await,
    ];
    // A webhook's task that began after the termination would subscribe anew, and this server would let it.
    setup.server.emit(1);
    for subscriber in &mut subscribers {
        subscriber.hear(0).await;
    }
    setup.server.emit(1);
    setup.server.terminate(TICK, UNSUPPORTED);
    for mut subscriber in subscribers {
        subscriber.hear_termination().await;
        let expected = [
            Heard::Event(0),
            Heard::Event(1),
            Heard::Terminated(UNSUPPORTED),
        ];
        assert_eq!(subscriber.heard, expected, "{:?}", subscriber.mode);
    }
}

#[tokio::test]
async fn each_time_that_a_server_without_cursors_forgets_its_webhook_is_a_gap() {
    let setup = Setup::with(EventServer::without_replay(&[Mode::Webhook]), "", "").await;
    let mut subscriber = setup.subscriber(Mode::Push).await;
    // The second is answered before the third is sent, and shows that the server gives a status.
    setup.server.http.arrival("events/subscribe", 3).await;
    for count in 1..=2 {
        setup.server.forget_webhooks();
        let has_gap = |own: &Subscriber| own.heard.len() >= count;
        subscriber.read_until("a gap", has_gap).await;
    }
    assert_eq!(subscriber.heard, [Heard::Gap, Heard::Gap]);
}
