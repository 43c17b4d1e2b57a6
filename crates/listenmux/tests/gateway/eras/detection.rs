//! Finding out a server's era.

use futures_util::future::join_all;
use listenmux_testkit::{Reply, Server, eventually};
use serde_json::json;

use crate::eras::peers::*;
use crate::support::*;

const PROBE: &str = "server/discover";

fn methods(server: &Server) -> Vec<String> {
    server
        .requests()
        .iter()
        .map(|request| request.method().to_owned())
        .collect()
}

#[tokio::test]
async fn a_crowd_causes_one_probe_and_it_comes_first() {
    for era in ERAS {
        let (server, _gateway, client) = start("share_session: true", "").await;
        let _legacy = (era == "legacy").then(|| LegacyServer::take_over(&server));
        for answer in join_all((0..20).map(|_| client.call_tool("search"))).await {
            answer.result();
        }
        assert_eq!(methods(&server)[0], PROBE);
        let counts =
            [PROBE, "initialize", "tools/call"].map(|method| server.requests_for(method).len());
        assert_eq!(counts, [1, usize::from(era == "legacy"), 20]);
    }
}

#[tokio::test]
async fn an_era_in_the_config_is_not_probed() {
    let (_legacy, server, _gateway, client) =
        start_legacy("share_session: true, era: legacy", "").await;
    client.call_tool("search").await.result();
    assert_eq!(
        methods(&server),
        ["initialize", "", "notifications/initialized", "tools/call"]
    );

    let (_legacy, server, _gateway, client) =
        start_legacy("share_session: true, era: modern", "").await;
    assert_eq!(client.call_tool("search").await.error(), (400, -32000));
    assert_eq!(methods(&server), ["tools/call"]);
}

#[tokio::test]
async fn a_server_that_is_busy_or_wants_a_token_is_not_taken_for_legacy() {
    let (server, _gateway, client) = start("share_session: true", "").await;
    for status in [401, 403, 429, 503] {
        server.intercept(move |_| Some(Reply::new(status, "")));
        assert_eq!(client.call_tool("search").await.status, status);
    }
    server.intercept(|_| None);
    client.call_tool("search").await.result();
    assert!(server.requests_for("initialize").is_empty());
}

#[tokio::test]
async fn a_stream_outlives_an_upgrade_and_a_rollback_of_its_server() {
    let (_legacy, mut server, _gateway, client) = start_legacy("share_session: true", "").await;
    let mut stream = client.listen(&[A]).await;

    server.go_down().await;
    server.intercept(|_| None);
    server.come_back();
    stream.hear_all().await;
    server.settled_on(&[A]).await;
    assert!(client.call_tool("search").await.result()["session"].is_null());

    server.go_down().await;
    let legacy = LegacyServer::take_over(&server);
    server.come_back();
    stream.hear_all().await;
    legacy.settled_on(&[A]).await;
    assert!(client.call_tool("search").await.result()["session"].is_string());
}

#[tokio::test]
async fn without_a_stream_calls_recover_after_the_era_changes() {
    let (server, _gateway, client) = start("share_session: true", "").await;
    client.call_tool("search").await.result();
    let _legacy = LegacyServer::take_over(&server);
    eventually("a call to work", async || {
        client.call_tool("search").await.status == 200
    })
    .await;
    server.intercept(|_| None);
    eventually("a modern answer", async || {
        let answer = client.call_tool("search").await;
        answer.status == 200 && answer.result()["session"].is_null()
    })
    .await;
}

#[tokio::test]
async fn without_share_session_the_refusal_is_relayed_and_the_log_names_the_setting_once() {
    let (legacy, _server, gateway, client) = start_legacy("", "").await;
    for _ in 0..3 {
        assert_eq!(client.call_tool("search").await.error(), (400, -32000));
    }
    assert!(client.try_listen(&["tools"]).await.is_err());
    gateway.logged("share_session").await;
    let log = gateway.log();
    let [hint] = log
        .lines()
        .filter(|line| line.contains("share_session"))
        .collect::<Vec<_>>()[..]
    else {
        panic!("expected one hint in {log}")
    };
    assert_mentions(hint, &["docs"]);
    assert_eq!(legacy.opened(), 0);
}

#[tokio::test]
async fn a_legacy_child_that_ignores_the_probe_or_dies_of_it_is_served_and_not_probed_again() {
    for quirk in ["dies-of-probe", "ignores-probe"] {
        let (gateway, client) = start_child(&["legacy", quirk]).await;
        let process = child_process(&client).await;
        assert_eq!(
            client.call("invented/method", json!({})).await.error(),
            (404, -32601)
        );
        assert_eq!(child_process(&client).await, process, "{quirk}");
        assert_eq!(journal_of(&gateway, PROBE).len(), 1, "{quirk}");
    }
}

#[tokio::test]
async fn a_modern_child_that_starts_slower_than_the_probe_is_served() {
    let script = r#"sleep 6; exec "$0" modern"#;
    let (_gateway, client) =
        start_entry(json!({"command": ["sh", "-c", script, child_program()]})).await;
    assert!(child_process(&client).await.is_alive());
}
