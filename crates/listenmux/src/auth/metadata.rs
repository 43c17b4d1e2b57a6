//! Telling a client where to log in: protected-resource metadata (RFC 9728) and challenges (RFC 6750).

use http::HeaderValue;
use http::request::Parts;
use serde_json::json;

use super::audit::Denial;
use crate::config::Config;
use crate::downstream::guard;
use crate::upstream::METADATA_PATH;

/// The gateway's address as its clients know it.
fn base_url(config: &Config, head: &Parts) -> String {
    if let Some(url) = &config.public_url {
        return url.to_string().trim_end_matches('/').to_owned();
    }
    let host = guard::authority(head).map_or_else(|| config.bind.to_string(), |authority| authority.to_string());
    format!("{}://{host}", config.scheme())
}

/// The same for any route, so that it does not tell which exist.
pub fn document(config: &Config, head: &Parts, route: &str) -> String {
    let mut document = json!({"resource": base_url(config, head) + route, "bearer_methods_supported": ["header"]});
    if let Some(jwt) = config.auth.as_ref().and_then(|auth| auth.jwt.as_ref()) {
        document["authorization_servers"] = json!([jwt.issuer]);
        if !jwt.scopes.is_empty() {
            document["scopes_supported"] = json!(jwt.scopes);
        }
    }
    document.to_string()
}

/// The value of `WWW-Authenticate`. `needed` are the scopes that would allow a forbidden request.
pub fn challenge(config: &Config, head: &Parts, denial: Denial, needed: &[String]) -> HeaderValue {
    let jwt = config.auth.as_ref().and_then(|auth| auth.jwt.as_ref());
    let scopes = if needed.is_empty() { jwt.map_or(&[][..], |jwt| &jwt.scopes) } else { needed };
    let parameters = [
        ("resource_metadata", Some(format!("{}{METADATA_PATH}{}", base_url(config, head), head.uri.path()))),
        ("error", denial.oauth_error().map(str::to_owned)),
        ("scope", (!scopes.is_empty()).then(|| scopes.join(" "))),
    ];
    let quoted = |(name, value): (&str, Option<String>)| {
        Some(format!(r#"{name}="{}""#, value?.replace('\\', "%5C").replace('"', "%22")))
    };
    let parameters: Vec<_> = parameters.into_iter().filter_map(quoted).collect();
    HeaderValue::try_from(format!("Bearer {}", parameters.join(", "))).unwrap_or(HeaderValue::from_static("Bearer"))
}
