//! The config file as a whole.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::auth::{Auth, ServerTls};
use crate::discovery::Discovery;
use crate::entry::ServerEntry;
use crate::error::Refused;
use crate::group::GroupConfig;
use crate::one_or_many::OneOrMany;
use crate::server::ServerConfig;
use crate::shared_state::SharedState;
use crate::values::SpanOrOff;
use crate::values::{Address, Count, File, Flag, Name, Secret, Size, Span, Url};

/// The configuration of listenmux.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "listenmux")]
pub struct Config {
    /// Where clients connect. Default: 127.0.0.1:8080.
    pub bind: Address,
    /// Where metrics, probes and the status page are served. Default: 127.0.0.1:9464.
    pub admin_bind: Address,
    /// Threads that serve clients. Default: the CPUs available to the process.
    pub workers: Option<Count>,
    /// The server or group that also answers at /mcp. Default: the only server, if there is one.
    pub default: Option<Name>,
    /// Each server answers at /mcp/NAME.
    #[serde(rename = "servers")]
    #[schemars(with = "std::collections::BTreeMap<Name, ServerEntry>")]
    pub(crate) entries: IndexMap<Name, ServerEntry>,
    /// Each group answers at /mcp/NAME.
    #[schemars(with = "std::collections::BTreeMap<Name, GroupConfig>")]
    pub(crate) groups: IndexMap<Name, GroupConfig>,
    /// More files of servers and groups. Paths may have globs, and are relative to this file.
    pub(crate) include: OneOrMany<Secret>,
    /// Keys for every server that does not have them itself.
    pub(crate) defaults: Option<ServerEntry>,
    pub discovery: Discovery,
    pub tls: Option<ServerTls>,
    pub auth: Option<Auth>,
    /// The gateway's URL as clients know it, for OAuth metadata. Default: from each request's Host.
    pub public_url: Option<Url>,
    /// Lets a gateway that holds credentials start on a bind that is not loopback.
    pub allow_anonymous: Flag,
    /// Browser origins that may call, and get CORS. `*` allows all.
    pub allowed_origins: Vec<String>,
    /// Host names accepted on a loopback bind, besides localhost and loopback addresses.
    pub allowed_hosts: Vec<String>,
    /// Ends streams without the closing result, for clients that listen again only after a broken stream.
    pub abrupt_endings: Flag,
    /// The longest silence on a stream. Default: 15s. Setting it also makes a stream of a call that takes longer.
    pub keep_alive: Option<Span>,
    /// Gives streams event ids, with which the official clients come back after a restart of the gateway.
    pub resume: Flag,
    /// Lets a new process listen beside the old one, which then hands the ports over when it is stopped.
    pub reuse_port: Flag,
    /// Seals the ids that servers give out. The same on all replicas. Of a list, the first seals and all are accepted.
    pub secret: OneOrMany<Secret>,
    /// What the status page, `status.json` and `clients.json` ask for. The probes and `/metrics` stay open.
    pub admin_token: Option<Secret>,
    /// How long a server may be silent before it is asked whether it is up, or `off`. Default: 15s.
    pub probe: SpanOrOff,
    pub shared_state: Option<SharedState>,
    pub limits: Limits,
    pub drain: Drain,
    pub log: Log,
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

impl Default for Config {
    fn default() -> Self {
        Self {
            bind: Address(([127, 0, 0, 1], 8080).into()),
            admin_bind: Address(([127, 0, 0, 1], 9464).into()),
            workers: None,
            default: None,
            entries: IndexMap::new(),
            servers: IndexMap::new(),
            groups: IndexMap::new(),
            tls: None,
            auth: None,
            public_url: None,
            allow_anonymous: Flag(false),
            allowed_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            abrupt_endings: Flag(false),
            keep_alive: None,
            resume: Flag(false),
            reuse_port: Flag(false),
            secret: OneOrMany::default(),
            admin_token: None,
            probe: SpanOrOff(Some(Duration::from_secs(15))),
            shared_state: None,
            limits: Limits::default(),
            drain: Drain::default(),
            log: Log::default(),
            traces: Traces::default(),
            notes: Vec::new(),
            other_files: Vec::new(),
            include: OneOrMany::default(),
            defaults: None,
            discovery: Discovery::default(),
            unserved: Vec::new(),
            path: None,
            origins: HashMap::new(),
            refused: Vec::new(),
        }
    }
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Open streams. Default: 2000000. HTTP/1.1 streams are also held to 90% of the descriptor limit.
    pub max_streams: Count,
    /// Open streams of one identity. Default: no limit.
    pub max_streams_per_identity: Option<Count>,
    /// Ends each stream after 80 to 100% of this time. Default: never.
    pub max_stream_age: Option<Span>,
    /// Resident memory, from which the budget is derived. Default: the cgroup's limit.
    pub max_memory: Option<Size>,
    /// Client connections, not counting HTTP/1.1 streams. Past it, idle ones are closed. Default: what descriptors allow.
    pub max_connections: Option<Count>,
    /// Asks a client to open a new connection after 80 to 100% of this time. Default: never.
    pub max_connection_age: Option<Span>,
    /// Calls in flight. Default: 20000.
    pub max_calls: Count,
    /// Requests a second. Default: no limit.
    pub max_rate: Option<Count>,
    /// Requests a second from one identity. Default: no limit.
    pub max_rate_per_identity: Option<Count>,
    /// `server/discover` requests a second, which count against no other rate. Default: no limit.
    pub max_discover_rate: Option<Count>,
    /// The size of a request's body. Default: 4MiB.
    pub max_body_size: Size,
    /// The results that `cache.mode: store` keeps, for all servers together. Default: 64MiB.
    pub max_cache_size: Size,
    /// URIs in one filter. Default: 100000.
    pub max_uris: Count,
    /// Sessions of legacy clients that the gateway serves itself. Default: 200000.
    pub max_sessions: Count,
    /// Such sessions of one identity. Default: nine tenths of max_sessions.
    pub max_sessions_per_identity: Option<Count>,
    /// How long such a session or an isolated child is kept without a request or a stream. Default: 30m.
    pub session_timeout: Span,
    /// The time for a request's head, and again for its body. Also closes idle connections. Default: 30s.
    pub request_timeout: Span,
    /// How long an upstream may take to acknowledge a listen, and a client waits for that. Default: 10s.
    pub ack_timeout: Span,
    /// How long a stream may accept no bytes. Default: 60s.
    pub stall_timeout: Span,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_streams: Count(2_000_000),
            max_streams_per_identity: None,
            max_stream_age: None,
            max_memory: None,
            max_connections: None,
            max_connection_age: None,
            max_sessions_per_identity: None,
            max_calls: Count(20_000),
            max_rate: None,
            max_rate_per_identity: None,
            max_discover_rate: None,
            max_body_size: Size(4 << 20),
            max_cache_size: Size(64 << 20),
            max_uris: Count(100_000),
            max_sessions: Count(200_000),
            session_timeout: Span::secs(1800),
            request_timeout: Span::secs(30),
            ack_timeout: Span::secs(10),
            stall_timeout: Span::secs(60),
        }
    }
}

