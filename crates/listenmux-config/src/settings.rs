//! The config file as a whole.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use educe::Educe;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::auth::Auth;
use crate::discovery::Discovery;
use crate::entry::ServerEntry;
use crate::error::Refused;
use crate::group::GroupConfig;
use crate::login::Login;
use crate::one_or_many::OneOrMany;
use crate::policy::PolicyHook;
use crate::rule::Rule;
use crate::server::ServerConfig;
use crate::shared_state::SharedState;
use crate::tls_files::ServerTls;
use crate::values::{
    Address, Count, File, Flag, Name, Network, Secret, Size, Span, SpanOrOff, Url,
};
use crate::webhooks::Webhooks;

/// The configuration of listenmux.
#[derive(Clone, PartialEq, Deserialize, JsonSchema, Educe)]
#[educe(Default)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "listenmux")]
pub struct Config {
    /// Where clients connect, with HTTP/1.1 or HTTP/2. Default: `127.0.0.1:8080`.
    #[educe(Default = Address::loopback(8080))]
    pub bind: Address,
    /// Where the metrics, the health checks and the status page are served. Default: `127.0.0.1:9464`.
    #[educe(Default = Address::loopback(9464))]
    pub admin_bind: Address,
    /// How many threads serve clients. Default: the CPUs available to the process.
    pub workers: Option<Count>,
    /// The server or group that also answers at `/mcp`. Default: the only server, if there is no group, `include` or
    /// `discovery`.
    pub default: Option<Name>,
    /// The servers, by name. Each answers at `/mcp/NAME`. A name has lower-case letters, digits and hyphens, and starts
    /// with a letter.
    #[serde(rename = "servers")]
    #[schemars(with = "std::collections::BTreeMap<Name, ServerEntry>")]
    // An entry takes 2 kB, and the gateway keeps several copies of its config.
    pub(crate) entries: IndexMap<Name, Arc<ServerEntry>>,
    /// Groups of servers, by name. Each answers at `/mcp/NAME`, as one server.
    #[schemars(with = "std::collections::BTreeMap<Name, GroupConfig>")]
    pub(crate) groups: IndexMap<Name, GroupConfig>,
    /// More files of servers and groups. A path may have globs, and is relative to this file.
    pub(crate) include: OneOrMany<Secret>,
    /// Keys for every server that does not set them itself.
    pub(crate) defaults: Option<ServerEntry>,
    /// Finds servers that no file names.
    pub discovery: Discovery,
    /// Serves clients over TLS.
    pub tls: Option<ServerTls>,
    /// Makes clients log in. The gateway checks each bearer token itself, and passes none on.
    pub auth: Option<Auth>,
    /// Rules that deny or confirm, for every server and group, on top of their own.
    pub access: Vec<Rule>,
    /// A policy engine that must allow each tool call, prompt and read.
    pub policy_hook: Option<PolicyHook>,
    /// Serves a page for developers at `/portal`, and the MCP registry API at `/v0.1/servers`. Both show only what
    /// their user may use. Default: `false`.
    pub portal: Flag,
    /// Where clients may have events sent. Default: no webhook leaves the gateway.
    pub webhooks: Option<Webhooks>,
    /// The gateway's URL as clients know it. With it, a token can be made out to one route. Set it behind a proxy,
    /// for `auth.login`, and for servers that send events only by webhook.
    /// Default: from each request's `Host`.
    pub public_url: Option<Url>,
    /// Lets a gateway that has no `auth` but holds credentials or runs commands listen on an address other than
    /// loopback. Default: `false`.
    pub allow_anonymous: Flag,
    /// The web pages that may call, such as `https://app.example`, or `*` for all. Any other `Origin` gets 403, except
    /// a loopback one while `bind` is loopback too.
    pub allowed_origins: Vec<String>,
    /// Host names that are accepted while `bind` is loopback, besides `localhost`, loopback addresses and the host of
    /// `public_url`.
    pub allowed_hosts: Vec<String>,
    /// The proxies whose `X-Forwarded-For` or `Forwarded` gives the client's address, for limits and logs. Each is an
    /// address or a range, such as `10.0.0.0/8`. From any other peer, those headers are ignored.
    pub trusted_proxies: Vec<Network>,
    /// Ends streams without their last message, for clients that listen again only after a broken stream. Default:
    /// `false`.
    pub abrupt_endings: Flag,
    /// The longest silence on a stream, for proxies that cut quiet connections. At least `500ms`. If you set it, a call
    /// that takes longer is also answered as a stream, with comments until its result. Default: `15s`.
    pub keep_alive: Option<Span>,
    /// Lets the official clients come back by themselves after a restart of the gateway. Default: `true` with
    /// `auth.login`, whose tokens are short, and otherwise `false`.
    pub(crate) resume: Option<Flag>,
    /// Lets a new process listen beside the old one, which hands the ports over when it is stopped. Default: `false`.
    pub reuse_port: Flag,
    /// With `auth`, seals the ids of sessions and tasks, so that each works only for its owner. Use 16 or more random
    /// characters, the same on all replicas. Of a list, the first seals and all are accepted. Default: a key that is
    /// made once and kept in the state.
    pub secret: OneOrMany<Secret>,
    /// The folder for what must outlive the process, unless there is `shared_state`. It is relative to this file.
    /// Default: `$STATE_DIRECTORY`, else `$XDG_STATE_HOME/listenmux`, else `~/.local/state/listenmux`.
    pub state_dir: Option<Secret>,
    /// The token that the status page, `status.json`, `clients.json` and an operator's actions ask for. The health checks and `/metrics` stay
    /// open.
    pub admin_token: Option<Secret>,
    /// How long a server may be silent before the gateway asks whether it is up, or `off`. Default: `15s`.
    #[educe(Default = SpanOrOff(Some(Duration::from_secs(15))))]
    pub probe: SpanOrOff,
    /// A Valkey or Redis server, through which replicas of the gateway share legacy sessions, rate limits and the
    /// generated key.
    pub shared_state: Option<SharedState>,
    /// Limits on streams, calls, memory and time.
    pub limits: Limits,
    /// What happens after SIGTERM.
    pub drain: Drain,
    /// What is logged on standard error.
    pub log: Log,
    /// Where traces go.
    pub traces: Traces,
    /// What became of each entry of a desktop client's file.
    #[serde(skip)]
    pub(crate) notes: Vec<String>,
    /// The files that were read for those entries.
    #[serde(skip)]
    pub(crate) other_files: Vec<PathBuf>,
    /// Those notes that are of an entry which is wrong.
    #[serde(skip)]
    pub(crate) unserved: Vec<String>,
    /// The main file.
    #[serde(skip)]
    pub(crate) path: Option<PathBuf>,
    /// The file or the Service that each server and group is from.
    #[serde(skip)]
    pub origins: HashMap<Name, Arc<str>>,
    /// What was left out of [`Self::servers`], and why.
    #[serde(skip)]
    pub refused: Vec<Refused>,
    /// The validated servers, and after them the groups.
    #[serde(skip)]
    pub servers: IndexMap<Name, ServerConfig>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema, Educe)]
