//! What the gateway lends to a server, and what `redact` names, in that server's events.

use super::*;

const KEY: &str = "a-key-that-is-lent";
const TOKEN: &str = "a-token-from-a-file";

async fn assert_text_is_heard_as(server: &EventServer, all: &mut [Subscriber], expected: &str) {
    let text = format!("{KEY} {TOKEN} sk-abc");
    let number = server.emit_edited(|event| event["data"]["text"] = text.into());
    for subscriber in all {
        subscriber.hear(number).await;
        let event = subscriber.events.last().unwrap();
        assert_eq!(event["data"]["text"], expected, "{:?}", subscriber.mode);
    }
}

#[tokio::test]
async fn secrets_are_hidden_in_every_mode_and_a_new_pattern_reaches_open_subscriptions() {
    let folder = TempDir::new().unwrap();
    let token_file = folder.path().join("token");
    std::fs::write(&token_file, TOKEN).unwrap();
    let lending = format!(
        "headers: {{x-api-key: {KEY}}}, credential: {{token_file: {}}}",
        json!(token_file)
    );
    let masks = [KEY, TOKEN]
        .map(|secret| "*".repeat(secret.len()))
        .join(" ");
    for server_mode in Mode::ALL {
        let mut setup = Setup::with(EventServer::start(&[server_mode]), &lending, "").await;
        let mut all = in_every_mode(&setup.alice(), TICK, json!({})).await;
        assert_text_is_heard_as(&setup.server, &mut all, &format!("{masks} sk-abc")).await;

        setup
            .reload(&format!("{lending}, redact: ['sk-[a-z]+']"))
            .await;
        assert_text_is_heard_as(&setup.server, &mut all, &format!("{masks} [redacted]")).await;
    }
}

#[tokio::test]
async fn a_pattern_spares_what_places_an_event_and_nothing_in_its_data() {
    for server_mode in Mode::ALL {
        let server = EventServer::start(&[server_mode]);
        let setup = Setup::with(server, "redact: ['[0-9]+']", "").await;
        let mut all = in_every_mode(&setup.alice(), TICK, json!({})).await;
        for _ in 0..3 {
            (setup.server).emit_edited(|event| event["data"]["cursor"] = "key 1".into());
        }
        assert_all_hear(&mut all, 0..3).await;
        for subscriber in all {
            assert_eq!(subscriber.events[0]["data"]["cursor"], "key [redacted]");
        }
    }
}

#[tokio::test]
async fn a_new_pattern_also_holds_for_events_from_before() {
    let mut setup = Setup::start(Mode::Push).await;
    let mut early = setup.subscriber(Mode::Push).await;
    let mut late = setup.subscriber(Mode::Poll).await;
    (setup.server).emit_edited(|event| event["data"]["text"] = "sk-abc".into());
    early.hear(0).await;
    setup.reload("redact: ['sk-[a-z]+']").await;
    late.hear(0).await;
    assert_eq!(late.events[0]["data"]["text"], "[redacted]");
}
