//! The official Rust SDK as the client of `listenmux --demo`.

use listenmux_testkit::{Gateway, Signal, in_time};
use rmcp::model::{
    CallToolRequestParams, ProgressNotificationParam, ProtocolVersion, ServerNotification,
    SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RunningService, SubscriptionEnd};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::{ClientHandler, ClientLifecycleMode, ClientServiceExt, RoleClient};
use tokio::sync::watch;

use crate::support::*;

const CONFIG_URI: &str = "file:///project/config.json";

/// Counts progress notifications.
#[derive(Clone, Default)]
struct Progress(watch::Sender<usize>);

impl ClientHandler for Progress {
    async fn on_progress(&self, _: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        self.0.send_modify(|count| *count += 1);
    }
}

type Sdk = RunningService<RoleClient, Progress>;

async fn connect() -> (Gateway, Sdk) {
    let gateway = launch().args(["--demo"]).start().await;
    let transport =
        StreamableHttpClientTransport::from_uri(format!("http://{}/mcp", gateway.address()));
    let modern = ClientLifecycleMode::Discover {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
    };
    (
        gateway,
        in_time(
            "discovery",
            Progress::default().serve_with_lifecycle(transport, modern),
        )
        .await
        .unwrap(),
    )
}

async fn call(sdk: &Sdk, tool: &'static str) {
    let result = in_time(tool, sdk.call_tool(CallToolRequestParams::new(tool)))
        .await
        .unwrap();
    assert_ne!(result.is_error, Some(true), "{result:?}");
}

#[tokio::test]
async fn the_sdk_lists_calls_listens_and_sees_a_clean_end() {
    let (mut gateway, sdk) = connect().await;
    let tools_before = sdk.list_all_tools().await.unwrap().len();
    assert!(!sdk.list_all_prompts().await.unwrap().is_empty());
    assert!(
        sdk.list_all_resources()
            .await
            .unwrap()
            .iter()
            .any(|resource| resource.uri == CONFIG_URI)
    );

    // The SDK ends a subscription that gets an event outside its ack, so each one also checks the filter.
    let mut config = sdk
        .listen(
            SubscriptionFilter::builder()
                .resource_subscription(CONFIG_URI)
                .build(),
        )
        .await
        .unwrap();
    let mut tools = sdk
        .listen(SubscriptionFilter::builder().tools_list_changed().build())
        .await
        .unwrap();
    call(&sdk, "touch_config").await;
    call(&sdk, "toggle_beta_tool").await;
    let event = in_time("a resource update", config.next()).await.unwrap();
    assert!(
        matches!(event, Some(ServerNotification::ResourceUpdatedNotification(update)) if update.params.uri == CONFIG_URI)
    );
    let event = in_time("a tool change", tools.next()).await.unwrap();
    assert!(matches!(
        event,
        Some(ServerNotification::ToolListChangedNotification(_))
    ));
    assert_eq!(sdk.list_all_tools().await.unwrap().len(), tools_before + 1);

    gateway.signal(Signal::TERM);
    for subscription in [&mut config, &mut tools] {
        while in_time("the end", subscription.next())
            .await
            .unwrap()
            .is_some()
        {}
        assert!(
            matches!(subscription.end(), Some(SubscriptionEnd::Graceful(_))),
            "{:?}",
            subscription.end()
        );
    }
    assert_eq!(gateway.exit().await.code, Some(0));
}

#[tokio::test]
async fn the_sdk_gets_progress_from_the_slow_tool() {
    let (_gateway, sdk) = connect().await;
    call(&sdk, "slow_count").await;
    in_time(
        "progress",
        sdk.service().0.subscribe().wait_for(|count| *count >= 2),
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn the_demo_prints_a_command_that_opens_a_stream() {
    let gateway = launch().args(["--demo"]).start().await;
    listenmux_testkit::eventually("a command", async || {
        gateway.stdout().contains("toolsListChanged")
    })
    .await;
    assert_mentions(
        &gateway.stdout(),
        &[
            &format!("curl -N http://{}/mcp", gateway.address()),
            "subscriptions/listen",
        ],
    );
}

#[tokio::test]
async fn the_demo_prints_three_events_that_came_through_the_gateway_and_goes_on_serving() {
    let gateway = launch().args(["--demo"]).start().await;
    listenmux_testkit::eventually("the end of the events", async || {
        gateway.stdout().contains("That client has left")
    })
    .await;
    let stdout = gateway.stdout();
    let events = stdout.lines().filter_map(|line| {
        let (_time, data) = line.split_once(" clock.tick: ")?;
        serde_json::from_str::<serde_json::Value>(data).unwrap()["count"].as_u64()
    });
    let counts = Vec::from_iter(events);
    assert_eq!(counts, [counts[0], counts[0] + 1, counts[0] + 2]);
    gateway.metric_reaches(STREAMS, 0).await;
    let pushed = r#"listenmux_events_delivered_total{mode="push"}"#;
    assert!(gateway.metric(pushed).await >= 3.0);
    gateway.client().call_tool("touch_config").await.result();
    assert!(!gateway.path("state").exists(), "it has nothing to keep");
}
