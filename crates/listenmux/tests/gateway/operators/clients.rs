//! Looking up who is connected, and who may.

use listenmux_testkit::{Gateway, Server, eventually};
use serde_json::{Value, json};

use super::TEAM;
use crate::eras::peers::Session;
use crate::support::{A, B, USERS, both_protocols, config, launch, open_streams, start};

async fn find(gateway: &Gateway, query: &str) -> Value {
    let answer = gateway.admin(&format!("/clients.json?{query}")).get().await;
    assert_eq!(answer.status, 200, "{}", answer.json);
    answer.json
}

#[tokio::test]
async fn streams_are_found_by_subject_client_address_uri_and_server() {
    let (_server, gateway, client) = start("", &format!("{USERS}\n{TEAM}")).await;
    let alice = client.bearer("alice-key").with("user-agent", "Editor/1.0");
    let bob = client
        .bearer("bob-key")
        .with("user-agent", "agent/2")
        .http2();
    let _streams = [
        alice.listen(&[A]).await,
        bob.listen(&[A, B]).await,
        bob.at("/mcp/team").listen(&["tools"]).await,
    ];
    for (query, expected) in [
        ("", &["alice", "bob", "bob"][..]),
        ("subject=ALI", &["alice"]),
        ("client=editor", &["alice"]),
        ("address=127.0.", &["alice", "bob", "bob"]),
        ("address=10.", &[]),
        ("uri=file%3A%2F%2F%2Fb", &["bob"]),
        ("uri=file%3A%2F%2F%2Fa&subject=bob", &["bob"]),
        ("server=team", &["bob"]),
    ] {
        let found = find(&gateway, query).await;
        let streams = found["streams"].as_array().unwrap().iter();
        let mut subjects =
            Vec::from_iter(streams.map(|stream| stream["subject"].as_str().unwrap()));
        subjects.sort_unstable();
        assert_eq!(subjects, expected, "{query}");
        assert!(!found.to_string().contains("-key"));
    }
}

#[tokio::test]
async fn a_stream_shows_what_it_gets_and_how_it_ended() {
    for protocol in 0..2 {
        let (server, gateway, client) = start("", "").await;
        server.script(|script| script.unhonoured = vec!["prompts".into()]);
        let mut stream = both_protocols(&client)[protocol]
            .listen(&[A, "prompts"])
            .await;
        let shown = find(&gateway, "").await["streams"][0].take();
        assert_eq!(shown["honoured"], json!({"count": 1, "sample": [A]}));
        assert_eq!(
            shown["not_honoured"],
            json!({"count": 1, "sample": ["prompts"]})
        );
        assert_eq!(shown["delivered_at"], Value::Null);

        server.emit(A);
        stream.expect(A).await;
        let shown = find(&gateway, "").await["streams"][0].take();
        assert!(shown["delivered_at"].as_f64() >= shown["opened_at"].as_f64());
        assert_eq!(shown["pending"], 0);

        drop(stream);
        eventually("the ending", async || {
            let found = find(&gateway, "uri=file").await;
            found["stream_count"] == 0 && found["ended"][0]["ending"] == "closed"
        })
        .await;
    }
}

#[tokio::test]
async fn a_stream_that_was_shed_shows_the_reason() {
    let (server, gateway, client) = start("", "").await;
    let mut stream = client.listen(&[A]).await;
    gateway.reload(&config(&server, "", "").replace("docs:", "wiki:"));
    let reason = stream.closing_reason().await;
    eventually("the ending", async || {
        find(&gateway, "server=docs").await["ended"][0]["ending"] == *reason
    })
    .await;
}

#[tokio::test]
async fn a_legacy_session_is_found_with_and_without_its_stream() {
    let (_server, gateway, client) = start("", USERS).await;
    let session = Session::open(&client.bearer("alice-key")).await;
    session.subscribe(A).await;
    let shown = find(&gateway, "subject=alice&uri=file").await["sessions"][0].take();
    assert_eq!(shown["subscriptions"]["sample"], json!([A]));
    assert_eq!(shown["has_stream"], false);
    assert_eq!(find(&gateway, "subject=bob").await["session_count"], 0);

    let _messages = session.attach().await;
    eventually("its stream", async || {
        let found = find(&gateway, "subject=alice").await;
        found["sessions"][0]["has_stream"] == true && found["streams"][0]["kind"] == "legacy"
    })
    .await;
    session.delete().await;
    eventually("the ending", async || {
        let found = find(&gateway, "subject=alice").await;
        found["session_count"] == 0 && found["ended"][0]["ending"] == "session"
    })
    .await;
}

#[tokio::test]
async fn a_crowd_is_counted_whole_and_shown_in_part() {
    let (_server, gateway, client) = start("", "").await;
    let _streams = open_streams(&client, 250, &[A]).await;
    let found = find(&gateway, "").await;
    assert_eq!(found["stream_count"], 250);
    assert_eq!(found["streams"].as_array().unwrap().len(), 100);
}

#[tokio::test]
async fn the_admin_token_guards_all_but_the_probes_and_the_metrics() {
    let (server, gateway, _) = start("", "admin_token: open-sesame").await;
    for path in ["/", "/status.json", "/clients.json"] {
        let admin = gateway.admin(path);
        let refused = admin.get().await;
        assert_eq!(refused.status, 401, "{path}");
        assert!(
            refused
                .header("www-authenticate")
                .unwrap()
                .starts_with("Basic")
        );
        assert_eq!(admin.bearer("open-sesam").get().await.status, 401);
        assert_eq!(admin.bearer("open-sesame").get().await.status, 200);
        // "me:open-sesame"
        let browser = admin.with("authorization", "Basic bWU6b3Blbi1zZXNhbWU=");
        assert_eq!(browser.get().await.status, 200);
    }
    for path in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!(gateway.admin(path).get().await.status, 200, "{path}");
    }

    gateway.reload(&config(&server, "", "admin_token: another-one"));
    let old = gateway.admin("/status.json").bearer("open-sesame");
    eventually("the old token to fail", async || {
        old.get().await.status == 401
    })
    .await;
    assert!(!gateway.log().contains("open-sesame"));
}

#[tokio::test]
async fn off_loopback_clients_are_shown_only_with_a_token() {
    let server = Server::start();
    for (top, expected) in [("", 403), ("admin_token: open-sesame", 200)] {
        let launch = launch().config(&config(&server, "", top));
        let gateway = launch.args(["--admin-bind", "0.0.0.0:0"]).start().await;
        let get = async |path| gateway.admin(path).bearer("open-sesame").get().await;
        assert_eq!(get("/clients.json").await.status, expected);
        assert_eq!(get("/status.json").await.status, 200);
    }
}

#[tokio::test]
async fn a_call_that_a_quota_refuses_is_listed_as_turned_away() {
    let (_server, gateway, client) = start("quotas: [{calls: 1, every: 8760h}]", USERS).await;
    for _ in 0..3 {
        client.bearer("alice-key").call_tool("search").await;
    }
    let quota = "servers.docs.quotas[0]";
    let entry = find(&gateway, "subject=alice").await["turned_away"][0].take();
    let found = json!([
        entry["kind"],
        entry["reason"],
        entry["limit"],
        entry["count"]
    ]);
    assert_eq!(found, json!(["call", "quota", quota, 2]));
    let status = gateway.admin("/status.json").get().await.json;
    let met = &status["servers"][0]["limits_met"][0];
    let found = json!([met["limit"], met["count"], met["clients"]]);
    assert_eq!(found, json!([quota, 2, ["alice"]]));
}
