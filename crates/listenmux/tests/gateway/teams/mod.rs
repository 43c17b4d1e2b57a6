//! Teams add their own servers. Discovery is tested against an API server, in `deploy/tests`.

mod check;
mod defaults;
mod files;
mod globs;

use std::fs;

use listenmux_testkit::{Gateway, Server, eventually};
use serde_json::Value;

const INCLUDE: &str = "include: [servers.d/*.yaml]\n";

/// A group's clients hear only of a member that adds something.
fn server_with_a_tool() -> Server {
    let server = Server::start();
    server.script(|script| script.tools = vec!["search".to_owned()]);
    server
}

fn file_with(name: &str, server: &Server) -> String {
    format!("servers:\n  {name}: {{url: {}}}\n", server.url())
}

/// Puts a file into `servers.d` in one step.
fn save(gateway: &Gateway, name: &str, text: impl AsRef<[u8]>) {
    fs::create_dir_all(gateway.path("servers.d")).unwrap();
    fs::write(gateway.path("next"), text).unwrap();
    fs::rename(
        gateway.path("next"),
        gateway.path(format!("servers.d/{name}")),
    )
    .unwrap();
}

async fn status(gateway: &Gateway) -> Value {
    gateway.admin("/status.json").get().await.json
}

async fn answers(gateway: &Gateway, route: &str, status: u16) {
    let client = gateway.client().at(&format!("/mcp/{route}"));
    eventually(&format!("{route} to answer {status}"), async || {
        client.call_tool("search").await.status == status
    })
    .await;
}

/// Waits until something is refused with all of these words.
async fn refuses(gateway: &Gateway, words: &[&str]) {
    eventually(&format!("a refusal with {words:?}"), async || {
        let has_words = |refused: &Value| {
            words
                .iter()
                .all(|word| refused["error"].as_str().unwrap().contains(word))
        };
        status(gateway).await["refused"]
            .as_array()
            .unwrap()
            .iter()
            .any(has_words)
    })
    .await;
}
