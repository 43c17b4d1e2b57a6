//! Which of a server's series a scrape has, and when.

use std::collections::BTreeMap;

use listenmux_testkit::{Gateway, Server, eventually};
use serde_json::json;

use crate::support::*;

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/alerts.yaml");

async fn page(gateway: &Gateway, path: &str) -> String {
    String::from_utf8(gateway.admin(path).get().await.body.into()).unwrap()
}

/// The values of the series that begin so, by the rest of their names.
async fn scraped(gateway: &Gateway, start: &str) -> BTreeMap<String, f64> {
    let (page, start) = (
        page(gateway, "/metrics").await,
        format!("listenmux_{start}"),
    );
    let series = page.lines().filter_map(|line| line.strip_prefix(&start));
    series
        .map(|series| series.rsplit_once(' ').unwrap())
        .map(|(labels, value)| (labels.to_owned(), value.parse().unwrap()))
        .collect()
}

async fn bytes_about(gateway: &Gateway, server: &str) -> usize {
    let page = page(gateway, "/metrics").await;
    let lines = page.split_inclusive('\n');
    lines
        .filter(|line| line.contains(server))
        .map(str::len)
        .sum()
}

#[tokio::test]
async fn an_idle_server_takes_under_two_kilobytes_of_a_scrape() {
    let (_server, gateway, client) = start("", "").await;
    let without_stream = bytes_about(&gateway, "docs").await;
    assert!((1_000..1_500).contains(&without_stream), "{without_stream}");
    let _stream = client.listen(&[A]).await;
    gateway.metric_reaches(STREAMS, 1).await;
    let with_stream = bytes_about(&gateway, "docs").await;
    assert!(
        (without_stream..2_000).contains(&with_stream),
        "{with_stream}"
    );
}

#[tokio::test]
async fn what_an_alert_counts_is_at_zero_before_it_happens() {
    let (_server, gateway, client) = start("", "").await;
    let alerts = std::fs::read_to_string(ALERTS).unwrap();
    for (metric, label) in [("sheds_total", "reason"), ("resumes_total", "outcome")] {
        let selector = format!(r#"listenmux_{metric}{{{label}=~""#);
        let (_, rest) = alerts.split_once(&selector).unwrap();
        let (values, _) = rest.split_once('"').unwrap();
        let expected = values
            .split('|')
            .map(|value| (format!(r#"{{{label}="{value}",server="docs"}}"#), 0.0));
        assert_eq!(scraped(&gateway, metric).await, expected.collect());
    }
    assert_eq!(scraped(&gateway, "gaps_total").await.len(), 7);

    let _stream = client.listen(&[A]).await;
    gateway.metric_reaches(STREAMS, 1).await;
    let sheds = scraped(&gateway, "sheds_total").await;
    assert_eq!(Vec::from_iter(sheds.into_values()), [0.0; 13]);
}

#[tokio::test]
async fn a_first_call_brings_its_series_with_its_count() {
    let (_server, gateway, client) = start("", "").await;
    let of_calls = [
        "calls_total",
        "call_duration",
        "tool_call",
        "cache_requests",
    ];
    for metric in of_calls {
        assert_eq!(scraped(&gateway, metric).await, BTreeMap::new());
    }

    client.call("prompts/list", json!({})).await.result();
    eventually("the call to be counted", async || {
        !scraped(&gateway, "call_duration").await.is_empty()
    })
    .await;
    let outcomes = ["ok", "client_error", "limited", "server_error", "cancelled"];
    let expected = outcomes.map(|outcome| {
        let labels = format!(r#"{{method="prompts/list",outcome="{outcome}",server="docs"}}"#);
        (labels, f64::from(outcome == "ok"))
    });
    assert_eq!(scraped(&gateway, "calls_total").await, expected.into());
    let duration = scraped(&gateway, "call_duration_seconds").await;
    assert_eq!(duration[r#"_count{server="docs"}"#], 1.0);
    assert_eq!(duration[r#"_bucket{server="docs",le="300"}"#], 1.0);
    let cache = scraped(&gateway, "cache_requests").await;
    assert_eq!((cache.len(), cache.values().sum()), (4, 1.0));
    assert_eq!(scraped(&gateway, "tool_call").await, BTreeMap::new());
}

#[tokio::test]
async fn a_denial_brings_its_series_and_a_removed_server_takes_it_along() {
    let (server, gateway, client) = start("", USERS).await;
    let denied = r#"denials_total{reason="no_credential",server="docs"}"#;
    assert_eq!(scraped(&gateway, denied).await, BTreeMap::new());
    let answer = client.at("/mcp/docs").call_tool("search").await;
    assert_eq!(answer.status, 401);
    assert_eq!(scraped(&gateway, denied).await[""], 1.0);

    gateway.reload(&config(&server, "", USERS).replace("docs:", "wiki:"));
    gateway.logged("configuration reloaded").await;
    assert!(!page(&gateway, "/metrics?series=all").await.contains("docs"));
}

#[tokio::test]
async fn a_reload_keeps_a_changed_servers_counts() {
    let (server, gateway, client) = start("", "").await;
    client.call_tool("search").await.result();
    gateway.metric_reaches("listenmux_calls_total", 1).await;
    let of_limit = r#"limit{limit="streams/docs"}"#;
    assert_eq!(scraped(&gateway, of_limit).await, BTreeMap::new());

    gateway.reload(&config(&server, "max_streams: 7", ""));
    gateway.logged("configuration reloaded").await;
    assert_eq!(scraped(&gateway, of_limit).await[""], 7.0);
    for metric in ["calls_total", "tool_calls_total"] {
        let counted: f64 = scraped(&gateway, metric).await.values().sum();
        assert_eq!(counted, 1.0, "{metric}");
    }
}

#[tokio::test]
async fn a_scrape_can_ask_for_the_unused_series_too() {
    let server = Server::start();
    let file = config(&server, "", "groups: {team: {servers: [docs]}}");
    let gateway = launch().config(&file).start().await;
    let all = page(&gateway, "/metrics?series=all").await;
    for name in ["docs", "team"] {
        let label = format!(r#"server="{name}""#);
        let of_calls = |line: &&str| line.starts_with("listenmux_calls_total");
        let calls = all.lines().filter(of_calls);
        assert_eq!(calls.filter(|line| line.contains(&label)).count(), 60);
    }
}
