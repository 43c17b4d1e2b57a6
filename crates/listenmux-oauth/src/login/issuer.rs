//! The company's provider: who a user is, and whether they still may log in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Request;
use http::header::AUTHORIZATION;
use listenmux_auth::{Check, Claims, LoginTokens, places_of_metadata};
use listenmux_config as config;
use listenmux_runtime::clock;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::failure::Failure;
use crate::provider::{
    AuthorizationRequest, Awaited, Metadata, Registration, TokenEndpoint, Tokens,
};
use crate::web::{Web, built};

const METADATA_LIFETIME: Duration = Duration::from_secs(3600);
/// These are about one token, and not about its user. A scope among them would count in rules.
const PROTOCOL_CLAIMS: [&str; 15] = [
    "aio",
    "at_hash",
    "aud",
    "azp",
    "c_hash",
    "client_id",
    "exp",
    "iat",
    "jti",
    "nbf",
    "nonce",
    "rh",
    "scope",
    "scp",
    "uti",
];
/// Google gives a refresh token for these, and keeps only the last hundred.
const FOR_OFFLINE_ACCESS: [&str; 2] = ["access_type", "prompt"];

/// A user's login at the provider.
#[derive(Serialize, Deserialize)]
pub(super) struct Session {
    pub(super) issuer: String,
    pub(super) sub: String,
    /// Each source's are replaced whole, so that a claim which is withdrawn goes.
    id_claims: Claims,
    userinfo: Claims,
    access_token: String,
    /// Since 1970.
    access_expires_at: Option<Duration>,
    refresh_token: Option<String>,
}

impl Session {
    pub(super) fn claims(&self) -> Claims {
        let mut claims = self.id_claims.clone();
        // What the ID token has left out for its size is no longer missing once userinfo has it.
        if let Some(Value::Object(left_out)) = claims.get_mut("_claim_names") {
            left_out.retain(|name, _| !self.userinfo.contains_key(name));
        }
        if self.userinfo.contains_key("groups") {
            claims.remove("hasgroups");
        }
        claims.extend(self.userinfo.clone());
        claims.retain(|name, _| !PROTOCOL_CLAIMS.contains(&name.as_str()));
        claims
    }

    fn take_tokens(&mut self, tokens: &Tokens) {
        self.access_token = tokens.access_token.secret().clone();
        self.access_expires_at = tokens
            .lifetime()
            .and_then(|lifetime| clock::unix().checked_add(lifetime));
        self.refresh_token = tokens.refresh_secret().or(self.refresh_token.take());
    }
}

pub(super) struct Issuer {
    pub(super) config: config::Login,
    tokens: Arc<LoginTokens>,
    web: Web,
    /// The last good one stays in use while the provider is away.
    metadata: Mutex<Option<(Instant, Arc<Metadata>)>>,
}

fn sub_in(claims: &Claims) -> Option<&str> {
    claims.get("sub")?.as_str()
}

fn userinfo_refused() -> Failure {
    Failure::provider_down(
        "the provider's userinfo endpoint refuses its own token: if the ID token has all claims, set `auth.login.userinfo: false`",
    )
}

impl Issuer {
    pub(super) fn new(
        config: &config::Login,
        tokens: Arc<LoginTokens>,
        before: Option<&Self>,
    ) -> Self {
        let before = before.filter(|before| before.config.issuer == config.issuer);
        Self {
            config: config.clone(),
            tokens,
            web: Web {
                tls: config.tls.clone(),
                proxy: config.proxy.clone(),
                ..Web::default()
            },
            metadata: Mutex::new(before.and_then(|before| before.metadata.lock().clone())),
        }
    }

    async fn metadata(&self) -> Result<Arc<Metadata>, Failure> {
        let known = self.metadata.lock().clone();
        if let Some((_, fresh)) = known
            .as_ref()
            .filter(|(at, _)| at.elapsed() < METADATA_LIFETIME)
        {
            return Ok(fresh.clone());
        }
        let metadata = match (self.fetch_metadata().await, known) {
            (Ok(fetched), _) => Arc::new(fetched),
            (Err(_), Some((_, last))) => last,
            (Err(failure), None) => return Err(failure),
        };
        *self.metadata.lock() = Some((Instant::now(), metadata.clone()));
        Ok(metadata)
    }

    async fn fetch_metadata(&self) -> Result<Metadata, Failure> {
        let issuer = &self.config.issuer;
        let places = issuer
            .parse()
            .as_ref()
            .map(places_of_metadata)
            .unwrap_or_default();
        let metadata = Metadata::find(&self.web, places).await?;
        let metadata = metadata.ok_or_else(|| {
            Failure::provider_down(format!("{issuer} has no OpenID configuration"))
        })?;
        match metadata.issuer == *issuer {
            true => Ok(metadata),
            false => Err(Failure::provider_down(format!(
                "the provider calls itself {:?}: write just that in `auth.login.issuer`",
                metadata.issuer
            ))),
        }
    }

    fn registration(&self, metadata: &Metadata) -> Registration {
        Registration {
            id: self.config.client_id.text.clone(),
            secret: self
                .config
                .client_secret
                .as_ref()
                .map(|secret| secret.text.clone()),
            posts_secret: metadata.posts_secret(self.config.client_auth),
        }
    }

