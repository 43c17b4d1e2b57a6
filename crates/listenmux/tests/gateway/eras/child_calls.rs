//! Calls and streams on a stdio server of either era.

use std::fs;

use listenmux_testkit::{Client, LISTEN, eventually, request};
use serde_json::{Value, json};

use crate::eras::peers::*;
use crate::support::*;

fn held_call(label: &str) -> Value {
    json!({"name": "hold", "arguments": {"label": label}, "_meta": {"progressToken": "same"}})
}

async fn expect_progress(answers: &mut Messages, label: &str) {
    assert_eq!(
        answers.message().await["params"],
        json!({"progressToken": "same", "progress": 1, "message": label})
    );
}

/// Returns once the child is running the call.
async fn hold(client: &Client, label: &str) -> Messages {
    let mut answers = Messages::answering(client, request("tools/call", held_call(label))).await;
    expect_progress(&mut answers, label).await;
    answers
}

#[tokio::test]
async fn many_clients_of_both_eras_hear_one_child() {
    for era in ERAS {
        let (gateway, client) = start_child(&[era]).await;
        let streams = open_streams(&client.http2(), 1_000, &["tools", A]).await;
        let session = Session::open(&client).await;
        let mut bridged = session.attach().await;
        session.subscribe(A).await;
        for key in ["tools", B, A] {
            session
                .call("tools/call", tool("emit", json!({"key": key})))
                .await
                .result();
        }
        assert!(bridged.until(A).await.iter().all(|key| key == "tools"));
        for mut stream in streams {
            assert_eq!(stream.until(A).await[0], "tools");
        }
        assert_eq!(gateway.log().matches("started a child").count(), 1);
        assert_eq!(
            journal_of(&gateway, "initialize").len(),
            usize::from(era == "legacy")
        );
    }
}

#[tokio::test]
async fn clients_with_the_same_id_and_token_get_their_own_messages_and_cancel_alone() {
    for era in ERAS {
        let (gateway, client) = start_child(&[era]).await;
        let (leaving, mut staying) = (
            hold(&client, "leaving").await,
            hold(&client, "staying").await,
        );
        let session = Session::open(&client).await;
        let mut cancelling = Messages::answering(
            &session.client,
            legacy_request(1, "tools/call", held_call("old")),
        )
        .await;
        expect_progress(&mut cancelling, "old").await;

        // This one names nobody's request.
        assert_eq!(client.post(cancellation(1).to_string()).await.status, 202);
        drop(leaving);
        session.post(cancellation(1)).await;
        assert_eq!(cancelling.next().await, None);
        let is_cancelled = |label: &str| {
            let calls = journal_of(&gateway, "tools/call");
            let call = calls
                .iter()
                .find(|call| call["params"]["arguments"]["label"] == label)
                .unwrap();
            journal(&gateway)
                .iter()
                .any(|message| message["params"]["requestId"] == call["id"])
        };
        eventually("both cancellations", async || {
            is_cancelled("leaving") && is_cancelled("old")
        })
        .await;

        steer(&client, "release", json!({})).await;
        expect_progress(&mut staying, "staying").await;
        let reply = staying.message().await;
        assert_eq!(
            (&reply["id"], &reply["result"]["label"]),
            (&json!(1), &json!("staying"))
        );
        assert_eq!(staying.next().await, None);
    }
}

#[tokio::test]
async fn a_child_killed_in_a_call_fails_that_call_once_and_streams_are_repaired() {
    for era in ERAS {
        let (gateway, client) = start_child(&[era]).await;
        let mut stream = client.listen(&["tools", A]).await;
        let killed = child_process(&client).await;
        let mut call = hold(&client, "doomed").await;
        killed.kill();
        let reply = call.message().await;
        assert_eq!(reply["id"], 1);
        assert_mentions(reply["error"]["message"].as_str().unwrap(), &["local"]);

        assert_ne!(child_process(&client).await, killed);
        stream.hear_all().await;
        child_emits(&client, A).await;
        stream.until(A).await;
        assert_eq!(gateway.metric(GAPS).await, 1.0);
        assert_eq!(
            journal(&gateway)
                .iter()
                .filter(|message| message["params"]["name"] == "hold")
                .count(),
            1
        );
    }
}

