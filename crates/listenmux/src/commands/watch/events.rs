//! `listenmux watch --event`: holds an `events/stream`, and takes it up again from its cursor.

use std::time::Duration;

use anyhow::{Context, bail};
use http::HeaderMap;
use listenmux_call::messages::{MAX_ANSWER_BYTES, Reader};
use listenmux_call::{Calls, Credential, Fault, Refusal, rpc};
use listenmux_catalog::ServerCatalog;
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Method, RpcError, events, header, param_headers};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::end::{End, may_pass};
use super::options::{Options, printable};

const HEARTBEAT_MS: u64 = 15_000;
const MISSED_HEARTBEATS: u32 = 3;

pub(super) struct EventWatcher {
    name: String,
    arguments: Box<RawValue>,
    cursor: Option<String>,
    /// How many more events to print, if not all.
    remaining: Option<usize>,
}

impl EventWatcher {
    /// `None` without `--event`.
    pub(super) fn of(options: &Options) -> anyhow::Result<Option<Self>> {
        let arguments = options.arguments.as_deref().unwrap_or("{}");
        let arguments =
            Object::parse(arguments.as_bytes()).context("--arguments must be a JSON object")?;
        let arguments = RawValue::from_string(arguments.to_line())?;
        Ok(options.event.clone().map(|name| Self {
            name,
            arguments,
            cursor: None,
            remaining: None,
        }))
    }

    /// One that leaves its stream after `count` events, which counts as a clean end.
    pub(super) fn of_first(name: &str, count: usize) -> anyhow::Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            arguments: RawValue::from_string("{}".to_owned())?,
            cursor: None,
            remaining: Some(count),
        })
    }

    /// Follows a new stream to its end. Fails if another could not help.
    pub(super) async fn follow(
        &mut self,
        server: &dyn Calls,
        options: &Options,
    ) -> anyhow::Result<End> {
        let mut reader = match self.open(server).await {
            Ok(reader) => reader,
            Err(fault) if may_pass(&fault) => return Ok(End::of_fault(&fault)),
            Err(fault) => bail!(
                "the server refused the subscription: {}",
                printable(&fault.to_string())
            ),
        };
        let mut heartbeat_ms = HEARTBEAT_MS;
        loop {
            let silence =
                Duration::from_millis(heartbeat_ms.clamp(1_000, 3_600_000)) * MISSED_HEARTBEATS;
            let message = match timeout(silence, reader.next_message()).await {
                Ok(Ok(Some(message))) => message,
                Ok(Ok(None)) => return Ok(End::broken("closed without a result")),
                Ok(Err(error)) => return Ok(End::broken(format!("broken: {error}"))),
                Err(_) => return Ok(End::broken("the heartbeats have stopped")),
            };
            let (params, error) = (message.object("params"), message.get::<RpcError>("error"));
            let Some(method) = message.string("method") else {
                return Ok(error.map_or_else(
                    || End::closed(&message.object("result").object("_meta")),
                    |error| End::broken(error.message),
                ));
            };
            heartbeat_ms = params.get("heartbeatMs").unwrap_or(heartbeat_ms);
            self.print(&method, &params, options)?;
            self.cursor = params.get("cursor").or(self.cursor.take());
            if method == events::EVENT {
                self.remaining = self.remaining.map(|count| count.saturating_sub(1));
            }
            if self.remaining == Some(0) {
                return Ok(End::closed(&Object::default()));
            }
        }
    }

    async fn open(&self, server: &dyn Calls) -> Result<Reader, Fault> {
        let (catalog, nobody) = (ServerCatalog::default(), Credential::default());
        let listing = catalog.fetch(server, &nobody, Catalog::Events).await?;
        let event_type = listing
            .objects()
            .find(|item| item.string("name").as_deref() == Some(&self.name));
        let headers: HeaderMap = param_headers::of(
            &event_type.unwrap_or_default().object("inputSchema"),
            &self.arguments,
        )?;
        let params = Object::default()
            .with("name", &self.name)
            .with("arguments", &self.arguments);
        let params = params
            .with("cursor", &self.cursor)
            .with("heartbeatMs", HEARTBEAT_MS);
        let answer = server
            .call(rpc::modern(
                headers,
                rpc::next_id(),
                &Method::StreamEvents,
                params,
            ))
            .await?;
        if !answer.status().is_success() || !header::is_event_stream(answer.headers()) {
            let refusal: Refusal = rpc::refusal_of(answer).await;
            return Err(refusal.into());
        }
        Ok(Reader::new(answer, MAX_ANSWER_BYTES))
    }

    fn print(&self, method: &str, params: &Object, options: &Options) -> anyhow::Result<()> {
        let fields = json!({"method": method, "params": serde_json::to_value(params).unwrap_or(Value::Null)});
        let cause = || {
            params
                .get::<RpcError>("error")
                .map(|error| error.message)
                .unwrap_or_default()
        };
        let (kind, line) = match method {
            events::EVENT => (
                "event",
                format!("{}: {}", self.name, params.object("data").to_line()),
            ),
            events::ACTIVE if params.get("truncated") == Some(true) => {
                ("gap", "events may have been missed".to_owned())
            }
            events::ACTIVE => ("acknowledged", format!("subscribed to: {}", self.name)),
            events::ERROR => ("error", format!("error: {}", cause())),
            events::TERMINATED => {
                bail!("the server ended the subscription: {}", printable(&cause()))
            }
            _ => return Ok(()),
        };
        Ok(options.print(kind, &line, fields)?)
    }
}