    fn token_endpoint<'a>(&self, metadata: &'a Metadata) -> TokenEndpoint<'a> {
        TokenEndpoint {
            web: self.web.clone(),
            url: &metadata.token_endpoint,
            registration: self.registration(metadata),
            resource: None,
        }
    }

    /// Where a browser logs in. `is_lasting` is false where only the user's name is wanted.
    pub(super) async fn login_page(
        &self,
        redirect_uri: &str,
        state: &str,
        nonce: &str,
        is_lasting: bool,
    ) -> Result<(Url, Awaited), Failure> {
        let metadata = self.metadata().await?;
        let mut scopes = vec!["openid".to_owned()];
        let usual = ["email", "profile"].map(String::from).to_vec();
        let wants_offline = is_lasting && self.config.offline_access.is_none_or(|flag| *flag);
        let offline =
            Some("offline_access").filter(|scope| wants_offline && metadata.has_scope(scope));
        for scope in self
            .config
            .scopes
            .clone()
            .unwrap_or(usual)
            .into_iter()
            .chain(offline.map(String::from))
        {
            if !scopes.contains(&scope) {
                scopes.push(scope);
            }
        }
        let configured = self
            .config
            .parameters
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        let configured =
            configured.filter(|(name, _)| is_lasting || !FOR_OFFLINE_ACCESS.contains(name));
        let request = AuthorizationRequest {
            metadata: &metadata,
            client_id: &self.config.client_id.text,
            redirect_uri,
            state,
            scopes: &scopes,
            parameters: configured.chain([("nonce", nonce)]).collect(),
        };
        Ok(request.into_url())
    }

    pub(super) async fn redeem(
        &self,
        code: &str,
        awaited: &Awaited,
        nonce: &str,
    ) -> Result<Session, Failure> {
        let metadata = self.metadata().await?;
        if awaited.issuer != metadata.issuer {
            return Err(Failure::invalid_request(
                "the gateway has had another provider since this login began",
            ));
        }
        let tokens = self.token_endpoint(&metadata).redeem(code, awaited).await?;
        let id_claims = self.claims_in(&tokens).await?;
        let id_claims =
            id_claims.ok_or_else(|| Failure::provider_down("the provider gave no ID token"))?;
        if id_claims.get("nonce").and_then(Value::as_str) != Some(nonce) {
            return Err(Failure::invalid_request("the ID token is of another login"));
        }
        let mut session = Session {
            issuer: metadata.issuer.clone(),
            sub: sub_in(&id_claims).unwrap_or_default().to_owned(),
            id_claims,
            userinfo: Claims::new(),
            access_token: String::new(),
            access_expires_at: None,
            refresh_token: None,
        };
        session.take_tokens(&tokens);
        // A deny rule may depend on a claim that only this has, so there is no login without it.
        if self.read_userinfo(&metadata, &mut session).await? == Some(false) {
            return Err(userinfo_refused());
        }
        Ok(session)
    }

    async fn claims_in(&self, tokens: &Tokens) -> Result<Option<Claims>, Failure> {
        let Some(id_token) = &tokens.id_token else {
            return Ok(None);
        };
        let failed = |check: Check| match check.name() {
            Some(check) => Failure::provider_down(format!(
                "the provider's ID token failed the check of its {check}"
            )),
            None => Failure::provider_down("the provider's signing keys cannot be fetched"),
        };
        self.tokens
            .read_id_token(id_token.secret())
            .await
            .map(Some)
            .map_err(failed)
    }

    /// Returns whether the provider took the access token, or `None` if it is not asked.
    async fn read_userinfo(
        &self,
        metadata: &Metadata,
        session: &mut Session,
    ) -> Result<Option<bool>, Failure> {
        let is_wanted = self.config.userinfo.is_none_or(|flag| *flag);
        let Some(endpoint) = metadata.userinfo_endpoint.as_ref().filter(|_| is_wanted) else {
            session.userinfo.clear();
            return Ok(None);
        };
        let request = Request::get(endpoint.as_str())
            .header(AUTHORIZATION, format!("Bearer {}", session.access_token));
        let response = self.web.send(built(request, Bytes::new())?).await?;
        match response.status().as_u16() {
            200 => {}
            400 | 401 | 403 => return Ok(Some(false)),
            _ => {
                return Err(Failure::of_provider(
                    "the provider's userinfo endpoint",
                    response.status(),
                    None,
                ));
            }
        }
        let claims = serde_json::from_slice::<Claims>(response.body())
            .ok()
            .filter(|claims| sub_in(claims) == Some(&session.sub));
        session.userinfo = claims.ok_or_else(|| {
            Failure::provider_down("the provider's userinfo is not JSON about this user")
        })?;
        Ok(Some(true))
    }

    /// The first half of a refresh. The session must then be stored, since its old refresh token may be spent.
    pub(super) async fn renew(&self, session: &mut Session) -> Result<Option<Tokens>, Failure> {
        let Some(refresh_token) = &session.refresh_token else {
            return Ok(None);
        };
        let metadata = self.metadata().await?;
        let tokens = self
            .token_endpoint(&metadata)
            .refresh(refresh_token)
            .await?;
        session.take_tokens(&tokens);
        Ok(Some(tokens))
    }

    /// The second half, which brings the claims up to date. Without a refresh token, it is the only word on the user.
    pub(super) async fn update_claims(
        &self,
        session: &mut Session,
        renewed: Option<&Tokens>,
    ) -> Result<(), Failure> {
        if let Some(tokens) = renewed
            && let Some(claims) = self.claims_in(tokens).await?
        {
            if sub_in(&claims) != Some(&session.sub) {
                return Err(Failure::provider_refused(
                    "the provider's new ID token is of another user",
                ));
            }
            session.id_claims = claims;
        }
        let metadata = self.metadata().await?;
        match (self.read_userinfo(&metadata, session).await?, renewed) {
            (Some(true), _) | (None, Some(_)) => Ok(()),
            (None, None) if session.access_expires_at > Some(clock::unix()) => Ok(()),
            (Some(false), Some(_)) => Err(userinfo_refused()),
            (_, None) => Err(Failure::provider_refused(
                "the provider's token has expired or was revoked, and it gave no refresh token",
            )),
        }
    }
}