#[educe(Default)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Open streams. Further ones are shed as `overloaded`. HTTP/1.1 streams are also held to 90% of the descriptor
    /// limit. Default: 2,000,000.
    #[educe(Default = Count(2_000_000))]
    pub max_streams: Count,
    /// Open streams of one identity. Further ones are shed as `overloaded`. Default: no limit.
    pub max_streams_per_identity: Option<Count>,
    /// The different event subscriptions that one identity may cause upstream, and again its webhook subscriptions.
    /// Further ones get error -32025. Default: 1,000.
    #[educe(Default = Count(1_000))]
    pub max_subscriptions_per_identity: Count,
    /// Ends each stream as `max_age`, after 80 to 100% of this time. Default: never.
    pub max_stream_age: Option<Span>,
    /// The memory that the process may use. The memory budget is derived from it. Default: the cgroup's limit, or half
    /// of the machine.
    pub max_memory: Option<Size>,
    /// Client connections, not counting HTTP/1.1 streams. Past it, idle ones are closed. Default: what the descriptor
    /// limit allows.
    pub max_connections: Option<Count>,
    /// Asks a client to open a new connection after 80 to 100% of this time. Default: never.
    pub max_connection_age: Option<Span>,
    /// Calls in flight. Further ones get 503. Default: 20,000.
    #[educe(Default = Count(20_000))]
    pub max_calls: Count,
    /// Requests a second. Past it, a call gets 429, and a stream is shed as `rate_limited`. Default: no limit.
    pub max_rate: Option<Count>,
    /// The same for each identity. Default: no limit.
    pub max_rate_per_identity: Option<Count>,
    /// Limits `server/discover` requests a second, and legacy messages that are not requests. They do not count towards
    /// the other rates. Default: no limit.
    pub max_discover_rate: Option<Count>,
    /// The size of a request's body. A larger one gets 413. Default: `4MiB`.
    #[educe(Default = Size(4 << 20))]
    pub max_body_size: Size,
    /// The results that `cache.mode: store` keeps, for all servers together. Past it, the least useful are dropped.
    /// Default: `64MiB`.
    #[educe(Default = Size(64 << 20))]
    pub max_cache_size: Size,
    /// URIs in one stream's filter. A longer filter gets 400. Default: 100,000.
    #[educe(Default = Count(100_000))]
    pub max_uris: Count,
    /// Legacy sessions that the gateway serves itself. Further ones get 503. From 90%, idle ones without subscriptions
    /// are forgotten early. Default: 200,000.
    #[educe(Default = Count(200_000))]
    pub max_sessions: Count,
    /// The same for each identity. Default: nine tenths of `max_sessions`.
    pub max_sessions_per_identity: Option<Count>,
    /// How long such a session, or an isolated instance of a server, is kept without a request or a stream. Default:
    /// `30m`.
    #[educe(Default = Span::secs(1800))]
    pub session_timeout: Span,
    /// How long a client may take for a request's head, and again for its body. A late body gets 408. Idle connections
    /// are closed after this time too. Default: `30s`.
    #[educe(Default = Span::secs(30))]
    pub request_timeout: Span,
    /// How long a server may take to acknowledge a listen. A client that waits for it then gets 502, 504 or the
    /// server's last refusal. Default: `10s`.
    #[educe(Default = Span::secs(10))]
    pub ack_timeout: Span,
    /// How long a client may accept no bytes before its stream is closed. A stream that is being ended gets 3 s.
    /// Default: `60s`.
    #[educe(Default = Span::secs(60))]
    pub stall_timeout: Span,
}

