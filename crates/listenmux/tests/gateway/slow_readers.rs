//! A reader that stalls misses nothing, delays nobody and costs bounded memory.

use std::collections::HashMap;

use listenmux_testkit::{Client, Ending, Server, Signal, Stream};
use serde_json::json;

use crate::support::*;

const PAYLOAD_BYTES: usize = 50_000;

/// Changes each key once per round, at the pace of a reader that keeps up. Twenty keys make a megabyte a round.
async fn flood(
    server: &Server,
    reader: &mut Stream,
    keys: &[String],
    rounds: std::ops::Range<u64>,
) {
    let padding = "x".repeat(PAYLOAD_BYTES);
    for round in rounds {
        keys.iter()
            .for_each(|key| server.emit_with(key, json!({"round": round, "padding": padding})));
        for key in keys {
            assert_eq!(reader.expect(key).await["round"], round);
        }
    }
}

async fn assert_stall_is_harmless(protocol: fn(&Client) -> Client) {
    const ROUNDS: u64 = 100;
    let (server, gateway, client) = start("", "limits: {stall_timeout: 10m}").await;
    let (client, keys) = (protocol(&client), uris(20));
    let (mut reader, mut stalled) = (client.listen(&keys).await, client.listen(&keys).await);
    #[cfg(target_os = "linux")]
    let before = gateway.resident_bytes();
    flood(&server, &mut reader, &keys, 0..ROUNDS).await;
    #[cfg(target_os = "linux")]
    {
        let growth = gateway.resident_bytes().saturating_sub(before);
        assert!(growth < 16 << 20, "grew by {growth} bytes");
    }

    let (mut latest, mut frames) = (HashMap::new(), 0);
    while !keys
        .iter()
        .all(|key| latest.get(key) == Some(&(ROUNDS - 1)))
    {
        let event = stalled.event().await;
        let round = event.params["round"].as_u64().unwrap();
        assert!(
            latest.insert(event.key, round) < Some(round),
            "an older change came after a newer one"
        );
        frames += 1;
    }
    assert!(frames < 200, "{frames} of 2,000 frames were queued");
    assert_eq!(gateway.metric(GAPS).await, 0.0);
}

#[tokio::test]
async fn a_stall_during_a_100_mb_flood_over_http1() {
    assert_stall_is_harmless(Client::clone).await;
}

#[tokio::test]
async fn a_stall_during_a_100_mb_flood_over_http2() {
    assert_stall_is_harmless(Client::http2).await;
}

#[tokio::test]
async fn pending_changes_come_in_order_of_first_change_and_before_the_ending() {
    let (server, gateway, client) = start("", "").await;
    let ballast = uris(20);
    let keys = [&ballast[..], &[A.into(), B.into(), SENTINEL.into()]].concat();
    let mut reader = client.listen(&keys).await;
    let stalled = [
        client.listen(&keys).await,
        client.http2().listen(&keys).await,
    ];
    flood(&server, &mut reader, &ballast, 0..2).await;
    for (version, key) in [B, A, B].into_iter().enumerate() {
        server.emit_with(key, json!({"version": version}));
        reader.expect(key).await;
    }
    heard(&server, &mut reader).await;

    gateway.signal(Signal::TERM);
    assert_eq!(reader.closing_reason().await, "draining");
    futures_util::future::join_all(stalled.map(async |mut stream| {
        let mut versions = Vec::new();
        let ending = loop {
            match stream.next().await {
                Ok(event) => versions.extend(event.params["version"].as_u64()),
                Err(ending) => break ending,
            }
        };
        assert_eq!(versions, [2, 1]);
        assert!(matches!(ending, Ending::Result(_)), "{ending:?}");
    }))
    .await;
}

#[tokio::test]
async fn too_many_pending_children_become_their_ancestor() {
    let (server, _gateway, client) = start("", "").await;
    let keys = ["file:///many", SENTINEL];
    let (mut reader, mut stalled) = (
        client.listen(&keys).await,
        client.http2().listen(&keys).await,
    );
    let children = uris(2_000);
    flood(&server, &mut reader, &children[..20], 0..1).await;
    children.iter().for_each(|child| server.emit(child));
    heard(&server, &mut reader).await;

    let mut frames = 0;
    while stalled.event().await.key != "file:///many" {
        frames += 1;
    }
    assert!(frames < 1_000, "{frames} children were kept");
}

#[tokio::test]
async fn a_stream_that_accepts_no_bytes_is_closed() {
    let (server, gateway, client) = start("", "limits: {stall_timeout: 3s}").await;
    let keys = uris(20);
    let mut reader = client.listen(&keys).await;
    let stalled = [
        client.listen(&keys).await,
        client.http2().listen(&keys).await,
    ];
    flood(&server, &mut reader, &keys, 0..2).await;
    gateway.metric_reaches(STREAMS, 1).await;
    for mut stream in stalled {
        assert_eq!(stream.ending().await, Ending::Abrupt);
    }
    flood(&server, &mut reader, &keys, 2..3).await;
}

#[tokio::test]
async fn a_stalled_stream_does_not_keep_a_draining_process() {
    let (server, mut gateway, client) =
        start("", "limits: {stall_timeout: 10m}\ndrain: {timeout: 1s}").await;
    let keys = uris(20);
    let _stalled = [
        client.listen(&keys).await,
        client.http2().listen(&keys).await,
    ];
    flood(&server, &mut client.listen(&keys).await, &keys, 0..2).await;
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit().await.code, Some(0));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn memory_pressure_evicts_a_stalled_stream_before_older_ones() {
    let (server, gateway, client) = start("", "").await;
    let _older = open_streams(&client, 400, &[A]).await;
    let keys = uris(20);
    let (mut reader, mut stalled) = (client.listen(&keys).await, client.listen(&keys).await);
    flood(&server, &mut reader, &keys, 0..2).await;
    gateway.metric_reaches("listenmux_stalled_streams", 1).await;

    gateway.reload(&config(&server, "", "limits: {max_memory: 1MiB}"));
    let evicted = async || {
        gateway
            .metric(r#"listenmux_sheds_total{reason="memory"}"#)
            .await
    };
    listenmux_testkit::eventually("evictions to begin", async || evicted().await > 0.0).await;
    assert_eq!(stalled.closing_reason().await, "memory");
    assert!(
        evicted().await < 200.0,
        "the stalled stream waited for its turn"
    );
}
