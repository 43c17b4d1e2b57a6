//! Notifications for servers that send none.

use std::time::{Duration, Instant};

use listenmux_testkit::{Client, Gateway, Reply, Server};

use crate::support::*;

const INTERVAL: Duration = Duration::from_secs(1);

pub fn refuse_listens(server: &Server) {
    server.intercept(|request| {
        request
            .is_listen()
            .then(|| Reply::error(404, -32601, "method not found"))
    });
}

async fn start_mute() -> (Server, Gateway, Client) {
    let (server, gateway, client) = start(&format!("poll: {}s", INTERVAL.as_secs()), "").await;
    refuse_listens(&server);
    (server, gateway, client)
}

async fn await_polls(server: &Server, method: &str, count: usize) {
    server
        .arrival(method, server.requests_for(method).len() + count)
        .await;
}

#[tokio::test]
async fn a_change_is_heard_from_the_next_poll_and_sameness_never() {
    let (server, _gateway, client) = start_mute().await;
    let mut stream = client.listen(&["tools", A]).await;
    assert_eq!(stream.keys, [A, "tools"]);
    await_polls(&server, "tools/list", 2).await;
    server.script(|script| script.text = "edited".into());
    stream.expect(A).await;

    await_polls(&server, "resources/read", 2).await;
    // Later polls are kept back, so the first that sees the new tool must notify.
    server.script(|script| script.tools = vec!["new".into()]);
    await_polls(&server, "tools/list", 1).await;
    server.hold("tools/list");
    stream.expect("tools").await;
}

#[tokio::test]
async fn the_cost_does_not_grow_with_clients_and_ends_with_the_last() {
    let (server, gateway, client) = start_mute().await;
    let since = Instant::now();
    let streams = open_streams(&client, 100, &["tools", A]).await;
    await_polls(&server, "tools/list", 2).await;
    let fetches =
        || ["tools/list", "resources/read"].map(|method| server.requests_for(method).len());
    let (counts, intervals) = (fetches(), since.elapsed().div_duration_f64(INTERVAL));
    assert!(
        counts
            .iter()
            .all(|count| *count as f64 <= 2.0 * intervals + 2.0),
        "{counts:?} in {intervals} intervals"
    );

    drop(streams);
    gateway.metric_reaches(STREAMS, 0).await;
    // The polls of another key serve as a clock.
    let _clock = client.listen(&["prompts"]).await;
    await_polls(&server, "prompts/list", 2).await;
    let after_leaving = fetches();
    await_polls(&server, "prompts/list", 3).await;
    assert_eq!(fetches(), after_leaving);
}

#[tokio::test]
async fn a_poll_that_fails_is_a_gap_until_one_works() {
    let (server, gateway, client) = start_mute().await;
    let mut stream = client.listen(&[A]).await;
    server.intercept(|_| Some(Reply::new(503, "")));
    gateway.metric_reaches("listenmux_scopes_in_gap", 1).await;
    assert_eq!(
        gateway.admin("/status.json").get().await.json["servers"][0]["state"],
        "gap"
    );
    await_polls(&server, "resources/read", 2).await;
    assert_eq!(
        gateway.metric(GAPS).await,
        1.0,
        "failing again is the same gap"
    );

    server.script(|script| script.text = "edited meanwhile".into());
    refuse_listens(&server);
    stream.expect(A).await;
    gateway.metric_reaches("listenmux_scopes_in_gap", 0).await;
}
