//! Checking a JWT.

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Validation};
use listenmux_config::{self as config, InvalidKey, Jwt};
use listenmux_runtime::clock;
use serde::Deserialize;
use serde_json::value::RawValue;
use tinyufo::TinyUfo;

use crate::audit::Denial;
use crate::jwks::{KeySet, Keys};
use crate::principal::{Digest, Principal, Proof};

/// A token may be used this many seconds early, in case the issuer's clock is ahead. Never late.
const NOT_BEFORE_LEEWAY: u64 = 5;
/// How much of the tokens already checked is remembered, in KiB. A signature costs more than the rest of a call.
const REMEMBERED_KIB: usize = 16 << 10;

pub(crate) struct Verifier {
    pub(crate) trust: Arc<(String, String)>,
    pub(crate) keys: Arc<Keys>,
    /// One for each algorithm, since `jsonwebtoken` takes only one family of keys at a time.
    validations: Vec<(Algorithm, Validation)>,
    checked: TinyUfo<Digest, Arc<Checked>>,
}

struct Checked {
    digest: Digest,
    /// A token is checked again once the keys have changed.
    key_set: u64,
    principal: Arc<Principal>,
}

#[derive(Deserialize)]
struct Required {
    sub: Box<str>,
    exp: f64,
}

impl Verifier {
    pub(crate) fn new(jwt: &Jwt, previous: Option<&Self>) -> Result<Self, InvalidKey> {
        use config::Algorithm::*;
        let all = [
            RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA,
        ];
        let validations = jwt
            .algorithms
            .as_deref()
            .unwrap_or(&all)
            .iter()
            .map(|algorithm| {
                let algorithm = match algorithm {
                    RS256 => Algorithm::RS256,
                    RS384 => Algorithm::RS384,
                    RS512 => Algorithm::RS512,
                    PS256 => Algorithm::PS256,
                    PS384 => Algorithm::PS384,
                    PS512 => Algorithm::PS512,
                    ES256 => Algorithm::ES256,
                    ES384 => Algorithm::ES384,
                    EdDSA => Algorithm::EdDSA,
                };
                let mut validation = Validation::new(algorithm);
                validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
                validation.set_issuer(&[&jwt.issuer]);
                validation.set_audience(&[&jwt.audience]);
                validation.validate_nbf = true;
                validation.leeway = NOT_BEFORE_LEEWAY;
                (algorithm, validation)
            });
        Ok(Self {
            trust: Arc::new((jwt.issuer.clone(), jwt.audience.clone())),
            keys: Keys::new(jwt, previous.map(|previous| &previous.keys))?,
            validations: validations.collect(),
            checked: TinyUfo::new_compact(REMEMBERED_KIB, REMEMBERED_KIB / 2),
        })
    }

    pub(crate) async fn verify(
        &self,
        token: &str,
        digest: Digest,
    ) -> Result<Arc<Principal>, Denial> {
        let remembered = self.checked.get(&digest).filter(|checked| {
            checked.digest == digest && checked.key_set == self.keys.current().serial
        });
        let principal = match remembered {
            Some(checked) => checked.principal.clone(),
            None => {
                let checked = self.check(token, digest).await?;
                let weight_kib = u16::try_from(token.len().div_ceil(1024) + 1).unwrap_or(u16::MAX);
                self.checked.put(digest, checked.clone(), weight_kib);
                checked.principal.clone()
            }
        };
        if principal.expires_at() > Some(clock::unix_seconds()) {
            Ok(principal)
        } else {
            Err(Denial::Expired)
        }
    }

    async fn check(&self, token: &str, digest: Digest) -> Result<Arc<Checked>, Denial> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| Denial::BadCredential)?;
        let (_, validation) = self
            .validations
            .iter()
            .find(|(allowed, _)| *allowed == header.alg)
            .ok_or(Denial::BadCredential)?;
        // RFC 7515 has a token refused if it depends on an extension that is not understood.
        if header.crit.is_some() {
            return Err(Denial::BadCredential);
        }
        let id = header.kid.as_deref();
        let mut keys = self.keys.current();
        if keys.candidates(id, header.alg).next().is_none() {
            keys = self.keys.fetch_for_unknown_key().await;
        }
        let claims = decode(token, &keys, id, header.alg, validation)?;
        let Required { sub, exp } =
            serde_json::from_str(claims.get()).map_err(|_| Denial::BadCredential)?;
        let principal = Principal {
            subject: sub,
            proof: Proof::Token {
                trust: self.trust.clone(),
                claims,
                expires_at: exp,
            },
        };
        Ok(Arc::new(Checked {
            digest,
            key_set: keys.serial,
            principal: Arc::new(principal),
        }))
    }
}

fn decode(
    token: &str,
    keys: &KeySet,
    id: Option<&str>,
    algorithm: Algorithm,
    validation: &Validation,
) -> Result<Box<RawValue>, Denial> {
    let mut denial = if keys.serial == 0 {
        Denial::NoKeys
    } else {
        Denial::BadCredential
    };
    for key in keys.candidates(id, algorithm) {
        match jsonwebtoken::decode(token, key, validation) {
            Ok(data) => return Ok(data.claims),
            Err(error) if *error.kind() == ErrorKind::ExpiredSignature => denial = Denial::Expired,
            Err(_) => {}
        }
    }
    Err(denial)
}
