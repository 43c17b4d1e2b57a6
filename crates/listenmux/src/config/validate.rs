//! Rules that involve more than one value. Each message starts with the key at fault.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use listenmux_wire::header;

use super::{Auth, ClientTls, Config, Header, LegacyClients, ServerConfig, Span, Url};
use crate::auth::Authenticator;
use crate::tls;
use crate::upstream::MAX_ENDPOINTS;

const MAX_WORKERS: usize = 1024;

impl Config {
    pub fn validate(&self) -> anyhow::Result<()> {
        let notes: String = self.notes.iter().map(|note| format!("\n{note}")).collect();
        ensure!(!self.servers.is_empty(), "servers: expected at least one server{notes}");
        ensure!((1..=MAX_WORKERS).contains(&self.worker_count()), "workers: expected a number from 1 to {MAX_WORKERS}");
        if let Some(name) = &self.default {
            let is_route =
                self.groups.contains_key(name) || self.servers.get(name).is_some_and(|server| *server.expose);
            ensure!(is_route, "default: expected the name of a group or of an exposed server, found {name}");
        }
        for (name, group) in &self.groups {
            group.validate(name, self).map_err(|error| anyhow::anyhow!("groups.{name}.{error}"))?;
            ensure!(!self.servers.contains_key(name), "groups.{name}: a server has the same name");
        }
        let limits = &self.limits;
        not_too_short("limits.request_timeout", Some(limits.request_timeout))?;
        not_too_short("limits.ack_timeout", Some(limits.ack_timeout))?;
        not_too_short("limits.stall_timeout", Some(limits.stall_timeout))?;
        not_too_short("limits.session_timeout", Some(limits.session_timeout))?;
        not_too_short("limits.max_stream_age", limits.max_stream_age)?;
        for origin in &self.allowed_origins {
            let is_origin = origin.split_once("://").is_some_and(|(_, host)| !host.trim_end_matches('/').contains('/'));
            ensure!(origin == "*" || is_origin, "allowed_origins: expected * or an origin such as https://app.example");
        }
        if let Some(auth) = &self.auth {
            auth.validate()?;
            Authenticator::new(auth, None)?;
        }
        self.tls.as_ref().map(tls::acceptor).transpose()?;
        for (name, server) in &self.servers {
            server.validate(self).map_err(|error| anyhow::anyhow!("servers.{name}.{error:#}"))?;
            if server.lends() && !self.bind.ip().is_loopback() && !*self.allow_anonymous && self.auth.is_none() {
                bail!(
                    "servers.{name}: the gateway would lend this server's credentials or command to anyone who reaches {}; \
                     add `auth`, set `allow_anonymous: true`, or bind to loopback",
                    *self.bind
                );
            }
        }
        Ok(())
    }
}

impl ServerConfig {
    pub(super) fn validate(&self, config: &Config) -> anyhow::Result<()> {
        let ways = [self.url.is_some(), !self.endpoints.is_empty(), self.command.is_some()];
        ensure!(
            ways.iter().filter(|is_given| **is_given).count() == 1,
            "url: expected one of `url`, `endpoints` and `command`"
        );
        ensure!(self.resolve.is_none() || self.url.is_some(), "resolve: needs a `url`");
        ensure!(self.endpoints.len() <= MAX_ENDPOINTS, "endpoints: expected at most {MAX_ENDPOINTS}");
        let is_repeat = |(at, url): (usize, &Url)| self.endpoints[..at].contains(url);
        ensure!(!self.endpoints.iter().enumerate().any(is_repeat), "endpoints: a URL is listed twice");
        not_too_short("resolve", self.resolve)?;
        not_too_short("poll", self.poll)?;
        if let Some(command) = &self.command {
            ensure!(
                command.first().is_some_and(|program| !program.text.is_empty()),
                "command: expected a program and its arguments"
            );
            let is_http = !self.headers.is_empty()
                || self.forward_headers.iter().flatten().next().is_some()
                || self.tls != ClientTls::default();
            ensure!(!is_http, "command: `headers`, `forward_headers` and `tls` need a `url`");
            ensure!(self.legacy_clients != LegacyClients::Relay, "legacy_clients: `relay` needs a `url`");
        } else {
            ensure!(self.env.is_empty() && self.cwd.is_none(), "url: `env` and `cwd` need a `command`");
        }
        not_too_short("timeout", Some(self.timeout))?;
        not_too_short("max_listen_age", Some(self.max_listen_age))?;
        tls::connector(&self.tls, false)?;
        for (at, rule) in self.access.iter().flatten().enumerate() {
            let has_selector = rule.subjects.is_some() || rule.scopes.is_some() || !rule.claims.is_empty();
            ensure!(!has_selector || config.auth.is_some(), "access[{at}]: subjects, scopes and claims need `auth`");
        }
        for name in self.headers.keys() {
            ensure!(!is_managed(name), "headers: {} is managed by the gateway", name.as_str());
        }
        for name in self.forward_headers.iter().flatten() {
            let is_ours = is_managed(name) || header::is_protocol(name) || matches!(name.as_str(), "host" | "origin");
            ensure!(!is_ours, "forward_headers: {} is managed by the gateway", name.as_str());
            let is_token = config.auth.is_some() && name.as_str() == "authorization";
            ensure!(!is_token, "forward_headers: with `auth`, a client's token stops at the gateway");
            ensure!(!self.headers.contains_key(name), "forward_headers: {} is also set by `headers`", name.as_str());
        }
        Ok(())
    }
}

impl Auth {
    fn validate(&self) -> anyhow::Result<()> {
        ensure!(!self.api_keys.is_empty() || self.jwt.is_some(), "auth: expected `api_keys` or `jwt`");
        let mut seen = HashSet::new();
        for (at, key) in self.api_keys.iter().enumerate() {
            let secret =
                key.secret().with_context(|| format!("auth.api_keys[{at}]: expected either `key` or `key_file`"))?;
            let is_token = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(is_token, "auth.api_keys[{at}]: expected a key of visible ASCII characters, without spaces");
            ensure!(seen.insert(secret), "auth.api_keys[{at}]: an earlier entry has the same key");
        }
        if let Some(jwt) = &self.jwt {
            ensure!(
                jwt.jwks_url.is_none() || jwt.jwks_file.is_none(),
                "auth.jwt: expected `jwks_url` or `jwks_file`, not both"
            );
            ensure!(
                jwt.algorithms.as_ref().is_none_or(|allowed| !allowed.is_empty()),
                "auth.jwt.algorithms: expected at least one"
            );
        }
        Ok(())
    }
}

fn is_managed(name: &Header) -> bool {
    header::is_hop_by_hop(name) || matches!(name.as_str(), "content-length" | "accept-encoding" | "expect")
}

fn not_too_short(key: &str, span: Option<Span>) -> anyhow::Result<()> {
    ensure!(span.is_none_or(|span| *span >= Duration::from_millis(50)), "{key}: expected at least 50ms");
    Ok(())
}
