//! What one identity, address or server holds.
//!
//! A [`Charge`] counts on its account and on the budget until it is dropped. An account exists only while something refers to it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::{Budget, Kind, Restraint};

/// Charges are counted in these, which keeps a charge at two words.
const UNIT_BYTES: usize = 64;
/// How many times the free part all the unproven identities of one address may hold together.
const ADDRESS_MULTIPLE: usize = 10;
/// How many times the free descriptors one account may hold for streams, and all the unproven identities of an address.
/// It is more than for memory, since a stream needs only one, and one account may stand for a load balancer's clients.
const DESCRIPTOR_MULTIPLES: (usize, usize) = (15, 31);

/// The budget has no room for a charge, or none that this account may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the gateway's memory budget has no room for this just now: see limits.max_memory")]
pub struct NoRoom;

/// Whoever pays for something. Clones are the same account.
#[derive(Clone, Debug)]
pub struct Account(Arc<Holdings>);

#[derive(Debug)]
pub(super) struct Holdings {
    budget: Arc<Budget>,
    owner: u64,
    parent: Option<Account>,
    bytes: AtomicUsize,
    descriptors: AtomicUsize,
    calls: AtomicUsize,
    sessions: AtomicUsize,
    subscriptions: AtomicUsize,
    webhooks: AtomicUsize,
}

/// What an account has a number of.
#[derive(Clone, Copy, Debug)]
pub enum Counted {
    Calls,
    Sessions,
    /// The upstream subscriptions that it has caused.
    Subscriptions,
    Webhooks,
}

/// Some bytes of the budget, given back on drop.
#[derive(Debug)]
pub struct Charge {
    account: Account,
    units: u32,
    kind: Kind,
}

/// Counts one call, session or subscription of an account until it is dropped.
#[derive(Debug)]
pub struct Place(Account, Counted);

/// Counts one descriptor of a stream, a scope or an upstream subscription on an account until it is dropped.
#[derive(Debug)]
pub struct HeldDescriptor(Account);

impl Account {
    pub(super) fn open(budget: &Arc<Budget>, owner: u64, parent: Option<&Self>) -> Self {
        let mut accounts = budget.accounts();
        if let Some(holdings) = accounts.get(&owner).and_then(Weak::upgrade) {
            return Self(holdings);
        }
        let holdings = Arc::new(Holdings {
            budget: budget.clone(),
            owner,
            parent: parent.cloned(),
            bytes: 0.into(),
            descriptors: 0.into(),
            calls: 0.into(),
            sessions: 0.into(),
            subscriptions: 0.into(),
            webhooks: 0.into(),
        });
        accounts.insert(owner, Arc::downgrade(&holdings));
        Self(holdings)
    }

    /// The account of an identity that nobody has checked. It also draws on this one, so making up many gains nothing.
    pub fn unproven(&self, owner: u64) -> Self {
        Self::open(self.budget(), owner, Some(self))
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.0.budget
    }

    /// The number that it was opened with.
    pub fn owner(&self) -> u64 {
        self.0.owner
    }

    /// The same, but that of its address for an identity that nobody has checked.
    pub fn proven_owner(&self) -> u64 {
        self.0.parent.as_ref().unwrap_or(self).owner()
    }

    /// The bytes of all its charges.
    pub fn held(&self) -> usize {
        self.0.bytes.load(Relaxed)
    }

    /// Whether it holds more than it leaves free, and so should give up what it can do without.
    pub fn is_crowded(&self) -> bool {
        self.budget().free().is_none_or(|free| self.held() > free)
    }

    pub fn charge(&self, kind: Kind, bytes: usize) -> Result<Charge, NoRoom> {
        let mut charge = Charge {
            account: self.clone(),
            units: 0,
            kind,
        };
        charge.resize(bytes)?;
        Ok(charge)
    }

    pub fn count(&self, counted: Counted) -> usize {
        self.counter(counted).load(Relaxed)
    }

    pub fn occupy(&self, counted: Counted) -> Place {
        self.counter(counted).fetch_add(1, Relaxed);
        Place(self.clone(), counted)
    }

