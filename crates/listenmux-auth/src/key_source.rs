//! Finding an issuer's key set, and fetching it.

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, StatusCode, Uri};
use listenmux_config::{ClientTls, Http2Setting, InvalidKey, Jwt, Proxy, Url};
use listenmux_http::body::{self, BoxError};
use listenmux_http::client::{BadOrigin, Client, Connector, SendError};
use listenmux_http::inflate::inflate;
use listenmux_wire::json::{self, Object};

const MAX_DOCUMENT_BYTES: usize = 1 << 20;
/// Kubernetes serves its keys only as the type that RFC 7517 registers.
const KEY_SET_TYPES: &str = "application/jwk-set+json, application/json";

/// Why no key set came.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FetchError {
    #[error("the issuer's metadata names no jwks_uri with the issuer's scheme")]
    NoLocation,
    #[error("the metadata is not that of this issuer: correct `issuer`, or set `jwks_url`")]
    OtherIssuer,
    #[error("the issuer answered {0}")]
    Refused(StatusCode),
    #[error(transparent)]
    BadOrigin(#[from] BadOrigin),
    #[error(transparent)]
    Unreachable(#[from] SendError),
    #[error("{0}")]
    Broken(BoxError),
}

#[derive(PartialEq)]
enum Location {
    Url(Uri),
    /// The issuer, whose metadata names the URL.
    Metadata(Uri),
}

/// Where one issuer's keys are, and how to get there.
#[derive(PartialEq)]
pub(crate) struct KeySource {
    location: Location,
    tls: ClientTls,
    proxy: Option<Proxy>,
    /// Only with a URL from the config.
    authorization: Option<HeaderValue>,
}

impl KeySource {
    /// Its errors name keys below that of `jwt`.
    pub(crate) fn new(jwt: &Jwt) -> Result<Self, InvalidKey> {
        let location = match &jwt.jwks_url {
            Some(url) => Location::Url(url.0.clone()),
            None => {
                let problem = "expected a URL, or else `jwks_url` or `jwks_file`";
                let issuer = jwt.issuer.parse::<Url>();
                Location::Metadata(issuer.map_err(|_| InvalidKey::new("issuer", problem))?.0)
            }
        };
        let token = jwt.jwks_token_file.as_ref();
        let source = Self {
            location,
            tls: jwt.tls.clone(),
            proxy: jwt.proxy.clone(),
            authorization: token.map(|file| bearer(&file.text)).transpose()?,
        };
        // The system's authorities are not needed before the first fetch, so their absence stops no start.
        if source.tls != ClientTls::default() {
            let (Location::Url(url) | Location::Metadata(url)) = &source.location;
            if let Err(BadOrigin::Tls(invalid)) = source.connector(url) {
                return Err(invalid);
            }
        }
        Ok(source)
    }

    /// Whether both lead to the same keys, by whatever way.
    pub(crate) fn has_same_keys(&self, other: &Self) -> bool {
        self.location == other.location
    }

    pub(crate) async fn fetch(&self) -> Result<Bytes, FetchError> {
        match &self.location {
            Location::Url(url) => self.get(url, KEY_SET_TYPES).await,
            Location::Metadata(issuer) => {
                self.get(&self.locate(issuer).await?, KEY_SET_TYPES).await
            }
        }
    }

    /// Fails with the first error that says more than a 404.
    async fn locate(&self, issuer: &Uri) -> Result<Uri, FetchError> {
        let mut failure = FetchError::Refused(StatusCode::NOT_FOUND);
        for place in places_of_metadata(issuer) {
            let metadata = self.get(&place, "application/json").await;
            match metadata.and_then(|metadata| jwks_uri(&metadata, issuer)) {
                Ok(url) => return Ok(url),
                Err(error) if matches!(failure, FetchError::Refused(StatusCode::NOT_FOUND)) => {
                    failure = error;
                }
                Err(_) => {}
            }
        }
        Err(failure)
    }

    fn connector(&self, url: &Uri) -> Result<Connector, BadOrigin> {
        Connector::new(url, &self.tls, self.proxy.as_ref(), Http2Setting::Never)
    }

    async fn get(&self, url: &Uri, types: &'static str) -> Result<Bytes, FetchError> {
        let mut request = Request::get(url)
            .header(ACCEPT, types)
            .header(USER_AGENT, "listenmux");
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request
            .body(Bytes::new())
            .map_err(|error| FetchError::Broken(error.into()))?;
        let mut response = Client::with(self.connector(url)?, 1).send(&request).await?;
        if !response.status().is_success() {
            return Err(FetchError::Refused(response.status()));
        }
        // A file in an object store comes as it was stored, whatever the request accepts.
        inflate(&mut response);
        body::collect(response.into_body(), MAX_DOCUMENT_BYTES)
            .await
            .map_err(FetchError::Broken)
    }
}

fn bearer(token: &str) -> Result<HeaderValue, InvalidKey> {
    let token = token.trim();
    let value = HeaderValue::try_from(format!("Bearer {token}")).ok();
    let mut value = value
        .filter(|_| !token.is_empty())
        .ok_or_else(|| InvalidKey::new("jwks_token_file", "expected a token, on one line"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// OpenID appends its well-known path to the issuer's. RFC 8414 puts its own before that, and in section 5 also OpenID's.
/// They come in that order.
pub fn places_of_metadata(issuer: &Uri) -> Vec<Uri> {
    let path = issuer.path().trim_end_matches('/');
    let mut paths = vec![
        format!("{path}/.well-known/openid-configuration"),
        format!("/.well-known/oauth-authorization-server{path}"),
    ];
    if !path.is_empty() {
        paths.push(format!("/.well-known/openid-configuration{path}"));
    }
    let at_issuer = |path: String| {
        let mut parts = issuer.clone().into_parts();
        parts.path_and_query = Some(path.parse().ok()?);
        Uri::from_parts(parts).ok()
    };
    paths.into_iter().filter_map(at_issuer).collect()
}

/// Providers and configs differ on the slash at the end.
pub fn is_same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}

/// A host with several tenants may answer with another's metadata, whose keys must not sign for this one.
fn jwks_uri(metadata: &[u8], issuer: &Uri) -> Result<Uri, FetchError> {
    let metadata =
        Object::parse(json::without_byte_order_mark(metadata)).ok_or(FetchError::NoLocation)?;
    let url_in = |key| metadata.string(key)?.parse::<Uri>().ok();
    let is_meant = |named: Uri| {
        (named.scheme(), named.authority()) == (issuer.scheme(), issuer.authority())
            && named.path().trim_end_matches('/') == issuer.path().trim_end_matches('/')
    };
    let url = url_in("jwks_uri").filter(|url| url.scheme() == issuer.scheme());
    let url = url.ok_or(FetchError::NoLocation)?;
    match url_in("issuer").is_some_and(is_meant) {
        true => Ok(url),
        false => Err(FetchError::OtherIssuer),
    }
}
