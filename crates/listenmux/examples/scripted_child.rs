//! Usage: `scripted_child modern|legacy [QUIRK...]`
//!
//! A stdio server for the tests, which steer it through its tools. It appends every message that it reads to the file
//! `journal` in its directory. As a legacy server it refuses a second `initialize`.
//!
//! The quirks are `noisy`, `modest` (it declares no `listChanged`), `ignores-probe`, `ignores-ping`, `dies-of-probe`,
//! `polled` (it has the event `rare`, to be polled each hour), and `gated`, which answers nothing after the probe until
//! the file `gate` exists. If the file `fatal` names a method, the next such request removes it and ends the process.
//! If the file `other-era` exists at its start, it is of the other era.

#![allow(
    clippy::disallowed_methods,
    clippy::restriction,
    clippy::too_many_lines,
    reason = "it serves nobody"
)]

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;
use std::{env, process, thread};

use listenmux_testkit::{LISTEN, SUBSCRIPTION_ID, VERSION, keys_of};
use serde_json::{Value, json};

#[derive(Default)]
struct Child {
    is_modern: bool,
    is_initialized: bool,
    subscriptions: HashSet<String>,
    listens: Vec<Value>,
    /// Calls of `hold` that wait for `release`.
    held: Vec<Value>,
    /// The call of `ask` that waits for its answer.
    asking: Option<Value>,
    /// What the client declared in `initialize`.
    capabilities: Value,
    tools: Vec<Value>,
}

fn main() -> io::Result<()> {
    let mut journal = File::options().create(true).append(true).open("journal")?;
    let mut child = Child {
        is_modern: has("modern") != Path::new("other-era").exists(),
        ..Child::default()
    };
    for line in io::stdin().lines() {
        let line = line? + "\n";
        journal.write_all(line.as_bytes())?;
        let message: Value = serde_json::from_str(&line)?;
        let is_probe = message["method"] == "server/discover";
        while has("gated")
            && !is_probe
            && !Path::new("gate").exists()
            && Path::new("journal").exists()
        {
            thread::sleep(Duration::from_millis(10));
        }
        if has("noisy") {
            println!("Server is listening!");
        }
        let is_fatal = fs::read_to_string("fatal").is_ok_and(|method| message["method"] == method);
        if (is_fatal && fs::remove_file("fatal").is_ok()) || (is_probe && has("dies-of-probe")) {
            process::exit(1);
        }
        if !(is_probe && has("ignores-probe")) {
            child.take(message);
        }
    }
    Ok(())
}

fn has(word: &str) -> bool {
    env::args().any(|argument| argument == word)
}

fn say(mut message: Value) {
    message["jsonrpc"] = json!("2.0");
    println!("{message}");
}

fn notify(method: &str, params: Value) {
    say(json!({"method": format!("notifications/{method}"), "params": params}));
}

fn progress(call: &Value) {
    let params = &call["params"];
    let (token, label) = (
        &params["_meta"]["progressToken"],
        &params["arguments"]["label"],
    );
    notify(
        "progress",
        json!({"progressToken": token, "progress": 1, "message": label}),
    );
}

