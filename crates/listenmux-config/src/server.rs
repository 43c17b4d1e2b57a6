//! A server or a group, validated.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, Uri};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::discovery::Pods;
use crate::expression::{Expression, Variable};
use crate::group::GroupConfig;
use crate::identity::{ListenAs, TokenSource};
use crate::login::UserOauth;
use crate::pattern::Pattern;
use crate::policy::{Override, Quota};
use crate::rule::Rule;
use crate::tls_files::ClientTls;
use crate::values::{ChildText, Proxy, SpanOrOff};

/// The most replicas that one server may have.
pub const MAX_ENDPOINTS: usize = 256;

/// Everything that the gateway needs to serve one route.
#[derive(Clone, PartialEq)]
pub struct ServerConfig {
    pub backend: Backend,
    /// The client's headers that reach the server, and so make its scopes.
    pub forwarded: Vec<HeaderName>,
    /// The same for the parameters of the client's query.
    pub forward_query: Vec<String>,
    /// The headers that say who is calling, each with its claim. They make scopes too.
    pub identity_headers: Vec<(HeaderName, String)>,
    pub legacy_clients: LegacyClients,
    /// `None` where all callers share.
    pub isolation: Option<Isolation>,
    /// What `isolation` is to be once callers can be told apart. `None` where the config says that all share.
    pub(crate) isolation_of_known: Option<Isolation>,
    /// How many instances there may be.
    pub max_isolated: usize,
    pub timeout: Duration,
    pub max_listen_age: Duration,
    pub merge_window: Duration,
    pub poll: Option<Duration>,
    pub has_change_events: bool,
    /// `None` where the setting of the whole file applies.
    pub probe: Option<SpanOrOff>,
    pub is_exposed: bool,
    pub cache_mode: CacheMode,
    /// `None` where everything is allowed.
    pub access: Option<Vec<Rule>>,
    /// By the server's own name for each tool.
    pub overrides: BTreeMap<String, Override>,
    pub quotas: Vec<Quota>,
    pub redact: Vec<Pattern>,
    pub is_pinned: bool,
    pub max_streams: Option<usize>,
    pub max_rate: Option<usize>,
}

/// What answers for a server. Equal backends can share their connections across a reload.
#[derive(Clone, PartialEq)]
pub enum Backend {
    /// It takes over 1 kB, so the copies of a config share it.
    Http(Arc<HttpBackend>),
    Child(Box<ChildBackend>),
    Group(Box<GroupConfig>),
}

/// A server that is reached over Streamable HTTP.
#[derive(Clone, PartialEq)]
pub struct HttpBackend {
    pub location: Location,
    /// Sent with every request.
    pub headers: HeaderMap,
    pub token: Option<TokenSource>,
    pub user_oauth: Option<UserOauth>,
    pub listen_as: Option<ListenAs>,
    /// Whether a 401 is the gateway's to mend, and not its client's.
    pub answers_for_401: bool,
    pub tls: ClientTls,
    pub era: EraSetting,
    /// Whether modern clients without an identity may use a legacy session too.
    pub shares_session: bool,
    /// Whether every caller has an identity, as with `auth`.
    pub knows_every_caller: bool,
    /// Whether it has the HTTP+SSE transport of 2024-11-05.
    pub is_old_sse: bool,
    pub proxy: Option<Proxy>,
    pub http2: Http2Setting,
}

/// Where an HTTP server's endpoints are.
#[derive(Clone, PartialEq)]
pub enum Location {
    Url(Uri),
    /// One URL for each replica.
    Listed(Vec<Uri>),
    /// Each address of the URL's host is a replica.
    Resolved {
        url: Uri,
        every: Duration,
    },
    /// Each ready pod of a Service is a replica.
    Discovered {
        url: Uri,
        pods: Pods,
    },
}

