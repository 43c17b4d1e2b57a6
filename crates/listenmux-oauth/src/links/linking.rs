//! Making a link, and ending one.

use std::time::Duration;

use http::Request;
use http::header::CONTENT_TYPE;
use listenmux_runtime::{clock, random};
use listenmux_wire::header;
use listenmux_wire::json::Object;
use serde::{Deserialize, Serialize};
use url::Url;

use super::discovery::Discovered;
use super::link::{Holder, Link, Person, TABLE, Terms};
use super::server::LinkedServer;
use crate::digest;
use crate::failure::Failure;
use crate::fields::Fields;
use crate::journal::Step;
use crate::provider::{AuthorizationRequest, Awaited, Metadata, Registration};
use crate::vault::Table;
use crate::web::built;

pub(crate) const REGISTRATIONS: Table = "oauth_registrations";
/// An authorization server may forget a client, and says so only to the user's browser.
const REGISTRATION_REUSED: Duration = Duration::from_secs(86_400);

/// A link whose user is at the authorization server.
#[derive(Serialize, Deserialize)]
pub(super) struct Pending {
    user: String,
    #[serde(default)]
    person: Person,
    row: String,
    terms: Terms,
    awaited: Awaited,
}

/// Who links, and where their browser comes back to.
pub(super) struct Wish<'a> {
    pub(super) user: &'a str,
    pub(super) person: Person,
    /// What the server has said that it lacks.
    pub(super) scope: &'a str,
    pub(super) redirect_uri: &'a str,
    pub(super) state: &'a str,
    /// The URL of the gateway's metadata document as a client, if it has one that others can fetch.
    pub(super) document_url: Option<String>,
}

/// The gateway's metadata as a client (RFC 7591).
pub(super) fn description(redirect_uri: &str, auth_method: &str) -> Object {
    Object::default()
        .with("client_name", "listenmux")
        .with(
            "application_type",
            if redirect_uri.starts_with("https:") {
                "web"
            } else {
                "native"
            },
        )
        .with("redirect_uris", [redirect_uri])
        .with("grant_types", ["authorization_code", "refresh_token"])
        .with("response_types", ["code"])
        .with("token_endpoint_auth_method", auth_method)
}

fn registration_row(issuer: &str, redirect_uri: &str) -> String {
    digest::of_parts(&["registered", issuer, redirect_uri])
}

impl LinkedServer {
    /// Returns where the user's browser must go.
    pub(super) async fn begin(&self, wish: Wish<'_>) -> Result<(Url, Pending), Failure> {
        let row = self.account(wish.user.into()).row;
        let found = self.site.discover(self.config.issuer.as_deref()).await?;
        let registration = self.client_at(&found, &wish).await?;
        let scopes = self.scopes_for(&found, &row, wish.scope).await?;
        let Discovered {
            metadata,
            resource,
            is_public,
            ..
        } = found;
        let configured = self
            .config
            .parameters
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        // OpenID providers grant that scope only with this (OpenID Connect Core, section 11).
        let wants_prompt = scopes.iter().any(|scope| scope == "offline_access")
            && !self.config.parameters.contains_key("prompt");
        let configured = configured.chain(wants_prompt.then_some(("prompt", "consent")));
        let request = AuthorizationRequest {
            metadata: &metadata,
            client_id: &registration.id,
            redirect_uri: wish.redirect_uri,
            state: wish.state,
            scopes: &scopes,
            parameters: configured
                .chain([("resource", resource.as_str())])
                .collect(),
        };
        let (url, awaited) = request.into_url();
        let Metadata {
            issuer,
            token_endpoint,
            revocation_endpoint,
            ..
        } = metadata;
        let terms = Terms {
            issuer,
            token_endpoint,
            revocation_endpoint,
            registration,
            resource,
            scopes,
            is_public,
        };
        Ok((
            url,
            Pending {
                user: wish.user.to_owned(),
                person: wish.person,
                row,
                terms,
                awaited,
            },
        ))
    }

    /// What a link has already is asked for again, so that a step up for one tool loses no other.
    async fn scopes_for(
        &self,
        found: &Discovered,
        row: &str,
        lacking: &str,
    ) -> Result<Vec<String>, Failure> {
        let earlier = self
            .stored(row)
            .await?
            .filter(|link| link.terms.issuer == found.metadata.issuer);
        let mut scopes = self
            .config
            .scopes
            .clone()
            .unwrap_or_else(|| found.scopes.clone());
        scopes.extend(earlier.into_iter().flat_map(|link| link.terms.scopes));
        scopes.extend(lacking.split_whitespace().map(str::to_owned));
        // Alone, it would replace the scopes that the authorization server grants by default.
        if !scopes.is_empty() && found.metadata.has_scope("offline_access") {
            scopes.push("offline_access".to_owned());
        }
        scopes.sort();
        scopes.dedup();
        Ok(scopes)
    }

