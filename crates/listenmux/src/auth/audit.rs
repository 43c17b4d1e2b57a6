//! Denials: what the client is told, and what is logged and counted.

use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use http::request::Parts;

use super::{Principal, metadata};
use crate::gateway::{Gateway, Snapshot};
use crate::refusal::Refusal;
use crate::server::Server;
use crate::telemetry::excerpt;

#[derive(Clone, Copy, PartialEq)]
pub enum Denial {
    NoCredential,
    BadCredential,
    Expired,
    /// The issuer's keys have never been fetched, so no token can be judged.
    NoKeys,
    Forbidden,
    /// The body could be read in two ways.
    Ambiguous,
}

impl Denial {
    pub const ALL: [Self; 6] =
        [Self::NoCredential, Self::BadCredential, Self::Expired, Self::NoKeys, Self::Forbidden, Self::Ambiguous];

    pub fn name(self) -> &'static str {
        match self {
            Self::NoCredential => "no_credential",
            Self::BadCredential => "bad_credential",
            Self::Expired => "expired",
            Self::NoKeys => "no_keys",
            Self::Forbidden => "forbidden",
            Self::Ambiguous => "ambiguous",
        }
    }

    pub(super) fn oauth_error(self) -> Option<&'static str> {
        match self {
            Self::BadCredential | Self::Expired => Some("invalid_token"),
            Self::Forbidden => Some("insufficient_scope"),
            _ => None,
        }
    }
}

/// What a denied request was about.
#[derive(Default)]
pub struct Attempt<'a> {
    pub server: Option<&'a Server>,
    pub principal: Option<&'a Principal>,
    pub method: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl Attempt<'_> {
    pub fn record(&self, gateway: &Gateway, denial: Denial) {
        let server = self.server.map(|server| server.name.as_str());
        gateway.metrics.denials.with_label_values(&[server.unwrap_or_default(), denial.name()]).inc();
        tracing::info!(
            target: "audit",
            reason = denial.name(),
            subject = self.principal.map(|principal| excerpt(&principal.subject)),
            server,
            method = self.method.map(excerpt),
            name = self.name.map(excerpt),
            "denied",
        );
    }

    /// Records a failure to authenticate, and returns its answer.
    pub fn unauthenticated(&self, gateway: &Gateway, snapshot: &Snapshot, head: &Parts, denial: Denial) -> Refusal {
        self.record(gateway, denial);
        let message = match denial {
            Denial::NoKeys => {
                return Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, "the issuer's keys are not available yet");
            }
            Denial::NoCredential => "a bearer token is required",
            Denial::Expired => "the bearer token has expired",
            _ => "the bearer token is not valid",
        };
        let challenge = metadata::challenge(&snapshot.config, head, denial, &[]);
        Refusal::new(StatusCode::UNAUTHORIZED, message).with_header(WWW_AUTHENTICATE, challenge)
    }
}