/// What happens after SIGTERM.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// How long to serve as usual while /readyz fails. Default: 0s.
    pub delay: Span,
    /// The time across which streams then end. Default: 10s.
    pub window: Span,
    /// After the last stream, how long calls in flight may take. Default: 15s.
    pub timeout: Span,
}

impl Default for Drain {
    fn default() -> Self {
        // Together they fit the default grace period of Kubernetes, 30 s.
        Self {
            delay: Span::secs(0),
            window: Span::secs(10),
            timeout: Span::secs(15),
        }
    }
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// Default: info.
    pub level: LogLevel,
    /// Default: text.
    pub format: LogFormat,
    /// One line for each request.
    pub access: Flag,
    /// Also puts each call that was allowed in the audit log.
    pub allowed_calls: Flag,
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
    /// An OTLP/HTTP URL, such as http://collector:4318/v1/traces. Default: no export.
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
            for (key, jwt) in keys.iter().zip(&mut auth.jwt.0) {
                if let Some(file) = &mut jwt.jwks_file {
                    files.push((format!("{key}.jwks_file"), file));
                }
            }
        }
        if let Some(shared) = &mut self.shared_state {
            files.extend(shared.tls.files_mut("shared_state"));
        }
        if let Some(defaults) = &mut self.defaults {
            files.extend(defaults.files_mut("defaults"));
        }
        for (name, entry) in &mut self.entries {
            files.extend(entry.files_mut(&format!("servers.{name}")));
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
}
