//! What streams, unions and notifications cost the budget.

use std::sync::Arc;
use std::time::Duration;

use listenmux_call::Credential;
use listenmux_core::Time;
use listenmux_core::budget::{Account, Charge, HeldDescriptor, Kind, LARGE_BYTES, NoRoom};
use listenmux_core::listen::Event;
use listenmux_core::shed::Reason;
use listenmux_wire::{Filter, Key, MAX_URI_BYTES, Notice};

use super::{Scope, State};

/// A scope with its listen's connection and tasks.
const SCOPE_BYTES: usize = 40 << 10;
const STREAM_BYTES: usize = 896;
/// An account that holds less may use the last eighth of a union.
const MODEST_BYTES: usize = 4 << 20;
/// A smaller notification is covered by what its streams pay for the key.
const PLAIN_NOTICE_BYTES: usize = 1 << 10;
/// How long a union may keep the keys of a stream that has gone, with the hand-over that drops them.
const LINGER: Duration = Duration::from_secs(7);
/// The same for many keys, which are dropped at once.
const HAND_OVER: Duration = Duration::from_secs(2);

/// A stream's charge.
pub(super) struct JoinCharge {
    pub(super) charge: Charge,
    /// Whether it added URIs to the union, which outlast it.
    pub(super) has_added_keys: bool,
}

/// What a scope holds on the account of the client that caused it.
pub(super) struct ScopeCharge {
    _memory: Charge,
    _descriptors: Box<[HeldDescriptor]>,
}

impl ScopeCharge {
    pub(super) fn new(payer: &Account, credential: &Credential) -> Result<Self, NoRoom> {
        // A scope without a credential is everyone's. A group's causes another at each member that is told the caller.
        let scopes = usize::from(!credential.is_empty()) + credential.member_names().count();
        Ok(Self {
            _memory: payer.charge(Kind::Streams, SCOPE_BYTES + 4 * credential.size())?,
            _descriptors: (0..scopes).map(|_| payer.hold_descriptor()).collect(),
        })
    }
}

/// A URI in one stream: its text, its part of the ack, and its place in the hub's index.
fn held_cost(uri: &str) -> usize {
    96 + 2 * uri.len()
}

/// A URI in a union: its entries, its waiters, and its part of two listens' requests and acks.
fn union_cost(uri: &str) -> usize {
    768 + 6 * uri.len()
}

impl Scope {
    /// Charges for a stream on `filter`, or says why it is shed.
    pub(super) fn deposit(
        &self,
        state: &State,
        payer: &Account,
        filter: &Filter,
    ) -> Result<JoinCharge, Reason> {
        let (mut held, mut added) = (STREAM_BYTES, 0);
        for key in filter.keys() {
            let Some(uri) = key.uri() else { continue };
            held += held_cost(uri);
            if !state.supervisor.has(key) {
                added += union_cost(uri);
            }
        }
        if added > 0 && payer.held() > MODEST_BYTES && !state.supervisor.has_ample_room_for(filter)
        {
            return Err(Reason::Overloaded);
        }
        // A group's keys are in its own union, and again in a member's.
        let unions = 1 + usize::from(self.audience.settings.load().is_group);
        let charge = payer.charge(Kind::Streams, held + added * unions);
        Ok(JoinCharge {
            charge: charge.map_err(|_| Reason::Memory)?,
            has_added_keys: added > 0,
        })
    }

    /// Charges the server for a large notification. Without room, clients learn only what changed.
    pub(super) fn charged(&self, event: Event) -> Event {
        match event {
            Event::Changed(notice) if notice.size() > PLAIN_NOTICE_BYTES => {
                let upstream = self.audience.upstream();
                let charge = (upstream.account())
                    .map(|server| server.charge(Kind::Notifications, notice.size()));
                Event::Changed(match charge.transpose() {
                    Ok(charge) => notice.holding(charge),
                    Err(_) => Notice::bare(nearest_nameable(notice.key)),
                })
            }
            other => other,
        }
    }

    /// Keeps the charge of a stream that has gone for as long as the union may keep its keys.
    pub(super) fn refund_later(self: &Arc<Self>, state: &mut State, now: Time, charge: Charge) {
        let is_large = charge.bytes() > LARGE_BYTES;
        if is_large {
            state.supervisor.stop_lingering(now);
        }
        let due = now + if is_large { HAND_OVER } else { LINGER };
        state.refunds.entry(due).or_default().push(charge);
        if is_large || state.timer_at.is_none_or(|set| due < set) {
            self.settle(state, now);
        }
    }
}

impl State {
    /// Returns when the next one is due.
    pub(super) fn make_refunds(&mut self, now: Time) -> Option<Time> {
        while let Some(refund) = self.refunds.first_entry() {
            if *refund.key() > now {
                return Some(*refund.key());
            }
            refund.remove();
        }
        None
    }
}

/// No client can have named a URI that is too long for a filter, so only its ancestors matter.
fn nearest_nameable(key: Key) -> Key {
    match key.uri() {
        Some(uri) if uri.len() > MAX_URI_BYTES => {
            (key.ancestors().last()).unwrap_or_else(|| Key::Uri("".into()))
        }
        _ => key,
    }
}
