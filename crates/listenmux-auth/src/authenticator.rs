//! Checking a request's bearer token.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use listenmux_config::{Auth, Config, InvalidKey};
use listenmux_runtime::clock;
use listenmux_upstream::{User, Users};
use tokio::runtime::Handle;

use crate::audit::Denial;
use crate::introspection::Introspector;
use crate::jwt::{self, Verifier};
use crate::metadata;
use crate::principal::{Digest, Principal, Proof, sha256};

/// Knows the API keys and the issuers of one configuration.
pub struct Authenticator {
    /// By digest. Finding one by comparing digests tells an attacker nothing about any key.
    keys: HashMap<Digest, Arc<Principal>>,
    verifiers: Vec<Verifier>,
    introspector: Option<Arc<Introspector>>,
    /// The URL of `/mcp`. It comes only from `public_url`, since a client could make `Host` fit any token.
    own_url: Option<String>,
    users: Users,
}

/// Only the first issuer's subjects are as it gives them, so that no two issuers' users are taken for one.
fn subject_prefix(auth: &Auth, issuer: Option<&str>) -> String {
    let later = issuer.filter(|issuer| auth.issuers().first() != Some(issuer));
    later.map(|issuer| format!("{issuer}#")).unwrap_or_default()
}

impl Authenticator {
    /// The signing keys that `previous` has fetched are kept, if they are still the ones meant.
    pub fn new(auth: &Auth, config: &Config, previous: Option<&Self>) -> Result<Self, InvalidKey> {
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
        let mut verifiers = Vec::new();
        for (at, jwt) in auth.jwt.iter().enumerate() {
            let before = previous.and_then(|previous| previous.verifier_of(&jwt.issuer));
            let verifier = Verifier::new(jwt, subject_prefix(auth, Some(&jwt.issuer)), before);
            verifiers.push(verifier.map_err(|error| error.under(auth.key_of_jwt(at)))?);
        }
        let introspector = auth.introspection.as_ref().map(|opaque| {
            let before = previous.and_then(|previous| previous.introspector.as_ref());
            Introspector::new(
                opaque,
                subject_prefix(auth, opaque.issuer.as_deref()),
                config.worker_count(),
                before,
            )
        });
        Ok(Self {
            keys: keys.collect(),
            verifiers,
            introspector: introspector.transpose()?,
            own_url: metadata::public_url(config).map(|url| url + "/mcp"),
            users: previous
                .map(|previous| previous.users.clone())
                .unwrap_or_default(),
        })
    }

    fn verifier_of(&self, issuer: &str) -> Option<&Verifier> {
        self.verifiers
            .iter()
            .find(|verifier| verifier.checker.name == issuer)
    }

    /// Fetches the signing keys ahead of the first client, and from then on keeps them fresh.
    pub fn start(&self, control: &Handle) {
        for verifier in &self.verifiers {
            verifier.keys.keep_fresh(control);
        }
    }

    /// Who sent a request with these headers. `route` is the name after `/mcp/`, and `address` stands for the sender's.
    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        route: Option<&str>,
        address: u64,
    ) -> Result<Arc<Principal>, Denial> {
        let token = bearer_token(headers)?;
        let digest = sha256(token.as_bytes());
        if let Some((known, principal)) = self.keys.get_key_value(&digest)
            && verify_slices_are_equal(known, &digest).is_ok()
        {
            return Ok(principal.clone());
        }
        let remembered = self
            .verifiers
            .iter()
            .find_map(|verifier| verifier.remembered(&digest));
        let principal = match remembered {
            Some(principal) => principal,
            None => Box::pin(self.verify(token, digest, address)).await?,
        };
        if principal.expires_at() <= Some(clock::unix_seconds()) {
            return Err(Denial::Expired);
        }
        match self.accepts(&principal, route) {
            true => Ok(principal),
            false => Err(Denial::BadCredential),
        }
    }

    async fn verify(
        &self,
        token: &str,
        digest: Digest,
        address: u64,
    ) -> Result<Arc<Principal>, Denial> {
        let verifier = jwt::claimed_issuer(token).and_then(|issuer| self.verifier_of(&issuer));
        match (verifier, &self.introspector) {
            (Some(verifier), _) => verifier.verify(token, digest).await,
            (None, Some(introspector)) => introspector.verify(token, digest, address).await,
            (None, None) => Err(Denial::BadCredential),
        }
    }

    /// Whether this configuration lets a client in on a route, be it one that an earlier configuration checked.
    pub fn accepts(&self, principal: &Principal, route: Option<&str>) -> bool {
        let (checker, audiences) = match &principal.proof {
            Proof::Token {
                checker, audiences, ..
            } => (checker, audiences),
            Proof::ApiKey(digest) => {
                return self
                    .keys
                    .get(digest)
                    .is_some_and(|current| current.subject == principal.subject);
            }
        };
        let is_meant = |configured: &[String]| {
            audiences
                .iter()
                .any(|audience| configured.contains(audience) || self.is_url_of(route, audience))
        };
        let by_issuer =
            |verifier: &Verifier| verifier.checker == *checker && is_meant(&verifier.audiences);
        let by_provider = |introspector: &Arc<Introspector>| {
            let needs_none = audiences.is_empty() && *introspector.config.allow_no_audience;
            introspector.checker == *checker
                && (needs_none || is_meant(&introspector.config.audience))
        };
        self.verifiers.iter().any(by_issuer) || self.introspector.iter().any(by_provider)
    }

    fn is_url_of(&self, route: Option<&str>, audience: &str) -> bool {
        let audience = audience.strip_suffix('/').unwrap_or(audience);
        match self
            .own_url
            .as_deref()
            .and_then(|own| audience.strip_prefix(own))
        {
            None => false,
            Some("") => route.is_none(),
            Some(rest) => route.is_some() && rest.strip_prefix('/') == route,
        }
    }

    /// The user behind a request that was let in, for an exchange. An API key has none, so it never reaches a provider.
    pub fn user(&self, principal: &Principal, headers: &HeaderMap) -> Option<Arc<User>> {
        let (token, expires_at) = (bearer_token(headers).ok()?, principal.expires_at()?);
        Some(self.users.shown(principal.user_key(), token, expires_at))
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
