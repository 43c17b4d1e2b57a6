//! The example `scripted_child` behind a gateway.

use std::fs;
use std::path::Path;

use listenmux_testkit::{Client, Gateway, eventually};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};

use super::tool;
use crate::support::{BINARY, launch};

pub const ERAS: [&str; 2] = ["modern", "legacy"];

pub fn child_program() -> String {
    let path = Path::new(BINARY)
        .with_file_name("examples")
        .join("scripted_child");
    assert!(
        path.exists(),
        "`cargo test` builds the examples, but not with `--test`: run `cargo build --examples`"
    );
    path.to_str().unwrap().to_owned()
}

/// The entry of a server that runs the scripted child with these arguments.
pub fn child_entry(arguments: &[&str]) -> Value {
    json!({"command": ([&[child_program().as_str()], arguments].concat())})
}

/// A file whose default server is `local`.
pub fn config_of(servers: Value) -> String {
    json!({"workers": 2, "default": "local", "servers": servers, "drain": {"window": "100ms"}})
        .to_string()
}

pub async fn start_entry(entry: Value) -> (Gateway, Client) {
    let gateway = launch()
        .config(&config_of(json!({"local": entry})))
        .start()
        .await;
    let client = gateway.client();
    (gateway, client)
}

pub async fn start_child(arguments: &[&str]) -> (Gateway, Client) {
    start_entry(child_entry(arguments)).await
}

/// Calls one of the child's tools, and returns the child's description of itself.
pub async fn steer(client: &Client, name: &str, arguments: Value) -> Value {
    client
        .call("tools/call", tool(name, arguments))
        .await
        .result()
        .clone()
}

pub async fn child_emits(client: &Client, key: &str) {
    steer(client, "emit", json!({"key": key})).await;
}

pub async fn child_process(client: &Client) -> Process {
    Process::of(
        steer(client, "describe", json!({})).await["pid"]
            .as_i64()
            .unwrap(),
    )
}

/// Every message that the gateway's children have read.
pub fn journal(gateway: &Gateway) -> Vec<Value> {
    let text = fs::read_to_string(gateway.path("journal")).unwrap_or_default();
    text.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

pub fn journal_of(gateway: &Gateway, method: &str) -> Vec<Value> {
    journal(gateway)
        .into_iter()
        .filter(|message| message["method"] == method)
        .collect()
}

pub async fn child_reads(gateway: &Gateway, method: &str) -> Value {
    eventually(&format!("the child to read {method}"), async || {
        !journal_of(gateway, method).is_empty()
    })
    .await;
    journal_of(gateway, method).swap_remove(0)
}

/// A descendant of a gateway that the test started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Process(Pid);

impl Process {
    pub fn of(pid: i64) -> Self {
        Self(Pid::from_raw(pid.try_into().unwrap()).unwrap())
    }

    /// Waits until a shell has written a process id to a file in the gateway's directory.
    pub async fn named_in(gateway: &Gateway, file: &str) -> Self {
        let read = || {
            fs::read_to_string(gateway.path(file))
                .ok()?
                .strip_suffix('\n')?
                .parse()
                .ok()
        };
        eventually(&format!("a process id in {file}"), async || {
            read().is_some()
        })
        .await;
        Self::of(read().unwrap())
    }

    pub fn kill(self) {
        kill_process(self.0, Signal::KILL).unwrap();
    }

    /// In a container, nobody may reap an orphan.
    pub fn is_alive(self) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.as_raw_nonzero()));
        test_kill_process(self.0).is_ok() && !stat.is_ok_and(|stat| stat.contains(") Z "))
    }

    pub async fn ends(self) {
        eventually(&format!("{self:?} to end"), async || !self.is_alive()).await;
    }
}
