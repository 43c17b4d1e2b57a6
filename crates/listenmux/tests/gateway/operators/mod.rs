//! What an operator is shown: which server is down and why, which tool fails, and who is connected.

mod actions;
mod causes;
mod clients;
mod health;
mod series;
mod tools;

use listenmux_testkit::{Gateway, eventually};
use serde_json::Value;

const TEAM: &str = "default: docs\ngroups: {team: {servers: [docs]}}";

/// A server's entry in `status.json`.
async fn status_of(gateway: &Gateway, name: &str) -> Value {
    let status = gateway.admin("/status.json").get().await.json;
    let mut servers = status["servers"].as_array().unwrap().iter();
    servers
        .find(|server| server["name"] == name)
        .unwrap()
        .clone()
}

/// Waits for a server to be `up` or `down`, and returns its `health`.
async fn becomes(gateway: &Gateway, name: &str, state: &str) -> Value {
    let mut health = Value::Null;
    eventually(&format!("{name} to be {state}"), async || {
        health = status_of(gateway, name).await["health"].take();
        health["state"] == state
    })
    .await;
    health
}
