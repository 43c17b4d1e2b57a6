//! Telling a client where to log in: protected-resource metadata (RFC 9728) and challenges (RFC 6750).

use http::header::{HOST, WWW_AUTHENTICATE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use listenmux_config::Config;
use listenmux_upstream::Refusal;
use listenmux_upstream::http_transport::METADATA_PATH;
use listenmux_wire::json::Object;

use crate::audit::Denial;

/// The host and port that the client asked for.
pub fn authority(head: &Parts) -> Option<Authority> {
    let from_header = || Authority::try_from(head.headers.get(HOST)?.as_bytes()).ok();
    let authority = head.uri.authority().cloned().or_else(from_header)?;
    (!authority.as_str().contains('@')).then_some(authority)
}

/// The gateway's address as its clients know it.
fn base_url(config: &Config, head: &Parts) -> String {
    if let Some(url) = &config.public_url {
        return url.to_string().trim_end_matches('/').to_owned();
    }
    let host = authority(head).map_or_else(
        || config.bind.to_string(),
        |authority| authority.to_string(),
    );
    format!("{}://{host}", config.scheme())
}

/// The same for any route, so that it does not tell which exist.
pub fn document(config: &Config, head: &Parts, route: &str) -> String {
    let mut document = Object::default()
        .with("resource", base_url(config, head) + route)
        .with("bearer_methods_supported", ["header"]);
    if let Some(jwt) = config.auth.as_ref().and_then(|auth| auth.jwt.as_ref()) {
        document.set("authorization_servers", [&jwt.issuer]);
        if !jwt.scopes.is_empty() {
            document.set("scopes_supported", &jwt.scopes);
        }
    }
    document.to_line()
}

/// The answer to a client that could not be authenticated.
pub fn unauthenticated(config: &Config, head: &Parts, denial: Denial) -> Refusal {
    let message = match denial {
        Denial::NoKeys => {
            return Refusal::busy(
                StatusCode::SERVICE_UNAVAILABLE,
                "the issuer's keys are not available yet",
            );
        }
        Denial::NoCredential => "a bearer token is required",
        Denial::Expired => "the bearer token has expired",
        _ => "the bearer token is not valid",
    };
    let jwt = config.auth.as_ref().and_then(|auth| auth.jwt.as_ref());
    let scopes = jwt.map(|jwt| jwt.scopes.join(" ")).unwrap_or_default();
    let challenge = challenge(config, head, denial, &scopes);
    Refusal::new(StatusCode::UNAUTHORIZED, message).with_header(WWW_AUTHENTICATE, challenge)
}

/// The answer to a request that is not allowed. `needed_scope` is one that would allow it.
pub fn forbidden(config: &Config, head: &Parts, needed_scope: Option<&String>) -> Refusal {
    let refusal = Refusal::new(StatusCode::FORBIDDEN, "this request is not allowed");
    match needed_scope {
        Some(scope) => refusal.with_header(
            WWW_AUTHENTICATE,
            challenge(config, head, Denial::Forbidden, scope),
        ),
        None => refusal,
    }
}

fn challenge(config: &Config, head: &Parts, denial: Denial, scopes: &str) -> HeaderValue {
    let quoted = |value: &str| format!("\"{}\"", value.replace('\\', "%5C").replace('"', "%22"));
    let metadata = format!(
        "{}{METADATA_PATH}{}",
        base_url(config, head),
        head.uri.path()
    );
    let mut challenge = format!("Bearer resource_metadata={}", quoted(&metadata));
    if let Some(error) = denial.oauth_error() {
        challenge += &format!(", error={}", quoted(error));
    }
    if !scopes.is_empty() {
        challenge += &format!(", scope={}", quoted(scopes));
    }
    HeaderValue::try_from(challenge).unwrap_or(HeaderValue::from_static("Bearer"))
}