/// What happens after SIGTERM.
#[derive(Clone, PartialEq, Deserialize, JsonSchema, Educe)]
#[educe(Default)]
#[serde(default, deny_unknown_fields)]
// Together the defaults fit the default grace period of Kubernetes, 30 s.
pub struct Drain {
    /// How long to serve as usual while `/readyz` fails. Default: `0s`.
    pub delay: Span,
    /// The time over which streams then end. Default: `10s`.
    #[educe(Default = Span::secs(10))]
    pub window: Span,
    /// How long calls may take to finish after the last stream has ended. Default: `15s`.
    #[educe(Default = Span::secs(15))]
    pub timeout: Span,
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// The least that is logged. Default: `info`.
    pub level: LogLevel,
    /// Plain lines, or one JSON object on each. Default: `text`.
    pub format: LogFormat,
    /// Logs one line for each request. Default: `false`.
    pub access: Flag,
    /// Also puts each call that was allowed in the audit log. Default: `false`.
    pub allowed_calls: Flag,
    /// Puts each call's arguments in the audit log, besides their digest. Default: `false`.
    pub arguments: Flag,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Traces {
    /// An OTLP/HTTP URL, such as `http://collector:4318/v1/traces`. Default: no export.
    pub endpoint: Option<Url>,
}

impl Config {
    /// How many threads serve clients.
    pub fn worker_count(&self) -> usize {
        match self.workers {
            Some(workers) => *workers,
            None => std::thread::available_parallelism().map_or(1, usize::from),
        }
    }

    /// The time after which a silent stream gets a comment.
    pub fn longest_silence(&self) -> Duration {
        *self.keep_alive.unwrap_or(Span::secs(15))
    }

    pub fn login(&self) -> Option<&Login> {
        self.auth.as_ref()?.login.as_ref()
    }

    /// Whether clients are given a way to take up a stream again.
    pub fn resumes(&self) -> bool {
        self.resume.map_or(self.login().is_some(), |flag| *flag)
    }

    /// The key that makes the gateway keep logins or links, unless none does.
    pub fn key_that_stores_tokens(&self) -> Option<&'static str> {
        let mut links = self.servers.values().filter_map(ServerConfig::user_oauth);
        match self.login() {
            Some(_) => Some("auth.login"),
            None => links.any(|links| !links.is_implied).then_some("user_oauth"),
        }
    }

