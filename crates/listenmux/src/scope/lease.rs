//! Joining a scope, and the hold that a stream has on it.

use std::sync::Arc;

use listenmux_core::shed::Reason;
use listenmux_core::supervisor::{Denial, Grant, Join, Ticket};
use listenmux_wire::Filter;
use tokio::sync::oneshot;

use super::{Scope, Verdict};
use crate::clock;
use crate::refusal::Refusal;

/// Keeps a stream's keys in the union until it is dropped.
pub struct Lease {
    pub scope: Arc<Scope>,
    grant: Grant,
    /// The thread whose inbox gets the scope's changes.
    thread: Option<u16>,
}

impl Lease {
    pub fn honoured(&self) -> &Filter {
        &self.grant.honoured
    }

    /// Directs changes and endings to a thread from now on. Returns false if an ending was already missed.
    pub fn attach(&mut self, thread: usize) -> bool {
        let mut state = self.scope.state.lock();
        state.streams_by_thread[thread] += 1;
        self.thread = Some(thread as u16);
        state.supervisor.upholds(&self.grant)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (mut state, now) = (self.scope.state.lock(), clock::now());
        if let Some(thread) = self.thread {
            state.streams_by_thread[usize::from(thread)] -= 1;
        }
        if state.supervisor.leave(now, &self.grant) {
            self.scope.settle(&mut state, now);
        }
    }
}

/// Withdraws a client that goes away before its ack.
struct Waiting<'a> {
    scope: &'a Arc<Scope>,
    ticket: Option<Ticket>,
    verdict: oneshot::Receiver<Verdict>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        self.scope.update(|state, now| {
            state.waiting.remove(&ticket);
            match self.verdict.try_recv() {
                Ok(Ok(grant)) => _ = state.supervisor.leave(now, &grant),
                _ => state.supervisor.cancel(now, ticket),
            }
        });
    }
}

impl Scope {
    /// Returns `None` if the scope has retired.
    pub async fn join(self: &Arc<Self>, filter: &Filter) -> Option<Result<Lease, Denial<Arc<Refusal>>>> {
        let joined = {
            let (mut state, now) = (self.state.lock(), clock::now());
            if state.is_retired {
                return None;
            }
            let joined = match state.supervisor.join(now, filter) {
                Join::Granted(grant) => Ok(Ok(grant)),
                Join::Full => Ok(Err(Denial::Shed(Reason::Overloaded))),
                Join::Waiting(ticket) => {
                    let (sender, verdict) = oneshot::channel();
                    state.waiting.insert(ticket, sender);
                    Err((ticket, verdict))
                }
            };
            if joined.is_err() || !state.has_timer {
                self.settle(&mut state, now);
            }
            joined
        };
        let verdict = match joined {
            Ok(verdict) => verdict,
            Err((ticket, verdict)) => {
                let mut waiting = Waiting { scope: self, ticket: Some(ticket), verdict };
                let verdict = (&mut waiting.verdict).await.unwrap_or(Err(Denial::Timeout));
                waiting.ticket = None;
                verdict
            }
        };
        let lease = verdict.map(|grant| Lease { scope: self.clone(), grant, thread: None });
        if let Ok(lease) = &lease {
            self.await_fingerprints(lease.honoured()).await;
        }
        Some(lease)
    }
}
