//! Memory and descriptors, as the kernel counts them.

#![cfg(target_os = "linux")]

use std::time::Duration;

use futures_util::future::join_all;
use listenmux_testkit::{Ending, Launch, Server, eventually};
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn memory_pressure_refuses_newcomers_then_evicts_and_passes() {
    let (server, gateway, client) = start("", "").await;
    let mut streams = open_streams(&client, 10, &[A]).await;
    streams.extend(open_streams(&client.http2(), 10, &[A]).await);
    gateway.reload(&config(&server, "", "limits: {max_memory: 1MiB}"));
    for stream in &mut streams {
        assert_eq!(stream.closing_reason().await, "memory");
    }
    gateway
        .metric_reaches(r#"listenmux_sheds_total{reason="memory"}"#, 20)
        .await;
    assert_turned_away(&client, "memory").await;
    client.call_tool("search").await.result();

    gateway.reload(&config(&server, "", "limits: {max_memory: 1TiB}"));
    eventually_admitted(&server, &client).await;
}

#[tokio::test]
async fn running_short_of_descriptors_neither_spins_nor_stops_accepting() {
    let server = Server::start();
    let gateway = Launch::with_descriptor_limit(BINARY, 100)
        .config(&config(&server, "", ""))
        .start()
        .await;
    let mut stream = gateway.client().listen(&[A]).await;
    let idle =
        join_all((0..150).map(async |_| TcpStream::connect(gateway.address()).await.unwrap()))
            .await;
    eventually("idle connections to be closed", async || {
        (gateway.metric("listenmux_idle_connections_closed_total")).await >= 50.0
    })
    .await;

    let before = gateway.cpu_time();
    tokio::time::sleep(Duration::from_secs(2)).await;
    let spent = gateway.cpu_time() - before;
    assert!(
        spent < Duration::from_millis(200),
        "{spent:?} of CPU while there was nothing to do"
    );
    server.emit(A);
    stream.expect(A).await;

    drop(idle);
    eventually("a call to succeed", async || {
        gateway.client().call_tool("search").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn the_default_stream_limit_leaves_descriptors_for_calls() {
    let server = Server::start();
    let gateway = Launch::with_descriptor_limit(BINARY, 500)
        .config(&config(&server, "", ""))
        .start()
        .await;
    let client = gateway.client();
    let mut admitted = Vec::new();
    let ending = loop {
        let mut stream = client.listen(&[A]).await;
        if admitted.len() >= 300 {
            server.emit(A);
            if let Err(ending) = stream.next().await {
                break ending;
            }
        }
        admitted.push(stream);
    };
    assert!(matches!(ending, Ending::Result(meta) if meta["listenmux/reason"] == "overloaded"));
    assert!(
        (400..=450).contains(&admitted.len()),
        "{} streams",
        admitted.len()
    );
    client.call_tool("search").await.result();
}

#[tokio::test]
async fn after_5000_clients_vanish_everything_is_as_before() {
    let (server, gateway, client) = start("", "").await;
    let mut resident = client.listen(&[A]).await;
    let sockets = gateway.sockets();
    let uris = uris(5_000);
    let mut crowd = stream_per_uri(&client.resetting(), &uris[..4_000]).await;
    crowd.extend(stream_per_uri(&client.resetting().http2(), &uris[4_000..]).await);
    gateway.metric_reaches(STREAMS, 5_001).await;

    drop(crowd);
    server.settled_on(&[A]).await;
    for gauge in [STREAMS, LISTENS, "listenmux_scopes", "listenmux_union_keys"] {
        gateway.metric_reaches(gauge, 1).await;
    }
    eventually("their sockets to close", async || {
        gateway.sockets() <= sockets
    })
    .await;
    server.emit(A);
    resident.expect(A).await;
}
