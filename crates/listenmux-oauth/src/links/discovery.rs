//! From a server's URL to its authorization server, as MCP's specification says.
//!
//! The server chooses every URL after its own. So a server on the internet may name only public addresses.

use std::net::SocketAddr;

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, Request, Uri};
use listenmux_auth::{is_same_issuer, places_of_metadata};
use listenmux_call::rpc;
use listenmux_config::{ClientTls, HttpBackend};
use listenmux_http::client::public::is_public;
use listenmux_upstream::http_server::METADATA_PATH;
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Method};
use serde::Deserialize;
use url::{Position, Url};

use super::challenge::Challenge;
use crate::failure::Failure;
use crate::provider::Metadata;
use crate::web::{Web, built, host_of};

/// RFC 9728.
#[derive(Deserialize)]
struct ProtectedResource {
    resource: String,
    #[serde(default)]
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

pub(super) struct Discovered {
    pub(super) metadata: Metadata,
    /// What the server calls itself.
    pub(super) resource: String,
    pub(super) scopes: Vec<String>,
    pub(super) is_public: bool,
}

/// How one server is reached.
pub(super) struct Site {
    pub(super) url: Uri,
    headers: HeaderMap,
    own: Web,
}

fn unusable(cause: impl Into<String>) -> Failure {
    Failure::provider_down(cause)
}

/// Whether a server may call itself `resource`. Otherwise it could have a user fetch it another server's token.
fn is_within(server: &Url, resource: &str) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == server.origin() && folder(server).starts_with(&folder(&resource))
    })
}

impl Site {
    pub(super) fn new(url: Uri, headers: HeaderMap) -> Self {
        let own = Web {
            allows_cleartext: url.scheme_str() == Some("http"),
            ..Web::default()
        };
        Self { url, headers, own }
    }

    pub(super) fn of(backend: &HttpBackend) -> Option<Self> {
        let mut site = Self::new(
            backend.location.urls().first()?.clone(),
            backend.headers.clone(),
        );
        (site.own.tls, site.own.proxy) = (backend.tls.clone(), backend.proxy.clone());
        Some(site)
    }

    /// Without its query, which may hold a key.
    pub(super) fn plain_url(&self) -> String {
        let url = self.url.to_string();
        url.split('?').next().unwrap_or_default().to_owned()
    }

    /// The way to the server's authorization server. A client certificate is for the server alone.
    pub(super) fn beyond(&self, is_public: bool) -> Web {
        let ca = self.own.tls.ca.clone().filter(|_| !is_public);
        Web {
            tls: ClientTls {
                ca,
                ..ClientTls::default()
            },
            is_only_public: is_public,
            ..self.own.clone()
        }
    }

    /// `None` if only the proxy can look the name up.
    async fn address(&self) -> Result<Option<SocketAddr>, Failure> {
        let host = host_of(&self.url).trim_matches(['[', ']']);
        let found = tokio::net::lookup_host((host, 0))
            .await
            .map(Vec::from_iter)
            .unwrap_or_default();
        match found
            .into_iter()
            .min_by_key(|address| (!is_public(address.ip()), address.is_ipv6()))
        {
            None if self.own.proxy.is_none() => {
                Err(unusable(format!("DNS does not resolve {host}")))
            }
            address => Ok(address),
        }
    }

