//! Rules that involve more than one value. Each message starts with the key at fault.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

use crate::auth::Auth;
use crate::discovery::Kubernetes;
use crate::entry::{ServerEntry, not_too_short};
use crate::error::{InvalidKey, LoadError, require};
use crate::login::UserOauth;
use crate::members::check_group;
use crate::rule::{Rule, check_rules, note_places};
use crate::server::{Backend, Isolation, LegacyClients, ServerConfig};
use crate::settings::{Config, Limits};
use crate::tls;
use crate::values::{Name, Span};

const MAX_WORKERS: usize = 1024;
const SHORTEST_SECRET: usize = 16;

impl Config {
    /// Checks the whole file, and makes [`Config::servers`] of its entries and groups.
    pub fn validate(&mut self) -> Result<(), LoadError> {
        let errors = self.find_errors();
        match errors.is_empty() {
            true => Ok(()),
            false => Err(LoadError::Several(
                errors.into_iter().map(Into::into).collect(),
            )),
        }
    }

    /// The same, with the first error of each server, group and section.
    pub(crate) fn find_errors(&mut self) -> Vec<InvalidKey> {
        note_places(&mut self.access, "access");
        let mut errors = Vec::from_iter(self.check_settings().into_iter().filter_map(Result::err));
        if errors
            .iter()
            .any(|error| error.key.starts_with("defaults."))
        {
            return errors;
        }
        self.servers = self.check_entries(self, &mut errors);
        // Until what is included has been read, nobody knows what a group lacks.
        if !self.is_open() {
            errors.extend(self.check_default().err());
            for (_, error) in self.add_groups() {
                if errors.iter().all(|known| known.key != error.key) {
                    errors.push(error);
                }
            }
        }
        errors
    }

    /// The servers of a file, which is this one or one that it includes.
    pub(crate) fn check_entries(
        &self,
        file: &Self,
        errors: &mut Vec<InvalidKey>,
    ) -> IndexMap<Name, ServerConfig> {
        for (name, group) in &file.groups {
            let key = format!("groups.{name}");
            let checked = check_group(name, group, file)
                .and_then(|()| group.check_policy(self.auth.is_some()));
            if let Err(error) = checked {
                errors.push(error.under(&key));
            }
            if file.entries.contains_key(name) {
                errors.push(InvalidKey::new(key, "a server has the same name"));
            }
        }
        let mut servers = IndexMap::new();
        for (name, entry) in &file.entries {
            let server = match &self.defaults {
                Some(defaults) => (entry.with_defaults(defaults))
                    .map_err(|error| error.under(format_args!("servers.{name}")))
                    .and_then(|entry| self.server_of(name, &entry)),
                None => self.server_of(name, entry),
            };
            match server {
                Ok(server) => drop(servers.insert(name.clone(), server)),
                Err(error) => errors.push(error),
            }
        }
        servers
    }

