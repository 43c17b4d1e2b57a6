//! SIGTERM.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use listenmux_testkit::{Ending, Gateway, LISTEN, Signal, eventually};

use crate::support::*;

async fn terminate(gateway: &Gateway) {
    let readiness = gateway.admin("/readyz");
    assert_eq!(readiness.get().await.status, 200);
    gateway.signal(Signal::TERM);
    eventually("readiness to fail", async || {
        readiness.get().await.status == 503
    })
    .await;
}

#[tokio::test]
async fn a_thousand_streams_end_cleanly_across_the_window_and_a_call_finishes() {
    let (server, mut gateway, client) = start("", "drain: {delay: 2s, window: 4s}").await;
    let mut streams = open_streams(&client, 900, &[A]).await;
    streams.extend(open_streams(&client.http2(), 100, &[A]).await);
    server.hold("tools/call");
    let call = tokio::spawn(async move { client.call_tool("slow").await });
    server.arrival("tools/call", 1).await;

    let signalled = Instant::now();
    terminate(&gateway).await;
    assert_eq!(gateway.admin("/healthz").get().await.status, 200);
    let mut endings = join_all(streams.iter_mut().map(async |stream| {
        assert_eq!(stream.closing_reason().await, "draining");
        signalled.elapsed()
    }))
    .await;

    // A busy machine only makes an ending later, so each bound is a lower one.
    endings.sort();
    for (rank, earliest_ms) in [
        (0, 2_000),
        (250, 2_500),
        (500, 3_500),
        (750, 4_500),
        (999, 5_500),
    ] {
        assert!(
            endings[rank] >= Duration::from_millis(earliest_ms),
            "ending {rank} came at {:?}",
            endings[rank]
        );
    }
    server.release();
    call.await.unwrap().result();
    assert_eq!(gateway.exit().await.code, Some(0));
}

#[tokio::test]
async fn service_goes_on_during_the_delay_and_a_second_signal_exits_at_once() {
    let (server, mut gateway, client) = start("", "drain: {delay: 10m}").await;
    terminate(&gateway).await;
    client.call_tool("search").await.result();
    let mut stream = client.listen(&[A]).await;
    server.emit(A);
    stream.expect(A).await;

    gateway.signal(Signal::TERM);
    gateway.exit().await;
    assert_eq!(stream.ending().await, Ending::Abrupt);
}

#[tokio::test]
async fn a_few_streams_do_not_take_the_whole_window() {
    let (_server, mut gateway, client) = start("", "drain: {window: 10m}").await;
    let mut streams = open_streams(&client, 20, &[A]).await;
    gateway.signal(Signal::TERM);
    for stream in &mut streams {
        assert_eq!(stream.closing_reason().await, "draining");
    }
    assert_eq!(gateway.exit().await.code, Some(0));
}

#[tokio::test]
async fn a_call_that_never_finishes_does_not_keep_the_process() {
    let (server, mut gateway, client) = start("", "drain: {timeout: 500ms}").await;
    let _feed = server.stream_next("tools/call");
    let call = listenmux_testkit::request("tools/call", serde_json::json!({"name": "endless"}));
    let _response = client.send("POST", call.to_string()).await;
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit().await.code, Some(0));
}

#[tokio::test]
async fn idle_connections_do_not_keep_the_process() {
    let (_server, mut gateway, client) =
        start("", "drain: {timeout: 10m}\nlimits: {request_timeout: 10m}").await;
    let _silent = tokio::net::TcpStream::connect(gateway.address())
        .await
        .unwrap();
    let client = client.http2();
    client.call_tool("search").await.result();
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit().await.code, Some(0));
}

#[tokio::test]
async fn abrupt_endings_leave_out_the_result() {
    let (_server, mut gateway, client) = start("", "abrupt_endings: true").await;
    let streams = [client.listen(&[A]).await, client.http2().listen(&[A]).await];
    gateway.signal(Signal::TERM);
    for mut stream in streams {
        assert_eq!(stream.ending().await, Ending::Abrupt);
    }
    assert_eq!(gateway.exit().await.code, Some(0));
}

#[tokio::test]
async fn those_who_wait_for_an_ack_or_come_during_the_window_end_cleanly() {
    let (server, mut gateway, client) =
        start("", "drain: {window: 10m}\nlimits: {ack_timeout: 10m}").await;
    let mut streams = open_streams(&client.http2(), 600, &[A]).await;
    server.hold(LISTEN);
    let (mut waiting, ()) = tokio::join!(client.listen(&[B]), async {
        server.arrival(LISTEN, 2).await;
        gateway.signal(Signal::TERM);
        futures_util::future::select_all(
            streams.iter_mut().map(|stream| Box::pin(stream.ending())),
        )
        .await;
        assert_turned_away(&client, "draining").await;
    });
    assert_eq!(waiting.closing_reason().await, "draining");
    assert_eq!(gateway.exit().await.code, Some(0));
}
