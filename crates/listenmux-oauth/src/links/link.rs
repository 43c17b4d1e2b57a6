//! One user's account at one server, as it is stored.

use std::time::Duration;

use listenmux_runtime::clock;
use listenmux_upstream::tokens::{Token, bearer};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use url::Url;

use crate::failure::Failure;
use crate::provider::{Registration, Tokens};
use crate::vault::Table;

pub(super) const TABLE: Table = "links";
/// A token without a lifetime is used until the server rejects it.
const LONGEST_LIFETIME: Duration = Duration::from_secs(3650 * 86_400);

/// Where a link's tokens come from.
#[derive(Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) issuer: String,
    pub(super) token_endpoint: Url,
    pub(super) revocation_endpoint: Option<Url>,
    /// Without its secret, if that is in the config.
    pub(super) registration: Registration,
    pub(super) resource: String,
    pub(super) scopes: Vec<String>,
    /// Whether the endpoints must be public.
    pub(super) is_public: bool,
}

/// What an operator knows a user by. Nothing is decided by it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Person {
    pub(super) subject: Option<String>,
    pub(super) name: Option<String>,
}

/// Whose link it is, which the digest that names its row does not tell.
#[derive(Serialize, Deserialize)]
pub(super) struct Holder {
    pub(super) user: String,
    pub(super) person: Person,
    pub(super) server: String,
    /// Since 1970.
    pub(super) linked_at: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    /// It stays through refreshes, and changes when the user links again.
    pub(super) id: u64,
    pub(super) holder: Holder,
    pub(super) terms: Terms,
    pub(super) refresh_token: Option<String>,
    access_token: String,
    /// When the access token was asked for, since 1970.
    asked_at: Duration,
    lifetime: Duration,
}

impl Link {
    pub(super) fn new(
        id: u64,
        holder: Holder,
        mut terms: Terms,
        tokens: &Tokens,
        asked_at: Duration,
    ) -> Self {
        terms.scopes = tokens.granted_scopes().unwrap_or(terms.scopes);
        let mut link = Self {
            id,
            holder,
            terms,
            refresh_token: None,
            access_token: String::new(),
            asked_at,
            lifetime: Duration::ZERO,
        };
        link.take_tokens(tokens, asked_at);
        link
    }

    pub(super) fn take_tokens(&mut self, tokens: &Tokens, asked_at: Duration) {
        self.access_token = tokens.access_token.secret().clone();
        self.refresh_token = tokens.refresh_secret().or(self.refresh_token.take());
        self.asked_at = asked_at;
        self.lifetime = tokens
            .lifetime()
            .unwrap_or(LONGEST_LIFETIME)
            .min(LONGEST_LIFETIME);
    }

    /// The access token, on this process's clock. One that cannot be renewed is used to its end.
    pub(super) fn token(&self) -> Result<Token, Failure> {
        let header = bearer(&self.access_token)
            .ok_or_else(|| Failure::provider_down("the access token is malformed"))?;
        let (now, age) = (Instant::now(), clock::unix().saturating_sub(self.asked_at));
        let mut token = match now.checked_sub(age) {
            Some(asked_at) => Token::lasting(header, asked_at, self.lifetime),
            None => Token::lasting(header, now, Duration::ZERO),
        };
        if self.refresh_token.is_none() {
            token.renew_at = token.expires_at.unwrap_or(token.renew_at);
        }
        Ok(token)
    }
}
