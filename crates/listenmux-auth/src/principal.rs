//! A client that has shown who it is.

use std::cell::LazyCell;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderName, HeaderValue};
use listenmux_config::OneOrMany;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::claims;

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
    Token {
        checker: Arc<Checker>,
        audiences: Box<[String]>,
        claims: Box<RawValue>,
        expires_at: f64,
    },
}

/// Who vouched for a token. A reload keeps the token's streams only if the same one still does.
#[derive(PartialEq)]
pub(crate) struct Checker {
    /// An issuer, or the URL of an introspection endpoint.
    pub(crate) name: String,
    /// Keeps the subjects of different issuers apart.
    pub(crate) subject_prefix: String,
}

/// The claims that the gateway itself reads.
#[derive(Deserialize)]
pub(crate) struct Registered {
    pub(crate) sub: Option<String>,
    pub(crate) exp: Option<f64>,
    #[serde(default)]
    pub(crate) aud: OneOrMany<String>,
}

impl Principal {
    /// `None` unless the token has a subject and an expiry.
    pub(crate) fn of_token(
        checker: &Arc<Checker>,
        registered: Registered,
        claims: Box<RawValue>,
    ) -> Option<Self> {
        Some(Self {
            subject: format!("{}{}", checker.subject_prefix, registered.sub?).into(),
            proof: Proof::Token {
                checker: checker.clone(),
                audiences: registered.aud.0.into(),
                claims,
                expires_at: registered.exp?,
            },
        })
    }

    /// The headers that carry its claims. One whose claim is missing is left out.
    pub fn headers(&self, wanted: &[(HeaderName, String)]) -> Vec<(HeaderName, HeaderValue)> {
        let all = LazyCell::new(|| self.claims());
        let header = |(name, claim): &(HeaderName, String)| {
            let text = match claim.as_str() {
                "sub" => claims::escaped(&self.subject),
                _ => claims::as_header(claims::find(&all, claim)?)?,
            };
            Some((name.clone(), HeaderValue::try_from(text).ok()?))
        };
        wanted.iter().filter_map(header).collect()
    }

    /// The same for a refreshed token, but not for one that another client holds or that grants something else.
    pub(crate) fn user_key(&self) -> u128 {
        let all = self.claims();
        let grant = ["scope", "scp", "client_id", "azp", "cid", "act"].map(|claim| all.get(claim));
        let digest = sha256(
            serde_json::json!([self.subject, grant])
                .to_string()
                .as_bytes(),
        );
        u128::from_be_bytes(digest.first_chunk().copied().unwrap_or_default())
    }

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
