//! The gateway's own credentials.

use futures_util::future::join_all;
use listenmux_testkit::legacy::{LegacyServer, Session};

use super::*;

#[tokio::test]
async fn a_rejected_header_of_the_gateways_is_502_and_a_log_line() {
    for (settings, top) in [
        ("headers: {authorization: Bearer own}", ""),
        (
            "headers: {authorization: Bearer own}, forward_headers: [x-tenant]",
            "",
        ),
        ("headers: {x-api-key: own}, forward_headers: []", ""),
        ("", USERS),
    ] {
        let (server, gateway, client) = start(settings, top).await;
        server.intercept(|_| {
            Some(Reply::error(401, 4010, "no").header("www-authenticate", CHALLENGE))
        });
        let client = client.bearer("alice-key");
        for answer in [
            client.call_tool("echo").await,
            client.try_listen(&[A]).await.err().unwrap(),
        ] {
            assert_eq!(
                (answer.status, answer.header("www-authenticate")),
                (502, None),
                "{settings}"
            );
        }
        gateway
            .logged("rejects the gateway's credential server=\"docs\"")
            .await;
    }
}

#[tokio::test]
async fn fifty_calls_cause_one_grant_and_a_rejected_token_is_replaced_once() {
    let provider = token_endpoint(3600);
    let (server, gateway, client) = start(&credential("client_credentials", &provider), "").await;
    let client = client.bearer("the-clients-own");
    let statuses = async || {
        Vec::from_iter(
            join_all((0..50).map(|_| client.call_tool("echo")))
                .await
                .iter()
                .map(|answer| answer.status),
        )
    };
    assert_eq!(statuses().await, [200; 50]);
    assert_eq!(
        seen(&server, "tools/call", "authorization"),
        ["Bearer granted-1"; 50]
    );
    let [grant] = &provider.requests()[..] else {
        panic!("expected one grant")
    };
    assert_eq!(grant.body, "grant_type=client_credentials&scope=read+write");
    assert_eq!(
        grant.header("authorization"),
        Some("Basic Z2F0ZXdheTpzM2NyJTNBdA==")
    );

    revoke(&server, "granted-1");
    assert_eq!(statuses().await, [200; 50]);
    assert_eq!(provider.requests().len(), 2);
    server.intercept(|_| Some(Reply::error(401, 4010, "no")));
    assert_eq!(statuses().await, [502; 50]);
    assert!(provider.requests().len() <= 4);
    assert!(
        !["granted-", "s3cr"]
            .iter()
            .any(|secret| gateway.log().contains(secret))
    );
}

