//! Limits on streams, calls and rates.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use listenmux_testkit::{Client, Ending, Server, eventually};
use serde_json::json;

use crate::support::*;

/// Far more requests at once than a rate of two a second allows, however slow the machine.
const BURST: usize = 60;

async fn statuses(client: &Client, method: &str) -> HashSet<u16> {
    join_all((0..BURST).map(async |_| client.call(method, json!({"name": "search"})).await.status))
        .await
        .into_iter()
        .collect()
}

#[tokio::test]
async fn offered_twice_its_limit_it_serves_the_admitted_and_refuses_the_rest_cleanly() {
    let (server, gateway, client) = start("", "limits: {max_streams: 200}").await;
    let clients = both_protocols(&client);
    let mut streams = join_all((0..400).map(|number| clients[number % 2].listen(&[A]))).await;
    client.call_tool("search").await.result();
    server.emit(A);

    let mut retry_hints = Vec::new();
    for stream in &mut streams {
        match stream.next().await {
            Ok(event) => assert_eq!(event.key, A),
            Err(Ending::Result(meta)) => {
                retry_hints.push(meta["listenmux/retryAfterMs"].as_u64().unwrap())
            }
            Err(other) => panic!("{other:?}"),
        }
    }
    assert_eq!(retry_hints.len(), 200);
    assert!(
        retry_hints.iter().collect::<HashSet<_>>().len() > 50,
        "the hints lack jitter: {retry_hints:?}"
    );
    gateway
        .metric_reaches(r#"listenmux_sheds_total{reason="overloaded"}"#, 200)
        .await;
    gateway.metric_reaches(STREAMS, 200).await;
}

#[tokio::test]
async fn a_shed_client_that_retries_in_a_loop_causes_no_upstream_traffic() {
    let (server, gateway, client) = start("", "limits: {max_streams: 1}").await;
    let admitted = client.listen(&[A]).await;
    let traffic = (server.connections(), server.requests().len());
    for attempt in 0..200 {
        assert_turned_away(
            &client.bearer(&format!("token-{}", attempt % 3)),
            "overloaded",
        )
        .await;
    }
    assert_eq!((server.connections(), server.requests().len()), traffic);

    drop(admitted);
    gateway.metric_reaches(STREAMS, 0).await;
    let mut successor = client.listen(&[A]).await;
    server.emit(A);
    successor.expect(A).await;
}

#[tokio::test]
async fn a_refused_or_abandoned_listen_gives_its_place_back() {
    let (server, _gateway, client) = start("", "limits: {max_streams: 1}").await;
    server.script(|script| script.rejected = vec![B.into()]);
    assert!(client.try_listen(&[B]).await.is_err());
    let listens = server.requests().len();
    server.hold(listenmux_testkit::LISTEN);
    tokio::select! {
        _ = client.listen(&[A]) => panic!("the place was not given back"),
        _ = server.arrival(listenmux_testkit::LISTEN, listens + 1) => server.release(),
    }
    eventually_admitted(&server, &client).await;
}

#[tokio::test]
async fn a_servers_limits_bind_only_that_server() {
    let other = Server::start();
    let top = format!(
        "  other: {{url: '{0}'}}\n  rated: {{url: '{0}', max_rate: 2}}",
        other.url()
    );
    let (_server, _gateway, client) = start("max_streams: 1", &top).await;
    let _admitted = client.at("/mcp/docs").listen(&[A]).await;
    assert_turned_away(&client.at("/mcp/docs"), "overloaded").await;
    assert_eq!(
        statuses(&client.at("/mcp/rated"), "tools/call").await,
        [200, 429].into()
    );

    assert_eq!(
        statuses(&client.at("/mcp/other"), "tools/call").await,
        [200].into()
    );
    for mut stream in open_streams(&client.at("/mcp/other"), 3, &[SENTINEL]).await {
        assert_eq!(heard(&other, &mut stream).await, NOTHING);
    }
}

#[tokio::test]
async fn an_identitys_stream_limit_binds_neither_others_nor_the_anonymous() {
    let (server, _gateway, client) = start("", "limits: {max_streams_per_identity: 2}").await;
    let mut streams = open_streams(&client.bearer("alice"), 2, &[SENTINEL]).await;
    assert_turned_away(&client.bearer("alice"), "overloaded").await;
    streams.extend(open_streams(&client.bearer("bob"), 2, &[SENTINEL]).await);
    streams.extend(open_streams(&client, 5, &[SENTINEL]).await);
    for stream in &mut streams {
        assert_eq!(heard(&server, stream).await, NOTHING);
    }
}

#[tokio::test]
async fn over_the_rate_a_call_gets_429_a_listen_ends_cleanly_and_discover_works() {
    let (server, _gateway, client) = start("", "limits: {max_rate: 2}").await;
    let answers = join_all((0..BURST).map(|_| client.call_tool("search"))).await;
    let refused: Vec<_> = answers
        .iter()
        .filter(|answer| answer.status != 200)
        .collect();
    assert!(refused.len() > BURST / 2 && refused.iter().all(|answer| answer.error().0 == 429));
    assert_eq!(server.requests().len(), BURST - refused.len());
    assert_eq!(statuses(&client, "server/discover").await, [200].into());

    let mut streams = open_streams(&client, BURST, &[A]).await;
    server.emit(A);
    let endings = join_all(streams.iter_mut().map(|stream| stream.next()))
        .await
        .into_iter()
        .filter_map(Result::err);
    let is_rate_limited = |ending| matches!(ending, Ending::Result(meta) if meta["listenmux/reason"] == "rate_limited");
    let verdicts: Vec<bool> = endings.map(is_rate_limited).collect();
    assert!(
        verdicts.len() > BURST / 2 && !verdicts.contains(&false),
        "{verdicts:?}"
    );
}

#[tokio::test]
async fn a_client_that_keeps_retrying_gets_through_again() {
    let (_server, _gateway, client) = start("", "limits: {max_rate: 2}").await;
    assert_eq!(statuses(&client, "tools/call").await, [200, 429].into());
    eventually("a call to pass", async || {
        client.call_tool("search").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn an_identitys_rate_binds_neither_others_nor_the_anonymous() {
    let (_server, _gateway, client) = start("", "limits: {max_rate_per_identity: 2}").await;
    assert_eq!(
        statuses(&client.bearer("alice"), "tools/call").await,
        [200, 429].into()
    );
    client.bearer("bob").call_tool("search").await.result();
    assert_eq!(statuses(&client, "tools/call").await, [200].into());
}

#[tokio::test]
async fn discover_has_an_allowance_of_its_own() {
    let (_server, _gateway, client) = start("", "limits: {max_discover_rate: 2}").await;
    assert_eq!(
        statuses(&client, "server/discover").await,
        [200, 429].into()
    );
    assert_eq!(statuses(&client, "tools/call").await, [200].into());
}

#[tokio::test]
async fn too_many_calls_in_flight_get_503_and_streams_are_not_calls() {
    let (server, _gateway, client) = start("", "limits: {max_calls: 2}").await;
    let _streams = open_streams(&client, 3, &[A]).await;
    server.hold("tools/call");
    let (first, second, ()) = tokio::join!(
        client.call_tool("first"),
        client.call_tool("second"),
        async {
            server.arrival("tools/call", 2).await;
            let refusal = client.call_tool("third").await;
            assert_eq!(refusal.error().0, 503);
            assert_mentions(refusal.cause(), &["max_calls"]);
            server.release();
        }
    );
    assert_eq!((first.status, second.status), (200, 200));
    eventually("a call to pass", async || {
        client.call_tool("fourth").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn streams_end_at_their_maximum_age() {
    let (_server, gateway, client) = start("", "limits: {max_stream_age: 2s}").await;
    let opened = Instant::now();
    let mut streams = open_streams(&client, 10, &[A]).await;
    streams.extend(open_streams(&client.http2(), 10, &[A]).await);
    join_all(streams.iter_mut().map(async |stream| {
        assert_eq!(stream.closing_reason().await, "max_age");
        assert!(opened.elapsed() > Duration::from_secs(1));
    }))
    .await;
    gateway.metric_reaches(STREAMS, 0).await;
}
