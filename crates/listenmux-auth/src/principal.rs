//! A client that has shown who it is.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use http::{HeaderName, HeaderValue};
use listenmux_config::{Datum, OneOrMany};
use listenmux_runtime::fingerprint;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::checker::Checker;
use crate::claims;
use crate::ended::Grant;
use crate::memo::Memo;
use crate::standing::Standing;

pub(crate) type Digest = [u8; 32];

pub(crate) fn sha256(bytes: &[u8]) -> Digest {
    digest(&SHA256, bytes)
        .as_ref()
        .try_into()
        .unwrap_or_default()
}

pub(crate) fn identity_of(issuer: &str, sub: &str) -> String {
    format!("token\0{}\0{issuer}{sub}", issuer.len())
}

/// An authenticated client. It gives out nothing that could be presented as a credential.
pub struct Principal {
    /// Its name in rules, logs and identity headers. Under one configuration, no two users have the same.
    pub subject: Box<str>,
    pub(crate) proof: Proof,
    pub(crate) memo: Memo,
}

pub(crate) enum Proof {
    ApiKey(Digest),
    Token(Token),
}

/// What a subscription keeps of its owner, to judge their rights without a request. It is a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remembered {
    ApiKey { digest: Digest, name: Box<str> },
    Token { checker: String, claims: String },
}

/// A token that passed its checks.
#[derive(Clone)]
pub(crate) struct Token {
    pub(crate) checker: Arc<Checker>,
    pub(crate) issuer: Box<str>,
    pub(crate) sub: Box<str>,
    pub(crate) audiences: Box<[String]>,
    /// Its `client_id`, if it has no audience.
    pub(crate) client_without_audience: Option<Box<str>>,
    claims: Arc<RawValue>,
    expires_at: f64,
    /// Whether it has what its checker's `scopes` ask for.
    pub(crate) has_required_scope: bool,
    /// Only an opaque token has one.
    standing: Option<Arc<Standing>>,
    /// Only the gateway's own token has one.
    pub(crate) grant: Option<Box<Grant>>,
}

/// The claims that the gateway itself reads.
#[derive(Deserialize)]
pub(crate) struct Registered {
    pub(crate) iss: Option<String>,
    pub(crate) sub: Option<String>,
    pub(crate) exp: Option<f64>,
    #[serde(default)]
    pub(crate) aud: OneOrMany<String>,
}

impl Token {
    /// `None` unless it has a subject and an expiry. It keeps only the text of its claims, which is smaller than `parsed`.
    pub(crate) fn new(
        checker: &Arc<Checker>,
        registered: Registered,
        parsed: &Value,
        claims: Arc<RawValue>,
        standing: Option<Arc<Standing>>,
    ) -> Option<Self> {
        let issuer = checker.issuer.as_ref().or(registered.iss.as_ref());
        let client = parsed["client_id"].as_str();
        Some(Self {
            client_without_audience: client.filter(|_| registered.aud.is_empty()).map(Box::from),
            has_required_scope: checker.admits(parsed),
            checker: checker.clone(),
            issuer: issuer.unwrap_or(&checker.name).as_str().into(),
            sub: registered.sub?.into(),
            audiences: registered.aud.0.into(),
            claims,
            expires_at: registered.exp?,
            standing,
            grant: None,
        })
    }

    /// `ISSUER#sub`.
    pub(crate) fn prefixed_subject(&self) -> String {
        format!("{}{}", self.checker.subject_prefix, self.sub)
    }

    pub(crate) fn into_holder(self, has_bare_subject: bool) -> Arc<Principal> {
        Arc::new(Principal {
            subject: match has_bare_subject {
                true => self.sub.clone(),
                false => self.prefixed_subject().into(),
            },
            proof: Proof::Token(self),
            memo: Memo::default(),
        })
    }
}

impl Principal {
    /// Who it is, for whatever belongs to one user. It never changes for a user, and no two users have the same.
    ///
    /// Unlike the subject, it does not depend on the API keys, the order of the issuers or the form of the token.
    /// Stored handles and the names of users' files are derived from it, so its form is a stored format.
    pub fn identity(&self) -> String {
        match &self.proof {
            Proof::ApiKey(_) => format!("key\0{}", self.subject),
            Proof::Token(Token { issuer, sub, .. }) => identity_of(issuer, sub),
        }
    }

