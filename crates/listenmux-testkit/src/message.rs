//! MCP messages as JSON values.

use serde_json::{Value, json};

pub const VERSION: &str = "2026-07-28";
pub const LISTEN: &str = "subscriptions/listen";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
pub(crate) const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const UPDATED: &str = "notifications/resources/updated";
const LISTS: [&str; 3] = ["tools", "prompts", "resources"];

/// A modern request with the id 1. Whatever `params._meta` already has is kept.
pub fn request(method: &str, mut params: Value) -> Value {
    for (key, value) in [
        (PROTOCOL_VERSION, json!(VERSION)),
        ("io.modelcontextprotocol/clientCapabilities", json!({})),
    ] {
        if params["_meta"][key].is_null() {
            params["_meta"][key] = value;
        }
    }
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

/// The `notifications` object that asks for some keys.
pub fn filter(keys: &[impl AsRef<str>]) -> Value {
    let (lists, uris): (Vec<&str>, Vec<&str>) = keys
        .iter()
        .map(AsRef::as_ref)
        .partition(|key| LISTS.contains(key));
    let mut filter = json!({});
    for list in lists {
        filter[format!("{list}ListChanged")] = json!(true);
    }
    if !uris.is_empty() {
        filter["resourceSubscriptions"] = json!(uris);
    }
    filter
}

/// The keys of a `notifications` object, sorted.
pub fn keys_of(filter: &Value) -> Vec<String> {
    let lists = LISTS
        .into_iter()
        .filter(|list| filter[format!("{list}ListChanged")] == true);
    let uris = filter["resourceSubscriptions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let mut keys: Vec<String> = lists.chain(uris).map(String::from).collect();
    keys.sort();
    keys
}

/// Whether sorted keys name `key`, or an ancestor of it at a `/`.
pub(crate) fn covers(keys: &[String], key: &str) -> bool {
    let ancestors = key
        .match_indices('/')
        .flat_map(|(slash, _)| [&key[..slash], &key[..=slash]]);
    ancestors.chain([key]).any(|wanted| {
        keys.binary_search_by(|named| named.as_str().cmp(wanted))
            .is_ok()
    })
}

/// The notification that announces a change of `key`, with no subscription id yet.
pub(crate) fn notification(key: &str, mut params: Value) -> Value {
    let method = if LISTS.contains(&key) {
        format!("notifications/{key}/list_changed")
    } else {
        params["uri"] = json!(key);
        UPDATED.to_owned()
    };
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

/// The key whose change a notification announces.
pub(crate) fn changed_key(message: &Value) -> Option<&str> {
    match message["method"].as_str()? {
        UPDATED => message["params"]["uri"].as_str(),
        method => LISTS
            .into_iter()
            .find(|list| method == format!("notifications/{list}/list_changed")),
    }
}
