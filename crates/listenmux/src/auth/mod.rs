//! Who a client is, and what it may do.

pub mod audit;
mod claims;
mod dot_segments;
mod jwks;
mod jwt;
pub mod metadata;
mod narrow;
mod rights;

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use serde_json::value::RawValue;

use self::audit::Denial;
use self::jwt::Verifier;
pub use self::narrow::narrow;
pub use self::rights::{Rights, Rules, target};
use crate::config::Auth;
use crate::gateway::Gateway;

type Digest = [u8; 32];

fn sha256(bytes: &[u8]) -> Digest {
    digest(&SHA256, bytes).as_ref().try_into().unwrap_or_default()
}

/// An authenticated client. It holds nothing that could be presented as a credential.
pub struct Principal {
    pub subject: Box<str>,
    proof: Proof,
}

enum Proof {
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

    fn claims(&self) -> serde_json::Value {
        match &self.proof {
            Proof::ApiKey(_) => serde_json::Value::Null,
            Proof::Token { claims, .. } => serde_json::from_str(claims.get()).unwrap_or_default(),
        }
    }
}

pub struct Authenticator {
    /// By digest. Finding one by comparing digests tells an attacker nothing about any key.
    keys: std::collections::HashMap<Digest, Arc<Principal>>,
    verifier: Option<Arc<Verifier>>,
}

impl Authenticator {
    /// The signing keys that `previous` has fetched are kept, if they are still the ones meant.
    pub fn new(auth: &Auth, previous: Option<&Self>) -> anyhow::Result<Self> {
        let keys = auth.api_keys.iter().map(|key| {
            let digest = sha256(key.secret().unwrap_or_default().as_bytes());
            (digest, Arc::new(Principal { subject: key.name.as_str().into(), proof: Proof::ApiKey(digest) }))
        });
        let previous = previous.and_then(|previous| previous.verifier.as_deref());
        let verifier = auth.jwt.as_ref().map(|jwt| Verifier::new(jwt, previous).map(Arc::new)).transpose()?;
        Ok(Self { keys: keys.collect(), verifier })
    }

    /// Fetches the signing keys ahead of the first client, and from then on keeps them fresh.
    pub fn start(&self, gateway: &Gateway) {
        if let Some(verifier) = &self.verifier {
            verifier.keys.keep_fresh(&gateway.control);
        }
    }

    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<Principal>, Denial> {
        let mut values = headers.get_all(AUTHORIZATION).iter();
        let (value, repeated) = (values.next().ok_or(Denial::NoCredential)?, values.next());
        let (scheme, token) =
            value.to_str().ok().and_then(|value| value.split_once(' ')).ok_or(Denial::BadCredential)?;
        if !scheme.eq_ignore_ascii_case("bearer") || repeated.is_some() {
            return Err(Denial::BadCredential);
        }
        let token = token.trim();
        let digest = sha256(token.as_bytes());
        let is_key = |(known, _): &(&Digest, _)| verify_slices_are_equal(*known, &digest).is_ok();
        match (self.keys.get_key_value(&digest).filter(is_key), &self.verifier) {
            (Some((_, principal)), _) => Ok(principal.clone()),
            (None, Some(verifier)) => Box::pin(verifier.verify(token, digest)).await,
            (None, None) => Err(Denial::BadCredential),
        }
    }

    /// Whether a client that was let in earlier would still be.
    pub fn still_accepts(&self, principal: &Principal) -> bool {
        match &principal.proof {
            Proof::ApiKey(digest) => self.keys.get(digest).is_some_and(|current| current.subject == principal.subject),
            Proof::Token { trust, .. } => self.verifier.as_ref().is_some_and(|verifier| verifier.trust == *trust),
        }
    }
}