    /// Stands for the identity within this process.
    pub fn fingerprint(&self) -> u64 {
        match &self.proof {
            Proof::ApiKey(_) => fingerprint::of(&("key", &self.subject)),
            Proof::Token(Token { issuer, sub, .. }) => fingerprint::of(&("token", issuer, sub)),
        }
    }

    pub fn remembered(&self) -> Remembered {
        match &self.proof {
            Proof::ApiKey(digest) => Remembered::ApiKey {
                digest: *digest,
                name: self.subject.clone(),
            },
            Proof::Token(token) => Remembered::Token {
                checker: token.checker.name.clone(),
                claims: token.claims.get().to_owned(),
            },
        }
    }

    pub(crate) fn token(&self) -> Option<&Token> {
        match &self.proof {
            Proof::ApiKey(_) => None,
            Proof::Token(token) => Some(token),
        }
    }

    /// Whether its login has ended, or its opaque token was withdrawn. `now` is a time of the process's clock.
    ///
    /// Whoever holds a stream calls this every few seconds: that is what has the provider asked again. It never waits.
    pub fn is_revoked(&self, now: Duration) -> bool {
        self.token().is_some_and(|token| {
            (token.standing.as_ref()).is_some_and(|standing| standing.is_revoked(now))
                || token.grant.as_deref().is_some_and(Grant::has_ended)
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
            serde_json::json!([self.identity(), grant])
                .to_string()
                .as_bytes(),
        );
        u128::from_be_bytes(digest.first_chunk().copied().unwrap_or_default())
    }

    /// In seconds since 1970.
    pub fn expires_at(&self) -> Option<f64> {
        self.token().map(|token| token.expires_at)
    }

    /// The application that its token was issued to.
    pub fn client_id(&self) -> Option<&str> {
        let find = || {
            let claims = self.claims();
            let mut names = ["client_id", "azp", "cid", "appid"].into_iter();
            names.find_map(|name| Some(claims.get(name)?.as_str()?.into()))
        };
        self.memo.client_id.get_or_init(find).as_deref()
    }

    /// Its claims, for expressions. `None` for an API key.
    pub fn claims_as_facts(&self) -> Option<&Datum> {
        self.token()?;
        Some(
            self.memo
                .claims
                .get_or_init(|| Box::new(Datum::new(self.claims()))),
        )
    }

    pub(crate) fn claims(&self) -> Value {
        let parse = |token: &Token| serde_json::from_str(token.claims.get()).ok();
        self.token().and_then(parse).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use listenmux_config::Auth;
    use serde_json::json;

    use super::*;

    fn auth(issuers: [&str; 2]) -> Auth {
        let opaque = json!({"url": "https://a/ask", "client_id": "c", "client_secret": "s", "issuer": "https://a"});
        let jwt = issuers.map(|issuer| json!({"issuer": issuer}));
        serde_json::from_value(json!({"jwt": jwt, "introspection": opaque})).unwrap()
    }

    fn identity(checker: Checker, sub: &str, has_bare_subject: bool) -> String {
        let all = json!({"sub": sub, "exp": 1});
        let claims = serde_json::value::to_raw_value(&all).unwrap();
        let registered = Registered::deserialize(&all).unwrap();
        let token = Token::new(&Arc::new(checker), registered, &all, claims.into(), None);
        token.unwrap().into_holder(has_bare_subject).identity()
    }

    #[test]
    fn an_identity_is_the_issuer_and_the_sub_and_nothing_else() {
        let (first, second) = (
            auth(["https://a", "https://ab"]),
            auth(["https://ab", "https://a"]),
        );
        let of_jwt = |auth: &Auth, at: usize| Checker::of_jwt(auth, &auth.jwt[at]);
        let opaque = Checker::of_introspection(&second, second.introspection.as_ref().unwrap());
        let stored = "token\u{0}9\0https://abob";
        assert_eq!(identity(of_jwt(&first, 0), "bob", true), stored);
        assert_eq!(identity(of_jwt(&second, 1), "bob", false), stored);
        assert_eq!(identity(opaque, "bob", false), stored);
        for sub in ["bob", "ob"] {
            assert_ne!(identity(of_jwt(&first, 1), sub, false), stored);
        }
    }
}
