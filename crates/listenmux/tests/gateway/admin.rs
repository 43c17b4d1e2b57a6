//! Metrics, probes and logs.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use listenmux_testkit::Gateway;
use serde_json::{Value, json};

use crate::support::*;

async fn series(gateway: &Gateway) -> BTreeSet<String> {
    let page = gateway.admin("/metrics?series=all").get().await.body;
    let page = String::from_utf8_lossy(&page);
    page.lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap().0.into())
        .collect()
}

#[tokio::test]
async fn metrics_exist_at_zero_from_start_up() {
    let (_server, gateway, _) = start("", "").await;
    let names = "downstream_streams upstream_listens scopes union_keys scopes_in_gap gap_age_seconds gaps_total \
                 repairs_total sheds_total events_total deliveries_total calls_total";
    for name in names.split(' ') {
        assert_eq!(
            gateway
                .metric(&format!(r#"listenmux_{name}{{server="docs"}}"#))
                .await,
            0.0,
            "{name}"
        );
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
    let counts = [
        ("downstream_streams", 3),
        ("upstream_listens", 1),
        ("scopes", 1),
        ("union_keys", 2),
    ];
    for (name, count) in counts
        .into_iter()
        .chain([("events_total", 1), ("deliveries_total", 3)])
    {
        gateway
            .metric_reaches(&format!("listenmux_{name}"), count)
            .await;
    }
    gateway
        .metric_reaches(r#"listenmux_calls_total{method="tools/call"}"#, 1)
        .await;
}

async fn assert_no_series_from(count: usize) {
    let (_server, gateway, client) = start("", "limits: {ack_timeout: 1m}").await;
    let (before, client) = (series(&gateway).await, client.http2());
    let invent = async |number: usize| {
        client.call(&format!("invented/{number}"), json!({})).await;
        client.call_tool(&format!("tool-{number}")).await;
    };
    stream::iter(0..count).for_each_concurrent(32, invent).await;
    client.at("/mcp/invented").call_tool("search").await;
    let _stream = client.bearer("invented").listen(&uris(count)).await;
    assert_eq!(series(&gateway).await, before);
    let unlisted = r#"listenmux_tool_calls_total{tool="other"}"#;
    gateway.metric_reaches(unlisted, count).await;
    assert_eq!(gateway.metric("listenmux_union_keys").await, count as f64);
    assert!(gateway.admin("/status.json").get().await.body.len() < 20_000);
}

#[tokio::test]
async fn methods_names_and_uris_add_no_series_and_do_not_swell_the_status() {
    assert_no_series_from(1_000).await;
}

#[tokio::test]
#[ignore = "takes minutes in a debug build"]
async fn a_hundred_thousand_methods_names_and_uris_add_no_series() {
    assert_no_series_from(100_000).await;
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
    let (server, gateway, client) =
        start(settings, "log: {format: json, access: true, level: trace}").await;
    let client = client.bearer("swordfish");
    let mut stream = client.listen(&[A]).await;
    server.crash_listens();
    stream.hear_all().await;
    client.call_tool("search").await.result();
    gateway.logged("tools/call").await;

    let log = gateway.log();
    for line in log
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
    {
        assert!(serde_json::from_str::<Value>(line).is_ok(), "{line}");
    }
    let shown = format!(
        "{log}{}{:?}",
        gateway.stdout(),
        gateway.admin("/metrics").get().await.body
    );
    assert!(!shown.contains("hunter2") && !shown.contains("swordfish"));
}

#[tokio::test]
async fn the_status_follows_a_server_through_streams_sheds_and_a_gap() {
    let (mut server, gateway, client) = start("", "limits: {max_streams: 2}").await;
    let status = async || gateway.admin("/status.json").get().await.json["servers"][0].take();
    assert_eq!(status().await["state"], "idle");
    let _streams = open_streams(&client, 2, &[A]).await;
    assert_turned_away(&client, "overloaded").await;
    let busy = status().await;
    assert_eq!([&busy["name"], &busy["state"]], ["docs", "listening"]);
    assert_eq!(
        [
            &busy["streams"],
            &busy["listens"],
            &busy["sheds_total"]["overloaded"]
        ],
        [2, 1, 1]
    );
    assert_eq!(busy["unions"][0]["keys"], json!([{"uri": A, "streams": 2}]));

    server.go_down().await;
    gateway.metric_reaches("listenmux_scopes_in_gap", 1).await;
    let broken = status().await;
    assert_eq!(broken["state"], "gap");
    assert_mentions(&broken["incidents"].to_string(), &["gap", "overloaded"]);
}

#[tokio::test]
async fn the_admin_listener_refuses_a_foreign_host() {
    let (_server, gateway, _) = start("", "").await;
    for page in ["/", "/status.json", "/metrics"] {
        assert_eq!(gateway.admin(page).get().await.status, 200, "{page}");
        assert_eq!(
            gateway
                .admin(page)
                .with("host", "other.example")
                .get()
                .await
                .status,
            403,
            "{page}"
        );
    }
}

#[tokio::test]
async fn the_access_log_is_optional_and_has_one_line_for_each_request() {
    for (top, count) in [
        ("", 0),
        ("log: {access: true}", 1),
        ("log: {access: true, format: json}", 1),
    ] {
        let (_server, mut gateway, client) = start("", &format!("{top}\n{USERS}")).await;
        client
            .bearer("alice-key")
            .with("mcp-name", "=?base64?dHdvCmxpbmVz?=")
            .call_tool("two\nlines")
            .await
            .result();
        gateway.signal(listenmux_testkit::Signal::TERM);
        let log = gateway.exit().await.stderr;
        let lines: Vec<&str> = log
            .lines()
            .filter(|line| line.contains("tools/call"))
            .collect();
        assert_eq!(lines.len(), count, "{log}");
        lines.iter().for_each(|line| {
            assert_mentions(line, &["alice", "docs", "/mcp", r"two\nlines", "200"])
        });
    }
}