/// Kills a child under a stream, and lets the next run die at `method`.
async fn assert_stream_outlives_a_second_death(era: &str, method: &str) {
    let (gateway, client) = start_child(&[era]).await;
    let mut stream = client.listen(&[A]).await;
    let killed = child_process(&client).await;
    fs::write(gateway.path("fatal"), method).unwrap();
    killed.kill();
    eventually("the third run", async || {
        gateway.log().matches("started a child").count() == 3
    })
    .await;
    stream.hear_all().await;
    child_emits(&client, A).await;
    stream.expect(A).await;
}

#[tokio::test]
async fn streams_outlive_a_death_during_the_handshake() {
    assert_stream_outlives_a_second_death("legacy", "initialize").await;
}

#[tokio::test]
async fn streams_outlive_a_death_during_a_subscription() {
    assert_stream_outlives_a_second_death("legacy", "resources/subscribe").await;
    assert_stream_outlives_a_second_death("modern", LISTEN).await;
}

#[tokio::test]
async fn streams_outlive_a_modern_child_that_restarts_slower_than_the_probe() {
    let script = r#"if [ -e journal ]; then sleep 6; fi; exec "$0" modern"#;
    let (_gateway, client) =
        start_entry(json!({"command": ["sh", "-c", script, child_program()]})).await;
    let mut stream = client.listen(&[A]).await;
    child_process(&client).await.kill();
    stream.hear_all().await;
}

#[tokio::test]
async fn a_message_that_belongs_to_no_request_reaches_no_client() {
    for era in ERAS {
        let (_gateway, client) = start_child(&[era]).await;
        let mut stream = client.listen(&[A]).await;
        let mut call = hold(&client, "waiting").await;
        let strays = [
            json!({"method": "notifications/message", "params": {"level": "error", "data": "somebody's secret"}}),
            json!({"method": "notifications/progress", "params": {"progressToken": "same", "progress": 9}}),
            json!({"id": 0, "method": "elicitation/create", "params": {}}),
            json!({"id": null, "error": {"code": -32700, "message": "parse error"}}),
            json!({"id": 999_999, "result": {}}),
        ];
        for stray in strays {
            let answer = client.call("tools/call", tool("say", stray)).await;
            assert_eq!(answer.header("content-type"), Some("application/json"));
            assert!(answer.result()["pid"].is_u64());
        }
        steer(&client, "release", json!({})).await;
        expect_progress(&mut call, "waiting").await;
        child_emits(&client, A).await;
        stream.expect(A).await;
    }
}

#[tokio::test]
async fn listens_on_a_modern_child_have_their_own_ids_and_are_cancelled_by_notification() {
    let (gateway, client) = start_child(&["modern"]).await;
    let mut first = client.listen(&[A]).await;
    let mut second = client.listen(&[B]).await;
    let cancelled = child_reads(&gateway, "notifications/cancelled").await;
    assert!(
        journal_of(&gateway, LISTEN)
            .iter()
            .any(|listen| listen["id"] == cancelled["params"]["requestId"])
    );
    eventually("one listen", async || {
        steer(&client, "describe", json!({})).await["listens"] == 1
    })
    .await;
    for (stream, key) in [(&mut first, A), (&mut second, B)] {
        child_emits(&client, key).await;
        stream.expect(key).await;
    }
    assert_eq!(gateway.metric(GAPS).await, 0.0);
}

#[tokio::test]
async fn a_listen_that_the_child_cancels_is_a_gap() {
    let (gateway, client) = start_child(&["modern"]).await;
    let mut stream = client.listen(&[A]).await;
    steer(
        &client,
        "say",
        cancellation(child_reads(&gateway, LISTEN).await["id"].clone()),
    )
    .await;
    stream.hear_all().await;
    assert_eq!(journal_of(&gateway, LISTEN).len(), 2);
}

#[tokio::test]
async fn a_client_that_leaves_during_the_handshake_does_not_cause_a_second_one() {
    let (gateway, client) = start_child(&["legacy", "gated"]).await;
    let is_waiting = async {
        child_reads(&gateway, "initialize").await;
        gateway.metric_reaches("listenmux_calls_in_flight", 1).await;
    };
    tokio::select! {
        answer = client.call_tool("describe") => panic!("answered through a closed gate: {answer:?}"),
        () = is_waiting => {}
    }
    eventually("the gateway to see the client leave", async || {
        let page = gateway.admin("/metrics").get().await.body;
        String::from_utf8_lossy(&page)
            .lines()
            .any(|line| line.starts_with("listenmux_calls_total") && line.ends_with(" 1"))
    })
    .await;
    fs::write(gateway.path("gate"), "").unwrap();
    assert!(child_process(&client).await.is_alive());
}
