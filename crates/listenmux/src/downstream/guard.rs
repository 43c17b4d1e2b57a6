//! Keeps web pages out, including those that rebind their DNS name to this machine.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;
use http::{StatusCode, Uri};

use crate::config::{Address, Config};
use crate::refusal::Refusal;

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The host and port that the client asked for.
pub fn authority(head: &Parts) -> Option<Authority> {
    let from_header = || Authority::try_from(head.headers.get(HOST)?.as_bytes()).ok();
    head.uri.authority().cloned().or_else(from_header).filter(|authority| !authority.as_str().contains('@'))
}

/// On a loopback bind, only a loopback or allowed `Host` gets in.
pub fn check_host(config: &Config, bind: Address, head: &Parts) -> Result<(), Refusal> {
    let is_allowed = |named: Authority| {
        let is_listed = |allowed: &String| {
            [named.host(), named.as_str(), "*"].iter().any(|form| allowed.eq_ignore_ascii_case(form))
        };
        is_loopback(named.host()) || config.allowed_hosts.iter().any(is_listed)
    };
    // A browser always names a host, so a request that names none is no page's.
    let names_none = || head.uri.authority().is_none() && !head.headers.contains_key(HOST);
    match !bind.ip().is_loopback() || authority(head).is_some_and(is_allowed) || names_none() {
        true => Ok(()),
        false => Err(Refusal::new(StatusCode::FORBIDDEN, "this Host is not allowed: see allowed_hosts")),
    }
}

/// Returns whether the request comes from an origin that gets CORS.
pub fn check_origin(config: &Config, head: &Parts) -> Result<bool, Refusal> {
    let Some(origin) = head.headers.get(ORIGIN) else { return Ok(false) };
    let origin = origin.to_str().unwrap_or_default();
    if config
        .allowed_origins
        .iter()
        .any(|allowed| allowed == "*" || allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
    {
        return Ok(true);
    }
    // As with the SDK servers, a page on this machine is not foreign to a gateway that serves only this machine.
    let is_local =
        origin.contains("://") && origin.parse::<Uri>().is_ok_and(|origin| origin.host().is_some_and(is_loopback));
    match is_local && config.bind.ip().is_loopback() {
        true => Ok(false),
        false => Err(Refusal::new(StatusCode::FORBIDDEN, "this Origin is not allowed: see allowed_origins")),
    }
}
