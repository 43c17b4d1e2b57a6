//! A link's access token. One process at a time renews it, and stores the new tokens before anything uses them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue};
use listenmux_call::{Credential, Fault};
use listenmux_runtime::clock;
use listenmux_upstream::tokens::{Accounts, Need, Token};
use tokio::time::Instant;

use super::challenge::Challenge;
use super::link::{Link, TABLE};
use super::server::{Account, LinkedServer, Manner, wanting_link};
use crate::failure::{Failure, Outcome};
use crate::journal::Step;

struct Renewals(Arc<LinkedServer>);

/// The link's token, unless that is due or was rejected. Another process may have renewed it.
///
/// One that cannot be renewed stays, since a server may reject a good token for a while.
fn current_token(link: &Link, rejected: Option<&HeaderValue>) -> Option<Token> {
    let rejected = rejected.filter(|_| link.refresh_token.is_some());
    link.token()
        .ok()
        .filter(|token| Instant::now() < token.renew_at && Some(&token.header) != rejected)
}

impl LinkedServer {
    /// For the server's keyring.
    pub fn accounts(self: &Arc<Self>) -> Arc<dyn Accounts> {
        Arc::new(Renewals(self.clone()))
    }

    async fn token(
        self: &Arc<Self>,
        credential: &Credential,
        need: Need,
        rejected: Option<&HeaderValue>,
    ) -> Result<Token, Fault> {
        let account = self
            .account_of(credential)
            .filter(|_| self.is_demanded() && self.concerns(credential));
        let Account { row, known, .. } = account.ok_or_else(|| wanting_link(""))?;
        if let Some(rejected) = rejected.filter(|rejected| known.tokens.reject(rejected)) {
            *known.rejected.lock() = Some(rejected.clone());
        }
        // A command may exit at any moment, so it leaves no renewal to the background.
        let need = if self.manner == Manner::ByLink {
            need
        } else {
            Need::Fresh
        };
        let fetch = || {
            let (server, rejected) = (self.clone(), known.rejected.lock().clone());
            let fetching = async move {
                server
                    .fetch(&row, rejected.as_ref())
                    .await?
                    .ok_or_else(|| wanting_link(""))
            };
            Box::pin(fetching) as BoxFuture<_>
        };
        known.tokens.token(need, fetch).await
    }

    /// `None` if there is no link, or none any more.
    async fn fetch(
        &self,
        row: &str,
        rejected: Option<&HeaderValue>,
    ) -> Result<Option<Token>, Failure> {
        let fetched = match self.stored(row).await {
            Ok(None) => Ok(None),
            Ok(Some(link)) => match current_token(&link, rejected) {
                None => self.renew(row, rejected).await,
                current => Ok(current),
            },
            Err(failure) => Err(failure),
        };
        fetched.inspect_err(|failure| {
            self.shared
                .journal
                .failed(&self.name, Step::LinkRefresh, failure)
        })
    }

    async fn renew(
        &self,
        row: &str,
        rejected: Option<&HeaderValue>,
    ) -> Result<Option<Token>, Failure> {
        // A round is lost only if the user links again, or unlinks, in the middle of it.
        while let Some(mut link) = self.shared.vault.lock::<Link>(TABLE, row).await? {
            if let Some(token) = current_token(&link.value, rejected) {
                link.release().await?;
                return Ok(Some(token));
            }
            let refreshed = self.refresh(&mut link.value).await;
            if let Some(refusal) = refreshed
                .as_ref()
                .err()
                .filter(|failure| failure.outcome == Outcome::ProviderRefused)
            {
                self.shared
                    .journal
                    .failed(&self.name, Step::LinkRefresh, refusal);
                if link.remove().await? {
                    self.announce_change(row).await?;
                }
                continue;
            }
            let token = link.value.token();
            if link.release().await? {
                refreshed?;
                self.shared.journal.worked(&self.name, Step::LinkRefresh);
                return token.map(Some);
            }
        }
        Ok(None)
    }

    async fn refresh(&self, link: &mut Link) -> Result<(), Failure> {
        let Some(refresh_token) = &link.refresh_token else {
            return Err(Failure::provider_refused(
                "the token has expired, and no refresh token came with it",
            ));
        };
        let (terms, asked_at) = (&link.terms, clock::unix());
        let endpoint = self.token_endpoint(terms);
        let tokens = endpoint.refresh(refresh_token).await.map_err(|failure| {
            match failure.providers_code {
                // Only a new link registers again. A configured client is the operator's to mend.
                Some("invalid_client") if !self.is_configured_client(terms) => {
                    failure.counted_as(Outcome::ProviderRefused)
                }
                _ => failure,
            }
        })?;
        link.take_tokens(&tokens, asked_at);
        Ok(())
    }
}

impl Accounts for Renewals {
    fn token<'a>(
        &'a self,
        credential: &'a Credential,
        need: Need,
        rejected: Option<&'a HeaderValue>,
    ) -> BoxFuture<'a, Result<Token, Fault>> {
        Box::pin(async move {
            match self.0.token(credential, need, rejected).await? {
                // It came from a fetch that had begun before the rejection.
                same if Some(&same.header) == rejected => {
                    self.0.token(credential, need, rejected).await
                }
                token => Ok(token),
            }
        })
    }

    fn lacking_scope(&self, headers: &HeaderMap) -> Option<String> {
        let challenge = Challenge::among(headers.get_all(WWW_AUTHENTICATE))?;
        (challenge.error? == "insufficient_scope").then(|| challenge.scope.unwrap_or_default())
    }
}
