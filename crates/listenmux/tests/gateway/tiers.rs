//! A gateway in front of a gateway.

#![cfg(target_os = "linux")]

use listenmux_testkit::{Server, Signal};

use crate::support::*;

#[tokio::test]
async fn a_restart_of_the_inner_gateway_ends_no_stream_and_notifies_everyone() {
    let server = Server::start();
    // A server that is down still reserves its port, which the inner gateway can then take again and again.
    let mut reservation = Server::start();
    reservation.go_down().await;
    let start_inner = || {
        let addresses = [
            "--bind",
            &reservation.address().to_string(),
            "--admin-bind",
            "127.0.0.1:0",
        ];
        launch()
            .args(["--upstream", &server.url()])
            .args(addresses)
            .start()
    };
    let mut inner = start_inner().await;
    let outer = launch()
        .args(["--upstream", &reservation.url()])
        .start()
        .await;
    let mut streams = open_streams(&outer.client(), 100, &["tools", A]).await;
    assert_eq!(
        (inner.metric(STREAMS).await, server.listens().len()),
        (1.0, 1)
    );

    for signal in [Signal::TERM, Signal::KILL] {
        inner.signal(signal);
        inner.exit().await;
        inner = start_inner().await;
        for stream in &mut streams {
            stream.hear_all().await;
        }
        server.emit(A);
        for stream in &mut streams {
            stream.expect(A).await;
        }
        outer.client().call_tool("search").await.result();
    }
}
