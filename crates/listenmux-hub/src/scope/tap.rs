//! A listener within the process, as a group is to each of its members.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use futures_util::stream::{self, StreamExt};
use http::StatusCode;
use listenmux_core::listen::{Cause, End, Event};
use listenmux_core::supervisor::Denial;
use listenmux_core::{Change, Pending};
use listenmux_upstream::{Ask, Fault, Listen, Refusal};
use listenmux_wire::{Key, Notice};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Audience, Lease};

impl Audience {
    /// Listens as one more client of the server's shared listen.
    pub async fn tap(self: &Arc<Self>, ask: Ask) -> Result<Listen, Fault> {
        // An empty filter asks whether the server takes listens at all, which its scope could not tell.
        if ask.filter.is_empty() {
            let source = self.settings.load().source();
            return source.listen(ask).await;
        }
        let lease = self
            .join(&ask.credential, &ask.filter, None)
            .await
            .map_err(|denial| match denial {
                Denial::Refused(fault) => Fault::clone(&fault),
                Denial::Timeout => Fault::ack_timed_out(),
                Denial::Shed(reason) => {
                    Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, reason.name()).into()
                }
            })?;
        let honoured = lease.honoured().clone().into();
        let events = stream::unfold(Tap::new(lease), async |tap| Some((tap.next().await, tap)));
        Ok(Listen {
            honoured,
            events: events.boxed(),
        })
    }
}

struct Tap {
    shared: Arc<Shared>,
    lease: Lease,
}

struct Shared {
    keys: HashSet<Key>,
    /// What is pending, and whether the tap was ended.
    heard: Mutex<(Pending, bool)>,
    bell: Notify,
}

/// A scope's taps. A group has one for each of its listens.
#[derive(Default)]
pub(super) struct Taps(Vec<Weak<Shared>>);

impl Taps {
    pub(super) fn publish(&self, change: &Arc<Change>) {
        for tap in self
            .0
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|tap| tap.keys.contains(&change.topic))
        {
            tap.heard.lock().0.push(change.clone());
            tap.bell.notify_one();
        }
    }

    pub(super) fn end(&self, keys: &[Key]) {
        for tap in self
            .0
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|tap| keys.iter().any(|key| tap.keys.contains(key)))
        {
            tap.heard.lock().1 = true;
            tap.bell.notify_one();
        }
    }
}

impl Tap {
    fn new(lease: Lease) -> Self {
        let keys = lease.honoured().keys().iter().cloned().collect();
        let mut state = lease.scope.state.lock();
        let is_ended = !state.supervisor.upholds(&lease.grant);
        let shared = Arc::new(Shared {
            keys,
            heard: (Pending::default(), is_ended).into(),
            bell: Notify::new(),
        });
        if state.taps.0.len() == state.taps.0.capacity() {
            state.taps.0.retain(|tap| tap.strong_count() > 0);
        }
        state.taps.0.push(Arc::downgrade(&shared));
        drop(state);
        Self { shared, lease }
    }

    /// Safe to cancel.
    async fn next(&self) -> Event {
        loop {
            {
                let (pending, is_ended) = &mut *self.shared.heard.lock();
                if let Some(change) = pending.pop() {
                    return Event::Changed(Notice::clone(&change.notice));
                }
                if *is_ended || self.lease.is_revoked() {
                    return Event::Ended(End::new(
                        Cause::Ended,
                        "the member no longer does what its ack said",
                    ));
                }
            }
            let rung = self.shared.bell.notified();
            match self.lease.voucher() {
                Some(voucher) => _ = voucher.revoked.run_until_cancelled(rung).await,
                None => rung.await,
            }
        }
    }
}
