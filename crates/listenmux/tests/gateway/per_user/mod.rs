//! What is one user's stays theirs, and stays where it is.

mod children;
mod eras;
mod events;
mod handles;
mod property;
mod reloads;
mod replicas;
mod sessions;
mod strain;

use listenmux_testkit::{Client, Gateway, Reply, Server, eventually};
use serde_json::{Value, json};

use crate::eras::peers::*;
use crate::support::*;

/// Each route to the server `local`, with the prefixes of its names and of its URIs there.
const ROUTES: [(&str, &str, &str); 2] =
    [("/mcp/local", "", ""), ("/mcp/team", "local__", "local+")];

/// API keys for `alice`, `bob`, and the users `user0` and so on. Each key is the name and `-key`.
fn users(count: usize) -> String {
    let numbered = (0..count).map(|number| format!("user{number}"));
    let names = ["alice", "bob"]
        .map(String::from)
        .into_iter()
        .chain(numbered);
    let keys = names.map(|name| json!({"key": format!("{name}-key"), "name": name}));
    format!("auth: {}", json!({"api_keys": Vec::from_iter(keys)}))
}

fn as_user(gateway: &Gateway, name: &str) -> Client {
    gateway.client().bearer(&format!("{name}-key"))
}

fn with_keys(mut entry: Value, more: Value) -> Value {
    let keys = entry.as_object_mut().unwrap();
    keys.extend(more.as_object().unwrap().clone());
    entry
}

fn legacy_child(settings: Value) -> Value {
    with_keys(child_entry(&["legacy"]), settings)
}

/// A file with the default server `local`, which is also in the group `team`.
fn file(entry: &Value, top: &str) -> String {
    format!(
        "servers: {{local: {entry}}}\ngroups: {{team: {{servers: [local]}}}}\ndefault: local\n{top}"
    )
}

async fn serve(entry: &Value, top: &str) -> (Gateway, [Client; 2]) {
    let text = file(entry, &format!("{}\n{top}", users(50)));
    let gateway = launch().config(&text).start().await;
    let clients = ["alice", "bob"].map(|name| as_user(&gateway, name));
    (gateway, clients)
}

async fn tools_of(client: &Client) -> Vec<String> {
    let answer = client.call("tools/list", json!({})).await;
    let tools = answer.result()["tools"].as_array().unwrap().iter();
    Vec::from_iter(tools.map(|tool| tool["name"].as_str().unwrap().to_owned()))
}

fn children_started(gateway: &Gateway) -> usize {
    gateway.log().matches("started a child").count()
}

/// Waits until a reload is in force.
async fn reload(gateway: &Gateway, text: &str) {
    let count = || gateway.log().matches("configuration reloaded").count();
    let before = count();
    gateway.reload(text);
    eventually("the reload", async || count() > before).await;
}

/// A modern server whose tasks and `requestState` exist only in itself. All such servers use the same ids.
fn keeping_state(name: &'static str) -> Server {
    let (server, mut tasks) = (Server::start(), Vec::new());
    server.intercept(move |request| {
        let params = &request.json["params"];
        let result = match (request.method(), params["name"].as_str()) {
            ("tools/call", Some("begin")) => {
                tasks.push(params["arguments"]["label"].clone());
                json!({"resultType": "task", "taskId": (tasks.len() - 1).to_string()})
            }
            ("tasks/get" | "tasks/cancel", _) => {
                let number: Option<usize> = params["taskId"].as_str()?.parse().ok();
                let label = number.and_then(|number| tasks.get(number));
                json!({"taskId": params["taskId"], "label": label, "replica": name})
            }
            ("tools/call", Some("ask")) if params["requestState"].is_null() => {
                json!({"resultType": "input_required", "requestState": name})
            }
            ("tools/call", Some("ask")) => {
                json!({"content": [], "isError": params["requestState"] != name})
            }
            _ => return None,
        };
        Some(Reply::result(result))
    });
    server
}

/// Starts a task on a server that is [`keeping_state`], and returns its id.
async fn begin(client: &Client, prefix: &str, label: &str) -> Value {
    steer(client, &format!("{prefix}begin"), json!({"label": label})).await["taskId"].clone()
}

async fn get_task(client: &Client, task: &Value) -> listenmux_testkit::Answer {
    client.call("tasks/get", json!({"taskId": task})).await
}

async fn described(client: &Client, prefix: &str) -> Value {
    steer(client, &format!("{prefix}describe"), json!({})).await
}
