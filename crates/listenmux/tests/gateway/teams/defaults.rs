//! Keys that every server takes unless it has its own.

use listenmux_testkit::Server;
use serde_json::json;

use super::{INCLUDE, answers, file_with, refuses, save};
use crate::support::launch;

#[tokio::test]
async fn a_servers_own_key_wins_even_if_it_is_null_or_the_usual_value() {
    let server = Server::start();
    let config = json!({
        "defaults": {"expose": false, "access": [], "headers": {"x-team": "a"}, "env": {"A": "b"}},
        "servers": {
            "plain": {"url": server.url()},
            "closed": {"url": server.url(), "expose": true},
            "open": {"url": server.url(), "expose": true, "access": null},
            "child": {"command": ["cat"]},
        },
    });
    let gateway = launch().config(&config.to_string()).start().await;
    for (route, status) in [("plain", 404), ("closed", 403), ("open", 200)] {
        answers(&gateway, route, status).await;
    }
    assert_eq!(
        server.requests_for("tools/call")[0].header("x-team"),
        Some("a")
    );
}

#[tokio::test]
async fn the_last_good_content_follows_new_defaults() {
    let docs = Server::start();
    let gateway = launch()
        .file("servers.d/docs.yaml", file_with("docs", &docs))
        .config(INCLUDE)
        .start()
        .await;
    save(&gateway, "docs.yaml", "servers: [");
    refuses(&gateway, &["docs.yaml"]).await;
    gateway.reload(&format!("{INCLUDE}defaults: {{access: []}}"));
    answers(&gateway, "docs", 403).await;
}