    /// `wanted_issuer` is the one that the config names.
    pub(super) async fn discover(
        &self,
        wanted_issuer: Option<&str>,
    ) -> Result<Discovered, Failure> {
        let url =
            Url::parse(&self.plain_url()).map_err(|_| unusable("the server's URL is malformed"))?;
        // The address that is judged is the one that answers, so a second lookup cannot make a public server pass for private.
        let address = self.address().await?;
        let is_public = address.is_none_or(|address| is_public(address.ip()));
        let own = Web {
            address: address.filter(|_| !is_public || self.own.proxy.is_none()),
            ..self.own.clone()
        };
        let beyond = self.beyond(is_public);

        let challenge = self.challenge(&own).await?;
        let described = protected_resource(&url, &challenge, &own, &beyond).await?;
        let metadata = match &described {
            Some(described) if !is_within(&url, &described.resource) => {
                return Err(unusable("the server's metadata is of another resource"));
            }
            Some(described) => authorization_server(&beyond, described, wanted_issuer).await?,
            None => own_authorization_server(&own, &url).await?,
        };
        if let Some(issuer) = wanted_issuer {
            metadata.check_issuer(issuer)?;
        }
        if !metadata.has_pkce() {
            return Err(unusable(format!(
                "{} does not offer PKCE with S256",
                metadata.issuer
            )));
        }
        let challenged = challenge
            .scope
            .map(|scope| scope.split_whitespace().map(str::to_owned).collect());
        let (resource, supported) = described
            .map(|described| (described.resource, described.scopes_supported))
            .unzip();
        Ok(Discovered {
            metadata,
            resource: resource.unwrap_or_else(|| url.to_string()),
            scopes: challenged.or(supported.flatten()).unwrap_or_default(),
            is_public,
        })
    }

    /// Asks for a list, since some servers let a greeting through without a token.
    async fn challenge(&self, web: &Web) -> Result<Challenge, Failure> {
        let call = rpc::modern(
            self.headers.clone(),
            1,
            &Method::List(Catalog::Tools),
            Object::default(),
        );
        let mut request = built(Request::post(&self.url), call.request.body().clone())?;
        *request.headers_mut() = call.headers;
        let response = web.open(request).await?;
        Ok(Challenge::among(response.headers().get_all(WWW_AUTHENTICATE)).unwrap_or_default())
    }
}

async fn protected_resource(
    server: &Url,
    challenge: &Challenge,
    own: &Web,
    beyond: &Web,
) -> Result<Option<ProtectedResource>, Failure> {
    if let Some(named) = challenge
        .resource_metadata
        .as_ref()
        .and_then(|named| Url::parse(named).ok())
    {
        let web = if named.origin() == server.origin() {
            own
        } else {
            beyond
        };
        let found = web.document(named.as_str()).await?;
        return found
            .map(Some)
            .ok_or_else(|| unusable("the server's metadata is not where its challenge says"));
    }
    let (origin, path) = (
        &server[..Position::BeforePath],
        server.path().trim_end_matches('/'),
    );
    match own
        .document(&format!("{origin}{METADATA_PATH}{path}"))
        .await?
    {
        None if !path.is_empty() => own.document(&format!("{origin}{METADATA_PATH}")).await,
        found => Ok(found),
    }
}

/// MCP looks where OpenID does last.
fn places_of(issuer: &str) -> Vec<Uri> {
    let mut places = issuer
        .parse()
        .as_ref()
        .map(places_of_metadata)
        .unwrap_or_default();
    let count = places.len().min(1);
    places.rotate_left(count);
    places
}

async fn authorization_server(
    web: &Web,
    described: &ProtectedResource,
    wanted: Option<&str>,
) -> Result<Metadata, Failure> {
    let mut named = described.authorization_servers.iter();
    let issuer = named.find(|issuer| wanted.is_none_or(|wanted| is_same_issuer(wanted, issuer)));
    let issuer = issuer
        .ok_or_else(|| unusable("the server names no authorization server that may be used"))?;
    let metadata = Metadata::find(web, places_of(issuer)).await?;
    let metadata = metadata
        .ok_or_else(|| unusable(format!("{issuer} has no authorization server metadata")))?;
    metadata.check_issuer(issuer).map(|()| metadata)
}

/// A server of revision 2025-03-26 is its own authorization server.
async fn own_authorization_server(web: &Web, server: &Url) -> Result<Metadata, Failure> {
    let origin = server.origin().ascii_serialization();
    let found = Metadata::find(web, places_of(&origin))
        .await?
        .or_else(|| Metadata::assumed_at(server));
    let is_own = |metadata: &Metadata| {
        Url::parse(&metadata.issuer).is_ok_and(|issuer| issuer.origin() == server.origin())
    };
    found
        .filter(is_own)
        .ok_or_else(|| unusable("the server's authorization metadata names another issuer"))
}
