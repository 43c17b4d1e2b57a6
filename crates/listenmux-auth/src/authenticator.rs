//! Checking a request's bearer token.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use listenmux_call::{User, Users};
use listenmux_config::{Auth, Config, Introspection, InvalidKey};
use listenmux_runtime::clock;
use listenmux_wire::header;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::runtime::Handle;

use crate::audit::Check;
use crate::checker::Checker;
use crate::ended::EndedGrants;
use crate::introspection::Introspector;
use crate::jwks::KeysReport;
use crate::jwt::{self, Verifier};
use crate::login::{Claims, LoginTokens};
use crate::metadata;
use crate::principal::{Digest, Principal, Proof, Remembered, Token, sha256};
use crate::rechecks::{Asker, Rechecks};
use crate::seal::Seal;

/// Knows the API keys and the issuers of one configuration.
pub struct Authenticator {
    /// By digest. Finding one by comparing digests tells an attacker nothing about any key.
    keys: HashMap<Digest, Arc<Principal>>,
    key_names: HashSet<String>,
    subject_prefixes: Vec<String>,
    verifiers: Vec<Verifier>,
    opaque: Option<Opaque>,
    pub login: Option<Arc<LoginTokens>>,
    /// It outlives a reload that takes `login` away for a while.
    ended: Arc<EndedGrants>,
    /// The URL of `/mcp`. It comes only from `public_url`, since a client could make `Host` fit any token.
    own_url: Option<String>,
    users: Users,
}

/// What checks opaque tokens, for calls and for open streams.
struct Opaque {
    asker: Arc<Asker>,
    rechecks: Arc<Rechecks>,
}

impl Opaque {
    fn new(
        settings: &Introspection,
        auth: &Auth,
        config: &Config,
        previous: Option<&Self>,
    ) -> Result<Self, InvalidKey> {
        let rechecks = match previous {
            Some(previous) => previous.rechecks.clone(),
            None => Arc::new(Rechecks::new()),
        };
        let introspector = Introspector::new(
            settings,
            Checker::of_introspection(auth, settings),
            rechecks.queue.clone(),
            config.worker_count(),
            previous.map(|previous| &previous.asker.introspector),
        )?;
        Ok(Self {
            asker: Arc::new(Asker::new(introspector, config)),
            rechecks,
        })
    }
}

