//! Events, webhooks and logins that come and go, for the soaks. Everything that each client gets is checked.

mod logins;
mod subscribers;
mod webhooks;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use self::{logins::Logins, subscribers::Subscribers, webhooks::Webhooks};
use crate::{client::Endpoint, login::Login, ticks::Tick, upstream::Upstream};

/// With `auth`, no credential reaches the server, so it takes a parameter to give a client a scope of its own.
const SCOPE_PARAMETER: &str = "tenant";
/// A polled subscription lingers for two minutes, so a new one in each step would be slow to level off.
const STEPS_PER_SCOPE: u64 = 10;

/// Adds what the churn needs to a config whose server `upstream` has ticks. Each of `users` gets an API key.
pub fn configure(mut config: Value, login: &Login, users: &[&str]) -> Value {
    let of_login = login.config(logins::TOKEN_LIFETIME);
    let keys = (users.iter()).map(|user| json!({"name": user, "key": key_of(user)}));
    config["public_url"] = of_login["public_url"].clone();
    config["auth"] = of_login["auth"].clone();
    config["auth"]["api_keys"] = keys.collect();
    config["webhooks"] = json!({"allow": "http://127.0.0.1:*/hook"});
    config["default"] = "upstream".into();
    config["servers"]["upstream"]["forward_query"] = json!([SCOPE_PARAMETER]);
    config
}

fn key_of(user: &str) -> String {
    format!("the-key-of-benchmark-user-{user}")
}

/// For one of the users that `configure` was given.
pub fn as_user(endpoint: &Endpoint, user: &str) -> Endpoint {
    Endpoint {
        bearer: Some(key_of(user)),
        ..endpoint.clone()
    }
}

pub fn in_scope(endpoint: &Endpoint, scope: &str) -> Endpoint {
    Endpoint {
        path: format!("{}?{SCOPE_PARAMETER}={scope}", endpoint.path),
        ..endpoint.clone()
    }
}

pub struct Churn<'a> {
    endpoint: Endpoint,
    last_tick: Tick,
    subscribers: Subscribers,
    webhooks: Webhooks,
    logins: Logins<'a>,
}

impl<'a> Churn<'a> {
    /// `endpoint` is the gateway's `/mcp`, with an API key.
    pub async fn start(endpoint: Endpoint, login: &'a Login) -> Result<Self> {
        Ok(Self {
            last_tick: Tick::default(),
            subscribers: Subscribers::start(&endpoint).await?,
            webhooks: Webhooks::start(&endpoint).await?,
            logins: Logins::start(&endpoint, login).await?,
            endpoint,
        })
    }

    /// Visitors come, everybody hears one tick, and the visitors go. It is meant to run once a second.
    pub async fn step(&mut self, upstream: &Upstream) -> Result<()> {
        let (before, tick) = (self.last_tick, self.last_tick.next());
        let scope = format!("events-{}", tick.number / STEPS_PER_SCOPE);
        let for_visitors = in_scope(&self.endpoint, &scope);
        self.subscribers.admit(&for_visitors, before).await?;
        self.webhooks.admit(&for_visitors, before).await?;
        upstream.tick_up_to(tick);
        self.last_tick = tick;
        (self.subscribers.hear(tick).await).context("push and poll")?;
        self.webhooks.hear(tick).await.context("webhooks")?;
        self.logins.step().await.context("logins")
    }

    /// Takes a step each second, and finishes the last one.
    pub async fn run_for(&mut self, upstream: &Upstream, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while let start = Instant::now()
            && start < end
        {
            self.step(upstream).await?;
            tokio::time::sleep_until((start + Duration::from_secs(1)).min(end).into()).await;
        }
        Ok(())
    }

    /// What the state may still hold of logins that their clients have left.
    pub fn retained_bytes(&self) -> f64 {
        self.logins.retained_bytes()
    }

    pub fn summary(&self) -> String {
        format!(
            "{} events by push, poll and webhook; {} webhook subscriptions; {}",
            self.last_tick.number,
            self.webhooks.made,
            self.logins.summary()
        )
    }
}