    fn check_settings(&self) -> Vec<Result<(), InvalidKey>> {
        let notes: String = self.notes.iter().map(|note| format!("\n{note}")).collect();
        let has_workers = (1..=MAX_WORKERS).contains(&self.worker_count());
        let is_slow_enough = self.longest_silence() >= Duration::from_millis(500);
        let is_guessable = self
            .secret
            .iter()
            .any(|secret| secret.text.len() < SHORTEST_SECRET);
        let has_origins = self
            .allowed_origins
            .iter()
            .all(|origin| origin == "*" || is_origin(origin));
        let mut checks = vec![
            require(
                !self.entries.is_empty() || self.is_open(),
                "servers",
                format_args!("expected at least one server{notes}"),
            ),
            require(
                has_workers,
                "workers",
                format_args!("expected a number from 1 to {MAX_WORKERS}"),
            ),
            check_limits(&self.limits),
            check_top_level_rules(&self.access, self.auth.is_some()),
            require(is_slow_enough, "keep_alive", "expected at least 500ms"),
            require(
                !is_guessable,
                "secret",
                format_args!(
                    "expected at least {SHORTEST_SECRET} characters, such as from `openssl rand -base64 32`"
                ),
            ),
            require(
                self.admin_token
                    .as_ref()
                    .is_none_or(|token| is_token(&token.text)),
                "admin_token",
                "expected printable characters without spaces, such as from `openssl rand -base64 32`",
            ),
            not_too_short("probe", self.probe.map(Span)),
            require(
                has_origins,
                "allowed_origins",
                "expected * or an origin such as https://app.example",
            ),
        ];
        checks.extend(
            self.auth
                .as_ref()
                .map(|auth| check_auth(auth, self.public_url.is_some())),
        );
        checks.extend(
            self.webhooks
                .iter()
                .map(|webhooks| webhooks.check(self.auth.is_some())),
        );
        checks.extend(
            self.login()
                .map(|login| login.check(self.public_url.as_ref())),
        );
        checks.extend(self.policy_hook.as_ref().map(|hook| {
            let checked = tls::for_server(&hook.tls, false)
                .and_then(|_| not_too_short("timeout", hook.timeout));
            checked.map_err(|error| error.under("policy_hook"))
        }));
        checks.extend(self.tls.as_ref().map(|tls| tls::for_clients(tls).map(drop)));
        checks.extend(self.discovery.kubernetes.as_ref().map(Kubernetes::check));
        checks.extend(self.include.iter().map(|pattern| {
            let invalid = |error: glob::PatternError| InvalidKey::new("include", error.msg);
            glob::Pattern::new(&pattern.text).map(drop).map_err(invalid)
        }));
        checks.extend(self.defaults.as_ref().map(|defaults| {
            let checked = defaults.check_as_defaults(self.auth.is_some());
            checked.map_err(|error| error.under("defaults"))
        }));
        checks
    }

    pub(crate) fn check_default(&self) -> Result<(), InvalidKey> {
        let Some(name) = &self.default else {
            return Ok(());
        };
        let is_exposed = match self.servers.get(name) {
            Some(server) => server.is_exposed,
            // It has an error of its own.
            None => self.entries.contains_key(name),
        };
        let problem = format!("expected the name of a group or of an exposed server, found {name}");
        require(
            is_exposed || self.groups.contains_key(name),
            "default",
            problem,
        )
    }

