//! Replays that fail, take long, or are many.

use listenmux_testkit::{Reply, SUBSCRIPTION_ID};

use super::*;

#[tokio::test]
async fn heartbeats_after_an_error_do_not_end_a_replay() {
    let setup = Setup::start(Mode::Push).await;
    let _live = setup.subscriber(Mode::Push).await;
    let mut open = Vec::new();
    setup.server.http.intercept(move |request| {
        if request.method() != Mode::Push.method() {
            return None;
        }
        let (reply, feed) = Reply::stream();
        let notify = |kind: &str, mut params: Value| {
            params["_meta"][SUBSCRIPTION_ID] = request.json["id"].clone();
            let method = format!("notifications/events/{kind}");
            feed.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
        };
        notify("active", json!({"cursor": "old"}));
        if open.is_empty() {
            let error = json!({"code": -32603, "message": "retrying"});
            notify("error", json!({"error": error}));
            (0..3).for_each(|_| notify("heartbeat", json!({"cursor": "old"})));
        } else {
            let mut event = json!({"eventId": "missed", "name": TICK, "data": {"number": 0}});
            (event["timestamp"], event["cursor"]) = (json!("2026-01-01T00:00:00Z"), json!("at-0"));
            notify("event", event);
        }
        open.push(feed);
        Some(reply)
    });
    let mut behind = Subscriber::new(Mode::Push, &setup.alice(), TICK, json!({}));
    behind.cursor = json!("old");
    assert_hears(&mut behind, [0]).await;
}

#[tokio::test]
async fn a_replay_that_keeps_failing_ends_in_a_gap() {
    let server = EventServer::start(&[Mode::Push, Mode::Poll]);
    let setup = Setup::with(server, "", "limits: {ack_timeout: 1s}").await;
    let _live = setup.subscriber(Mode::Push).await;
    setup.server.http.intercept(|request| {
        (request.method() == Mode::Poll.method()).then(|| Reply::error(500, -32603, "no history"))
    });
    let mut behind = Subscriber::new(Mode::Push, &setup.alice(), TICK, json!({}));
    behind.cursor = json!("old");
    behind
        .read_until("a gap", |own| own.heard.contains(&Heard::Gap))
        .await;
    behind.hear(setup.server.emit(1)).await;
}

/// A gateway whose live stream works, and whose replays get no answer until the server is released.
async fn with_held_replays() -> Setup {
    let setup = Setup::with(EventServer::start(&[Mode::Push, Mode::Poll]), "", "").await;
    setup.server.http.hold(Mode::Poll.method());
    setup
}

#[tokio::test]
async fn one_identity_cannot_take_every_replay() {
    let setup = with_held_replays().await;
    setup.server.emit(30);
    let poll = async |client: Client, place: usize| {
        let params = json!({"name": TICK, "cursor": format!("at-{place}")});
        client.call(Mode::Poll.method(), params).await.result();
    };
    // Each poll is answered when the gateway has waited long enough for its replay.
    join_all((0..20).map(|place| poll(setup.alice(), place))).await;
    setup.server.http.arrival(Mode::Poll.method(), 8).await;
    assert_eq!(setup.server.polls(), 8);

    let replay = setup.server.http.arrival(Mode::Poll.method(), 9);
    let bobs = async {
        let cursor = replay.await.json["params"]["cursor"].clone();
        setup.server.http.release();
        cursor
    };
    let ((), cursor) = tokio::join!(poll(setup.bob(), 25), bobs);
    assert_eq!(cursor, "at-25");
}

#[tokio::test]
async fn a_webhook_skips_old_events_even_if_its_replay_comes_after_the_answer() {
    let setup = with_held_replays().await;
    let backdate = |event: &mut Value| event["timestamp"] = json!("2001-01-01T00:00:00Z");
    setup.server.emit_edited(backdate);
    let recent = setup.server.emit(1);
    let mut subscriber = Subscriber::new(Mode::Webhook, &setup.alice(), TICK, json!({}));
    let from_the_start = json!({"cursor": "at-0", "maxAgeMs": 3_600_000});
    subscriber.refresh(from_the_start).await;

    setup.server.http.release();
    subscriber.hear(recent).await;
    assert_eq!(subscriber.heard, [Heard::Gap, Heard::Event(recent)]);
}
