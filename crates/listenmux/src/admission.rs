//! Who gets in: the limits on streams, calls, rates and buffered bytes.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use http::StatusCode;
use listenmux_core::shed::Reason;
use parking_lot::Mutex;
use pingora_limits::rate::Rate;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::{Count, Limits};
use crate::refusal::Refusal;
use crate::server::Server;

/// The bytes of all request bodies that are being read or relayed.
pub const MAX_BUFFERED_BYTES: usize = 512 << 20;
const SERVER_RATE: &str = "the server's max_rate";

/// A keyed hash of a subject or a forwarded credential. Anonymous clients have none.
pub type Identity = Option<NonZeroU64>;

pub struct Admission {
    pub streams: AtomicUsize,
    /// Streams that hold a descriptor of their own.
    pub sockets: AtomicUsize,
    pub max_sockets: usize,
    pub calls: AtomicUsize,
    discovers: AtomicUsize,
    pub buffered: AtomicUsize,
    /// The bytes of legacy sessions' subscriptions.
    pub subscribed: AtomicUsize,
    pub connections: AtomicUsize,
    pub is_short_of_memory: AtomicBool,
    by_identity: Mutex<HashMap<NonZeroU64, usize>>,
    hasher: RandomState,
    /// Apart from `identity_rates`, so that a crowd of identities cannot inflate these few.
    shared_rates: Rate,
    identity_rates: Rate,
}

/// An amount taken from a counter, and given back on drop.
pub struct Share {
    counter: &'static AtomicUsize,
    amount: usize,
}

impl Share {
    pub fn take(counter: &'static AtomicUsize, amount: usize, limit: usize) -> Option<Self> {
        let mut share = Self { counter, amount: 0 };
        share.grow(amount, limit).then_some(share)
    }

    /// Returns whether the counter is still within `limit`.
    pub fn grow(&mut self, amount: usize, limit: usize) -> bool {
        self.amount += amount;
        self.counter.fetch_add(amount, Relaxed) + amount <= limit
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.amount, Relaxed);
    }
}

/// A stream's place within every limit.
pub struct Seat {
    pub server: Arc<Server>,
    identity: Identity,
    is_socket: bool,
}

impl Drop for Seat {
    fn drop(&mut self) {
        let admission = &self.server.gateway.admission;
        admission.streams.fetch_sub(1, Relaxed);
        admission.sockets.fetch_sub(self.is_socket.into(), Relaxed);
        self.server.seats.fetch_sub(1, Relaxed);
        if let Some(identity) = self.identity {
            let mut by_identity = admission.by_identity.lock();
            if by_identity.get_mut(&identity).is_some_and(|held| {
                *held -= 1;
                *held == 0
            }) {
                by_identity.remove(&identity);
            }
        }
    }
}

