//! A server as the file describes it, with a key for every option, and how that becomes a [`ServerConfig`].

mod defaults;
mod identity;
mod isolation;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use educe::Educe;
use http::HeaderName;

use indexmap::{IndexMap, IndexSet};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{InvalidKey, require};
use crate::identity::{CredentialEntry, ListenAsEntry};
use crate::pattern::Pattern;
use crate::policy::{Override, Quota, check_quotas};
use crate::rule::{Rule, check_rules};
use crate::server::{
    Backend, CacheMode, ChildBackend, EraSetting, Http2Setting, HttpBackend, Isolate,
    LegacyClients, Location, MAX_ENDPOINTS, ServerConfig,
};
use crate::tls;
use crate::tls_files::ClientTls;
use crate::values::{ChildText, Count, Flag, Header, HeaderText, Proxy, Span, SpanOrOff, Url};

#[derive(Clone, PartialEq, Deserialize, JsonSchema, Educe)]
#[educe(Default)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ServerConfig")]
pub(crate) struct ServerEntry {
    /// The server's MCP endpoint. A server has one of `url`, `endpoints` and `command`.
    pub url: Option<Url>,
    /// The URL of each replica, in place of `url`.
    pub endpoints: Vec<Url>,
    /// Treats each address of the host in `url` as a replica, and looks them up this often. Default: off.
    pub resolve: Option<Span>,
    /// A stdio server's program and its arguments, in place of `url`. No shell reads them.
    pub command: Option<Vec<ChildText>>,
    /// The command's environment. Of the gateway's own, it gets only `PATH`, `HOME`, `USER`, `LOGNAME`, `SHELL`, `TERM`, and the usual proxy and certificate variables.
    #[schemars(with = "std::collections::BTreeMap<String, ChildText>")]
    pub env: IndexMap<String, ChildText>,
    /// The command's working directory. Default: the gateway's.
    pub cwd: Option<ChildText>,
    /// Which revisions of MCP the server speaks. Default: `auto`.
    #[educe(Default = EraSetting::Auto)]
    pub era: EraSetting,
    /// Has all modern clients of a legacy server share one session or child, with whatever the server keeps in it. Those
    /// without an identity need this to use a legacy HTTP server at all. Default: `false`.
    pub share_session: Flag,
    /// Who gets a child process or a legacy session of their own. Default: `user` for a legacy server, and `none` for a
    /// modern one.
    pub isolate: Option<Isolate>,
    /// How many such instances there may be. Default: 100 children, or 10,000 sessions.
    pub max_isolated: Option<Count>,
    /// Lets a child ask clients for their roots, which then name files of the gateway's machine. Default: `true` on a
    /// loopback gateway without `auth`, and otherwise `false`.
    pub forward_roots: Option<Flag>,
    /// How the server at `url` is spoken to. Default: `http`.
    #[educe(Default = Transport::Http)]
    pub transport: Transport,
    /// The `http://` URL of a forward proxy, or `env` to follow `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
    pub proxy: Option<Proxy>,
    /// Whether the gateway speaks HTTP/2 to the server. Default: `auto`.
    #[educe(Default = Http2Setting::Auto)]
    pub http2: Http2Setting,
    /// How legacy clients are served. Default: `auto`.
    #[educe(Default = LegacyClients::Auto)]
    pub legacy_clients: LegacyClients,
    /// Headers that the gateway sends with every request.
    #[schemars(with = "std::collections::BTreeMap<String, HeaderText>")]
    pub headers: IndexMap<Header, HeaderText>,
    /// The client's headers that reach the server. Clients share a listen only if these are equal. Default:
    /// `[authorization]`, but none if the gateway has `auth` or sets that header itself.
    pub forward_headers: Option<Vec<Header>>,
    /// The parameters of a client's query that reach the server. Clients share a listen only if these are equal. A
    /// request with any other parameter gets 400.
    pub forward_query: Vec<String>,
    /// A bearer token for the server, which the gateway keeps fresh.
    pub credential: Option<CredentialEntry>,
    /// Headers that tell the server who is calling, each with the claim that it carries. Needs `auth`.
    #[schemars(with = "std::collections::BTreeMap<String, String>")]
    pub identity_headers: IndexMap<Header, String>,
    /// An identity that holds one listen for all users, in place of one listen for each.
    pub listen_as: Option<ListenAsEntry>,
    /// How long a call may wait for the start of its response, before it gets 504. Default: `5m`.
    #[educe(Default = Span::secs(300))]
    pub timeout: Span,
    /// How often listens are renewed, and watched lists are compared. Default: `5m`.
    #[educe(Default = Span::secs(300))]
    pub max_listen_age: Span,
    /// Merges bursts of notifications. The first about a list or a URI goes at once, and the last after this time.
    /// Default: `0s`.
    pub merge_window: Span,
    /// Fetches what clients listen to this often, and notifies them of a difference. It is for a server that does not
    /// notify. Default: off.
    pub poll: Option<Span>,
    /// Offers the server's changes as events, such as `listenmux.resource.updated`. Default: `false`.
    pub change_events: Flag,
    /// The same as the top-level `probe`, for this server. Default: the top-level one.
    pub probe: Option<SpanOrOff>,
    /// `false` takes away the route of the server, so that it is reached only through groups. Default: `true`.
    #[educe(Default = Flag(true))]
    pub expose: Flag,
    /// How clients share answers to lists and reads.
    pub cache: Cache,
    /// TLS to the server.
    pub tls: ClientTls,
    /// Rules for who may use what. Default: everyone may use everything.
    pub access: Option<Vec<Rule>>,
    /// What the gateway changes about some tools, by the server's own name for each.
    pub overrides: BTreeMap<String, Override>,
    /// Limits on tool calls over longer periods. Calls through groups count too.
    pub quotas: Vec<Quota>,
    /// Regular expressions. What they match in the server's answers becomes `[redacted]`.
    pub redact: Vec<Pattern>,
    /// Trusts the tools that the server lists first, and withholds new and changed ones until `listenmux pins approve`.
    /// Default: `false`.
    pub pin: Flag,
    /// Like `limits.max_streams`, for this server. Default: no limit of its own.
    pub max_streams: Option<Count>,
    /// Like `limits.max_rate`, for this server. Default: no limit of its own.
    pub max_rate: Option<Count>,
    /// The keys that the file gives it, even as null.
    #[serde(skip)]
    pub own_keys: Vec<String>,
    /// Whether it is an editor's entry, or the server of `listenmux stdio`.
    #[serde(skip)]
    pub is_for_desktop: bool,
}

