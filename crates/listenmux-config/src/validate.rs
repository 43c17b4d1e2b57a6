//! Rules that involve more than one value. Each message starts with the key at fault.

use std::collections::HashSet;
use std::time::Duration;

use indexmap::IndexMap;

use crate::auth::Auth;
use crate::entry::{ServerEntry, not_too_short};
use crate::error::{InvalidKey, require};
use crate::group::GroupConfig;
use crate::server::{Backend, CacheMode, LegacyClients, ServerConfig};
use crate::settings::{Config, Limits};
use crate::tls;
use crate::values::Name;
use crate::values::Span;

const MAX_WORKERS: usize = 1024;
const SHORTEST_SECRET: usize = 16;

impl Config {
    /// Checks the whole file, and makes [`Config::servers`] of its entries and groups.
    pub fn validate(&mut self) -> Result<(), InvalidKey> {
        let notes: String = self.notes.iter().map(|note| format!("\n{note}")).collect();
        require(
            !self.entries.is_empty(),
            "servers",
            format_args!("expected at least one server{notes}"),
        )?;
        let has_workers = (1..=MAX_WORKERS).contains(&self.worker_count());
        require(
            has_workers,
            "workers",
            format_args!("expected a number from 1 to {MAX_WORKERS}"),
        )?;
        self.check_default()?;
        for (name, group) in &self.groups {
            let key = format!("groups.{name}");
            self.check_group(name, group)
                .map_err(|error| error.under(&key))?;
            require(
                !self.entries.contains_key(name),
                &key,
                "a server has the same name",
            )?;
        }
        check_limits(&self.limits)?;
        let is_slow_enough = self.longest_silence() >= Duration::from_millis(500);
        require(is_slow_enough, "keep_alive", "expected at least 500ms")?;
        let is_guessable = self
            .secret
            .iter()
            .any(|secret| secret.text.len() < SHORTEST_SECRET);
        let problem = format!(
            "expected at least {SHORTEST_SECRET} characters, such as from `openssl rand -base64 32`"
        );
        require(!is_guessable, "secret", problem)?;
        let is_token =
            |token: &str| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        require(
            self.admin_token
                .as_ref()
                .is_none_or(|token| is_token(&token.text)),
            "admin_token",
            "expected printable characters without spaces, such as from `openssl rand -base64 32`",
        )?;
        not_too_short("probe", self.probe.map(Span))?;
        for origin in &self.allowed_origins {
            let problem = "expected * or an origin such as https://app.example";
            require(
                origin == "*" || is_origin(origin),
                "allowed_origins",
                problem,
            )?;
        }
        if let Some(auth) = &self.auth {
            check_auth(auth, self.public_url.is_some())?;
        }
        if let Some(server_tls) = &self.tls {
            tls::for_clients(server_tls)?;
        }

        let mut servers = IndexMap::new();
        for (name, entry) in &self.entries {
            servers.insert(name.clone(), self.server_of(name, entry)?);
        }
        for (name, group) in &self.groups {
            servers.insert(name.clone(), group_as_server(group, &servers));
        }
        self.servers = servers;
        Ok(())
    }

    fn check_default(&self) -> Result<(), InvalidKey> {
        let Some(name) = &self.default else {
            return Ok(());
        };
        let is_exposed = self.entries.get(name).is_some_and(|entry| *entry.expose);
        let problem = format!("expected the name of a group or of an exposed server, found {name}");
        require(
            is_exposed || self.groups.contains_key(name),
            "default",
            problem,
        )
    }

    fn server_of(&self, name: &Name, entry: &ServerEntry) -> Result<ServerConfig, InvalidKey> {
        let key = format!("servers.{name}");
        let server = entry
            .validate(self.auth.is_some())
            .map_err(|error| error.under(&key))?;
        let has_tokens = self.auth.as_ref().is_some_and(Auth::takes_tokens);
        require(
            has_tokens || !server.exchanges(),
            &format!("{key}.credential.exchange"),
            "needs `auth.jwt` or `auth.introspection`",
        )?;
        let is_open_to_all = !self.bind.ip().is_loopback() && self.auth.is_none();
        if server.backend.lends() && is_open_to_all && !*self.allow_anonymous {
            let problem = format!(
                "the gateway would lend this server's credentials or command to anyone who reaches {}; \
                 add `auth`, set `allow_anonymous: true`, or bind to loopback",
                *self.bind
            );
            return Err(InvalidKey::new(key, problem));
        }
        Ok(server)
    }

