//! The config of authentication, access rules and TLS.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::identity::ClientAuth;
use crate::one_or_many::OneOrMany;
use crate::values::{File, Flag, Secret, Url};

/// With this, the gateway checks each client's bearer token itself, and the token goes no further.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Auth {
    /// Fixed keys, each for one subject.
    pub api_keys: Vec<ApiKey>,
    /// An issuer of JWTs, or a list of them.
    pub jwt: OneOrMany<Jwt>,
    /// A provider that is asked about any other token (RFC 7662).
    pub introspection: Option<Introspection>,
}

impl Auth {
    /// Whether it takes any credential but API keys.
    pub fn takes_tokens(&self) -> bool {
        !self.jwt.is_empty() || self.introspection.is_some()
    }

    /// Where clients can log in. The first is the one whose subjects have no prefix.
    pub fn issuers(&self) -> IndexSet<&str> {
        let of_opaque = self
            .introspection
            .iter()
            .filter_map(|opaque| opaque.issuer.as_deref());
        self.jwt
            .iter()
            .map(|jwt| jwt.issuer.as_str())
            .chain(of_opaque)
            .collect()
    }

    /// The OAuth scopes that clients are told to ask for.
    pub fn scopes(&self) -> Vec<&str> {
        let of_opaque = self.introspection.iter().flat_map(|opaque| &opaque.scopes);
        let all = self.jwt.iter().flat_map(|jwt| &jwt.scopes).chain(of_opaque);
        Vec::from_iter(all.map(String::as_str).collect::<IndexSet<_>>())
    }

    /// How messages name an entry of `jwt`.
    pub fn key_of_jwt(&self, at: usize) -> String {
        match self.jwt.len() {
            1 => "auth.jwt".to_owned(),
            _ => format!("auth.jwt[{at}]"),
        }
    }
}

/// Asks a provider about each token (RFC 7662).
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Introspection {
    /// The provider's introspection endpoint.
    pub url: Url,
    /// The gateway's client id at the provider.
    pub client_id: Secret,
    /// The secret of that client.
    pub client_secret: Secret,
    /// How the secret is sent. Default: `basic`.
    #[serde(default)]
    pub client_auth: ClientAuth,
    /// Where clients are sent to log in. Default: the first issuer of `jwt`.
    pub issuer: Option<String>,
    /// A token's `aud` must include one of these, or the URL of the route under `public_url`.
    #[serde(default)]
    pub audience: OneOrMany<String>,
    /// Accepts a token on every route if the provider names no `aud` for it. Default: `false`.
    #[serde(default)]
    pub allow_no_audience: Flag,
    /// The OAuth scopes that clients are told to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApiKey {
    /// The subject, as rules and logs name it.
    pub name: String,
    /// The key itself, or `${VAR}`.
    pub key: Option<Secret>,
    /// A file that holds the key, in place of `key`.
    pub key_file: Option<File>,
}

impl ApiKey {
    /// `None` unless exactly one of `key` and `key_file` is given.
    pub fn secret(&self) -> Option<&str> {
        match (&self.key, &self.key_file) {
            (Some(key), None) => Some(key.text.trim()),
            (None, Some(file)) => Some(file.text.trim()),
            _ => None,
        }
    }
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    /// What a token's `iss` must be. Clients are sent there to log in.
    pub issuer: String,
    /// A token's `aud` must include one of these, or the URL of the route under `public_url`.
    #[serde(default)]
    pub audience: OneOrMany<String>,
    /// Where the signing keys are. Default: where the issuer's OpenID configuration says.
    pub jwks_url: Option<Url>,
    /// A file with the signing keys, in place of `jwks_url`.
    pub jwks_file: Option<File>,
    /// The signatures that are accepted. Default: all of them.
    pub algorithms: Option<Vec<Algorithm>>,
    /// The OAuth scopes that clients are told to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
}

/// The keys are public, so no algorithm with a shared secret is offered.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[allow(clippy::upper_case_acronyms, reason = "the names of RFC 7518")]
pub enum Algorithm {
    RS256,
    RS384,
    RS512,
    PS256,
    PS384,
    PS512,
    ES256,
    ES384,
    EdDSA,
}

/// Grants globs to the clients that match every selector given. In a glob, `*` matches any text, `/` included.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Takes away what the rule names, whatever other rules grant. Default: `false`.
    pub deny: Flag,
    /// Matches clients whose subject fits one of these globs.
    pub subjects: Option<Vec<String>>,
    /// Matches clients whose token has one of these in `scope` or `scp`.
    pub scopes: Option<Vec<String>>,
    /// Matches clients whose token has all of these claims. A claim may also be a list that holds the value. A dot in a
    /// name reaches into an object.
    pub claims: BTreeMap<String, String>,
    /// Globs of tool names.
    pub tools: Vec<String>,
    /// Globs of prompt names.
    pub prompts: Vec<String>,
    /// Globs of URIs.
    pub resources: Vec<String>,
}

/// TLS for clients. Both files are PEM, and are taken up again when they change.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerTls {
    /// The certificate, followed by its intermediates, as PEM.
    pub cert: File,
    /// Its private key, as PEM.
    pub key: File,
}

/// TLS to a server. All files are PEM.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// The authorities to trust, as PEM. Default: the system's.
    pub ca: Option<File>,
    /// A client certificate, as PEM.
    pub cert: Option<File>,
    /// Its private key, as PEM.
    pub key: Option<File>,
}

impl ClientTls {
    /// The files that it names, each with its key below `parent`.
    pub(crate) fn files_mut(&mut self, parent: &str) -> Vec<(String, &mut File)> {
        let Self { ca, cert, key } = self;
        let fields = [("ca", ca), ("cert", cert), ("key", key)].into_iter();
        fields
            .filter_map(|(field, file)| Some((format!("{parent}.tls.{field}"), file.as_mut()?)))
            .collect()
    }
}
