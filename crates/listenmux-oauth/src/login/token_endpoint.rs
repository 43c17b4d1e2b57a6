//! The endpoints at which a client gets its tokens, and gives them up.

use http::{HeaderMap, StatusCode};
use listenmux_call::{Answer, answer};

use super::grants::{Claimant, Grants, Issued};
use super::request::route_url;
use super::server::Login;
use crate::failure::{Failure, Outcome};
use crate::fields::Fields;
use crate::journal::Step;
use crate::vault::uninterrupted;

async fn grant(grants: &Grants, form: &Fields, claimant: &Claimant) -> Result<Issued, Failure> {
    match form.require("grant_type")? {
        "authorization_code" => {
            let (code, verifier) = (form.require("code")?, form.require("code_verifier")?);
            grants
                .redeem(code, verifier, form.get("redirect_uri"), claimant)
                .await
        }
        "refresh_token" => {
            grants
                .refresh(form.require("refresh_token")?, claimant)
                .await
        }
        _ => Err(Failure::rejected(
            "unsupported_grant_type",
            "grant_type must be authorization_code or refresh_token",
        )),
    }
}

impl Login {
    pub(crate) async fn token(&self, headers: &HeaderMap, body: &[u8]) -> Result<Answer, Failure> {
        let (form, journal) = (Fields::parse(body)?, &self.shared.journal);
        let step = if form.get("grant_type") == Some("refresh_token") {
            Step::Refresh
        } else {
            Step::Login
        };
        let issued = self.issue(headers, form).await;
        let mut issued = issued.inspect_err(|failure| journal.failed("", step, failure))?;
        match issued.outage.take() {
            Some(outage) => journal.failed("", step, &outage.counted_as(Outcome::Unconfirmed)),
            None => journal.worked("", step),
        }
        Ok(answer::json(StatusCode::OK, issued.deliver().to_line()))
    }

    async fn issue(&self, headers: &HeaderMap, form: Fields) -> Result<Issued, Failure> {
        let claimant = Claimant {
            client: self.clients.authenticate(headers, &form).await?,
            resource: form
                .get("resource")
                .map(|resource| route_url(&self.base_url, resource))
                .transpose()?,
        };
        let grants = self.grants.clone();
        uninterrupted(async move { grant(&grants, &form, &claimant).await }).await
    }

    pub(crate) async fn revoke(&self, headers: &HeaderMap, body: &[u8]) -> Result<Answer, Failure> {
        let form = Fields::parse(body)?;
        let (client, grants) = (
            self.clients.authenticate(headers, &form).await?,
            self.grants.clone(),
        );
        uninterrupted(async move { grants.revoke(form.require("token")?, &client).await }).await?;
        Ok(answer::empty(StatusCode::OK))
    }
}