/// A stdio server, which the gateway runs.
#[derive(Clone, PartialEq)]
pub struct ChildBackend {
    /// The program, and then its arguments.
    pub command: Vec<ChildText>,
    pub env: IndexMap<String, ChildText>,
    pub cwd: Option<ChildText>,
    pub era: EraSetting,
    /// Whether it may ask clients for their roots.
    pub forwards_roots: bool,
}

impl ChildBackend {
    /// Whether it has `${caller.id}`, so that no one process can stand in for another's.
    pub fn names_caller(&self) -> bool {
        let mut texts = self
            .command
            .iter()
            .chain(self.env.values())
            .chain(&self.cwd);
        texts.any(ChildText::names_caller)
    }
}

impl HttpBackend {
    /// Whether a modern client without an identity is refused if the server is legacy.
    pub fn refuses_anonymous_modern_clients(&self) -> bool {
        !self.shares_session && !self.knows_every_caller
    }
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
    /// The gateway finds out.
    Auto,
    /// 2026-07-28.
    Modern,
    /// The revisions with `initialize` and sessions.
    Legacy,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Http2Setting {
    /// HTTP/2 if an `https` server offers it, and otherwise HTTP/1.1.
    Auto,
    /// Only HTTP/2, also without TLS.
    #[serde(alias = "true")]
    Always,
    /// Only HTTP/1.1.
    #[serde(alias = "false")]
    Never,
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

/// Who gets a child or a legacy session of their own.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Isolate {
    /// Each identity.
    User,
    /// Each legacy session, and each identity's other clients.
    Session,
    /// All share one.
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Isolation {
    /// Whether a legacy session has an instance apart from its user's.
    pub is_by_session: bool,
    /// True for the default, which leaves a modern server shared, and callers without an identity too.
    pub is_only_for_legacy: bool,
}

/// One address for each replica, in order, so that two findings can be compared.
pub fn replica_addresses(found: impl IntoIterator<Item = SocketAddr>) -> Vec<SocketAddr> {
    let mut addresses = BTreeSet::from_iter(found);
    // With both families, each replica would be listed twice.
    if addresses.iter().any(SocketAddr::is_ipv4) {
        addresses.retain(SocketAddr::is_ipv4);
    }
    addresses.into_iter().take(MAX_ENDPOINTS).collect()
}

impl Location {
    pub fn is_listed(&self) -> bool {
        matches!(self, Self::Listed(_))
    }

    /// Every URL that the config names.
    pub fn urls(&self) -> &[Uri] {
        match self {
            Self::Url(url) | Self::Resolved { url, .. } | Self::Discovered { url, .. } => {
                std::slice::from_ref(url)
            }
            Self::Listed(urls) => urls,
        }
    }
}

impl Backend {
    /// Whether the two differ at most in their lists of `endpoints`, which a running server can take up.
    pub fn runs_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Http(a), Self::Http(b)) if a.location.is_listed() && b.location.is_listed() => {
                let location = a.location.clone();
                **a == HttpBackend {
                    location,
                    ..(**b).clone()
                }
            }
            _ => self == other,
        }
    }

    /// Whether the gateway would lend something of its own to whoever reaches it.
    pub(crate) fn lends(&self) -> bool {
        match self {
            Self::Http(http) => {
                let has_query = http.location.urls().iter().any(|url| url.query().is_some());
                let has_header = !http.headers.is_empty() || http.token.is_some();
                has_query || has_header || http.tls.cert.is_some()
            }
            Self::Child(_) => true,
            Self::Group(_) => false,
        }
    }
}

impl ServerConfig {
    /// Whether `other` is the same server, so that moving to it needs no repair.
    pub fn has_same_address(&self, other: &Self) -> bool {
        let is_same_backend = match (&self.backend, &other.backend) {
            (Backend::Http(a), Backend::Http(b)) => {
                a.location == b.location
                    && a.era == b.era
                    && a.shares_session == b.shares_session
                    && a.is_old_sse == b.is_old_sse
            }
            // Any new connection to a child is a new child.
            (Backend::Child(a), Backend::Child(b)) => a == b,
            (Backend::Group(_), Backend::Group(_)) => true,
            _ => false,
        };
        is_same_backend && self.isolation == other.isolation
    }