    /// The key that makes the gateway keep counts or pins, unless none does.
    pub fn key_that_stores_policy(&self) -> Option<&'static str> {
        self.servers.values().find_map(|server| {
            let uses = [
                (server.is_pinned, "pin"),
                (!server.quotas.is_empty(), "quotas"),
                (server.confirms(), "confirm"),
            ];
            uses.into_iter()
                .find_map(|(is_used, key)| is_used.then_some(key))
        })
    }

    /// The scheme of the gateway's own URLs.
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Every file that the config names, with its key.
    pub(crate) fn files_mut(&mut self) -> Vec<(String, &mut File)> {
        let mut files = Vec::new();
        if let Some(ServerTls { cert, key }) = &mut self.tls {
            files.push(("tls.cert".to_owned(), cert));
            files.push(("tls.key".to_owned(), key));
        }
        if let Some(auth) = &mut self.auth {
            let keys = Vec::from_iter((0..auth.jwt.len()).map(|at| auth.key_of_jwt(at)));
            for (at, api_key) in auth.api_keys.iter_mut().enumerate() {
                if let Some(file) = &mut api_key.key_file {
                    files.push((format!("auth.api_keys[{at}].key_file"), file));
                }
            }
            if let Some(login) = &mut auth.login {
                files.extend(login.tls.files_mut("auth.login"));
            }
            for (key, jwt) in keys.iter().zip(&mut auth.jwt.0) {
                if let Some(file) = &mut jwt.jwks_file {
                    files.push((format!("{key}.jwks_file"), file));
                }
                if let Some(file) = &mut jwt.jwks_token_file {
                    files.push((format!("{key}.jwks_token_file"), file));
                }
                files.extend(jwt.tls.files_mut(key));
            }
        }
        if let Some(hook) = &mut self.policy_hook {
            files.extend(hook.tls.files_mut("policy_hook"));
        }
        if let Some(shared) = &mut self.shared_state {
            files.extend(shared.tls.files_mut("shared_state"));
        }
        if let Some(defaults) = &mut self.defaults {
            files.extend(defaults.files_mut("defaults"));
        }
        for (name, entry) in &mut self.entries {
            files.extend(Arc::make_mut(entry).files_mut(&format!("servers.{name}")));
        }
        files
    }

    /// The files that were read for this one.
    pub(crate) fn named_paths(&self) -> Vec<PathBuf> {
        let mut config = self.clone();
        let files = config.files_mut().into_iter();
        let mut paths: Vec<_> = files.map(|(_, file)| file.path.clone()).collect();
        paths.append(&mut config.other_files);
        paths
    }

    /// A route's own rules, and after them those of the top-level `access`.
    pub(crate) fn with_top_level_rules(&self, own: Option<Vec<Rule>>) -> Option<Vec<Rule>> {
        if self.access.is_empty() {
            return own;
        }
        let mut rules = match own {
            // An empty list grants nothing, while one that only denies grants the rest.
            Some(own) if own.is_empty() => vec![Rule::default()],
            own => own.unwrap_or_default(),
        };
        rules.extend(self.access.iter().map(|rule| Rule {
            is_top_level: true,
            ..rule.clone()
        }));
        Some(rules)
    }

    /// Whether servers come and go without a change to the main file.
    pub(crate) fn is_open(&self) -> bool {
        !self.include.is_empty() || self.discovery.kubernetes.is_some()
    }

    /// The name that also answers at `/mcp`.
    pub fn default_route(&self) -> Option<&Name> {
        let (first, server) = self.servers.first()?;
        let is_only_route = self.servers.len() == 1 && server.is_exposed && !self.is_open();
        self.default.as_ref().or(is_only_route.then_some(first))
    }

    /// One line for each route, saying how it shares.
    pub fn describe_routes(&self) -> String {
        let mut lines = Vec::new();
        for (name, server) in &self.servers {
            let also = if self.default_route() == Some(name) {
                " (also /mcp)"
            } else {
                ""
            };
            lines.push(if server.is_exposed {
                format!("route /mcp/{name}{also}: {}", server.describe_sharing())
            } else {
                format!("server {name}: no route of its own")
            });
        }
        lines.extend(self.notes.iter().cloned());
        lines.join("\n")
    }

    /// What is valid, but probably not what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, server) in &self.servers {
            let prefixes = [format!("{name}__"), format!("{name}+")];
            let prefixed_glob = |is_top_level: bool| {
                let rules = server.rules().filter(|_| server.group().is_none());
                let rules = rules.filter(|rule| rule.is_top_level == is_top_level);
                let mut globs = rules.flat_map(|rule| {
                    rule.tools
                        .iter()
                        .chain(&rule.prompts)
                        .chain(&rule.resources)
                        .chain(&rule.events)
                });
                globs.find(|glob| prefixes.iter().any(|prefix| glob.starts_with(prefix)))
            };
            if let Some(glob) = prefixed_glob(true).filter(|_| server.is_exposed) {
                warnings.push(format!(
                    "access: {glob:?} has a group's prefix, so it denies nothing at /mcp/{name}: \
                     write the server's own name for it, without the prefix"
                ));
            }
            if let Some(glob) = prefixed_glob(false) {
                warnings.push(format!(
                    "servers.{name}.access: {glob:?} has a group's prefix, so it probably matches nothing: \
                     write the server's own name for it, without the prefix"
                ));
            }
        }
        warnings
    }
}
