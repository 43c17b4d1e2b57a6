//! Who gets in: the limits on streams and calls.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;
use listenmux_call::Refusal;
use listenmux_config::Limits;
use listenmux_core::budget::{Account, Counted, Descriptors, Place, Restraint, Sockets, has_place};
use listenmux_core::shed::Reason;
use listenmux_hub::{Identity, Occupancy, StreamLimits, StreamPermit};
use listenmux_runtime::Share;
use prometheus::IntGauge;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::task::TaskTracker;

use crate::phase::Phase;
use crate::rates::{Quota, Rates};
use crate::server::Server;

/// The standard streams, both listeners, the signals' pipe, and a few for files that are being read.
const FIXED_DESCRIPTORS: usize = 13;
/// Four for its runtime, and two for its hub.
const DESCRIPTORS_PER_THREAD: usize = 6;
/// Three pipes, and the handle that tells of its end.
const DESCRIPTORS_PER_CHILD: usize = 4;

/// What a call costs the budget before it has any body: its tasks, and its connection to the server.
pub const CALL_BYTES: usize = 32 << 10;

/// Which allowance a call counts against.
#[derive(Clone, Copy)]
pub enum Allowance {
    Calls,
    /// For what must work when calls are refused. An error on `server/discover` downgrades clients, and a legacy
    /// answer, cancellation or DELETE may be what frees a place.
    Reserved,
}

/// Why a stream is not admitted, and the limit that it has met.
pub type Shed = (Reason, Option<&'static str>);

/// Whom a request counts against.
#[derive(Clone)]
pub struct Tenant {
    /// `None` for a client that is known only by its address.
    pub identity: Identity,
    pub account: Account,
}

/// Counts a call as in flight until it is dropped.
pub struct CallPermit {
    _of_all: Share,
    _of_tenant: Place,
}

pub struct Admission {
    pub descriptors: Descriptors,
    pub calls: AtomicUsize,
    pub reserved_calls: AtomicUsize,
    pub connections: IntGauge,
    pub occupancy: &'static Occupancy,
    pub children: TaskTracker,
    pub rates: &'static Rates,
    pub phase: &'static Phase,
}

/// Raises the descriptor limit as far as it may go, and shares that out.
pub fn share_out_descriptors(threads: usize) -> Descriptors {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let raised = Rlimit {
        current: maximum,
        maximum,
    };
    // Where this is refused, the current limit stands.
    let _ = setrlimit(Resource::Nofile, raised);
    let limit = getrlimit(Resource::Nofile).current;
    Descriptors::new(
        limit.map_or(usize::MAX, |limit| limit as usize),
        FIXED_DESCRIPTORS + DESCRIPTORS_PER_THREAD * threads,
    )
}

impl Admission {
    /// What holds descriptors just now.
    pub fn sockets(&self) -> Sockets {
        Sockets {
            connections: self.connections.get().try_into().unwrap_or(0),
            streams: self.occupancy.sockets.load(Relaxed),
            calls: self.calls.load(Relaxed) + self.reserved_calls.load(Relaxed),
            own: self.occupancy.scopes.load(Relaxed) + DESCRIPTORS_PER_CHILD * self.children.len(),
        }
    }

    /// Admits a stream, or says why it is shed. `members` are those that it listens to, if `server` is a group.
    pub async fn stream(
        &self,
        limits: &Limits,
        server: &Server,
        members: &[&Arc<Server>],
        tenant: &Tenant,
        quotas: &[Quota],
        is_socket: bool,
    ) -> Result<StreamPermit, Shed> {
        if self.phase.draining.is_cancelled() {
            return Err((Reason::Draining, None));
        }
        if tenant.account.budget().is_under(Restraint::NoNewcomers) {
            return Err((Reason::Memory, Some("limits.max_memory")));
        }
        self.rates
            .count(quotas)
            .await
            .map_err(|over| (Reason::RateLimited, Some(over.0)))?;
        let limit_of = |member: &&Arc<Server>| {
            let limit = member.config.max_streams?;
            Some((member.audience.clone(), limit))
        };
        let limits = StreamLimits {
            total: *limits.max_streams,
            of_server: server.config.max_streams,
            of_identity: limits.max_streams_per_identity.map(|limit| *limit),
            of_members: members.iter().filter_map(limit_of).collect(),
        };
        let socket_payer = is_socket.then_some(&tenant.account);
        StreamPermit::take(&server.audience, limits, tenant.identity, socket_payer)
            .map_err(|limit| (Reason::Overloaded, Some(limit)))
    }

    pub async fn call(
        &'static self,
        limits: &Limits,
        tenant: &Tenant,
        quotas: &[Quota],
        allowance: Allowance,
    ) -> Result<CallPermit, Refusal> {
        self.rates.count(quotas).await?;
        let counter = match allowance {
            Allowance::Calls => &self.calls,
            Allowance::Reserved => &self.reserved_calls,
        };
        let full = |cause| Err(Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, cause));
        let held = tenant.account.count(Counted::Calls);
        if !self.descriptors.admits_call(self.sockets(), held) {
            return full("too many calls in flight for the process's limit on file descriptors");
        }
        let (of_all, in_flight) = Share::take(counter);
        if !has_place(held, in_flight, *limits.max_calls) {
            return full("too many calls in flight: over limits.max_calls");
        }
        Ok(CallPermit {
            _of_all: of_all,
            _of_tenant: tenant.account.occupy(Counted::Calls),
        })
    }
}
