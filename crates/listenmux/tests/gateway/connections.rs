//! Idle connections: what they keep, and when they have to go.

use futures_util::future::join_all;
use listenmux_testkit::{Gateway, Launch, Server, eventually, in_time, request};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const HELD: &str = r#"listenmux_budget_used_bytes{kind="connections"}"#;

async fn connect(gateway: &Gateway, start: &str) -> TcpStream {
    let mut socket = TcpStream::connect(gateway.address()).await.unwrap();
    socket.write_all(start.as_bytes()).await.unwrap();
    socket
}

fn call_of(padding: usize) -> String {
    let params = json!({"name": "search", "arguments": {"padding": "x".repeat(padding)}});
    let body = request("tools/call", params).to_string();
    format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
         accept: application/json, text/event-stream\r\nmcp-protocol-version: 2026-07-28\r\n\
         mcp-method: tools/call\r\nmcp-name: search\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Reads one response that has a length, and returns its status line.
async fn status_of(socket: &mut TcpStream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(
            in_time("a response", socket.read_u8())
                .await
                .unwrap()
                .into(),
        );
    }
    let length = head.split("content-length: ").nth(1).unwrap();
    let length: usize = length.lines().next().unwrap().parse().unwrap();
    socket.read_exact(&mut vec![0; length]).await.unwrap();
    head.lines().next().unwrap().to_owned()
}

async fn rests(gateway: &Gateway) {
    eventually("the connection to give up its buffers", async || {
        gateway.metric(HELD).await < 4096.0
    })
    .await;
}

#[tokio::test]
async fn a_connection_that_has_given_up_its_buffers_goes_on_where_it_was() {
    let (_server, gateway, _) = start("", "").await;
    let next = call_of(0);
    let (start_of_next, rest_of_next) = next.split_at(20);
    let mut socket = connect(&gateway, "").await;
    for padding in [0, 1 << 20] {
        socket.write_all(call_of(padding).as_bytes()).await.unwrap();
        assert_eq!(status_of(&mut socket).await, "HTTP/1.1 200 OK");
        rests(&gateway).await;

        let pipelined = call_of(padding) + start_of_next;
        socket.write_all(pipelined.as_bytes()).await.unwrap();
        assert_eq!(status_of(&mut socket).await, "HTTP/1.1 200 OK");
        socket.write_all(rest_of_next.as_bytes()).await.unwrap();
        assert_eq!(status_of(&mut socket).await, "HTTP/1.1 200 OK");
    }
}

#[tokio::test]
async fn the_unread_body_of_a_refused_request_is_never_taken_for_a_request() {
    let (server, gateway, _) = start("", "").await;
    let hidden = call_of(0);
    let refused = format!(
        "POST /unknown HTTP/1.1\r\nhost: localhost\r\nx-long: {}\r\ncontent-length: {}\r\n\r\n",
        "x".repeat(20_000),
        hidden.len()
    );
    let mut socket = connect(&gateway, &refused).await;
    assert_eq!(status_of(&mut socket).await, "HTTP/1.1 404 Not Found");
    socket.write_all(hidden.as_bytes()).await.unwrap();
    assert!(in_time("the end", socket.read_u8()).await.is_err());
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn past_max_connections_the_one_that_has_been_idle_longest_goes() {
    let (server, gateway, client) = start("", "limits: {max_connections: 4}").await;
    let mut stream = client.listen(&[A]).await;
    server.hold("tools/call");
    let mut busy = connect(&gateway, &call_of(0)).await;
    server.arrival("tools/call", 1).await;
    let mut idle = Vec::new();
    for count in 2..=4 {
        idle.push(connect(&gateway, "").await);
        gateway.metric_reaches("listenmux_connections", count).await;
    }

    let _newcomer = connect(&gateway, "").await;
    assert!(in_time("the end", idle[0].read_u8()).await.is_err());
    server.release();
    assert_eq!(status_of(&mut busy).await, "HTTP/1.1 200 OK");
    idle[2].write_all(call_of(0).as_bytes()).await.unwrap();
    assert_eq!(status_of(&mut idle[2]).await, "HTTP/1.1 200 OK");
    server.emit(A);
    stream.expect(A).await;
}

#[tokio::test]
async fn connections_that_wait_for_their_clients_cannot_take_what_a_repair_needs() {
    let call = call_of(1_000);
    let http2 = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    for start in ["", &call[..30], &call[..call.len() - 1], http2] {
        let mut server = Server::start();
        let file = config(&server, "", "limits: {request_timeout: 10m}");
        let launch = Launch::with_descriptor_limit(BINARY, 256).config(&file);
        let gateway = launch.start().await;
        let mut stream = gateway.client().listen(&[A]).await;
        server.go_down().await;
        let _crowd = join_all((0..400).map(|_| connect(&gateway, start))).await;
        eventually("some to be closed", async || {
            (gateway.metric("listenmux_idle_connections_closed_total")).await > 0.0
        })
        .await;

        server.come_back();
        stream.expect(A).await;
        gateway.client().call_tool("search").await.result();
        gateway.reload(&file);
        gateway.logged("configuration reloaded").await;
        assert_eq!(gateway.metric("listenmux_accept_errors_total").await, 0.0);
    }
}

#[tokio::test]
async fn one_clients_slow_calls_leave_descriptors_for_another() {
    let server = Server::start();
    let launch = Launch::with_descriptor_limit(BINARY, 256);
    let gateway = launch.config(&config(&server, "", USERS)).start().await;
    let [alice, bob] = ["alice-key", "bob-key"].map(|key| gateway.client().bearer(key).http2());
    server.hold("tools/call");
    let noise = join_all((0..400).map(|_| alice.call_tool("search")));
    let polite = async {
        eventually("calls to be refused", async || {
            let refused = r#"listenmux_refusals_total{status="503"}"#;
            gateway.metric(refused).await + server.requests().len() as f64 >= 400.0
        })
        .await;
        bob.call("prompts/list", json!({})).await.result();
        server.release();
    };
    let (answers, ()) = tokio::join!(noise, polite);
    let refusal = answers.iter().find(|answer| answer.status != 200).unwrap();
    assert!(refusal.cause().contains("file descriptors"), "{refusal:?}");
}
