//! Who gets in: the limits on streams and calls.

use std::hash::Hash;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use http::StatusCode;
use listenmux_config::Limits;
use listenmux_core::shed::Reason;
use listenmux_hub::{Identity, StreamLimits, StreamPermit};
use listenmux_runtime::{Share, fingerprint};
use listenmux_upstream::Refusal;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::phase::Phase;
use crate::rates::{OverRate, Rates};
use crate::server::Server;

/// Which allowance a call counts against.
#[derive(Clone, Copy)]
pub enum Allowance {
    Calls,
    /// For what must work when calls are refused. An error on `server/discover` downgrades clients, and a legacy
    /// answer, cancellation or DELETE may be what frees a place.
    Reserved,
}

pub struct Admission {
    /// How many streams may hold a descriptor of their own.
    pub max_sockets: usize,
    pub calls: AtomicUsize,
    reserved_calls: AtomicUsize,
    pub is_short_of_memory: AtomicBool,
    rates: &'static Rates,
    phase: &'static Phase,
}

/// Raises the descriptor limit as far as it may go, and returns it.
fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where this is refused, the current limit stands.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize)
}

/// Hashing is skipped unless some limit needs it.
pub fn identify(limits: &Limits, who: &impl Hash) -> Identity {
    let is_needed =
        limits.max_streams_per_identity.is_some() || limits.max_rate_per_identity.is_some();
    if is_needed {
        NonZeroU64::new(fingerprint::of(who))
    } else {
        None
    }
}

impl Admission {
    pub fn new(rates: &'static Rates, phase: &'static Phase) -> Self {
        let descriptors = raise_descriptor_limit();
        let for_calls_and_listens = (descriptors / 10).max(32);
        Self {
            max_sockets: descriptors.saturating_sub(for_calls_and_listens),
            calls: AtomicUsize::new(0),
            reserved_calls: AtomicUsize::new(0),
            is_short_of_memory: AtomicBool::new(false),
            rates,
            phase,
        }
    }

    /// Admits a stream, or says why it is shed.
    pub fn stream(
        &self,
        limits: &Limits,
        server: &Server,
        identity: Identity,
        is_socket: bool,
    ) -> Result<StreamPermit, Reason> {
        if self.phase.draining.is_cancelled() {
            return Err(Reason::Draining);
        }
        if self.is_short_of_memory.load(Relaxed) {
            return Err(Reason::Memory);
        }
        self.check_rates(limits, server, identity)
            .map_err(|_| Reason::RateLimited)?;
        let limits = StreamLimits {
            total: *limits.max_streams,
            sockets: self.max_sockets,
            of_server: server.config.max_streams,
            of_identity: limits.max_streams_per_identity.map(|limit| *limit),
        };
        StreamPermit::take(&server.audience, &limits, identity, is_socket).ok_or(Reason::Overloaded)
    }

    /// Admits a call, which is in flight for as long as the share lives.
    pub fn call(
        &'static self,
        limits: &Limits,
        server: &Server,
        identity: Identity,
        allowance: Allowance,
    ) -> Result<Share, Refusal> {
        let counter = match allowance {
            Allowance::Calls => self
                .check_rates(limits, server, identity)
                .map(|()| &self.calls),
            Allowance::Reserved => self
                .rates
                .check_discover(limits)
                .map(|()| &self.reserved_calls),
        }?;
        let full = || {
            Refusal::busy(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many calls in flight: over limits.max_calls",
            )
        };
        Share::take(counter, 1, *limits.max_calls).ok_or_else(full)
    }

    /// The narrowest limit comes first, so that what it refuses uses up none of the wider ones.
    fn check_rates(
        &self,
        limits: &Limits,
        server: &Server,
        identity: Identity,
    ) -> Result<(), OverRate> {
        self.rates.check_identity(limits, identity)?;
        self.rates
            .check_server(&server.name, server.config.max_rate)?;
        self.rates.check_total(limits)
    }
}
