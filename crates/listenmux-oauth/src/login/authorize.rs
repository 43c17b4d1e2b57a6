//! A browser's way through a login: from the client to the consent page, to the provider, and back to the client.

use std::time::Duration;

use listenmux_auth::Claims;
use listenmux_call::Answer;
use listenmux_runtime::{clock, excerpt, random};
use serde::{Deserialize, Serialize};

use super::issuer::Session;
use super::request::{Asker, Request};
use super::server::{Costly, Login};
use super::{consent, redirects};
use crate::browser::Browser;
use crate::failure::{Failure, Outcome};
use crate::fields::Fields;
use crate::journal::Step;
use crate::page;
use crate::provider::Awaited;

pub(crate) const CALLBACK_PATH: &str = "/oauth/callback";
const FLOW: &str = "login";
const VISITOR_COOKIE: &str = "user";
const VISITOR_LIFETIME: Duration = Duration::from_secs(900);
const PORTAL_COOKIE: &str = "portal";
pub(crate) const PORTAL_PATH: &str = "/portal";

/// Who has lately logged in with a browser.
#[derive(Serialize, Deserialize)]
pub(crate) struct Visitor {
    pub(crate) account: String,
    pub(crate) name: String,
    /// `None` for the one user of a gateway without `auth`.
    pub(crate) subject: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Purpose {
    Client {
        request: Request,
        has_just_consented: bool,
    },
    /// One of the gateway's own pages wants to know who is there.
    Page { target: String },
    /// The portal also needs the user's claims, to know their rights.
    Portal,
}

#[derive(Serialize, Deserialize)]
struct AtProvider {
    purpose: Purpose,
    nonce: String,
    awaited: Awaited,
}

impl Visitor {
    pub(crate) fn at(browser: &Browser) -> Option<Self> {
        browser.read(VISITOR_COOKIE)
    }

    pub(crate) fn forget(browser: &mut Browser) {
        browser.remove(VISITOR_COOKIE);
    }

    /// The claims of whoever has logged in to the portal.
    pub(crate) fn at_portal(browser: &Browser) -> Option<Claims> {
        browser.read(PORTAL_COOKIE)
    }

    pub(crate) fn leave_portal(browser: &mut Browser) {
        browser.remove(PORTAL_COOKIE);
        Self::forget(browser);
    }
}

impl Login {
    pub(crate) async fn authorize(
        &self,
        browser: &mut Browser,
        query: &Fields,
        address: u64,
    ) -> Result<Answer, Failure> {
        let id = query.require("client_id")?;
        let client = self
            .clients
            .find(id, || self.admit(Costly::DocumentFetch, address))
            .await?;
        let asker = Asker::new(id, client, query)?;
        let request = match Request::new(asker.clone(), query, &self.base_url) {
            Ok(request) => request,
            Err(mistake) if redirects::is_local(&asker.redirect_uri) => {
                return Ok(self.refuse(&asker, &mistake));
            }
            // Anyone can register a site, so a redirect that no user has agreed to would be an open one (RFC 9700, 4.11.2).
            Err(mistake) => {
                return Err(Failure::rejected(
                    mistake.code,
                    format!("the request of {} is wrong: {mistake}", asker.redirect_uri),
                ));
            }
        };
        if !consent::was_given_by_someone(browser, &asker) {
            return consent::ask(browser, &self.base_url, &request);
        }
        self.send_to_provider(
            browser,
            Purpose::Client {
                request,
                has_just_consented: false,
            },
        )
        .await
    }

    pub(crate) async fn decide(
        &self,
        browser: &mut Browser,
        form: &Fields,
    ) -> Result<Answer, Failure> {
        let request: Request = browser.submitted(consent::FLOW, form)?;
        if form.get("decision") != Some("allow") {
            return Ok(self.refuse(
                &request.asker,
                &Failure::denied("the user did not allow the client"),
            ));
        }
        self.send_to_provider(
            browser,
            Purpose::Client {
                request,
                has_just_consented: true,
            },
        )
        .await
    }