    fn check_group(&self, name: &Name, group: &GroupConfig) -> Result<(), InvalidKey> {
        require(
            !group.servers.is_empty(),
            "servers",
            "expected at least one server",
        )?;
        let mut members = HashSet::new();
        for member in &group.servers {
            require(
                member != name,
                "servers",
                format_args!("the group {name} cannot name itself"),
            )?;
            let is_group = self.groups.contains_key(member);
            require(
                !is_group,
                "servers",
                format_args!("{member} is a group, and groups do not nest"),
            )?;
            require(
                self.entries.contains_key(member),
                "servers",
                format_args!("unknown server {member}"),
            )?;
            require(
                members.insert(member.as_str()),
                "servers",
                format_args!("{member} is named twice"),
            )?;
            let needs_caller = self.entries.get(member).is_some_and(ServerEntry::exchanges);
            require(
                !needs_caller || group.passes_caller_to(member),
                "as_caller",
                format_args!("{member} exchanges each user's token, so it must be named here"),
            )?;
        }
        for member in &group.as_caller {
            require(
                members.contains(member.as_str()),
                "as_caller",
                format_args!("{member} is not in `servers`"),
            )?;
        }
        let is_prefixed = |text: &str| {
            text.split_once("__")
                .is_some_and(|(prefix, _)| members.contains(prefix))
        };
        for (alias, target) in &group.aliases {
            let key = format!("aliases.{alias}");
            require(
                is_prefixed(target),
                &key,
                "expected SERVER__NAME, with a server of this group",
            )?;
            require(
                !alias.is_empty() && !is_prefixed(alias),
                &key,
                "an alias cannot start with a member's prefix",
            )?;
            let aliases = group
                .aliases
                .values()
                .filter(|other| *other == target)
                .count();
            require(aliases == 1, &key, format_args!("{target} has two aliases"))?;
        }
        Ok(())
    }
}

/// To the rest of the gateway, a group is one more server.
fn group_as_server(group: &GroupConfig, servers: &IndexMap<Name, ServerConfig>) -> ServerConfig {
    let mut members = group.servers.iter().filter_map(|name| servers.get(name));
    let is_any_uncached = members.any(|member| member.cache_mode == CacheMode::Off);
    ServerConfig {
        // Only the members store, since only they know when an entry is outdated.
        cache_mode: if is_any_uncached {
            CacheMode::Off
        } else {
            CacheMode::Collapse
        },
        legacy_clients: LegacyClients::Bridge,
        ..ServerEntry::default().with_backend(Backend::Group(group.clone()), Vec::new())
    }
}

fn is_origin(text: &str) -> bool {
    text.split_once("://")
        .is_some_and(|(_, host)| !host.trim_end_matches('/').contains('/'))
}

fn check_limits(limits: &Limits) -> Result<(), InvalidKey> {
    let has_connections = limits.max_connections.is_none_or(|limit| *limit > 0);
    require(
        has_connections,
        "limits.max_connections",
        "expected at least 1",
    )?;
    not_too_short("limits.request_timeout", Some(limits.request_timeout))?;
    not_too_short("limits.ack_timeout", Some(limits.ack_timeout))?;
    not_too_short("limits.stall_timeout", Some(limits.stall_timeout))?;
    not_too_short("limits.session_timeout", Some(limits.session_timeout))?;
    not_too_short("limits.max_connection_age", limits.max_connection_age)?;
    not_too_short("limits.max_stream_age", limits.max_stream_age)
}

fn check_auth(auth: &Auth, has_public_url: bool) -> Result<(), InvalidKey> {
    require(
        !auth.api_keys.is_empty() || auth.takes_tokens(),
        "auth",
        "expected `api_keys`, `jwt` or `introspection`",
    )?;
    let mut seen = HashSet::new();
    for (at, api_key) in auth.api_keys.iter().enumerate() {
        let key = format!("auth.api_keys[{at}]");
        let secret = api_key
            .secret()
            .ok_or_else(|| InvalidKey::new(&key, "expected either `key` or `key_file`"))?;
        let is_token = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
        require(
            is_token,
            &key,
            "expected a key of visible ASCII characters, without spaces",
        )?;
        require(
            seen.insert(secret),
            &key,
            "an earlier entry has the same key",
        )?;
    }

    let no_audience = "expected an audience, or else `public_url`, which makes each route one";
    let mut issuers = HashSet::new();
    for (at, jwt) in auth.jwt.iter().enumerate() {
        let key = auth.key_of_jwt(at);
        let has_both = jwt.jwks_url.is_some() && jwt.jwks_file.is_some();
        require(
            !has_both,
            &key,
            "expected `jwks_url` or `jwks_file`, not both",
        )?;
        let allows_none = jwt.algorithms.as_ref().is_some_and(Vec::is_empty);
        require(
            !allows_none,
            &format!("{key}.algorithms"),
            "expected at least one",
        )?;
        require(
            has_public_url || !jwt.audience.is_empty(),
            &format!("{key}.audience"),
            no_audience,
        )?;
        require(
            issuers.insert(&jwt.issuer),
            &format!("{key}.issuer"),
            "an earlier entry has the same issuer: give that one a list of audiences",
        )?;
    }
    let Some(introspection) = &auth.introspection else {
        return Ok(());
    };
    let has_audience = has_public_url || !introspection.audience.is_empty();
    require(
        has_audience || *introspection.allow_no_audience,
        "auth.introspection.audience",
        no_audience,
    )
}