    /// Whether it may hold another of the descriptors for streams, of which `free` are left.
    pub fn may_hold_descriptor(&self, free: usize) -> bool {
        let (of_account, of_address) = DESCRIPTOR_MULTIPLES;
        let mut ledgers = self.descriptor_ledgers().zip([of_account, of_address]);
        ledgers.all(|(held, multiple)| held.load(Relaxed) < free.saturating_mul(multiple))
    }

    pub fn hold_descriptor(&self) -> HeldDescriptor {
        for held in self.descriptor_ledgers() {
            held.fetch_add(1, Relaxed);
        }
        HeldDescriptor(self.clone())
    }

    /// Its own count, and then that of the address which it draws on.
    fn descriptor_ledgers(&self) -> impl Iterator<Item = &AtomicUsize> {
        let accounts = [self].into_iter().chain(&self.0.parent);
        accounts.map(|account| &account.0.descriptors)
    }

    fn counter(&self, counted: Counted) -> &AtomicUsize {
        match counted {
            Counted::Calls => &self.0.calls,
            Counted::Sessions => &self.0.sessions,
            Counted::Subscriptions => &self.0.subscriptions,
            Counted::Webhooks => &self.0.webhooks,
        }
    }

    /// Every counter that a charge of this kind is part of.
    fn ledgers(&self, kind: Kind) -> impl Iterator<Item = &AtomicUsize> {
        let of_parent = self.0.parent.as_ref().map(|parent| &parent.0.bytes);
        [&self.0.bytes, &self.budget().tally(kind).bytes]
            .into_iter()
            .chain(of_parent)
    }

    /// Whether it may keep what it holds, now that one of its charges has grown to `bytes`.
    fn may_keep(&self, kind: Kind, bytes: usize) -> bool {
        let (multiple, stopped_by) = kind.limits(bytes);
        let Some(free) = self.budget().free() else {
            return false;
        };
        let of_address = self.0.parent.as_ref().map_or(0, Self::held);
        // Under pressure, whoever holds the most grows no further. Holding streams costs nobody their calls.
        let budget = self.budget();
        let besides_streams = self.held().saturating_sub(budget.used_by(Kind::Streams));
        let is_cause = budget.is_under(Restraint::NothingLarge) && besides_streams > free;
        !is_cause
            && !stopped_by.is_some_and(|restraint| self.budget().is_under(restraint))
            && self.held() <= free.saturating_mul(multiple)
            && of_address <= free.saturating_mul(ADDRESS_MULTIPLE)
    }
}

impl Drop for Holdings {
    fn drop(&mut self) {
        let mut accounts = self.budget.accounts();
        // Its owner may have opened another since the last handle went.
        let entry = accounts.get(&self.owner);
        if entry.is_some_and(|entry| entry.strong_count() == 0) {
            accounts.remove(&self.owner);
        }
        if let Some(capacity) = crate::smaller_capacity(accounts.len(), accounts.capacity()) {
            accounts.shrink_to(capacity);
        }
    }
}

impl Charge {
    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn bytes(&self) -> usize {
        self.units as usize * UNIT_BYTES
    }

    /// Shrinking always works. A charge that may not grow stays as it was.
    pub fn resize(&mut self, bytes: usize) -> Result<(), NoRoom> {
        let before = self.units;
        let units = u32::try_from(bytes.div_ceil(UNIT_BYTES)).map_err(|_| NoRoom)?;
        // Taken first and checked after, so that two threads cannot both get the last of the room.
        self.set(units);
        if units <= before || self.account.may_keep(self.kind, self.bytes()) {
            return Ok(());
        }
        self.set(before);
        let tally = self.account.budget().tally(self.kind);
        tally.refusals.fetch_add(1, Relaxed);
        Err(NoRoom)
    }

    fn set(&mut self, units: u32) {
        let before = self.bytes();
        self.units = units;
        let change = self.bytes().wrapping_sub(before);
        if change != 0 {
            for ledger in self.account.ledgers(self.kind) {
                ledger.fetch_add(change, Relaxed);
            }
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.counter(self.1).fetch_sub(1, Relaxed);
    }
}

impl Drop for HeldDescriptor {
    fn drop(&mut self) {
        for held in self.0.descriptor_ledgers() {
            held.fetch_sub(1, Relaxed);
        }
    }
}
