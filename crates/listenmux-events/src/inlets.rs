//! The URLs at which the gateway itself receives webhooks, from servers that have no other mode.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use listenmux_call::Refusal;
use listenmux_core::Time;
use listenmux_runtime::{clock, random, timeout};
use listenmux_wire::json::Object;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::event::Report;
use crate::secret::Secret;

/// Servers commonly wait five seconds for an answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// A body that is too large to read has no signature that can be checked, so whoever knows the URL can cause its gap.
const BETWEEN_UNSIGNED_GAPS: Duration = Duration::from_secs(5);

/// Lets other replicas know which URLs this one has, since a server's webhook may reach any.
pub trait Relay: Sync {
    /// It is repeated every few seconds for as long as the URL is in use.
    fn announce<'a>(&'a self, token: &'a str) -> BoxFuture<'a, ()>;
}

/// What waits for its subscription to take it.
pub(crate) enum Queued {
    /// As the server has signed it. It is empty if it could not be read.
    Webhook(Object),
    /// What a refresh has found.
    Report(Report),
}

struct Destination {
    secret: Secret,
    queue: mpsc::Sender<Queued>,
    next_unsigned_gap_at: Time,
}

#[derive(Default)]
pub struct Inlets {
    by_token: Mutex<HashMap<String, Destination>>,
    pub relay: OnceLock<&'static dyn Relay>,
}

/// One URL, which works until this is dropped.
pub(crate) struct Inlet {
    pub(crate) token: String,
    pub(crate) secret: Secret,
    among: &'static Inlets,
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.among.by_token.lock().remove(&self.token);
    }
}

impl Inlets {
    /// What comes between `public_url` and a token.
    pub const PATH: &str = "/events/";

    pub(crate) fn open(&'static self, queue: mpsc::Sender<Queued>) -> Inlet {
        let (token, secret) = (random::token(), Secret::generate());
        let destination = Destination {
            secret: secret.clone(),
            queue,
            next_unsigned_gap_at: Time::ZERO,
        };
        self.by_token.lock().insert(token.clone(), destination);
        Inlet {
            token,
            secret,
            among: self,
        }
    }

    pub fn has(&self, token: &str) -> bool {
        self.by_token.lock().contains_key(token)
    }

    /// The extension's answer for a subscription that the receiver does not know, or not yet.
    pub fn not_ready() -> Refusal {
        Refusal::busy(
            StatusCode::SERVICE_UNAVAILABLE,
            "this webhook cannot be taken just now",
        )
    }

    /// `None` has the server send it again, so an oversized event that comes too soon gets its gap later.
    fn admit(&self, token: &str, is_too_large: bool) -> Option<(Secret, mpsc::Sender<Queued>)> {
        let mut by_token = self.by_token.lock();
        let destination = by_token.get_mut(token)?;
        if is_too_large {
            let now = clock::now();
            if now < destination.next_unsigned_gap_at {
                return None;
            }
            destination.next_unsigned_gap_at = now + BETWEEN_UNSIGNED_GAPS;
        }
        Some((destination.secret.clone(), destination.queue.clone()))
    }

    /// Takes one webhook, and returns the body of the answer. Without a `body`, it was too large to read.
    pub async fn receive(
        &self,
        token: &str,
        headers: &HeaderMap,
        body: Option<&[u8]>,
    ) -> Result<Object, Refusal> {
        let (secret, queue) = self
            .admit(token, body.is_none())
            .ok_or_else(Self::not_ready)?;
        if body.is_some_and(|body| !secret.has_signed(headers, body)) {
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "the signature does not match",
            ));
        }
        let message = body.and_then(Object::parse).unwrap_or_default();
        if message.string("type").as_deref() == Some("verification") {
            return Ok(Object::default().with("challenge", message.raw("challenge")));
        }
        match timeout(PATIENCE, queue.send(Queued::Webhook(message))).await {
            Ok(Ok(())) => Ok(Object::default()),
            _ => Err(Self::not_ready()),
        }
    }
}
