//! What every kind of server offers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use http::StatusCode;
use listenmux_core::budget::Account;
use listenmux_core::listen::{Event, Honoured};
use listenmux_runtime::Tasks;
use listenmux_wire::Filter;
use prometheus::IntGauge;

use crate::answer::Answer;
use crate::call::Call;
use crate::credential::Credential;
use crate::fault::Fault;
use crate::health::{EndpointHealth, Finding, Health};
use crate::refusal::Refusal;
use crate::tokens::Keyring;

/// Answers calls. It is a tower service that is always ready, in a form that many threads can share.
pub trait Calls: Send + Sync {
    /// `Ok` is whatever the server answered, and `Err` says why there is no such answer.
    ///
    /// Dropping the future or the answer cancels the call.
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>>;

    /// The server's own account, for what is held on behalf of no one client.
    fn account(&self) -> Option<&Account>;
}

/// Reports changes.
pub trait Source: Send + Sync {
    /// Resolves at the ack. Dropping the future or the events ends the listen.
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>>;
}

/// What a listen is opened for.
#[derive(Clone)]
pub struct Ask {
    pub filter: Filter,
    pub credential: Credential,
    /// How long the caller will wait for the ack. A source that cannot cover everything by then acknowledges a piece.
    pub patience: Duration,
}

/// An acknowledged listen.
pub struct Listen {
    pub honoured: Honoured,
    /// Safe to cancel. Nothing may be asked of it after [`Event::Ended`].
    pub events: BoxStream<'static, Event>,
}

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

    /// A reload has replaced or removed the server. Calls in flight do not keep a child alive.
    fn retire(&self) {}

    /// `None` unless it is a server with several endpoints.
    fn endpoints(&self) -> Option<Vec<EndpointHealth>> {
        None
    }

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
    /// How long an isolated instance may go unused, by the configuration in force.
    pub idle_timeout: &'static (dyn Fn() -> Duration + Sync),
    /// The server's own.
    pub account: Account,
    pub keyring: Arc<Keyring>,
    pub health: Arc<Health>,
}
