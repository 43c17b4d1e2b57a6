//! One budget for everything whose size a client or a server decides.
//!
//! Whoever causes memory to be held has an [`Account`], and holds a [`Charge`] for as long as the memory. An account may
//! hold only a multiple of what it leaves free. So one alone can use most of the budget, and still cannot take what
//! the next one needs. The descriptors for streams are shared out by the same rule.

mod account;
mod descriptors;
mod memory_policy;

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use self::account::Holdings;
pub use self::account::{Account, Charge, Counted, HeldDescriptor, NoRoom, Place};
pub use self::descriptors::{Descriptors, Sockets, choose_idle};
pub use self::memory_policy::{Measures, MemoryPolicy, Reading, Restraint};

/// A charge above this is the first to be refused.
pub const LARGE_BYTES: usize = 256 << 10;
/// What the process needs before it serves anyone.
const BASE_BYTES: u64 = 24 << 20;
/// Even under a limit that nothing fits in, small calls are served.
const SMALLEST_BUDGET: u64 = 16 << 20;
/// An account with fewer calls or sessions than this is never what fills a limit on them.
const FEW: usize = 100;

/// What memory is held for. Operators see it as a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Connections,
    /// Calls in flight, with their bodies.
    Requests,
    /// Answers and lists that are being read, or that wait for a client to read them.
    Answers,
    /// Large notifications that some stream has yet to take.
    Notifications,
    /// Streams, their filters, and the unions and scopes that they cause.
    Streams,
    Sessions,
    /// Results that are shared or stored.
    Store,
    /// The recent events of upstream subscriptions.
    Events,
}

const KINDS: usize = 8;

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Connections,
        Self::Requests,
        Self::Answers,
        Self::Notifications,
        Self::Streams,
        Self::Sessions,
        Self::Store,
        Self::Events,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::Requests => "requests",
            Self::Answers => "answers",
            Self::Notifications => "notifications",
            Self::Streams => "streams",
            Self::Sessions => "sessions",
            Self::Store => "store",
            Self::Events => "events",
        }
    }

    /// How many times the free part an account may hold, and the restraint under which it gets nothing.
    ///
    /// Both give the order in which things give way: the store, large things, newcomers, and last of all small calls.
    fn limits(self, bytes: usize) -> (usize, Option<Restraint>) {
        match self {
            Self::Store => (1, Some(Restraint::NoStore)),
            Self::Notifications | Self::Events => (1, Some(Restraint::NothingLarge)),
            _ if bytes > LARGE_BYTES => (2, Some(Restraint::NothingLarge)),
            Self::Streams | Self::Sessions => (3, Some(Restraint::NoNewcomers)),
            Self::Connections | Self::Requests | Self::Answers => (5, None),
        }
    }
}

/// The memory that accounts draw on. Any thread may use it.
#[derive(Debug, Default)]
pub struct Budget {
    size: AtomicUsize,
    tallies: [Tally; KINDS],
    restraint: AtomicU8,
    /// Only those that something still refers to.
    accounts: Mutex<HashMap<u64, Weak<Holdings>>>,
}

#[derive(Debug, Default)]
struct Tally {
    bytes: AtomicUsize,
    refusals: AtomicU64,
}

impl Budget {
    /// The budget of a process that may have `memory_limit` bytes.
    pub fn new(memory_limit: u64) -> Arc<Self> {
        let budget = Arc::new(Self::default());
        budget.set_memory_limit(memory_limit);
        budget
    }

    /// A quarter is left for what charges underestimate, and for what the allocator has yet to give back.
    pub fn set_memory_limit(&self, memory_limit: u64) {
        let size = (memory_limit.saturating_sub(BASE_BYTES) / 4 * 3).max(SMALLEST_BUDGET);
        self.size
            .store(size.try_into().unwrap_or(usize::MAX), Relaxed);
    }

    pub fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        let tallies = self.tallies.iter();
        tallies.map(|tally| tally.bytes.load(Relaxed)).sum()
    }

    pub fn used_by(&self, kind: Kind) -> usize {
        self.tally(kind).bytes.load(Relaxed)
    }

    /// How many charges of a kind have been refused.
    pub fn refusals_of(&self, kind: Kind) -> u64 {
        self.tally(kind).refusals.load(Relaxed)
    }

    /// Refuses more than the accounts alone would, because the process is short of memory.
    pub fn restrain(&self, restraint: Restraint) {
        self.restraint.store(restraint as u8, Relaxed);
    }

    /// Whether this restraint, or a stricter one, is in force.
    pub fn is_under(&self, restraint: Restraint) -> bool {
        self.restraint.load(Relaxed) >= restraint as u8
    }

    /// The account of an identity, an address or a server.
    pub fn account(self: &Arc<Self>, owner: u64) -> Account {
        Account::open(self, owner, None)
    }

    fn free(&self) -> Option<usize> {
        self.size().checked_sub(self.used())
    }

    #[expect(clippy::indexing_slicing, reason = "there is one for each kind")]
    fn tally(&self, kind: Kind) -> &Tally {
        &self.tallies[kind as usize]
    }

    fn accounts(&self) -> MutexGuard<'_, HashMap<u64, Weak<Holdings>>> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether an account that has `held` of the `used` places may take one more. The last tenth is for those with few.
pub fn has_place(held: usize, used: usize, limit: usize) -> bool {
    let last_tenth = limit / 10;
    used < limit - last_tenth || (used < limit && held < last_tenth.max(FEW))
}
