//! One server or group under one configuration. A reload replaces it whole, and passes on what must outlive that.

mod factory;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use listenmux_auth::{Principal, Rights, Rules};
use listenmux_config::{Config, ServerConfig};
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Policy;
use listenmux_hub::{Audience, Reload, Settings};
use listenmux_upstream::group::{Member, Memory};
use listenmux_upstream::{
    Answer, Ask, Call, Calls, Credential, Fault, Listen, Refusal, Source, Upstream,
};
use listenmux_wire::Key;

pub use self::factory::Factory;
use crate::cache::Cached;
use crate::metrics::ServerMetrics;
use crate::rates::Rates;

pub struct Server {
    pub name: Arc<str>,
    pub config: ServerConfig,
    /// `None` where everything is allowed.
    pub rules: Option<Rules>,
    pub upstream: Arc<dyn Upstream>,
    /// `upstream`, behind the cache.
    pub calls: Cached,
    pub audience: Arc<Audience>,
    pub metrics: Arc<ServerMetrics>,
    /// Counts the reloads that changed who may share.
    pub sharing: u32,
    /// Counts the reloads that replaced `upstream`.
    pub connection: u32,
    /// Empty unless it is a group.
    members: Vec<Arc<Server>>,
    memory: Arc<Memory>,
    rates: &'static Rates,
}

fn settings(server: &ServerConfig, upstream: &Arc<dyn Upstream>, config: &Config) -> Arc<Settings> {
    Arc::new(Settings {
        upstream: upstream.clone(),
        policy: Policy {
            ack_timeout: *config.limits.ack_timeout,
            max_listen_age: server.max_listen_age,
            merge_window: server.merge_window,
            forwards_credential: !server.forwarded.is_empty(),
        },
        poll: server.poll,
        stall_timeout: *config.limits.stall_timeout,
        has_abrupt_endings: *config.abrupt_endings,
    })
}

impl Server {
    /// `None` where everything is allowed.
    pub fn rights_of(&self, principal: Option<&Principal>) -> Option<Arc<Rights>> {
        self.rules
            .as_ref()
            .map(|rules| Arc::new(rules.rights_of(principal)))
    }

    /// Moves the streams and listens of the server that it has replaced over to this one.
    pub fn take_over_from(&self, before: &Self, config: &Config) {
        let has_new_upstream = self.connection != before.connection;
        if has_new_upstream {
            before.upstream.retire();
        }
        if self.sharing != before.sharing {
            self.audience.end(Reason::Reconfigured);
        }
        let reload = if !self.config.has_same_address(&before.config) {
            Reload::Moved
        } else if has_new_upstream && !self.config.listens_like(&before.config) {
            Reload::Renewed
        } else {
            Reload::Same
        };
        self.audience
            .reconfigure(settings(&self.config, &self.upstream, config), reload);
    }

    /// A reload has removed the server.
    pub fn retire(&self) {
        self.audience.end(Reason::Reconfigured);
        self.upstream.retire();
        self.metrics.clear_derived();
    }
}

impl Calls for Server {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        self.calls.call(call)
    }
}

impl Source for Server {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(self.audience.tap(ask))
    }
}

impl Member for Server {
    fn name(&self) -> &str {
        &self.name
    }

    fn covers(&self, key: &Key) -> bool {
        self.audience
            .scope(&Credential::default())
            .is_some_and(|scope| scope.version(key).is_some())
    }

    /// The group has admitted the call under every wider limit.
    fn admit_call(&self) -> Result<(), Refusal> {
        Ok(self.rates.check_server(&self.name, self.config.max_rate)?)
    }
}