#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Cache {
    /// What is shared. Default: `collapse`.
    pub mode: CacheMode,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Transport {
    /// Streamable HTTP.
    Http,
    /// The HTTP+SSE transport of 2024-11-05.
    Sse,
}

impl ServerEntry {
    /// Whether a legacy client has no session of its own with the server, to which it could be relayed.
    fn needs_bridge(&self) -> bool {
        self.command.is_some() || self.transport == Transport::Sse || self.always_isolates()
    }

    fn check_sessions(&self) -> Result<(), InvalidKey> {
        let is_relayed = self.legacy_clients == LegacyClients::Relay;
        require(
            !(is_relayed && self.needs_bridge()),
            "legacy_clients",
            "`relay` needs a `url`, and neither `isolate` nor `transport: sse`",
        )?;
        self.check_isolation()?;
        require(
            self.transport == Transport::Http || self.era != EraSetting::Modern,
            "era",
            "`transport: sse` is always legacy",
        )
    }

    fn check_query(&self) -> Result<(), InvalidKey> {
        let key = "forward_query";
        let urls = self.url.iter().chain(&self.endpoints);
        let own = urls.filter_map(|url| url.query());
        let own = own.flat_map(|query| form_urlencoded::parse(query.as_bytes()));
        for (name, _) in own {
            require(
                !self
                    .forward_query
                    .iter()
                    .any(|listed| listed.eq_ignore_ascii_case(&name)),
                key,
                format_args!("the server's URL has {name:?}, which a client may not replace"),
            )?;
        }
        require(
            self.forward_query.is_empty() || self.command.is_none(),
            key,
            "needs a `url`",
        )
    }

    /// `has_auth` says whether the gateway checks clients' tokens itself.
    pub(crate) fn validate(&self, has_auth: bool) -> Result<ServerConfig, InvalidKey> {
        let backend = self.backend(has_auth)?;
        self.check_identity(has_auth)?;
        self.check_links()?;
        self.check_sessions()?;
        self.check_query()?;
        not_too_short("resolve", self.resolve)?;
        not_too_short("poll", self.poll)?;
        not_too_short("probe", self.probe.and_then(|probe| probe.map(Span)))?;
        not_too_short("timeout", Some(self.timeout))?;
        not_too_short("max_listen_age", Some(self.max_listen_age))?;
        check_rules(self.access.as_deref().unwrap_or_default(), has_auth)?;
        check_quotas(&self.quotas)?;
        let forwarded = self.forwarded(has_auth)?;
        Ok(ServerConfig {
            isolation: self.isolation(has_auth || !forwarded.is_empty()),
            ..self.with_backend(backend, forwarded)
        })
    }

