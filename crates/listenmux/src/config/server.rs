//! One server's part of the config.

use http::HeaderName;
use http::header::AUTHORIZATION;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ClientTls, Config, Count, Flag, GroupConfig, Header, HeaderText, Rule, Secret, Span, Url};

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    /// The server's MCP endpoint.
    pub url: Option<Url>,
    /// In place of `url`: the URL of each replica.
    pub endpoints: Vec<Url>,
    /// Treats each address of the URL's host as a replica, and looks them up this often. Default: off.
    pub resolve: Option<Span>,
    /// In place of `url`: a stdio server's program and its arguments. No shell is involved.
    pub command: Option<Vec<Secret>>,
    /// The command's environment, besides PATH and HOME.
    #[schemars(with = "std::collections::BTreeMap<String, Secret>")]
    pub env: IndexMap<String, Secret>,
    /// The command's working directory. Default: the gateway's.
    pub cwd: Option<Secret>,
    /// Default: auto, which asks with server/discover.
    pub era: EraSetting,
    /// Serves modern clients of a legacy HTTP server from one session for each scope, whose state they then share.
    pub share_session: Flag,
    /// Default: auto.
    pub legacy_clients: LegacyClients,
    /// Headers sent with every request.
    #[schemars(with = "std::collections::BTreeMap<String, HeaderText>")]
    pub headers: IndexMap<Header, HeaderText>,
    /// The client's headers that reach the server. Clients share only if these are equal.
    /// Default: [authorization], or [] if `headers` sets it or the gateway has `auth`.
    pub forward_headers: Option<Vec<Header>>,
    /// How long a call may wait for the head of its response. Default: 5m.
    pub timeout: Span,
    /// How often listens are renewed and watched lists are compared. Default: 5m.
    pub max_listen_age: Span,
    /// Merges bursts: a key's first event goes at once, and its last at the window's end. Default: 0s.
    pub merge_window: Span,
    /// Compares watched lists and resources this often, for a server that does not notify. Default: off.
    pub poll: Option<Span>,
    /// Whether the server has a route of its own, besides being in groups. Default: true.
    pub expose: Flag,
    pub cache: Cache,
    pub tls: ClientTls,
    /// With rules, whatever they do not grant is denied. Default: no rules, and everything is allowed.
    pub access: Option<Vec<Rule>>,
    /// Open streams on this server. Default: no limit of its own.
    pub max_streams: Option<Count>,
    /// Requests a second to this server. Default: no limit of its own.
    pub max_rate: Option<Count>,
    /// Set for the server that stands for a group.
    #[serde(skip)]
    pub group: Option<GroupConfig>,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            url: None,
            endpoints: Vec::new(),
            resolve: None,
            poll: None,
            expose: Flag(true),
            group: None,
            command: None,
            env: IndexMap::new(),
            cwd: None,
            era: EraSetting::Auto,
            share_session: Flag(false),
            legacy_clients: LegacyClients::Auto,
            headers: IndexMap::new(),
            forward_headers: None,
            timeout: Span::secs(300),
            max_listen_age: Span::secs(300),
            merge_window: Span::secs(0),
            cache: Cache::default(),
            tls: ClientTls::default(),
            access: None,
            max_streams: None,
            max_rate: None,
        }
    }
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    /// Default: collapse.
    pub mode: CacheMode,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CacheMode {
    /// Every request goes to the server.
    // A tool that follows YAML 1.1 turns an unquoted `off` into `false`.
    #[serde(alias = "false")]
    Off,
    /// Identical lists and reads that arrive together share a call.
    #[default]
    Collapse,
    /// Results are also kept for their ttlMs, while a listen covers them.
    Store,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EraSetting {
    Auto,
    /// 2026-07-28.
    Modern,
    /// `initialize` and sessions.
    Legacy,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LegacyClients {
    /// Relayed to a legacy HTTP server, and bridged to any other.
    Auto,
    /// The gateway holds their sessions, and serves them from the shared listen.
    Bridge,
    /// Each keeps its own session with the server.
    Relay,
}

impl ServerConfig {
    /// Without HTTP there is nothing to relay to.
    pub fn legacy_clients(&self) -> LegacyClients {
        if self.command.is_some() || self.group.is_some() { LegacyClients::Bridge } else { self.legacy_clients }
    }

    /// The client's headers that reach the server, and so make its scopes.
    pub fn forwarded(&self, config: &Config) -> Vec<HeaderName> {
        match &self.forward_headers {
            Some(names) => {
                names.iter().map(|name| name.0.clone()).collect::<indexmap::IndexSet<_>>().into_iter().collect()
            }
            None if self.command.is_some()
                || config.auth.is_some()
                || self.headers.contains_key(&Header(AUTHORIZATION)) =>
            {
                Vec::new()
            }
            None => vec![AUTHORIZATION],
        }
    }

    /// Whether the gateway would lend something of its own to whoever reaches it.
    pub fn lends(&self) -> bool {
        self.command.is_some()
            || !self.headers.is_empty()
            || self.tls.cert.is_some()
            || self.url.iter().chain(&self.endpoints).any(|url| url.query().is_some())
    }

    /// Whether `other` is the same server, so that moving to it needs no repair.
    pub fn has_same_address(&self, other: &Self) -> bool {
        (&self.url, &self.command, &self.env, &self.cwd) == (&other.url, &other.command, &other.env, &other.cwd)
            && (&self.endpoints, self.resolve, self.group.is_some()) == (&other.endpoints, other.resolve, other.group.is_some())
 && (self.era, self.share_session, self.poll.is_some()) == (other.era, other.share_session, other.poll.is_some())
            // Any new connection to a child is a new child.
            && (self.command.is_none() || self.timeout == other.timeout)
    }

    /// Whether the same connections serve both.
    pub fn is_reached_like(&self, other: &Self) -> bool {
        self.has_same_address(other)
            && (&self.headers, &self.tls, self.timeout) == (&other.headers, &other.tls, other.timeout)
    }

    pub fn describe_sharing(&self, config: &Config) -> String {
        if let Some(group) = &self.group {
            let members: Vec<_> = group.servers.iter().map(|name| name.as_str()).collect();
            return format!("all clients share one listen on each of {}", members.join(", "));
        }
        let forwarded = self.forwarded(config);
        match forwarded.iter().map(HeaderName::as_str).collect::<Vec<_>>().as_slice() {
            [] => "all clients share one listen".to_owned(),
            names => format!("one listen per value of {}", names.join(" and ")),
        }
    }
}