impl Child {
    fn take(&mut self, message: Value) {
        let params = &message["params"];
        let uri = params["uri"].as_str().unwrap_or_default();
        let mut capabilities =
            json!({"tools": {"listChanged": !has("modest")}, "resources": {"subscribe": true}});
        if has("polled") {
            capabilities["extensions"] = json!({"io.modelcontextprotocol/events": {}});
        }
        let result = match (
            message["method"].as_str().unwrap_or_default(),
            self.is_modern,
        ) {
            ("notifications/cancelled", _) => {
                self.held.retain(|call| call["id"] != params["requestId"]);
                return self
                    .listens
                    .retain(|listen| listen["id"] != params["requestId"]);
            }
            ("", _) => {
                if let Some(call) = self.asking.take_if(|_| message["id"] == "question") {
                    self.reply(&call, json!({"content": [], "answer": message}));
                }
                return;
            }
            ("notifications/initialized", _) => return,
            ("tools/call", _) if params["name"] == "ask" => {
                notify("message", json!({"level": "info", "data": "asking"}));
                say(
                    json!({"id": "question", "method": params["arguments"]["method"], "params": {"message": "Who?"}}),
                );
                return self.asking = Some(message);
            }
            ("tools/call", _) if params["name"] == "garble" => {
                // Each character stands for its byte in Latin-1, and ID for the request's id.
                let line = params["arguments"]["line"]
                    .as_str()
                    .unwrap_or_default()
                    .replace("ID", &message["id"].to_string());
                let bytes: Vec<u8> = line.chars().chain(['\n']).map(|c| c as u8).collect();
                return drop(io::stdout().write_all(&bytes));
            }
            ("server/discover", true) => {
                json!({"supportedVersions": [VERSION], "capabilities": capabilities})
            }
            (LISTEN, true) => {
                let ack = json!({"_meta": {SUBSCRIPTION_ID: message["id"]}, "notifications": params["notifications"]});
                notify("subscriptions/acknowledged", ack);
                return self.listens.push(message);
            }
            ("initialize", false) if !self.is_initialized => {
                self.is_initialized = true;
                self.capabilities = params["capabilities"].clone();
                let info = json!({"name": "scripted", "version": "1"});
                json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info})
            }
            ("ping", false) if has("ignores-ping") => return,
            ("ping", false) => json!({}),
            ("resources/subscribe", false) => {
                self.subscriptions.insert(uri.to_owned());
                json!({})
            }
            ("resources/unsubscribe", false) => {
                self.subscriptions.remove(uri);
                json!({})
            }
            ("events/list", true) => {
                json!({"events": [{"name": "rare", "delivery": ["poll"], "inputSchema": {"type": "object"}}]})
            }
            ("events/poll", true) => json!({"events": [], "cursor": "0", "nextPollMs": 3_600_000}),
            ("tools/list", _) => json!({"tools": self.tools}),
            ("tools/call", _) if params["name"] == "hold" => {
                progress(&message);
                return self.held.push(message);
            }
            ("tools/call", _) => {
                let name = params["name"].as_str().unwrap_or_default();
                let mut result = self.run_tool(name, &params["arguments"]);
                result["meta"] = params["_meta"].clone();
                result
            }
            _ => {
                return say(
                    json!({"id": message["id"], "error": {"code": -32601, "message": "method not found"}}),
                );
            }
        };
        self.reply(&message, result);
    }

    fn reply(&self, request: &Value, mut result: Value) {
        if self.is_modern {
            result["resultType"] = json!("complete");
        }
        say(json!({"id": request["id"], "result": result}));
    }

    /// Every tool's result describes the process.
    fn run_tool(&mut self, name: &str, arguments: &Value) -> Value {
        match name {
            "release" => {
                for call in std::mem::take(&mut self.held) {
                    progress(&call);
                    self.reply(
                        &call,
                        json!({"content": [], "label": call["params"]["arguments"]["label"]}),
                    );
                }
            }
            "emit" => self.emit(arguments["key"].as_str().unwrap_or_default()),
            "learn" => {
                self.tools
                    .push(json!({"name": arguments["name"], "inputSchema": {"type": "object"}}));
                self.emit("tools");
            }
            "wait" => {
                let file = Path::new(arguments["file"].as_str().unwrap_or_default());
                while !file.exists() && Path::new("journal").exists() {
                    thread::sleep(Duration::from_millis(10));
                }
            }
            "say" => say(arguments.clone()),
            "complain" => eprintln!("{}", arguments["text"].as_str().unwrap_or_default()),
            "flood" => println!("{}", "x".repeat(33 << 20)),
            _ => {}
        }
        json!({
            "content": [],
            "pid": process::id(),
            "arguments": env::args().skip(1).collect::<Vec<_>>(),
            "environment": env::vars().collect::<BTreeMap<_, _>>(),
            "directory": env::current_dir().ok(),
            "listens": self.listens.len(),
            "capabilities": self.capabilities,
        })
    }

    fn emit(&self, key: &str) {
        let (method, params) = match key {
            "tools" => ("tools/list_changed", json!({})),
            uri => ("resources/updated", json!({"uri": uri})),
        };
        if !self.is_modern && (key == "tools" || self.subscriptions.contains(key)) {
            notify(method, params.clone());
        }
        for listen in &self.listens {
            if keys_of(&listen["params"]["notifications"])
                .iter()
                .any(|wanted| wanted == key)
            {
                let mut params = params.clone();
                params["_meta"][SUBSCRIPTION_ID] = listen["id"].clone();
                notify(method, params);
            }
        }
    }
}
