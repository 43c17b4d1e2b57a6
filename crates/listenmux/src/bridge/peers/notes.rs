//! What one replica tells the others about a session. This is a stored format, described in `docs/reference/formats.md`.

use std::sync::Arc;

use listenmux_wire::json::Object;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    /// A replica also gets its own notes.
    pub(super) from: String,
    pub(super) session: String,
    pub(super) note: Note,
}

/// A kind that a later release adds cannot be read, and is passed over.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Note {
    Subscribed(Vec<Arc<str>>),
    Unsubscribed(Vec<Arc<str>>),
    /// The id of a call.
    Cancelled(Box<RawValue>),
    /// The client's whole response to a request for input.
    Answered(Object),
    LogLevel(String),
    /// The sender has the session's stream now.
    Attached,
    Deleted,
}
