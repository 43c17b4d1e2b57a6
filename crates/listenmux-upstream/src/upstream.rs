//! What every kind of server offers, and what its parts know of the gateway.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{StatusCode, Uri};
use listenmux_call::{Answer, Calls, Credential, Fault, Refusal, Source};
use listenmux_core::budget::Account;
use listenmux_runtime::Tasks;
use prometheus::IntGauge;

use crate::health::{EndpointHealth, Finding, Health};
use crate::last_seen::LastSeen;
use crate::secrets::Patterns;
use crate::timeout::Timeout;
use crate::tokens::Keyring;

/// A whole server.
pub trait Upstream: Calls + Source {
    /// The server's OAuth protected-resource metadata.
    fn metadata(&self) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async { Err(no_metadata()) })
    }

    /// Whether legacy clients can keep sessions of their own with the server.
    fn is_legacy_over_http<'a>(
        &'a self,
        _credential: &'a Credential,
    ) -> BoxFuture<'a, Result<bool, Fault>> {
        Box::pin(async { Ok(false) })
    }

    /// After a gap, another server may be there.
    fn forget_era(&self) {}

    /// A reload has replaced or removed the server. A child ends once its calls in flight have.
    fn retire(&self) {}

    /// Ends the legacy sessions that were opened for one instance.
    fn end_sessions_of(&self, _instance: u64) {}

    /// `None` unless it is a server with several endpoints.
    fn endpoints(&self) -> Option<Vec<EndpointHealth>> {
        None
    }

    /// Takes up a new list of `endpoints`. Those that stay keep their connections, sessions and listens.
    fn set_endpoints(&self, _urls: &[Uri]) {}

    /// Asks whether the server is up, in a way that no client notices. `None` where there is no such way.
    fn examine(&self) -> Option<BoxFuture<'_, Finding>> {
        None
    }
}

pub(crate) fn no_metadata() -> Fault {
    Refusal::new(
        StatusCode::NOT_FOUND,
        "this server has no protected-resource metadata",
    )
    .into()
}

/// All that a server's parts know of the gateway around them.
#[derive(Clone)]
pub struct Context {
    /// The server's name, for messages.
    pub name: Arc<str>,
    pub tasks: Tasks,
    /// How many threads make calls.
    pub threads: usize,
    /// Counts the acknowledged listens.
    pub listens: IntGauge,
    /// Whether some group has it as a member. A legacy server then has a shared session, whatever its config says.
    pub is_member: Arc<AtomicBool>,
    /// Whether its config lets callers have instances. If not, a request that names one is from before a reload.
    pub has_instances: bool,
    pub has_replicas: bool,
    /// How long an isolated instance may go unused, by the configuration in force.
    pub idle_timeout: &'static (dyn Fn() -> Duration + Sync),
    /// The server's own.
    pub account: Account,
    pub keyring: Arc<Keyring>,
    pub health: Arc<Health>,
    /// How long a call may wait for the start of its answer.
    pub timeout: Timeout,
    pub patterns: Patterns,
    pub last_seen: Arc<LastSeen>,
}

impl Context {
    /// One replica's answer says nothing of the others, which differ during an upgrade.
    pub(crate) fn is_surely_modern(&self) -> bool {
        !self.has_replicas && self.last_seen.is_modern()
    }
}