impl Admission {
    /// Raises the descriptor limit as far as it may go, and leaves a tenth of it for calls and listens.
    pub fn new() -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        // Where this is refused, the current limit stands.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let second = Duration::from_secs(1);
        Self {
            streams: AtomicUsize::new(0),
            sockets: AtomicUsize::new(0),
            max_sockets: descriptors.saturating_sub((descriptors / 10).max(32)),
            calls: AtomicUsize::new(0),
            discovers: AtomicUsize::new(0),
            buffered: AtomicUsize::new(0),
            subscribed: AtomicUsize::new(0),
            connections: AtomicUsize::new(0),
            is_short_of_memory: AtomicBool::new(false),
            by_identity: Mutex::default(),
            hasher: RandomState::new(),
            shared_rates: Rate::new(second),
            identity_rates: Rate::new_with_estimator_config(second, 4, 8192),
        }
    }

    /// Hashing is skipped unless some limit needs it.
    pub fn identify(&self, limits: &Limits, who: Option<impl Hash>) -> Identity {
        let is_needed = limits.max_streams_per_identity.is_some() || limits.max_rate_per_identity.is_some();
        who.filter(|_| is_needed).and_then(|who| NonZeroU64::new(self.hasher.hash_one(who)))
    }

    /// Admits a stream, or says why it is shed.
    pub fn seat(
        &self,
        limits: &Limits,
        server: &Arc<Server>,
        identity: Identity,
        is_socket: bool,
    ) -> Result<Seat, Reason> {
        if server.gateway.draining.is_cancelled() {
            return Err(Reason::Draining);
        }
        if self.is_short_of_memory.load(Relaxed) {
            return Err(Reason::Memory);
        }
        if self.exceeded_rate(limits, server, identity).is_some() {
            return Err(Reason::RateLimited);
        }
        let is_below = |held: usize, limit: Option<Count>| limit.is_none_or(|limit| held < *limit);
        // Every counter is raised, whatever the outcome, because dropping the seat lowers every one.
        let fits = is_below(self.streams.fetch_add(1, Relaxed), Some(limits.max_streams))
            & is_below(self.sockets.fetch_add(is_socket.into(), Relaxed), is_socket.then_some(Count(self.max_sockets)))
            & is_below(server.seats.fetch_add(1, Relaxed), server.settings.load().config.max_streams)
            & identity.is_none_or(|identity| {
                let mut by_identity = self.by_identity.lock();
                let held = by_identity.entry(identity).or_default();
                *held += 1;
                is_below(*held - 1, limits.max_streams_per_identity)
            });
        let seat = Seat { server: server.clone(), identity, is_socket };
        if fits { Ok(seat) } else { Err(Reason::Overloaded) }
    }

    /// Admits a call. `server/discover` is exempt, with an allowance of its own, since an error there downgrades clients.
    pub fn call(
        &'static self,
        limits: &Limits,
        server: &Server,
        identity: Identity,
        is_exempt: bool,
    ) -> Result<Share, Refusal> {
        let (counter, exceeded) = if is_exempt {
            let is_over =
                limits.max_discover_rate.is_some_and(|limit| is_over(&self.shared_rates, &"/discover", limit));
            (&self.discovers, is_over.then_some("limits.max_discover_rate"))
        } else {
            (&self.calls, self.exceeded_rate(limits, server, identity))
        };
        if let Some(limit) = exceeded {
            return Err(too_many(limit));
        }
        Share::take(counter, 1, *limits.max_calls).ok_or_else(|| {
            Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, "too many calls in flight: over limits.max_calls")
        })
    }

    /// Admits a group's call to one of its members. The group has admitted it under every wider limit.
    pub fn member_call(&self, member: &Server) -> Result<(), Refusal> {
        if self.is_over_rate_of(member) { Err(too_many(SERVER_RATE)) } else { Ok(()) }
    }

    fn is_over_rate_of(&self, server: &Server) -> bool {
        server.settings.load().config.max_rate.is_some_and(|limit| is_over(&self.shared_rates, &server.name, limit))
    }

    /// The narrowest limit comes first, so that what it refuses uses up none of the wider ones.
    fn exceeded_rate(&self, limits: &Limits, server: &Server, identity: Identity) -> Option<&'static str> {
        let of_identity = identity.zip(limits.max_rate_per_identity);
        if of_identity.is_some_and(|(identity, limit)| is_over(&self.identity_rates, &identity, limit)) {
            Some("limits.max_rate_per_identity")
        } else if self.is_over_rate_of(server) {
            Some(SERVER_RATE)
        } else {
            limits
                .max_rate
                .is_some_and(|limit| is_over(&self.shared_rates, &"/all", limit))
                .then_some("limits.max_rate")
        }
    }
}

fn too_many(limit: &str) -> Refusal {
    Refusal::busy(StatusCode::TOO_MANY_REQUESTS, format!("too many requests: over {limit}"))
}

fn is_over(rate: &Rate, key: &impl Hash, limit: Count) -> bool {
    usize::try_from(rate.observe(key, 1)).is_ok_and(|seen| seen > *limit)
}