    /// `None` unless it is reached over HTTP.
    pub fn http(&self) -> Option<&HttpBackend> {
        match &self.backend {
            Backend::Http(http) => Some(http),
            _ => None,
        }
    }

    /// Whether each user's token is exchanged for one of the server's.
    pub fn exchanges(&self) -> bool {
        self.http()
            .and_then(|http| http.token.as_ref())
            .is_some_and(TokenSource::is_exchange)
    }

    /// `None` unless accounts can be linked there.
    pub fn user_oauth(&self) -> Option<&UserOauth> {
        self.http()?.user_oauth.as_ref()
    }

    /// Whether each user who logs in has an account of their own there.
    pub fn links_each_user(&self) -> bool {
        (self.http()).is_some_and(|http| http.user_oauth.is_some() && http.knows_every_caller)
    }

    /// Its own, and the top-level ones.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.access.iter().flatten()
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let conditions = self.rules().filter_map(|rule| rule.when.as_ref());
        let forced = self
            .overrides
            .values()
            .flat_map(|tool| tool.arguments.values());
        conditions
            .chain(forced)
            .chain(self.quotas.iter().filter_map(|quota| quota.per.as_ref()))
    }

    /// Whether the gateway changes its list of tools, whoever asks for that.
    pub fn edits_tools(&self) -> bool {
        self.is_pinned || !self.overrides.is_empty()
    }

    /// Whether more than a tool's name decides what becomes of a call.
    pub fn judges_calls(&self) -> bool {
        self.edits_tools() || !self.quotas.is_empty() || self.rules().any(Rule::judges_calls)
    }

    pub fn confirms(&self) -> bool {
        self.rules().any(|rule| *rule.confirm && !*rule.dry_run)
    }

    /// Whether the gateway must be able to list the server's tools, or to put a question to a client.
    pub fn takes_part_in_calls(&self) -> bool {
        self.edits_tools() || self.confirms() || self.rules().any(|rule| rule.reads(Variable::Tool))
    }

    /// Whether it has `listen_as`.
    pub fn has_watcher(&self) -> bool {
        self.http().is_some_and(|http| http.listen_as.is_some())
    }

    /// Whether a request says to the server who made it.
    pub fn tells_callers_apart(&self) -> bool {
        let has_headers = !self.forwarded.is_empty() || !self.identity_headers.is_empty();
        has_headers || self.exchanges() || self.links_each_user()
    }

    /// `None` unless it is a group.
    pub fn group(&self) -> Option<&GroupConfig> {
        match &self.backend {
            Backend::Group(group) => Some(group),
            _ => None,
        }
    }

    fn describe_instances(&self) -> Option<&'static str> {
        let isolation = self.isolation?;
        if isolation.is_by_session && !isolation.is_only_for_legacy {
            Some("one instance per legacy session or user")
        } else if isolation.is_only_for_legacy {
            let is_child = self.http().is_none();
            is_child.then_some("one instance per user, unless it is a modern server")
        } else {
            Some("one instance per user")
        }
    }

    /// Who shares a listen, in words.
    pub fn describe_sharing(&self) -> String {
        if let Some(group) = self.group() {
            return group.describe_sharing();
        }
        if self.has_watcher() {
            return "all clients share one listen, once the server has acknowledged each"
                .to_owned();
        }
        if let Some(instances) = self.describe_instances() {
            return instances.to_owned();
        }
        if self.exchanges() || self.links_each_user() {
            return "one listen per user".to_owned();
        }
        let identifying = self.identity_headers.iter().map(|(name, _)| name);
        let names: Vec<_> = self
            .forwarded
            .iter()
            .chain(identifying)
            .map(HeaderName::as_str)
            .chain(self.forward_query.iter().map(String::as_str))
            .collect();
        if names.is_empty() {
            "all clients share one listen".to_owned()
        } else {
            format!("one listen per value of {}", names.join(" and "))
        }
    }
}
