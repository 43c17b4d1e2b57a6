//! A client that has shown who it is.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::value::RawValue;

pub(crate) type Digest = [u8; 32];

pub(crate) fn sha256(bytes: &[u8]) -> Digest {
    digest(&SHA256, bytes)
        .as_ref()
        .try_into()
        .unwrap_or_default()
}

/// An authenticated client. It holds nothing that could be presented as a credential.
pub struct Principal {
    pub subject: Box<str>,
    pub(crate) proof: Proof,
}

pub(crate) enum Proof {
    ApiKey(Digest),
    /// `trust` is the issuer and the audience that the token was checked against.
    Token {
        trust: Arc<(String, String)>,
        claims: Box<RawValue>,
        expires_at: f64,
    },
}

impl Principal {
    /// In seconds since 1970.
    pub fn expires_at(&self) -> Option<f64> {
        match self.proof {
            Proof::ApiKey(_) => None,
            Proof::Token { expires_at, .. } => Some(expires_at),
        }
    }

    pub(crate) fn claims(&self) -> serde_json::Value {
        match &self.proof {
            Proof::ApiKey(_) => serde_json::Value::Null,
            Proof::Token { claims, .. } => serde_json::from_str(claims.get()).unwrap_or_default(),
        }
    }
}