#[tokio::test]
async fn a_provider_without_a_usable_answer_is_502_with_the_cause_and_no_secret() {
    for (status, body, cause) in [
        (
            401,
            r#"{"error":"invalid_client","error_description":"s3cr:t"}"#,
            "401 (invalid_client)",
        ),
        (400, r#"{"error":"s3cr:t"}"#, "400"),
        (200, "<html>s3cr:t", "not a JSON object"),
        (200, r#"{"access_token":"a\nb"}"#, "not a bearer token"),
        (
            200,
            r#"{"access_token":"s3cr:t","token_type":"DPoP"}"#,
            "not a bearer token",
        ),
    ] {
        let provider = Server::start();
        provider.intercept(move |_| Some(Reply::new(status, body)));
        let (server, gateway, client) =
            start(&credential("client_credentials", &provider), "").await;
        let answer = client.call_tool("echo").await;
        assert_eq!(answer.status, 502);
        assert_mentions(answer.cause(), &[cause]);
        assert!(server.requests().is_empty());
        gateway.logged("cannot get a token").await;
        assert!(!format!("{}{}", gateway.log(), answer.cause()).contains("s3cr"));
    }
}

#[tokio::test]
async fn a_listen_is_renewed_with_each_new_token_and_without_a_gap() {
    let provider = token_endpoint(2);
    let (server, gateway, client) = start(&credential("client_credentials", &provider), "").await;
    let mut stream = client.listen(&[A, SENTINEL]).await;
    server.arrival("subscriptions/listen", 3).await;
    let tokens = seen(&server, "subscriptions/listen", "authorization");
    assert_eq!(
        tokens[..3],
        ["Bearer granted-1", "Bearer granted-2", "Bearer granted-3"]
    );
    assert_eq!(heard(&server, &mut stream).await, NOTHING);
    assert_eq!(gateway.metric(GAPS).await, 0.0);
}

#[tokio::test]
async fn a_token_file_rotates_under_a_legacy_servers_session() {
    let server = Server::start();
    let legacy = LegacyServer::take_over(&server);
    let text = config(
        &server,
        "share_session: true, credential: {token_file: token}",
        "",
    );
    let gateway = launch()
        .file("token", "\u{feff}first\r\n")
        .config(&text)
        .start()
        .await;
    let client = gateway.client();
    let mut stream = client.listen(&[A]).await;
    std::fs::write(gateway.path("token"), "second\n").unwrap();
    eventually("the new token", async || {
        client.call_tool("echo").await.result();
        seen(&server, "tools/call", "authorization").pop().unwrap() == "Bearer second"
    })
    .await;
    assert_eq!(
        seen(&server, "initialize", "authorization"),
        ["Bearer first"]
    );
    legacy.emit(A);
    stream.expect(A).await;
}

#[tokio::test]
async fn replicas_share_a_grant_and_a_legacy_client_gets_it_too() {
    let (provider, replicas) = (token_endpoint(3600), [Server::start(), Server::start()]);
    let text = format!(
        "servers: {{docs: {{endpoints: ['{}', '{}'], {}}}}}",
        replicas[0].url(),
        replicas[1].url(),
        credential("client_credentials", &provider)
    );
    let gateway = launch().config(&text).start().await;
    let _stream = gateway.client().listen(&[A]).await;
    Session::open(&gateway.client())
        .await
        .call_tool("echo")
        .await
        .result();
    for replica in &replicas {
        let listen = replica.arrival("subscriptions/listen", 1).await;
        assert_eq!(listen.header("authorization"), Some("Bearer granted-1"));
    }
    assert_eq!(provider.requests().len(), 1);
}

#[tokio::test]
async fn identity_settings_that_cannot_work_are_refused_with_their_key() {
    let server = Server::start();
    let exchange = credential("exchange", &server);
    let jwt = "auth: {jwt: {issuer: 'https://login.example', audience: mcp}}";
    for (settings, top, words) in [
        ("credential: {}", "", "docs.credential: expected one of"),
        (
            &format!("{exchange}, headers: {{authorization: x}}"),
            jwt,
            "also set by `headers`",
        ),
        (&exchange, USERS, "needs `auth.jwt`"),
        (
            &exchange,
            &format!("{jwt}\ngroups: {{team: {{servers: [docs]}}}}"),
            "groups.team.as_caller",
        ),
        (
            "",
            "groups: {team: {servers: [docs], as_caller: [wiki]}}",
            "wiki is not in",
        ),
        ("identity_headers: {x-user: sub}", "", "needs `auth`"),
        (
            "identity_headers: {x-user: sub}, forward_headers: [X-User]",
            USERS,
            "also in `forward_headers`",
        ),
        (
            "identity_headers: {mcp-name: sub}",
            USERS,
            "managed by the gateway",
        ),
        ("listen_as: {}", USERS, "share one listen already"),
        ("listen_as: {}, poll: 5s", "", "`isolate` or `poll`"),
        (
            "",
            "auth: {jwt: {issuer: 'https://login.example'}}",
            "auth.jwt.audience",
        ),
    ] {
        let launch = launch().config(&config(&server, settings, top));
        let exit = launch.run().await;
        assert_eq!(exit.code, Some(1));
        assert_mentions(&exit.stderr, &[words]);
    }
}