    pub(crate) fn with_backend(
        &self,
        backend: Backend,
        forwarded: Vec<HeaderName>,
    ) -> ServerConfig {
        ServerConfig {
            backend,
            forwarded,
            forward_query: self.forward_query.clone(),
            identity_headers: Vec::from_iter(
                self.identity_headers
                    .iter()
                    .map(|(name, claim)| (name.0.clone(), claim.clone())),
            ),
            isolation: None,
            isolation_of_known: self.isolation(true),
            max_isolated: self.instance_limit(),
            timeout: *self.timeout,
            legacy_clients: if self.needs_bridge() {
                LegacyClients::Bridge
            } else {
                self.legacy_clients
            },
            max_listen_age: *self.max_listen_age,
            merge_window: *self.merge_window,
            poll: self.poll.map(|poll| *poll),
            has_change_events: *self.change_events,
            probe: self.probe,
            is_exposed: *self.expose,
            cache_mode: self.cache.mode,
            access: self.access.clone(),
            overrides: self.overrides.clone(),
            quotas: self.quotas.clone(),
            redact: self.redact.clone(),
            is_pinned: *self.pin,
            max_streams: self.max_streams.map(|limit| *limit),
            max_rate: self.max_rate.map(|limit| *limit),
        }
    }

    fn backend(&self, has_auth: bool) -> Result<Backend, InvalidKey> {
        let backend = match (&self.url, self.endpoints.as_slice(), &self.command) {
            (Some(url), [], None) => self.over_http(
                has_auth,
                match self.resolve {
                    Some(every) => Location::Resolved {
                        url: url.0.clone(),
                        every: *every,
                    },
                    None => Location::Url(url.0.clone()),
                },
            ),
            (None, [_, ..], None) => self.over_http(has_auth, self.listed()?),
            (None, [], Some(command)) => self.child(command),
            _ => Err(InvalidKey::new(
                "url",
                "expected one of `url`, `endpoints` and `command`",
            )),
        }?;
        require(
            self.resolve.is_none() || self.url.is_some(),
            "resolve",
            "needs a `url`",
        )?;
        Ok(backend)
    }

    fn listed(&self) -> Result<Location, InvalidKey> {
        let urls: IndexSet<_> = self.endpoints.iter().map(|url| url.0.clone()).collect();
        require(
            urls.len() <= MAX_ENDPOINTS,
            "endpoints",
            format_args!("expected at most {MAX_ENDPOINTS}"),
        )?;
        require(
            urls.len() == self.endpoints.len(),
            "endpoints",
            "a URL is listed twice",
        )?;
        Ok(Location::Listed(urls.into_iter().collect()))
    }

    fn over_http(&self, has_auth: bool, location: Location) -> Result<Backend, InvalidKey> {
        require(
            self.env.is_empty() && self.cwd.is_none(),
            "url",
            "`env` and `cwd` need a `command`",
        )?;
        let has_roots_key = self.forward_roots.is_some();
        require(!has_roots_key, "forward_roots", "needs a `command`")?;
        tls::for_server(&self.tls, false)?;
        let is_old_sse = self.transport == Transport::Sse;
        Ok(Backend::Http(Arc::new(HttpBackend {
            location,
            headers: identity::own_headers(&self.headers)?,
            token: self.token()?,
            user_oauth: self.user_oauth().cloned(),
            listen_as: self.watcher(has_auth)?,
            answers_for_401: self.answers_for_401(has_auth)?,
            tls: self.tls.clone(),
            era: if is_old_sse {
                EraSetting::Legacy
            } else {
                self.era
            },
            shares_session: self.is_shared() || self.needs_bridge(),
            knows_every_caller: has_auth,
            is_old_sse,
            proxy: self.proxy.clone(),
            http2: self.http2,
        })))
    }

    fn child(&self, command: &[ChildText]) -> Result<Backend, InvalidKey> {
        let has_program = command
            .first()
            .is_some_and(|program| !program.for_caller("").is_empty());
        require(
            has_program,
            "command",
            "expected a program and its arguments",
        )?;
        let forwards = self
            .forward_headers
            .as_ref()
            .is_some_and(|names| !names.is_empty());
        let has_http_keys = forwards
            || !self.headers.is_empty()
            || self.tls != ClientTls::default()
            || self.proxy.is_some()
            || self.transport != Transport::Http;
        require(
            !has_http_keys,
            "command",
            "`headers`, `forward_headers`, `tls`, `proxy` and `transport` need a `url`",
        )?;
        let has_http2_key = self.http2 != Http2Setting::Auto;
        require(!has_http2_key, "command", "`http2` needs a `url`")?;
        let has_identity_keys = self.credential.is_some()
            || self.listen_as.is_some()
            || !self.identity_headers.is_empty();
        require(
            !has_identity_keys,
            "command",
            "`credential`, `identity_headers` and `listen_as` need a `url`",
        )?;
        Ok(Backend::Child(Box::new(ChildBackend {
            command: command.to_vec(),
            env: self.env.clone(),
            cwd: self.cwd.clone(),
            era: self.era,
            forwards_roots: self.forward_roots.is_some_and(|flag| *flag),
        })))
    }
}

/// A shorter span would have the gateway spin, or time out whatever it does.
pub(crate) fn not_too_short(key: &str, span: Option<Span>) -> Result<(), InvalidKey> {
    require(
        span.is_none_or(|span| *span >= Duration::from_millis(50)),
        key,
        "expected at least 50ms",
    )
}