    /// Logs a browser in, and then sends it to `target`, which is a path and a query of the gateway's.
    pub(crate) async fn identify(
        &self,
        browser: &mut Browser,
        target: String,
    ) -> Result<Answer, Failure> {
        self.send_to_provider(browser, Purpose::Page { target })
            .await
    }

    pub(crate) async fn begin_for_portal(&self, browser: &mut Browser) -> Result<Answer, Failure> {
        self.send_to_provider(browser, Purpose::Portal).await
    }

    /// Nothing is stored, so the cookie lasts only as long as an access token. Then the provider is asked again.
    fn finish_for_portal(
        &self,
        browser: &mut Browser,
        session: &Session,
    ) -> Result<Answer, Failure> {
        let (url, lifetime) = (
            format!("{}{PORTAL_PATH}", self.base_url),
            self.grants.lifetime,
        );
        let claims = (self.grants.tokens).claims_to_carry(
            session.claims(),
            PORTAL_COOKIE,
            &url,
            clock::unix() + lifetime,
        );
        browser.write(PORTAL_COOKIE, &claims, lifetime)?;
        Ok(page::redirect(&url))
    }

    async fn send_to_provider(
        &self,
        browser: &mut Browser,
        purpose: Purpose,
    ) -> Result<Answer, Failure> {
        let (state, nonce) = (random::token(), random::token());
        let callback = format!("{}{CALLBACK_PATH}", self.base_url);
        let is_lasting = matches!(purpose, Purpose::Client { .. });
        let (url, awaited) = self
            .grants
            .issuer
            .login_page(&callback, &state, &nonce, is_lasting)
            .await?;
        browser.begin(
            FLOW,
            &state,
            &AtProvider {
                purpose,
                nonce,
                awaited,
            },
        )?;
        Ok(page::redirect(url.as_str()))
    }

    pub(crate) async fn callback(
        &self,
        browser: &mut Browser,
        query: &Fields,
        address: u64,
    ) -> Result<Answer, Failure> {
        self.admit(Costly::Callback, address)?;
        let AtProvider {
            purpose,
            nonce,
            awaited,
        } = browser.returned(FLOW, query)?;
        let code = match (awaited.code_in(query), &purpose) {
            (Err(denial), Purpose::Client { request, .. }) if denial.outcome == Outcome::Denied => {
                return Ok(self.refuse(&request.asker, &denial));
            }
            (code, _) => code?,
        };
        let session = self.grants.issuer.redeem(code, &awaited, &nonce).await?;
        let visitor = self.visitor_of(&session);
        browser.write(VISITOR_COOKIE, &visitor, VISITOR_LIFETIME)?;
        let (request, has_just_consented) = match purpose {
            Purpose::Page { target } => {
                return Ok(page::redirect(&format!("{}{target}", self.base_url)));
            }
            Purpose::Portal => return self.finish_for_portal(browser, &session),
            Purpose::Client {
                request,
                has_just_consented,
            } => (request, has_just_consented),
        };
        if !has_just_consented && !consent::was_given_by(browser, &request.asker, &visitor.account)
        {
            return consent::ask(browser, &self.base_url, &request);
        }
        consent::remember(browser, &request.asker, &visitor.account)?;
        let (sub, client) = (session.sub.clone(), request.asker.name.as_deref());
        let code = self.grants.begin(&request, session).await?;
        let (resource, redirect_uri) = (&request.resource, &request.asker.redirect_uri);
        tracing::info!(target: "audit", sub = excerpt(&sub), client, redirect_uri, resource, "logged in");
        Ok(request.asker.answer(&self.base_url, Ok(&code)))
    }

    fn visitor_of(&self, session: &Session) -> Visitor {
        let claims = session.claims();
        let name = ["email", "preferred_username", "name"]
            .iter()
            .find_map(|claim| claims.get(*claim)?.as_str());
        Visitor {
            account: self.grants.tokens.account_of(&session.sub).to_string(),
            name: excerpt(name.unwrap_or(&session.sub)).to_owned(),
            subject: Some(excerpt(&session.sub).to_owned()),
        }
    }

    fn refuse(&self, asker: &Asker, failure: &Failure) -> Answer {
        self.shared.journal.failed("", Step::Login, failure);
        asker.answer(&self.base_url, Err(failure))
    }
}