    async fn client_at(
        &self,
        found: &Discovered,
        wish: &Wish<'_>,
    ) -> Result<Registration, Failure> {
        let (metadata, vault) = (&found.metadata, &self.shared.vault);
        let without_secret = |id: &str| Registration {
            id: id.to_owned(),
            secret: None,
            posts_secret: metadata.posts_secret(self.config.client_auth),
        };
        if let Some(id) = &self.config.client_id {
            self.check_first_issuer(&id.text, &metadata.issuer).await?;
            return Ok(without_secret(&id.text));
        }
        if let Some(url) = wish
            .document_url
            .as_ref()
            .filter(|_| metadata.client_id_metadata_document_supported == Some(true))
        {
            return Ok(without_secret(url));
        }
        let row = registration_row(&metadata.issuer, wish.redirect_uri);
        if let Some(registration) = vault.get(REGISTRATIONS, &row).await? {
            return Ok(registration);
        }
        let registration = self.register(found, wish.redirect_uri).await?;
        vault
            .put(
                REGISTRATIONS,
                &row,
                &registration,
                Some(clock::unix() + REGISTRATION_REUSED),
            )
            .await?;
        Ok(registration)
    }

    /// A server that names another authorization server one day must not be given the configured secret.
    /// The row is not encrypted, so that it outlasts a change of `secret`.
    async fn check_first_issuer(&self, client_id: &str, issuer: &str) -> Result<(), Failure> {
        let state = self.shared.vault.state()?;
        let row = digest::of_parts(&["issuer", &self.site.plain_url(), client_id]);
        let first = state.get(REGISTRATIONS, &row).await?;
        match first.as_deref().map(String::from_utf8_lossy) {
            Some(first) if first == issuer => Ok(()),
            Some(first) if self.config.issuer.is_none() => Err(Failure::provider_down(format!(
                "the server has changed its authorization server from {first} to {issuer}: if that is right, set `user_oauth.issuer`"
            ))),
            _ => Ok(state
                .write(REGISTRATIONS, vec![(row, Some(issuer.into()))])
                .await?),
        }
    }

    async fn register(
        &self,
        found: &Discovered,
        redirect_uri: &str,
    ) -> Result<Registration, Failure> {
        let metadata = &found.metadata;
        let Some(endpoint) = &metadata.registration_endpoint else {
            return Err(Failure::provider_down(format!(
                "{} takes only clients that were registered by hand: set `user_oauth.client_id`",
                metadata.issuer
            )));
        };
        let method = ["none", "client_secret_basic", "client_secret_post"]
            .into_iter()
            .find(|method| metadata.has_auth_method(method));
        let method = method.unwrap_or("client_secret_basic");
        let request = Request::post(endpoint.as_str()).header(CONTENT_TYPE, header::JSON);
        let response = self
            .site
            .beyond(found.is_public)
            .send(built(request, description(redirect_uri, method).to_line())?)
            .await?;
        let answer = Object::parse(response.body()).unwrap_or_default();
        let Some(id) = answer
            .get("client_id")
            .filter(|_| response.status().is_success())
        else {
            return Err(Failure::of_provider(
                "the registration endpoint",
                response.status(),
                answer.string("error").as_deref(),
            ));
        };
        let granted = answer
            .string("token_endpoint_auth_method")
            .unwrap_or(method.into());
        Ok(Registration {
            id,
            secret: answer.get("client_secret").filter(|_| granted != "none"),
            posts_secret: granted == "client_secret_post",
        })
    }

    /// Takes what the authorization server has sent the browser back with.
    pub(super) async fn finish(&self, pending: Pending, response: &Fields) -> Result<(), Failure> {
        let Pending {
            user,
            person,
            row,
            terms,
            awaited,
        } = pending;
        if row != self.account(user.as_str().into()).row {
            return Err(Failure::invalid_request(
                "this link was begun for another server",
            ));
        }
        let (code, asked_at) = (awaited.code_in(response)?, clock::unix());
        let redeemed = self.token_endpoint(&terms).redeem(code, &awaited).await;
        if redeemed
            .as_ref()
            .is_err_and(|failure| failure.providers_code == Some("invalid_client"))
        {
            self.shared
                .vault
                .remove(
                    REGISTRATIONS,
                    &registration_row(&terms.issuer, &awaited.redirect_uri),
                )
                .await?;
        }
        let holder = Holder {
            user,
            person,
            server: self.name.to_string(),
            linked_at: asked_at,
        };
        let link = Link::new(random::number(), holder, terms, &redeemed?, asked_at);
        link.token()?;
        self.shared.vault.put(TABLE, &row, &link, None).await?;
        self.announce_change(&row).await?;
        self.shared.journal.worked(&self.name, Step::Link);
        Ok(())
    }

    pub(super) async fn unlink(&self, user: &str) -> Result<(), Failure> {
        let row = self.account(user.into()).row;
        let link = self.stored(&row).await?;
        self.shared.vault.remove(TABLE, &row).await?;
        self.announce_change(&row).await?;
        let Some(Link {
            terms,
            refresh_token,
            ..
        }) = link
        else {
            return Ok(());
        };
        self.shared.journal.worked(&self.name, Step::Unlink);
        if let Some((url, token)) = terms.revocation_endpoint.as_ref().zip(refresh_token) {
            self.token_endpoint(&terms).revoke(url, token).await;
        }
        Ok(())
    }
}
