//! The extension's errors.

use serde_json::{Value, json};

use super::Mode;
use crate::{RpcError, code};

fn with_data(code: i64, message: &str, data: &Value) -> RpcError {
    RpcError {
        data: serde_json::value::to_raw_value(data).ok(),
        ..RpcError::new(code, message)
    }
}

pub fn unknown_event() -> RpcError {
    with_data(code::NOT_FOUND, "unknown event", &json!({"kind": "event"}))
}

pub fn unknown_subscription() -> RpcError {
    let data = json!({"kind": "subscription"});
    with_data(code::NOT_FOUND, "unknown subscription", &data)
}

fn forbidden(reason: &str) -> RpcError {
    with_data(code::FORBIDDEN, reason, &json!({"reason": reason}))
}

pub fn revoked() -> RpcError {
    forbidden("the caller has no access to this event")
}

pub fn ended_by_operator() -> RpcError {
    forbidden("an operator ended this subscription")
}

pub fn outdated_request() -> RpcError {
    forbidden("the server now gets other parts of a request: subscribe again")
}

pub fn exhausted(limit: &str, max: Option<usize>, message: &str) -> RpcError {
    let mut data = json!({"limit": limit});
    if let Some((members, max)) = data.as_object_mut().zip(max) {
        members.insert("max".to_owned(), max.into());
    }
    with_data(code::RESOURCE_EXHAUSTED, message, &data)
}

pub fn too_many_subscriptions(max: usize) -> RpcError {
    let message = "too many subscriptions: over limits.max_subscriptions_per_identity";
    exhausted("subscriptions", Some(max), message)
}

pub fn unsupported(mode: Mode, message: &str) -> RpcError {
    let data = json!({"feature": "deliveryMode", "value": mode.name()});
    with_data(code::UNSUPPORTED, message, &data)
}

/// `reason` is one of the extension's categories, so that nothing of the receiver's answer is told.
pub fn of_callback(reason: &str) -> RpcError {
    let message = "the callback URL could not be verified";
    with_data(code::CALLBACK_ENDPOINT, message, &json!({"reason": reason}))
}
