//! The strict reader of a client's stream.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use serde_json::value::RawValue;

use crate::message::{ACKNOWLEDGED, changed_key, covers};
use crate::{Answer, Response, SUBSCRIPTION_ID, in_time, keys_of};

/// An acknowledged stream. It stalls while nobody reads it, and dropping it disconnects.
///
/// Reading panics unless the ack came first and promised only what was asked, every frame has the exact text of the
/// stream's id and no SSE `id:`, every event is covered by the ack, and nothing follows the ending.
pub struct Stream {
    /// The `notifications` of the ack.
    pub ack: Value,
    /// The keys of the ack, sorted.
    pub keys: Vec<String>,
    pub response: Response,
    id: String,
}

#[derive(Debug)]
pub struct Event {
    /// The key that changed, or the method of an extension's notification.
    pub key: String,
    pub params: Value,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The closing result, of which this is the `_meta`, and then a proper end of body.
    Result(Value),
    /// A JSON-RPC error, and then a proper end of body.
    Error(Value),
    /// The body ended or broke without either.
    Abrupt,
}

impl Stream {
    pub(crate) async fn open(response: Response, id: &str, asked: &Value) -> Result<Self, Answer> {
        let content_type = response
            .headers
            .get("content-type")
            .map(|value| value.as_bytes());
        if !content_type.is_some_and(|value| value.starts_with(b"text/event-stream")) {
            let answer = response.answer().await;
            let given = text_at(&String::from_utf8_lossy(&answer.body), &["id"]);
            assert!(
                given.is_none_or(|given| given == id || given == "null"),
                "not refused as {id}: {answer:?}"
            );
            return Err(answer);
        }
        assert_eq!(response.status, 200);
        let mut stream = Self {
            ack: Value::Null,
            keys: Vec::new(),
            response,
            id: id.into(),
        };
        let mut first = in_time("the ack", stream.message())
            .await
            .ok()
            .flatten()
            .expect("an ack before the end");
        assert_eq!(
            first["method"], ACKNOWLEDGED,
            "the ack must come first: {first}"
        );
        stream.ack = first["params"]["notifications"].take();
        stream.keys = keys_of(&stream.ack);
        let asked_keys = keys_of(asked);
        let mut fields = stream.ack.as_object().expect("an ack with a filter").keys();
        let is_subset = fields.all(|field| asked.get(field).is_some())
            && stream
                .keys
                .iter()
                .all(|key| asked_keys.binary_search(key).is_ok());
        assert!(is_subset, "the ack {} exceeds {asked}", stream.ack);
        Ok(stream)
    }

    /// The next event, or how the stream ended.
    pub async fn next(&mut self) -> Result<Event, Ending> {
        let what = format!("a frame on stream {}", self.id);
        let Ok(Some(mut message)) = in_time(&what, self.message()).await else {
            return Err(Ending::Abrupt);
        };
        if let Some(method) = message["method"].as_str() {
            let key = changed_key(&message).unwrap_or(method).to_owned();
            let is_task =
                method.starts_with("notifications/tasks") && self.ack.get("taskIds").is_some();
            assert!(
                is_task || covers(&self.keys, &key),
                "stream {} did not ask for {message}",
                self.id
            );
            return Ok(Event {
                key,
                params: message["params"].take(),
            });
        }
        let after = in_time("the end of the body", self.message()).await;
        assert!(
            matches!(after, Ok(None)),
            "expected a proper end of body after {message}, not {after:?}"
        );
        if let Some(error) = message.get_mut("error") {
            return Err(Ending::Error(error.take()));
        }
        assert_eq!(message["result"]["resultType"], "complete");
        Err(Ending::Result(message["result"]["_meta"].take()))
    }

    /// The next event, which must come before any ending.
    pub async fn event(&mut self) -> Event {
        self.next()
            .await
            .unwrap_or_else(|ending| panic!("stream {} ended: {ending:?}", self.id))
    }

    /// Asserts that the very next event is about `key`, and returns its `params`.
    pub async fn expect(&mut self, key: &str) -> Value {
        let event = self.event().await;
        assert_eq!(event.key, key, "the next event on stream {}", self.id);
        event.params
    }

    /// Reads up to a sentinel, and returns the keys that came before it.
    pub async fn until(&mut self, sentinel: &str) -> Vec<String> {
        let mut before = Vec::new();
        loop {
            match self.event().await.key {
                key if key == sentinel => return before,
                key => before.push(key),
            }
        }
    }

    /// Reads until each key of the ack was notified, as after a gap.
    pub async fn hear_all(&mut self) {
        let mut missing: HashSet<String> = self.keys.iter().cloned().collect();
        while !missing.is_empty() {
            missing.remove(&self.event().await.key);
        }
    }

    /// Reads past any events to the end.
    pub async fn ending(&mut self) -> Ending {
        loop {
            if let Err(ending) = self.next().await {
                return ending;
            }
        }
    }

    /// Reads to the end, which must be the closing result, and returns its `listenmux/reason` or nothing.
    pub async fn closing_reason(&mut self) -> String {
        match self.ending().await {
            Ending::Result(meta) => meta["listenmux/reason"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            other => panic!("stream {} did not end cleanly: {other:?}", self.id),
        }
    }

    async fn message(&mut self) -> hyper::Result<Option<Value>> {
        while let Some(block) = self.response.next_block().await? {
            let mut data = String::new();
            for line in block.lines() {
                match line.split_once(':') {
                    Some(("data", text)) => data.push_str(text),
                    Some(("" | "retry", _)) => {}
                    _ => assert_eq!(
                        line, "event: message",
                        "an SSE field that a stream must not have"
                    ),
                }
            }
            if !data.is_empty() {
                return Ok(Some(self.checked(&data)));
            }
        }
        Ok(None)
    }

    fn checked(&self, data: &str) -> Value {
        let message: Value =
            serde_json::from_str(data).unwrap_or_else(|error| panic!("{error} in {data}"));
        assert_eq!(message["jsonrpc"], "2.0");
        let is_response = message.get("method").is_none();
        assert_eq!(
            text_at(data, &["id"]).as_ref(),
            is_response.then_some(&self.id),
            "the id of {data}"
        );
        if message.get("error").is_none() {
            let path = [
                if is_response { "result" } else { "params" },
                "_meta",
                SUBSCRIPTION_ID,
            ];
            assert_eq!(
                text_at(data, &path).as_ref(),
                Some(&self.id),
                "the subscription id of {data}"
            );
        }
        message
    }
}

/// The exact text of a nested member, which parsing to a value could round or unescape.
fn text_at(json: &str, path: &[&str]) -> Option<String> {
    let member = |object, name: &&str| {
        serde_json::from_str::<HashMap<String, &RawValue>>(object)
            .ok()?
            .remove(*name)
            .map(RawValue::get)
    };
    path.iter().try_fold(json, member).map(String::from)
}
