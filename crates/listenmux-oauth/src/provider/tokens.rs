//! An authorization server's token endpoint.

use std::time::Duration;

use futures_util::future::BoxFuture;
use listenmux_wire::json::Object;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AccessToken, AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, PkceCodeVerifier, RefreshToken,
    RequestTokenError, RevocationUrl, Scope, StandardRevocableToken, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::authorization::Awaited;
use crate::failure::Failure;
use crate::web::{Web, host_of};

/// The gateway as one authorization server knows it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub(crate) id: String,
    pub(crate) secret: Option<String>,
    pub(crate) posts_secret: bool,
}

/// More lenient than the crate's own: providers leave out `token_type`, and put `expires_in` in quotes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Tokens {
    pub(crate) access_token: AccessToken,
    pub(crate) refresh_token: Option<RefreshToken>,
    /// In the type of another token, whose `Debug` shows nothing.
    pub(crate) id_token: Option<AccessToken>,
    #[serde(default)]
    expires_in: Value,
    #[serde(default)]
    scope: Value,
}

impl Tokens {
    /// `None` if the provider names none.
    pub(crate) fn lifetime(&self) -> Option<Duration> {
        let seconds = self
            .expires_in
            .as_f64()
            .or_else(|| self.expires_in.as_str()?.parse().ok())?;
        Duration::try_from_secs_f64(seconds)
            .ok()
            .filter(|lifetime| !lifetime.is_zero())
    }

    /// `None` if they are those that were asked for.
    pub(crate) fn granted_scopes(&self) -> Option<Vec<String>> {
        Some(
            self.scope
                .as_str()?
                .split_whitespace()
                .map(str::to_owned)
                .collect(),
        )
    }

    pub(crate) fn refresh_secret(&self) -> Option<String> {
        Some(self.refresh_token.as_ref()?.secret().clone()).filter(|token| !token.is_empty())
    }
}

impl TokenResponse for Tokens {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        &BasicTokenType::Bearer
    }

    fn expires_in(&self) -> Option<Duration> {
        self.lifetime()
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        self.refresh_token.as_ref()
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}

/// Errors are judged here, where their status is known. Some providers give them with 200.
impl<'c> AsyncHttpClient<'c> for Web {
    type Error = Failure;
    type Future = BoxFuture<'c, Result<HttpResponse, Failure>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async {
            let host = host_of(request.uri()).to_owned();
            let response = self.send(request.map(Into::into)).await?;
            let error =
                Object::parse(response.body()).and_then(|answer| answer.get::<String>("error"));
            match response.status().is_success() && error.is_none() {
                true => Ok(HttpResponse::new(response.into_body().into())),
                false => Err(Failure::of_provider(
                    &host,
                    response.status(),
                    error.as_deref(),
                )),
            }
        })
    }
}

type Client = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

pub(crate) struct TokenEndpoint<'a> {
    pub(crate) web: Web,
    pub(crate) url: &'a Url,
    pub(crate) registration: Registration,
    /// What the tokens are for (RFC 8707).
    pub(crate) resource: Option<&'a str>,
}

/// The crate's own errors hold the answer, and so perhaps a token.
fn failure_in(error: RequestTokenError<Failure, BasicErrorResponse>) -> Failure {
    match error {
        RequestTokenError::Request(failure) => failure,
        _ => Failure::provider_down("the token endpoint's answer has no access token"),
    }
}

impl TokenEndpoint<'_> {
    fn client(&self) -> Client {
        let Registration {
            id,
            secret,
            posts_secret,
        } = self.registration.clone();
        let method = if posts_secret {
            AuthType::RequestBody
        } else {
            AuthType::BasicAuth
        };
        let client = oauth2::Client::new(ClientId::new(id)).set_auth_type(method);
        let client = client.set_token_uri(TokenUrl::from_url(self.url.clone()));
        match secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret)),
            None => client,
        }
    }

    pub(crate) async fn redeem(&self, code: &str, awaited: &Awaited) -> Result<Tokens, Failure> {
        let client = self.client();
        let mut request = client
            .exchange_code(AuthorizationCode::new(code.to_owned()))
            .set_pkce_verifier(PkceCodeVerifier::new(awaited.verifier.clone()))
            .add_extra_param("redirect_uri", &awaited.redirect_uri);
        if let Some(resource) = self.resource {
            request = request.add_extra_param("resource", resource);
        }
        request.request_async(&self.web).await.map_err(failure_in)
    }

    pub(crate) async fn refresh(&self, token: &str) -> Result<Tokens, Failure> {
        let (client, token) = (self.client(), RefreshToken::new(token.to_owned()));
        let mut request = client.exchange_refresh_token(&token);
        if let Some(resource) = self.resource {
            request = request.add_extra_param("resource", resource);
        }
        request.request_async(&self.web).await.map_err(failure_in)
    }

    /// A courtesy, since the gateway has forgotten the token already. RFC 7009 allows it only over TLS.
    pub(crate) async fn revoke(&self, endpoint: &Url, refresh_token: String) {
        let client = self
            .client()
            .set_revocation_url(RevocationUrl::from_url(endpoint.clone()));
        if let Ok(request) = client.revoke_token(RefreshToken::new(refresh_token).into()) {
            let _ = request.request_async(&self.web).await;
        }
    }
}
