//! A client and a server of the revisions that have `initialize` and sessions.

mod client;
mod server;

pub use client::{LEGACY_VERSION, LISTS, Messages, Session, hello, lists_and};
use serde_json::{Value, json};
pub use server::{LegacyServer, UNKNOWN};

/// A request with any id, and nothing of the modern envelope.
pub fn legacy_request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn cancellation(id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id.into()}})
}

pub fn tool(name: &str, arguments: Value) -> Value {
    json!({"name": name, "arguments": arguments})
}

/// The key that a change notification is about.
#[track_caller]
pub fn key_in(message: &Value) -> String {
    let list = message["method"]
        .as_str()
        .and_then(|method| method.strip_suffix("/list_changed")?.split('/').nth(1));
    list.or(message["params"]["uri"].as_str())
        .unwrap_or_else(|| panic!("not a change: {message}"))
        .to_owned()
}
