//! What an authorization server says of itself (RFC 8414, and OpenID Connect Discovery).

use http::Uri;
use listenmux_auth::is_same_issuer;
use listenmux_config::ClientAuth;
use serde::Deserialize;
use url::Url;

use crate::failure::Failure;
use crate::web::Web;

#[derive(Deserialize)]
pub(crate) struct Metadata {
    pub(crate) issuer: String,
    pub(crate) authorization_endpoint: Url,
    pub(crate) token_endpoint: Url,
    pub(crate) registration_endpoint: Option<Url>,
    pub(crate) revocation_endpoint: Option<Url>,
    pub(crate) userinfo_endpoint: Option<Url>,
    scopes_supported: Option<Vec<String>>,
    code_challenge_methods_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(crate) authorization_response_iss_parameter_supported: Option<bool>,
    pub(crate) client_id_metadata_document_supported: Option<bool>,
}

fn lists(list: Option<&Vec<String>>, wanted: &str) -> bool {
    list.into_iter().flatten().any(|item| item == wanted)
}

impl Metadata {
    /// The first that is at one of the `places`. The caller checks its issuer.
    pub(crate) async fn find(web: &Web, places: Vec<Uri>) -> Result<Option<Self>, Failure> {
        for place in places {
            if let Some(metadata) = web.document::<Self>(&place.to_string()).await? {
                web.check(&metadata.authorization_endpoint)?;
                return Ok(Some(metadata));
            }
        }
        Ok(None)
    }

    /// Revision 2025-03-26 of MCP lets a server go without metadata, and names its endpoints.
    pub(crate) fn assumed_at(origin: &Url) -> Option<Self> {
        Some(Self {
            issuer: origin.origin().ascii_serialization(),
            authorization_endpoint: origin.join("/authorize").ok()?,
            token_endpoint: origin.join("/token").ok()?,
            registration_endpoint: origin.join("/register").ok(),
            revocation_endpoint: None,
            userinfo_endpoint: None,
            scopes_supported: None,
            code_challenge_methods_supported: Some(vec!["S256".to_owned()]),
            token_endpoint_auth_methods_supported: None,
            authorization_response_iss_parameter_supported: None,
            client_id_metadata_document_supported: None,
        })
    }

    /// A host with several tenants may answer with another's metadata.
    pub(crate) fn check_issuer(&self, issuer: &str) -> Result<(), Failure> {
        match is_same_issuer(&self.issuer, issuer) {
            true => Ok(()),
            false => Err(Failure::provider_down(format!(
                "the metadata of {issuer} names another issuer"
            ))),
        }
    }

    pub(crate) fn has_scope(&self, scope: &str) -> bool {
        lists(self.scopes_supported.as_ref(), scope)
    }

    pub(crate) fn has_pkce(&self) -> bool {
        lists(self.code_challenge_methods_supported.as_ref(), "S256")
    }

    pub(crate) fn has_auth_method(&self, method: &str) -> bool {
        lists(self.token_endpoint_auth_methods_supported.as_ref(), method)
    }

    /// Whether a client's secret goes into the form, and not into a header.
    pub(crate) fn posts_secret(&self, configured: Option<ClientAuth>) -> bool {
        let takes_only_post = self.has_auth_method("client_secret_post")
            && !self.has_auth_method("client_secret_basic");
        configured.map_or(takes_only_post, |method| method == ClientAuth::Post)
    }
}
