//! A registered client, with its user's browser.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use http::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    browser::{Browser, FORM, inputs, redirect_query},
    parameter,
};

/// It is never connected to.
const REDIRECT_URI: &str = "http://127.0.0.1/callback";
pub const VERIFIER: &str = "a-verifier-that-only-this-benchmark-ever-uses";

/// They are for `/mcp`.
#[derive(Deserialize)]
pub struct Tokens {
    pub access_token: String,
    refresh_token: String,
}

/// Each step of a login takes those before it, so a caller may stop after any.
pub struct Client {
    browser: Browser,
    /// Its id and its redirect URI, as fields of a form.
    identity: String,
    challenge: String,
}

impl Client {
    /// `challenge` is the digest of [`VERIFIER`].
    pub async fn register(gateway: SocketAddr, challenge: &str) -> Result<Self> {
        let mut browser = Browser::new(gateway);
        let client = json!({"redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none"});
        let registration = browser.post("/oauth/register", "application/json", client.to_string());
        let registration: Value = serde_json::from_str(registration.await?.body())?;
        let id = registration["client_id"].as_str().context("no client_id")?;
        Ok(Self {
            browser,
            identity: encode([("client_id", id), ("redirect_uri", REDIRECT_URI)]),
            challenge: challenge.to_owned(),
        })
    }

    pub async fn open_consent_page(&mut self) -> Result<Response<String>> {
        let (identity, challenge) = (&self.identity, &self.challenge);
        let pkce = format!("code_challenge={challenge}&code_challenge_method=S256");
        let authorize = format!("/oauth/authorize?response_type=code&{identity}&{pkce}");
        self.browser.get(&authorize).await
    }

    /// Returns the redirect to the provider.
    pub async fn go_to_provider(&mut self) -> Result<Response<String>> {
        let page = self.open_consent_page().await?;
        let consent = encode(inputs(page.body()).chain([("decision", "allow".to_owned())]));
        self.browser.post("/oauth/consent", FORM, consent).await
    }

    pub async fn get_code(&mut self) -> Result<String> {
        let to_provider = self.go_to_provider().await?;
        let query = redirect_query(&to_provider)?;
        let (state, nonce) = (parameter(query, "state")?, parameter(query, "nonce")?);
        let callback = format!("/oauth/callback?state={state}&code={nonce}");
        let to_client = self.browser.get(&callback).await?;
        Ok(parameter(redirect_query(&to_client)?, "code")?.to_owned())
    }

    pub async fn log_in(&mut self) -> Result<Tokens> {
        let code = self.get_code().await?;
        let grant = format!("grant_type=authorization_code&code={code}&code_verifier={VERIFIER}");
        self.redeem(&grant).await
    }

    pub async fn refresh(&mut self, tokens: &Tokens) -> Result<Tokens> {
        let grant = encode([
            ("grant_type", "refresh_token"),
            ("refresh_token", &tokens.refresh_token),
        ]);
        self.redeem(&grant).await
    }

    pub async fn revoke(&mut self, tokens: &Tokens) -> Result<()> {
        let token = encode([("token", &tokens.refresh_token)]);
        self.submit("/oauth/revoke", &token).await.map(drop)
    }

    async fn redeem(&mut self, grant: &str) -> Result<Tokens> {
        let answer = self.submit("/oauth/token", grant).await?.into_body();
        serde_json::from_str(&answer).with_context(|| format!("no tokens in {answer}"))
    }

    async fn submit(&mut self, path: &str, fields: &str) -> Result<Response<String>> {
        let form = format!("{fields}&{}", self.identity);
        self.browser.post(path, FORM, form).await
    }
}

fn encode<'a>(fields: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let escape = |byte: u8| match byte {
        b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'-' | b'.' | b'_' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    let pairs = fields.into_iter().map(|(name, value)| {
        let value: String = value.as_ref().bytes().map(escape).collect();
        format!("{name}={value}")
    });
    pairs.collect::<Vec<_>>().join("&")
}
