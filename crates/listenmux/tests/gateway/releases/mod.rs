//! Each release has one number, and what it wrote opens in every later one.
//!
//! `tests/stored/<version>` has values as that release's own binary wrote them. Never change or regenerate them: a
//! release that adds a format adds a folder.

mod configs;
mod ids;
mod number;
mod real_world;
mod state_file;

use std::fs;
use std::path::{Path, PathBuf};

use listenmux_testkit::legacy::{LEGACY_VERSION, LegacyServer, Messages, Session};
use listenmux_testkit::{Client, Gateway, Launch, Reply, Resumable, Server};
use serde_json::{Value, json};

use crate::support::*;

fn stored(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored");
    folder.join(name)
}

fn stored_text(name: &str) -> String {
    fs::read_to_string(stored(name)).unwrap()
}

fn stored_json(name: &str) -> Value {
    serde_json::from_str(&stored_text(name)).unwrap()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A modern server that knows any task.
fn server_with_tasks() -> Server {
    let server = Server::start();
    server.intercept(|request| {
        let task = json!({"taskId": request.json["params"]["taskId"], "status": "working"});
        (request.method() == "tasks/get").then(|| Reply::result(task))
    });
    server
}

/// Asserts that the `task` and the `request_state` in `values` reach the server as it gave them out.
async fn assert_handles_open(client: &Client, server: &Server, tool: &str, values: &Value) {
    let last = |method| server.requests_for(method).pop().unwrap().json["params"].clone();
    let task = json!({"taskId": values["task"]});
    assert_eq!(
        client.call("tasks/get", task).await.result()["status"],
        "working"
    );
    assert_eq!(last("tasks/get")["taskId"], "task.7");

    let answer = json!({"name": tool, "arguments": {}, "requestState": values["request_state"]});
    client.call("tools/call", answer).await.result();
    assert_eq!(last("tools/call")["requestState"], "state.7");
}

/// The servers of the config under which 0.1.0 wrote its ids.
struct Servers {
    docs: Server,
    old: Server,
}

impl Servers {
    fn start() -> Self {
        let (docs, old) = (server_with_tasks(), Server::start());
        LegacyServer::take_over(&old);
        Self { docs, old }
    }

    fn launch(&self, settings: &str) -> Launch {
        launch()
            .config(&(stored_text("0.1.0/listenmux.yaml") + settings))
            .env("DOCS_URL", self.docs.url())
            .env("LEGACY_URL", self.old.url())
    }
}

/// A legacy client that goes on with a session, and does not initialize.
fn session_with_id(client: &Client, id: &Value) -> Session {
    let session = Session {
        id: text(id).to_owned(),
        greeting: json!({"protocolVersion": LEGACY_VERSION}),
        client: client.clone(),
    };
    session.through(client)
}

async fn resume(client: &Client, id: &Value) -> Resumable {
    Resumable(Messages::of(Resumable::get(client, text(id)).await))
}
