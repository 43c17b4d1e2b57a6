//! TLS towards clients and towards servers.

use listenmux_testkit::{Gateway, Server, Signal};
use serde_json::json;

use crate::support::*;

/// A self-signed certificate and its key, as PEM.
fn issue(name: &str) -> (String, String) {
    let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    (issued.cert.pem(), issued.signing_key.serialize_pem())
}

async fn serving_tls() -> (Server, Gateway, String) {
    let (server, (certificate, key)) = (Server::start(), issue("127.0.0.1"));
    let launch = launch().config(&config(&server, "", "tls: {cert: cert.pem, key: key.pem}"));
    (
        server,
        launch
            .file("cert.pem", &certificate)
            .file("key.pem", key)
            .start()
            .await,
        certificate,
    )
}

#[tokio::test]
async fn clients_call_listen_and_end_cleanly_over_both_protocols() {
    let (server, mut gateway, certificate) = serving_tls().await;
    assert_mentions(&gateway.stdout(), &["listening on https://"]);
    assert!(
        !gateway
            .client()
            .send_raw("GET /mcp HTTP/1.1\r\nhost: localhost\r\n\r\n")
            .await
            .contains("jsonrpc")
    );
    let mut streams = Vec::new();
    for client in both_protocols(&gateway.client().tls(&certificate)) {
        client.call_tool("search").await.result();
        drop(client.listen(&[A]).await);
        streams.push(client.listen(&[A]).await);
    }
    gateway.metric_reaches(STREAMS, 2).await;
    server.emit(A);
    for stream in &mut streams {
        stream.expect(A).await;
    }
    gateway.signal(Signal::TERM);
    for mut stream in streams {
        assert_eq!(stream.closing_reason().await, "draining");
    }
    assert_eq!(gateway.exit().await.code, Some(0));
}

#[tokio::test]
async fn a_stalled_reader_hears_the_last_change() {
    let (server, gateway, certificate) = serving_tls().await;
    let client = gateway.client().tls(&certificate);
    let (mut reader, mut stalled) = (client.listen(&[A]).await, client.listen(&[A]).await);
    for round in 0..100 {
        server.emit_with(A, json!({"round": round, "padding": "x".repeat(50_000)}));
        assert_eq!(reader.expect(A).await["round"], round);
    }
    let mut frames = 0;
    while stalled.expect(A).await["round"] != 99 {
        frames += 1;
    }
    assert!(frames < 50, "{frames} of 100 frames were queued");
}

#[tokio::test]
async fn a_new_certificate_is_served_once_its_key_fits_and_streams_stay() {
    let (server, gateway, old) = serving_tls().await;
    let mut stream = gateway.client().tls(&old).listen(&[SENTINEL]).await;
    let (new, key) = issue("127.0.0.1");
    std::fs::write(gateway.path("cert.pem"), &new).unwrap();
    gateway
        .metric_reaches("listenmux_config_last_reload_successful", 0)
        .await;
    gateway
        .client()
        .tls(&old)
        .call_tool("search")
        .await
        .result();

    std::fs::write(gateway.path("key.pem"), key).unwrap();
    gateway
        .metric_reaches("listenmux_config_last_reload_successful", 1)
        .await;
    gateway
        .client()
        .tls(&new)
        .call_tool("search")
        .await
        .result();
    assert_eq!(heard(&server, &mut stream).await, NOTHING);
}

#[tokio::test]
async fn an_https_upstream_is_used_only_if_its_certificate_is_trusted_and_names_it() {
    let (own, stranger, misnamed) = (
        issue("127.0.0.1"),
        issue("127.0.0.1"),
        issue("other.example"),
    );
    let front = async |(certificate, key): &(String, String), root: &str| {
        let server = Server::start_tls(certificate, key, None);
        let launch = launch()
            .config(&config(&server, "", ""))
            .file("roots.pem", root);
        (
            server,
            launch.env("SSL_CERT_FILE", "roots.pem").start().await,
        )
    };

    let (server, gateway) = front(&own, &own.0).await;
    gateway.client().call_tool("search").await.result();
    assert_eq!(
        heard(&server, &mut gateway.client().listen(&[SENTINEL]).await).await,
        NOTHING
    );

    for (server, gateway) in [
        front(&own, &stranger.0).await,
        front(&misnamed, &misnamed.0).await,
    ] {
        let answer = gateway.client().call_tool("search").await;
        assert_eq!((answer.error().0, server.requests().len()), (502, 0));
        assert_mentions(answer.cause(), &["certificate"]);
    }
}

#[tokio::test]
async fn an_upstream_may_have_a_private_authority_and_demand_a_client_certificate() {
    let (servers, accepted, stranger) = (issue("127.0.0.1"), issue("gateway"), issue("gateway"));
    let server = Server::start_tls(&servers.0, &servers.1, Some(&accepted.0));
    let launch = launch().config(&config(
        &server,
        "tls: {ca: ca.pem, cert: cert.pem, key: key.pem}",
        "",
    ));
    let gateway = launch
        .file("ca.pem", &servers.0)
        .file("cert.pem", stranger.0)
        .file("key.pem", stranger.1)
        .start()
        .await;
    let client = gateway.client();
    assert_eq!(client.call_tool("search").await.error().0, 502);

    std::fs::write(gateway.path("cert.pem"), accepted.0).unwrap();
    std::fs::write(gateway.path("key.pem"), accepted.1).unwrap();
    listenmux_testkit::eventually("the new certificate", async || {
        client.call_tool("search").await.status == 200
    })
    .await;
    assert_eq!(
        heard(&server, &mut client.listen(&[SENTINEL]).await).await,
        NOTHING
    );
}
