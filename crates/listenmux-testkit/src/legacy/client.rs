//! A client of the revisions that have `initialize` and sessions.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{key_in, legacy_request, tool};
use crate::{Answer, Client, Response, in_time};

pub const LEGACY_VERSION: &str = "2025-11-25";

pub fn hello(version: &str) -> Value {
    let (capabilities, info) = (
        json!({"elicitation": {"form": {}}}),
        json!({"name": "old-client", "version": "1.2"}),
    );
    legacy_request(
        0,
        "initialize",
        json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": info}),
    )
}

#[derive(Clone)]
pub struct Session {
    pub id: String,
    /// The result of `initialize`.
    pub greeting: Value,
    /// Sends the session's headers.
    pub client: Client,
}

impl Session {
    pub async fn open(client: &Client) -> Self {
        Self::open_as(client, LEGACY_VERSION).await
    }

    pub async fn open_as(client: &Client, version: &str) -> Self {
        let answer = client.post(hello(version).to_string()).await;
        let (greeting, id) = (
            answer.result().clone(),
            answer
                .header("mcp-session-id")
                .expect("a session id")
                .to_owned(),
        );
        let session = Self {
            id,
            greeting,
            client: client.clone(),
        }
        .through(client);
        let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        assert_eq!(session.post(initialized).await.status, 202);
        session
    }

    /// The same session, from another client or through another gateway.
    pub fn through(&self, client: &Client) -> Self {
        let version = self.greeting["protocolVersion"]
            .as_str()
            .expect("a revision");
        Self {
            client: client
                .with("mcp-session-id", &self.id)
                .with("mcp-protocol-version", version),
            ..self.clone()
        }
    }

    pub async fn post(&self, message: Value) -> Answer {
        self.client.post(message.to_string()).await
    }

    pub async fn call(&self, method: &str, params: Value) -> Answer {
        let answer = self.post(legacy_request("call", method, params)).await;
        assert!(
            answer.status != 200 || answer.json["id"] == "call",
            "a reply under another id: {answer:?}"
        );
        answer
    }

    pub async fn call_tool(&self, name: &str) -> Answer {
        self.call("tools/call", tool(name, json!({}))).await
    }

    pub async fn ping(&self) -> u16 {
        self.call("ping", json!({})).await.status
    }

    pub async fn subscribe(&self, uri: &str) {
        assert_eq!(
            self.call("resources/subscribe", json!({"uri": uri}))
                .await
                .result(),
            &json!({})
        );
    }

    pub async fn unsubscribe(&self, uri: &str) {
        assert_eq!(
            self.call("resources/unsubscribe", json!({"uri": uri}))
                .await
                .result(),
            &json!({})
        );
    }

    pub async fn delete(&self) -> u16 {
        self.client.send("DELETE", "").await.status
    }

    /// Opens the GET stream.
    pub async fn attach(&self) -> Messages {
        Messages::of(self.client.send("GET", "").await)
    }

    /// Sends the GET of a client that has lost a stream.
    pub async fn come_back(&self, lost: &Messages) -> Response {
        self.client
            .with("last-event-id", lost.last_id.as_ref().expect("an event id"))
            .send("GET", "")
            .await
    }
}

/// An event stream, read as a legacy client reads it.
pub struct Messages {
    response: Response,
    pub last_id: Option<String>,
    pub retry_ms: Option<u64>,
}

impl Messages {
    #[track_caller]
    pub fn of(response: Response) -> Self {
        assert_eq!(response.status, 200);
        assert_eq!(response.headers["content-type"], "text/event-stream");
        Self {
            response,
            last_id: None,
            retry_ms: None,
        }
    }

    /// Posts a request that is answered with a stream.
    pub async fn answering(client: &Client, request: Value) -> Self {
        Self::of(client.send("POST", request.to_string()).await)
    }

    /// `None` at a proper end of the body.
    pub async fn next(&mut self) -> Option<Value> {
        in_time("a message", async {
            loop {
                let block = self.response.next_block().await.expect("a proper end")?;
                let field = |name| {
                    block
                        .lines()
                        .find_map(|line| line.strip_prefix(name))
                        .map(str::trim)
                };
                self.last_id = field("id:").map(String::from).or(self.last_id.take());
                self.retry_ms = field("retry:")
                    .map(|delay| delay.parse().expect("milliseconds"))
                    .or(self.retry_ms);
                if let Some(data) = field("data:").filter(|data| !data.is_empty()) {
                    return Some(serde_json::from_str(data).expect("JSON"));
                }
            }
        })
        .await
    }

    pub async fn message(&mut self) -> Value {
        self.next().await.expect("a message before the end")
    }

    pub async fn key(&mut self) -> String {
        let message = self.message().await;
        assert!(
            !message.to_string().contains("subscriptionId"),
            "a legacy client has no listen: {message}"
        );
        key_in(&message)
    }

    /// Reads up to a sentinel, and returns the keys that came before it.
    pub async fn until(&mut self, sentinel: &str) -> Vec<String> {
        let mut keys = vec![self.key().await];
        while keys.pop_if(|key| key == sentinel).is_none() {
            keys.push(self.key().await);
        }
        keys
    }

    /// Reads until the three lists and these URIs were notified.
    pub async fn hear_repair(&mut self, uris: &[&str]) {
        let mut missing: HashSet<&str> = LISTS.iter().chain(uris).copied().collect();
        while !missing.is_empty() {
            missing.remove(self.key().await.as_str());
        }
    }

    /// Reads to an end that asks the client to come back.
    pub async fn is_shed(&mut self) {
        while self.next().await.is_some() {}
        assert!(self.retry_ms.is_some(), "the stream ended without `retry:`");
    }
}

pub const LISTS: [&str; 3] = ["tools", "prompts", "resources"];

/// What a bridged stream with these subscriptions adds to a union.
pub fn lists_and<'a>(uris: &[&'a str]) -> Vec<&'a str> {
    [&LISTS[..], uris].concat()
}