impl Authenticator {
    /// The signing keys that `previous` has fetched are kept, if they are still the ones meant.
    pub fn new(
        auth: &Auth,
        config: &Config,
        seal: &Seal,
        previous: Option<&Self>,
    ) -> Result<Self, InvalidKey> {
        let keys = auth.api_keys.iter().map(|key| {
            let digest = sha256(key.secret().unwrap_or_default().as_bytes());
            (
                digest,
                Arc::new(Principal {
                    subject: key.name.as_str().into(),
                    proof: Proof::ApiKey(digest),
                    memo: Default::default(),
                }),
            )
        });
        let mut verifiers = Vec::new();
        for (at, jwt) in auth.jwt.iter().enumerate() {
            let before = previous.and_then(|previous| previous.verifier_of(&jwt.issuer));
            let verifier = Verifier::new(jwt, Checker::of_jwt(auth, jwt), before);
            verifiers.push(verifier.map_err(|error| error.under(auth.key_of_jwt(at)))?);
        }
        let opaque = auth.introspection.as_ref().map(|settings| {
            let before = previous.and_then(|previous| previous.opaque.as_ref());
            Opaque::new(settings, auth, config, before)
        });
        let ended = previous
            .map(|previous| previous.ended.clone())
            .unwrap_or_default();
        let login = auth.login.as_ref().map(|login| {
            let before = previous.and_then(|previous| previous.login.as_deref());
            LoginTokens::new((auth, login), config, (seal, &ended), before).map(Arc::new)
        });
        Ok(Self {
            login: login.transpose()?,
            ended,
            keys: keys.collect(),
            key_names: auth.api_keys.iter().map(|key| key.name.clone()).collect(),
            subject_prefixes: auth.subject_prefixes(),
            verifiers,
            opaque: opaque.transpose()?,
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

    fn introspector(&self) -> Option<&Introspector> {
        Some(&self.opaque.as_ref()?.asker.introspector)
    }

    /// Fetches the signing keys ahead of the first client. From then on it keeps them fresh, and streams' tokens checked.
    pub fn start(&self, control: &Handle) {
        let of_jwts = self.verifiers.iter().map(|verifier| &verifier.signatures);
        for signatures in of_jwts.chain(self.login.iter().map(|login| &login.signatures)) {
            signatures.keys.keep_fresh(control);
        }
        if let Some(Opaque { asker, rechecks }) = &self.opaque {
            rechecks.put_in_force(asker.clone(), control);
        }
    }

    /// Refuses the access tokens of a login from now on, and ends their streams. `until` is since 1970.
    pub fn end_grant(&self, grant: &str, until: Duration) {
        self.ended.add(grant, until);
    }

    /// One for each issuer of JWTs.
    pub fn keys_reports(&self) -> impl Iterator<Item = KeysReport<'_>> {
        self.verifiers
            .iter()
            .map(|verifier| verifier.signatures.keys.report())
    }

    /// Who sent a request with these headers. `route` is the name after `/mcp/`, and `address` stands for the sender's.
    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        route: Option<&str>,
        address: u64,
    ) -> Result<Arc<Principal>, Check> {
        let token = bearer_token(headers)?;
        let digest = sha256(token.as_bytes());
        if let Some((known, principal)) = self.keys.get_key_value(&digest)
            && verify_slices_are_equal(known, &digest).is_ok()
        {
            return Ok(principal.clone());
        }
        let remembered = match &self.login {
            Some(login) if LoginTokens::has_issued(token) => Some(login.verify(token, digest)?),
            _ => (self.verifiers.iter()).find_map(|verifier| verifier.remembered(&digest)),
        };
        let principal = match remembered {
            Some(principal) => principal,
            None => Box::pin(self.verify(token, digest, address)).await?,
        };
        let Some(token) = principal.token() else {
            return Ok(principal);
        };
        if principal.expires_at() <= Some(clock::unix_seconds()) {
            return Err(Check::Expiry);
        }
        if !self
            .checkers_meant_by(token, route)
            .any(|checker| Arc::ptr_eq(checker, &token.checker))
        {
            return Err(Check::Audience);
        }
        if !token.has_required_scope {
            return Err(Check::Scope);
        }
        // Not before now, since a provider's answers are remembered across a reload that adds a key.
        match token.checker.is_first && self.is_taken(&token.sub) {
            true => Ok(token.clone().into_holder(false)),
            false => Ok(principal),
        }
    }

    /// Whether a `sub` as it stands is the subject of an API key, or could be that of another user.
    fn is_taken(&self, sub: &str) -> bool {
        let starts_it = |prefix: &String| sub.starts_with(prefix);
        self.key_names.contains(sub) || self.subject_prefixes.iter().any(starts_it)
    }

    async fn verify(
        &self,
        token: &str,
        digest: Digest,
        address: u64,
    ) -> Result<Arc<Principal>, Check> {
        let issuer = jwt::claimed_issuer(token);
        let verifier = issuer.as_ref().and_then(|issuer| self.verifier_of(issuer));
        match (verifier, self.introspector()) {
            (Some(verifier), _) => verifier.verify(token, digest).await,
            (None, Some(introspector)) => introspector.verify(token, digest, address).await,
            (None, None) if issuer.is_some() => Err(Check::Issuer),
            (None, None) => Err(Check::UnknownKey),
        }
    }

    /// Whether this configuration lets in a client that an earlier one checked, with the same subject and scopes.
    pub fn accepts(&self, principal: &Principal, route: Option<&str>) -> bool {
        let token = match &principal.proof {
            Proof::Token(token) => token,
            Proof::ApiKey(digest) => {
                return self
                    .keys
                    .get(digest)
                    .is_some_and(|current| current.subject == principal.subject);
            }
        };
        let is_upheld = |login: &Arc<LoginTokens>| login.upholds(token);
        if token.checker.is_of_login() && !self.login.as_ref().is_some_and(is_upheld) {
            return false;
        }
        let had_bare_subject = principal.subject == token.sub;
        self.checkers_meant_by(token, route).any(|checker| {
            let has_bare_subject = checker.is_first && !self.is_taken(&token.sub);
            has_bare_subject == had_bare_subject
                && checker.upholds(&token.checker, || principal.claims())
        })
    }

    /// A client from an earlier request, if this configuration would have let it in. Its token may have expired since.
    pub fn recall(&self, remembered: &Remembered, route: Option<&str>) -> Option<Arc<Principal>> {
        let (name, claims) = match remembered {
            // Under another name, a key is another user.
            Remembered::ApiKey { digest, name } => {
                return self
                    .keys
                    .get(digest)
                    .filter(|key| key.subject == *name)
                    .cloned();
            }
            Remembered::Token { checker, claims } => (checker, claims),
        };
        let token = match self
            .login
            .as_ref()
            .filter(|login| login.checker.name == *name)
        {
            Some(login) => login
                .token_with(claims.clone())
                .filter(|token| login.upholds(token))?,
            None => self.providers_token(name, claims)?,
        };
        let checker = &token.checker;
        let is_meant = self
            .checkers_meant_by(&token, route)
            .any(|meant| Arc::ptr_eq(meant, checker));
        let has_bare_subject = checker.is_first && !self.is_taken(&token.sub);
        (is_meant && token.has_required_scope).then(|| token.into_holder(has_bare_subject))
    }

    /// The client that the user of the portal's cookie would be, had they logged in for a route.
    pub fn visitor(&self, claims: &Claims, route: Option<&str>) -> Option<Arc<Principal>> {
        let (login, own_url) = self.login.as_ref().zip(self.own_url.as_ref())?;
        let audience = route.map_or_else(|| own_url.clone(), |name| format!("{own_url}/{name}"));
        let mut claims = claims.clone();
        claims.insert("aud".to_owned(), audience.into());
        let remembered = Remembered::Token {
            checker: login.checker.name.clone(),
            claims: Value::Object(claims).to_string(),
        };
        self.recall(&remembered, route)
    }

    /// The client that a key of this name, or a valid token with these claims, would be. It is for trying rules out.
    pub fn imagine(&self, subject: &str, mut claims: Map<String, Value>) -> Option<Arc<Principal>> {
        if let Some(key) = self.keys.values().find(|key| *key.subject == *subject) {
            return Some(key.clone());
        }
        let of_jwts = self.verifiers.iter().map(|verifier| &verifier.checker);
        let of_provider = self.introspector().map(|opaque| &opaque.checker);
        let checkers = Vec::from_iter(
            of_jwts
                .chain(of_provider)
                .chain(self.login.iter().map(|login| &login.checker)),
        );
        let prefixed = checkers
            .iter()
            .find_map(|checker| Some((checker, subject.strip_prefix(&checker.subject_prefix)?)));
        let (checker, sub) = prefixed.or(checkers.first().map(|first| (first, subject)))?;
        claims.insert("sub".to_owned(), sub.into());
        claims.entry("exp").or_insert(u32::MAX.into());
        let claims = Value::Object(claims);
        let (registered, raw) = (
            serde_json::from_value(claims.clone()).ok()?,
            to_raw_value(&claims).ok()?,
        );
        let token = Token::new(checker, registered, &claims, raw.into(), None)?;
        Some(token.into_holder(checker.is_first && !self.is_taken(sub)))
    }

    fn providers_token(&self, checker: &str, claims: &str) -> Option<Token> {
        let of_jwts = self.verifiers.iter().map(|verifier| &verifier.checker);
        let mut checkers = of_jwts.chain(self.introspector().map(|opaque| &opaque.checker));
        let checker = checkers.find(|known| known.name == checker)?;
        let (registered, parsed) = (
            serde_json::from_str(claims).ok()?,
            serde_json::from_str(claims).ok()?,
        );
        let raw = RawValue::from_string(claims.to_owned()).ok()?;
        Token::new(checker, registered, &parsed, raw.into(), None)
    }

    /// The checkers for which a token has the right audience.
    fn checkers_meant_by(
        &self,
        token: &Token,
        route: Option<&str>,
    ) -> impl Iterator<Item = &Arc<Checker>> {
        let is_meant = move |configured: &[String]| {
            (token.audiences.iter())
                .any(|audience| configured.contains(audience) || self.is_url_of(route, audience))
        };
        let provider = self.introspector().filter(|introspector| {
            let needs_none = token.audiences.is_empty() && *introspector.config.allow_no_audience;
            needs_none || is_meant(&introspector.config.audience)
        });
        let login = (self.login.as_ref()).filter(|_| token.grant.is_some() && is_meant(&[]));
        let issuers = (self.verifiers.iter()).filter(move |verifier| {
            let client = token.client_without_audience.as_deref();
            let is_named = |id: &String| Some(id.as_str()) == client;
            is_meant(&verifier.audiences) || verifier.client_ids.iter().any(is_named)
        });
        let of_issuers = issuers.map(|verifier| &verifier.checker);
        let of_provider = provider.map(|introspector| &introspector.checker);
        (login.map(|login| &login.checker).into_iter())
            .chain(of_issuers)
            .chain(of_provider)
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

    /// The user behind a request that was let in, for an exchange. An API key and the gateway's own token have
    /// none, so they never reach a provider.
    pub fn user(&self, principal: &Principal, headers: &HeaderMap) -> Option<Arc<User>> {
        if principal.token()?.checker.is_of_login() {
            return None;
        }
        let (token, expires_at) = (bearer_token(headers).ok()?, principal.expires_at()?);
        Some(self.users.shown(principal.user_key(), token, expires_at))
    }
}

fn bearer_token(headers: &HeaderMap) -> Result<&str, Check> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let value = values.next().ok_or(Check::Missing)?;
    let is_repeated = values.next().is_some();
    match header::ascii(value).and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && !is_repeated => {
            Ok(token.trim())
        }
        _ => Err(Check::Header),
    }
}
