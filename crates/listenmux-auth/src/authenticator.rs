//! Checking a request's bearer token.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use listenmux_config::{Auth, InvalidKey};
use tokio::runtime::Handle;

use crate::audit::Denial;
use crate::jwt::Verifier;
use crate::principal::{Digest, Principal, Proof, sha256};

/// Knows the API keys and the issuer of one configuration.
pub struct Authenticator {
    /// By digest. Finding one by comparing digests tells an attacker nothing about any key.
    keys: HashMap<Digest, Arc<Principal>>,
    verifier: Option<Arc<Verifier>>,
}

impl Authenticator {
    /// The signing keys that `previous` has fetched are kept, if they are still the ones meant.
    pub fn new(auth: &Auth, previous: Option<&Self>) -> Result<Self, InvalidKey> {
        let keys = auth.api_keys.iter().map(|key| {
            let digest = sha256(key.secret().unwrap_or_default().as_bytes());
            (
                digest,
                Arc::new(Principal {
                    subject: key.name.as_str().into(),
                    proof: Proof::ApiKey(digest),
                }),
            )
        });
        let previous = previous.and_then(|previous| previous.verifier.as_deref());
        let verifier = auth
            .jwt
            .as_ref()
            .map(|jwt| Verifier::new(jwt, previous).map(Arc::new))
            .transpose()?;
        Ok(Self {
            keys: keys.collect(),
            verifier,
        })
    }

    /// Fetches the signing keys ahead of the first client, and from then on keeps them fresh.
    pub fn start(&self, control: &Handle) {
        if let Some(verifier) = &self.verifier {
            verifier.keys.keep_fresh(control);
        }
    }

    /// Who sent a request with these headers.
    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<Principal>, Denial> {
        let token = bearer_token(headers)?;
        let digest = sha256(token.as_bytes());
        if let Some((known, principal)) = self.keys.get_key_value(&digest)
            && verify_slices_are_equal(known, &digest).is_ok()
        {
            return Ok(principal.clone());
        }
        let verifier = self.verifier.as_ref().ok_or(Denial::BadCredential)?;
        Box::pin(verifier.verify(token, digest)).await
    }

    /// Whether a client that was let in earlier would still be.
    pub fn still_accepts(&self, principal: &Principal) -> bool {
        match &principal.proof {
            Proof::ApiKey(digest) => self
                .keys
                .get(digest)
                .is_some_and(|current| current.subject == principal.subject),
            Proof::Token { trust, .. } => self
                .verifier
                .as_ref()
                .is_some_and(|verifier| verifier.trust == *trust),
        }
    }
}

fn bearer_token(headers: &HeaderMap) -> Result<&str, Denial> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let value = values.next().ok_or(Denial::NoCredential)?;
    let is_repeated = values.next().is_some();
    match value.to_str().ok().and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && !is_repeated => {
            Ok(token.trim())
        }
        _ => Err(Denial::BadCredential),
    }
}
