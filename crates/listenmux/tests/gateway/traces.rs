//! OTLP export, and trace context on its way to the server.

use listenmux_testkit::{Reply, Server, Signal};
use serde_json::json;

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CLIENT_SPAN: &str = "b7ad6b7169203331";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn a_calls_span_lies_between_the_clients_and_the_servers() {
    let parent = format!("00-{TRACE}-{CLIENT_SPAN}-01");
    for is_in_header in [true, false] {
        let collector = Server::start();
        collector.intercept(|_| {
            Some(Reply::new(200, "").header("content-type", "application/x-protobuf"))
        });
        let top = format!(
            "traces: {{endpoint: 'http://{}/v1/traces'}}",
            collector.address()
        );
        let (server, mut gateway, client) = start("", &top).await;
        match is_in_header {
            true => {
                client
                    .with("traceparent", &parent)
                    .call_tool("search")
                    .await
            }
            false => {
                client
                    .call(
                        "tools/call",
                        json!({"name": "search", "_meta": {"traceparent": parent}}),
                    )
                    .await
            }
        };
        gateway.signal(Signal::TERM);
        assert_eq!(gateway.exit().await.code, Some(0));

        let call = server.arrival("tools/call", 1).await;
        let seen: Vec<&str> = call.header("traceparent").unwrap().split('-').collect();
        assert!(seen[1] == TRACE && seen[2] != CLIENT_SPAN, "{seen:?}");
        let export = collector
            .requests()
            .pop()
            .expect("spans are flushed on exit");
        assert_eq!(export.target, "/v1/traces");
        // The tag and length of a Span's trace_id are 0a10, of its span_id 1208, and of its parent_span_id 2208.
        let ids = format!("0a10{TRACE}1208{}2208{CLIENT_SPAN}", seen[2]);
        assert_mentions(
            &hex(&export.body),
            &[&ids, &hex(b"tools/call"), &hex(b"listenmux")],
        );
    }
}

#[tokio::test]
async fn a_dead_collector_harms_neither_calls_nor_the_exit() {
    let mut collector = Server::start();
    collector.go_down().await;
    let (_server, mut gateway, client) =
        start("", &format!("traces: {{endpoint: '{}'}}", collector.url())).await;
    client.call_tool("search").await.result();
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit().await.code, Some(0));
}
