//! Denials, and how they are logged and counted.

use listenmux_runtime::excerpt;
use prometheus::IntCounterVec;

use crate::principal::Principal;

/// Why a request was not let in.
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
    /// The provider cannot say whether an opaque token is valid.
    NoIntrospection,
    /// So many opaque tokens were not valid that the provider is not asked about more.
    TooManyMisses,
}

impl Denial {
    pub const ALL: [Self; 8] = [
        Self::NoCredential,
        Self::BadCredential,
        Self::Expired,
        Self::NoKeys,
        Self::Forbidden,
        Self::Ambiguous,
        Self::NoIntrospection,
        Self::TooManyMisses,
    ];

    /// Its label in the metrics and the audit log.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoCredential => "no_credential",
            Self::BadCredential => "bad_credential",
            Self::Expired => "expired",
            Self::NoKeys => "no_keys",
            Self::Forbidden => "forbidden",
            Self::Ambiguous => "ambiguous",
            Self::NoIntrospection => "no_introspection",
            Self::TooManyMisses => "too_many_misses",
        }
    }

    pub(crate) fn oauth_error(self) -> Option<&'static str> {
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
    pub server: Option<&'a str>,
    pub principal: Option<&'a Principal>,
    pub method: Option<&'a str>,
    pub name: Option<&'a str>,
}

/// The audit log and its counters.
pub struct Audit {
    /// By server and reason. The server is empty where the path named none.
    pub denials: IntCounterVec,
}

impl Audit {
    pub fn denied(&self, attempt: &Attempt<'_>, denial: Denial) {
        self.denials
            .with_label_values(&[attempt.server.unwrap_or_default(), denial.name()])
            .inc();
        tracing::info!(
            target: "audit",
            reason = denial.name(),
            subject = attempt.principal.map(|principal| excerpt(&principal.subject)),
            server = attempt.server,
            method = attempt.method.map(excerpt),
            name = attempt.name.map(excerpt),
            "denied",
        );
    }
}