    pub(crate) fn server_of(
        &self,
        name: &Name,
        entry: &ServerEntry,
    ) -> Result<ServerConfig, InvalidKey> {
        let key = format!("servers.{name}");
        let mut server = entry
            .validate(self.auth.is_some())
            .map_err(|error| error.under(&key))?;
        if let (Backend::Child(child), None) = (&mut server.backend, entry.forward_roots) {
            // Only there are the client's files known to be the gateway's, and its user the gateway's own.
            child.forwards_roots = self.bind.ip().is_loopback() && self.auth.is_none();
        }
        let has_default_rules =
            self.defaults.is_some() && !entry.own_keys.iter().any(|own| own == "access");
        let owner = if has_default_rules { "defaults" } else { &key };
        note_places(
            server.access.as_deref_mut().unwrap_or_default(),
            &format!("{owner}.access"),
        );
        server.access = self.with_top_level_rules(server.access.take());
        bridge_if_needed(&mut server).map_err(|error| error.under(&key))?;
        let has_tokens = self.auth.as_ref().is_some_and(Auth::takes_tokens);
        require(
            has_tokens || !server.exchanges(),
            &format!("{key}.credential.exchange"),
            "needs `auth.jwt` or `auth.introspection`",
        )?;
        self.settle_links(entry, &mut server)
            .map_err(|error| error.under(&key))?;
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

    fn settle_links(
        &self,
        entry: &ServerEntry,
        server: &mut ServerConfig,
    ) -> Result<(), InvalidKey> {
        let Backend::Http(http) = &mut server.backend else {
            return Ok(());
        };
        // Behind a proxy, one person's link would serve all who reach that.
        let is_behind_proxy = self.public_url.is_some()
            || !self.allowed_hosts.is_empty()
            || !self.trusted_proxies.is_empty();
        let has_one_user = self.bind.ip().is_loopback() && self.auth.is_none() && !is_behind_proxy;
        require(
            http.user_oauth.is_none() || has_one_user || self.login().is_some(),
            "credential.user_oauth",
            "needs `auth.login`, or a gateway for one user: on loopback, and without `auth`, `public_url`, `allowed_hosts` and `trusted_proxies`",
        )?;
        if has_one_user && entry.may_imply_link() {
            Arc::make_mut(http).user_oauth = Some(UserOauth::implied());
        }
        Ok(())
    }
}

/// The gateway cannot take part in a session that it only relays. Each legacy client keeps a session of its own.
fn bridge_if_needed(server: &mut ServerConfig) -> Result<(), InvalidKey> {
    if !server.takes_part_in_calls() || server.legacy_clients == LegacyClients::Bridge {
        return Ok(());
    }
    let problem =
        "`relay` goes with neither `pin`, `overrides`, `confirm` nor a `when` that reads `tool`";
    require(
        server.legacy_clients != LegacyClients::Relay,
        "legacy_clients",
        problem,
    )?;
    server.legacy_clients = LegacyClients::Bridge;
    server.isolation = server.isolation_of_known.map(|isolation| Isolation {
        is_by_session: true,
        ..isolation
    });
    Ok(())
}

fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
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

fn check_top_level_rules(rules: &[Rule], has_auth: bool) -> Result<(), InvalidKey> {
    for (at, rule) in rules.iter().enumerate() {
        let key = format!("access[{at}]");
        require(
            !rule.grants(),
            &key,
            "expected `deny: true` or `confirm: true`: a rule that grants belongs in a server's `access`, or in `defaults.access`",
        )?;
    }
    check_rules(rules, has_auth)
}

/// No subject may have two meanings.
fn check_subjects(auth: &Auth) -> Result<(), InvalidKey> {
    let no_hash = "expected an issuer without `#`";
    for (at, jwt) in auth.jwt.iter().enumerate() {
        let key = format!("{}.issuer", auth.key_of_jwt(at));
        require(!jwt.issuer.contains('#'), &key, no_hash)?;
    }
    if let Some(introspection) = &auth.introspection {
        let key = "auth.introspection.issuer";
        match &introspection.issuer {
            Some(issuer) => require(!issuer.contains('#'), key, no_hash)?,
            None => require(
                auth.jwt.len() <= 1,
                key,
                "`jwt` has several issuers: say whose tokens these are",
            )?,
        }
    }
    let prefixes = auth.subject_prefixes();
    for (at, api_key) in auth.api_keys.iter().enumerate() {
        let is_for_tokens = |prefix: &String| api_key.name.starts_with(prefix);
        require(
            !prefixes.iter().any(is_for_tokens),
            &format!("auth.api_keys[{at}].name"),
            "a name of the form ISSUER#SUBJECT belongs to that issuer's user: choose another",
        )?;
    }
    Ok(())
}

fn check_auth(auth: &Auth, has_public_url: bool) -> Result<(), InvalidKey> {
    require(
        !auth.api_keys.is_empty() || auth.takes_tokens() || auth.login.is_some(),
        "auth",
        "expected `login`, `api_keys`, `jwt` or `introspection`",
    )?;
    check_subjects(auth)?;
    let mut seen = HashSet::new();
    for (at, api_key) in auth.api_keys.iter().enumerate() {
        let key = format!("auth.api_keys[{at}]");
        let secret = api_key
            .secret()
            .ok_or_else(|| InvalidKey::new(&key, "expected either `key` or `key_file`"))?;
        require(
            is_token(secret),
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
        // Metadata could name any host, and the token must not go there.
        require(
            jwt.jwks_token_file.is_none() || jwt.jwks_url.is_some(),
            &format!("{key}.jwks_token_file"),
            "expected `jwks_url` beside it",
        )?;
        let allows_none = jwt.algorithms.as_ref().is_some_and(Vec::is_empty);
        require(
            !allows_none,
            &format!("{key}.algorithms"),
            "expected at least one",
        )?;
        require(
            has_public_url || !jwt.audience.is_empty() || !jwt.client_ids.is_empty(),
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
