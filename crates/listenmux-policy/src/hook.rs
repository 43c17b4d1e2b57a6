//! Asking a policy engine, by the AuthZEN evaluation API and its binding for MCP.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::StatusCode;
use listenmux_auth::Denial;
use listenmux_config::{Http2Setting, PolicyHook};
use listenmux_http::body;
use listenmux_http::client::{BadOrigin, Client, Connector};
use listenmux_runtime::{start_of, timeout};
use listenmux_wire::json::{self, Object};
use listenmux_wire::{List, Request};
use serde_json::json;

use crate::objection::Objection;
use crate::who::Who;

const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_REASON_BYTES: usize = 1 << 10;

pub struct Hook {
    config: PolicyHook,
    client: Client,
    /// Keeps an outage to one line of the log.
    is_failing: AtomicBool,
}

/// One tool call, prompt or read.
pub struct Question<'a> {
    pub who: &'a Who,
    pub route: &'a str,
    pub server: &'a str,
    pub list: List,
    /// As its server names it.
    pub name: &'a str,
    pub request: &'a Request,
}

impl Question<'_> {
    /// The arguments go as the server will get them, byte for byte.
    fn body(&self) -> String {
        let claims = self.who.claims().json();
        let kind = match self.list {
            List::Tools => "tool",
            List::Prompts => "prompt",
            _ => "resource",
        };
        let mut action =
            Object::default().with("name", self.request.method().map(|method| method.name()));
        action.edit("properties", |properties| match self.request.arguments() {
            Some(arguments) => properties.set("arguments", arguments),
            None => properties.set("arguments", Object::default()),
        });
        let mut context = Object::default().with("route", self.route);
        if let Some(agent) = self
            .who
            .0
            .as_ref()
            .and_then(|principal| principal.client_id())
        {
            context.set("agent", agent);
        }
        Object::default()
            .with("subject", json!({"type": "identity", "id": self.who.subject().unwrap_or("anonymous"), "properties": claims}))
            .with("action", action)
            .with("resource", json!({"type": kind, "id": self.name, "properties": {"server": self.server}}))
            .with("context", context)
            .to_line()
    }
}

impl Hook {
    pub fn new(config: &PolicyHook, threads: usize) -> Result<Self, BadOrigin> {
        let connector = Connector::new(
            &config.url,
            &config.tls,
            config.proxy.as_ref(),
            Http2Setting::Auto,
        )?;
        Ok(Self {
            config: config.clone(),
            client: Client::with(connector, threads),
            is_failing: false.into(),
        })
    }

    pub async fn ask(&self, question: &Question<'_>) -> Result<(), Objection> {
        let refusal =
            |reason: Option<&str>| Objection::new(Denial::Hook, Some("policy_hook".into()), reason);
        let answered = timeout(
            self.config.patience(),
            Box::pin(self.exchange(question.body())),
        )
        .await;
        let (is_allowed, context) = answered
            .unwrap_or_else(|_| Err("it did not answer in time".to_owned()))
            .map_err(|cause| {
                if !self.is_failing.swap(true, Relaxed) {
                    tracing::warn!(
                        cause,
                        "the policy hook gives no decision, so calls are denied"
                    );
                }
                refusal(Some("the policy engine gave no decision."))
            })?;
        if self.is_failing.swap(false, Relaxed) {
            tracing::info!("the policy hook decides again");
        }
        let reason: Option<String> = context
            .get("reason")
            .or_else(|| context.object("reason_user").get("en"));
        match is_allowed {
            true => Ok(()),
            false => Err(refusal(
                reason
                    .as_deref()
                    .map(|reason| start_of(reason, MAX_REASON_BYTES)),
            )),
        }
    }

    /// The decision and its context, or why there is none.
    async fn exchange(&self, body: String) -> Result<(bool, Object), String> {
        let Self { client, config, .. } = self;
        let headers =
            (config.headers.iter()).map(|(name, value)| (name.0.clone(), value.0.clone()));
        let headers = Vec::from_iter(headers);
        let sent = client.ask_in_json(&config.url.0, headers, body).await;
        let response = sent.map_err(|error| format!("it is unreachable: {error}"))?;
        if response.status() != StatusCode::OK {
            return Err(format!("it answered {}", response.status()));
        }
        let text = body::collect(response.into_body(), MAX_ANSWER_BYTES).await;
        let answer = text
            .ok()
            .and_then(|text| Object::parse(json::without_byte_order_mark(&text)))
            .unwrap_or_default();
        let decision = answer
            .get("decision")
            .ok_or("its answer is too large, or has no `decision`")?;
        Ok((decision, answer.object("context")))
    }
}
