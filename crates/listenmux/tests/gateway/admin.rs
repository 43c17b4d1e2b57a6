//! Metrics, probes and logs.

use std::collections::BTreeSet;

use listenmux_testkit::Gateway;
use serde_json::{Value, json};

use crate::support::*;

async fn series(gateway: &Gateway) -> BTreeSet<String> {
    let page = String::from_utf8(gateway.admin("/metrics").get().await.body.into()).unwrap();
    page.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0.into()).collect()
}

#[tokio::test]
async fn metrics_exist_at_zero_from_start_up() {
    let (_server, gateway, _) = start("", "").await;
    let names = "downstream_streams upstream_listens scopes union_keys scopes_in_gap gap_age_seconds gaps_total \
                 repairs_total sheds_total events_total deliveries_total calls_total";
    for name in names.split(' ') {
        assert_eq!(gateway.metric(&format!(r#"listenmux_{name}{{server="docs"}}"#)).await, 0.0, "{name}");
    }
}

#[tokio::test]
async fn metrics_count_what_happened() {
    let (server, gateway, client) = start("", "").await;
    let mut streams = open_streams(&client, 3, &[A, B]).await;
    server.emit(A);
    for stream in &mut streams {
        stream.expect(A).await;
    }
    client.call_tool("search").await.result();
    let counts = [("downstream_streams", 3), ("upstream_listens", 1), ("scopes", 1), ("union_keys", 2)];
    for (name, count) in counts.into_iter().chain([("events_total", 1), ("deliveries_total", 3)]) {
        gateway.metric_reaches(&format!("listenmux_{name}"), count).await;
    }
    gateway.metric_reaches(r#"listenmux_calls_total{method="tools/call"}"#, 1).await;
}

#[tokio::test]
async fn clients_cannot_create_series() {
    let (_server, gateway, client) = start("", "").await;
    let before = series(&gateway).await;
    client.call("invented/method", json!({})).await;
    client.at("/mcp/invented").call_tool("search").await;
    client.bearer("invented").call_tool("invented").await;
    let _stream = client.listen(&["file:///invented"]).await;
    assert_eq!(series(&gateway).await, before);
}

#[tokio::test]
async fn readiness_does_not_depend_on_upstreams() {
    let (mut server, gateway, client) = start("", "").await;
    let _stream = client.listen(&[A]).await;
    server.go_down().await;
    gateway.metric_reaches("listenmux_scopes_in_gap", 1).await;
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(gateway.admin(probe).get().await.status, 200, "{probe}");
    }
}

#[tokio::test]
async fn logs_can_be_json_and_never_show_credentials() {
    let settings = "headers: {x-api-key: hunter2}";
    let (server, gateway, client) = start(settings, "log: {format: json, access: true, level: trace}").await;
    let client = client.bearer("swordfish");
    let mut stream = client.listen(&[A]).await;
    server.crash_listens();
    stream.hear_all().await;
    client.call_tool("search").await.result();
    gateway.logged("tools/call").await;

    let log = gateway.log();
    for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        assert!(serde_json::from_str::<Value>(line).is_ok(), "{line}");
    }
    let shown = format!("{log}{}{:?}", gateway.stdout(), gateway.admin("/metrics").get().await.body);
    assert!(!shown.contains("hunter2") && !shown.contains("swordfish"));
}
