//! Asking for ticks by webhook.

use std::time::Duration;

use anyhow::{Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use rustls::crypto::aws_lc_rs;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Endpoint, calls::result_of};
use crate::ticks;

/// Makes a subscription to the ticks from now on, or refreshes one. Without a `lifetime`, it gets the gateway's default.
pub async fn subscribe(gateway: &Endpoint, url: &str, lifetime: Option<Duration>) -> Result<()> {
    let mut secret = [0; 32];
    let random = aws_lc_rs::default_provider().secure_random;
    (random.fill(&mut secret)).map_err(|_| anyhow!("no random bytes for a secret"))?;
    let secret = format!("whsec_{}", BASE64.encode(secret));
    let delivery = json!({"mode": "webhook", "url": url, "secret": secret});
    let mut params = json!({"delivery": delivery, "cursor": null});
    if let Some(lifetime) = lifetime {
        params["ttlMs"] = json!(lifetime.as_millis());
    }
    send(gateway, "events/subscribe", params).await
}

pub async fn unsubscribe(gateway: &Endpoint, url: &str) -> Result<()> {
    let params = json!({"delivery": {"url": url}});
    send(gateway, "events/unsubscribe", params).await
}

async fn send(gateway: &Endpoint, method: &str, params: Value) -> Result<()> {
    let request = ticks::request(1, method, params);
    let mut connection = gateway.connect().await?;
    (result_of::<IgnoredAny>(&mut connection, gateway, &request).await).map(drop)
}
