//! The example server's event. It can only be polled, so any other mode is the gateway's doing.

use std::time::{Duration, UNIX_EPOCH};

use listenmux_runtime::clock;
use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use serde_json::{Value, json};

pub const NAME: &str = "clock.tick";
/// How far back it replays.
const KEPT_SECONDS: u64 = 600;

pub(super) fn list() -> Value {
    json!({"resultType": "complete", "events": [{
        "name": NAME,
        "description": "Fires each second",
        "delivery": ["poll"],
        "inputSchema": {"type": "object", "properties": {}, "additionalProperties": false},
        "payloadSchema": {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]},
    }]})
}

/// A cursor is a second since 1970, and so is a tick's count.
pub(super) fn poll(params: &Value) -> Result<Value, ErrorData> {
    if params["name"] != NAME {
        return Err(ErrorData::new(
            ErrorCode(listenmux_wire::code::NOT_FOUND as i32),
            "unknown event",
            None,
        ));
    }
    let now = clock::unix_seconds() as u64;
    let asked = params["cursor"].as_str().map_or(Ok(now), str::parse);
    let asked = asked.map_err(|_| ErrorData::invalid_params("unknown cursor", None))?;
    let from = asked.clamp(now.saturating_sub(KEPT_SECONDS), now);
    let tick = |second: u64| {
        let timestamp =
            humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(second)).to_string();
        json!({"eventId": format!("tick-{second}"), "name": NAME, "timestamp": timestamp, "data": {"count": second}})
    };
    Ok(json!({
        "resultType": "complete",
        "events": Vec::from_iter((from + 1..=now).map(tick)),
        "cursor": now.to_string(),
        "truncated": asked < from,
        "hasMore": false,
        "nextPollMs": 1_000,
    }))
}
