//! A modern client that comes back with the event id of a stream that it has lost.

use std::collections::HashSet;

use serde_json::json;

use crate::legacy::{Messages, key_in};
use crate::message::ACKNOWLEDGED;
use crate::{Client, LISTEN, Response, SUBSCRIPTION_ID, VERSION, filter, request};

/// A stream of a gateway that has `resume`. Its subscription id is 1.
pub struct Resumable(pub Messages);

impl Resumable {
    /// Opens a stream, and reads the ack.
    pub async fn listen(client: &Client, keys: &[impl AsRef<str>]) -> Self {
        let listen = request(LISTEN, json!({"notifications": filter(keys)}));
        let mut messages = Messages::answering(client, listen).await;
        assert_eq!(messages.message().await["method"], ACKNOWLEDGED);
        Self(messages)
    }

    pub fn event_id(&self) -> &str {
        self.0.last_id.as_deref().expect("an event id")
    }

    /// Sends the GET with any event id.
    pub async fn get(client: &Client, event_id: &str) -> Response {
        let client = client.with("mcp-protocol-version", VERSION);
        client.with("last-event-id", event_id).send("GET", "").await
    }

    /// Comes back, and must get an event stream.
    pub async fn resume(&self, client: &Client) -> Self {
        Self(Messages::of(Self::get(client, self.event_id()).await))
    }

    /// The key of the next notification, which must carry the stream's id.
    pub async fn key(&mut self) -> String {
        let message = self.0.message().await;
        assert_eq!(message["params"]["_meta"][SUBSCRIPTION_ID], 1, "{message}");
        key_in(&message)
    }

    /// Reads until each of these keys was notified. No other may be.
    pub async fn hear(&mut self, keys: &[impl AsRef<str>]) {
        let all: HashSet<&str> = keys.iter().map(AsRef::as_ref).collect();
        let mut missing = all.clone();
        while !missing.is_empty() {
            let key = self.key().await;
            assert!(all.contains(&*key), "{key} was not asked for");
            missing.remove(&*key);
        }
    }

    /// Reads to the end. Returns the reason in the closing result, or `None` if the client is to come back.
    pub async fn ending(&mut self) -> Option<String> {
        while let Some(message) = self.0.next().await {
            if let Some(reason) = message["result"]["_meta"]["listenmux/reason"].as_str() {
                assert_eq!(message["id"], 1);
                return Some(reason.to_owned());
            }
        }
        assert!(self.0.last_id.is_some() && self.0.retry_ms.is_some());
        None
    }
}
