//! The task that reads one upstream listen and reports to its supervisor.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use listenmux_call::{Ask, Fault, Listen};
use listenmux_core::listen::{Blame, Cause, End, Event, Failure};
use listenmux_core::supervisor::ListenId;
use listenmux_runtime::clock;
use listenmux_wire::Filter;
use tracing::{debug, warn};

use super::Scope;

/// How many events the supervisor hears of under one lock, before other tasks get a turn.
const BATCH: usize = 64;

impl Scope {
    pub(super) async fn read_listen(self: Arc<Self>, id: ListenId, filter: Filter) {
        // A listen may last for hours, and must keep neither a large filter, nor a replaced server, nor room for them.
        let Some(mut events) = Box::pin(self.open_listen(id, filter)).await else {
            return;
        };
        while poll_fn(|cx| self.poll_batch(cx, id, &mut events))
            .await
            .is_continue()
        {
            tokio::task::yield_now().await;
        }
    }

    async fn open_listen(
        self: &Arc<Self>,
        id: ListenId,
        filter: Filter,
    ) -> Option<BoxStream<'static, Event>> {
        let (source, keyring, patience) = {
            let settings = self.audience.settings.load();
            (
                settings.source(),
                settings.keyring.clone(),
                settings.policy.ack_timeout,
            )
        };
        // A server may end a listen when its token does.
        let token_lasts = keyring.prepare_listen(&self.credential).await;
        let renew_by = token_lasts.map(|time| clock::now() + time);
        let ask = Ask {
            filter,
            credential: self.credential.clone(),
            patience,
        };
        let Listen { honoured, events } = match source.listen(ask).await {
            Ok(listen) => listen,
            Err(fault) => {
                self.not_acknowledged(id, fault);
                return None;
            }
        };
        self.audience.logged_refusal.store(0, Relaxed);
        let attempts = &self.audience.metrics.listen_attempts;
        attempts.note(clock::now(), false);
        self.update(|state, now| {
            state.supervisor.acked(now, id, &honoured);
            if let Some(deadline) = renew_by {
                state.supervisor.renew_by(deadline);
            }
            if std::mem::take(&mut state.is_comparison_owed) {
                state.comparisons.compare_all(now);
            }
        });
        Some(events)
    }

    fn not_acknowledged(self: &Arc<Self>, id: ListenId, fault: Fault) {
        let (server, refusal) = (&*self.audience.name, &fault.refusal);
        let (status, code) = (refusal.status.as_u16(), refusal.error.code);
        let cause = refusal
            .is_gateways()
            .then_some(refusal.error.message.as_str());
        // A server that cannot be reached is logged as down.
        if fault.cause.is_none() && self.audience.logged_refusal.swap(status, Relaxed) != status {
            warn!(
                server,
                scope = self.id,
                status,
                code,
                cause,
                "a listen was not acknowledged"
            );
        } else {
            debug!(
                server,
                scope = self.id,
                status,
                code,
                cause,
                "a listen was not acknowledged"
            );
        }
        if !self.audience.is_group() {
            let metrics = &self.audience.metrics;
            metrics.listen_failures.inc();
            if fault.blame == Blame::Endpoint && fault.failure != Failure::Unwilling {
                metrics.listen_attempts.note(clock::now(), true);
            }
        }
        self.update(|state, now| {
            let retry_after = fault.retry_after;
            state
                .supervisor
                .failed(now, id, fault.failure, Some(Arc::new(fault)));
            if let Some(delay) = retry_after {
                state.supervisor.hold_off(now, delay);
            }
        });
    }

    /// Reports what has arrived. Ready after a full batch, and at the end, after which a source may not be asked for more.
    fn poll_batch(
        self: &Arc<Self>,
        cx: &mut Context<'_>,
        id: ListenId,
        events: &mut BoxStream<'static, Event>,
    ) -> Poll<ControlFlow<()>> {
        let cut_short = || Event::Ended(End::new(Cause::Broken, "no closing result"));
        let mut batch = Vec::new();
        let flow = loop {
            let Poll::Ready(event) = events.poll_next_unpin(cx) else {
                break Poll::Pending;
            };
            batch.push(self.charged(event.unwrap_or_else(cut_short)));
            if matches!(batch.last(), Some(Event::Ended(_))) {
                break Poll::Ready(ControlFlow::Break(()));
            }
            if batch.len() == BATCH {
                break Poll::Ready(ControlFlow::Continue(()));
            }
        };
        if !batch.is_empty() {
            self.note(&batch);
            self.update(|state, now| {
                for event in batch {
                    state.supervisor.heard(now, id, event);
                }
            });
        }
        flow
    }

    fn note(&self, batch: &[Event]) {
        let changes = batch
            .iter()
            .filter(|event| matches!(event, Event::Changed(_)))
            .count();
        let metrics = &self.audience.metrics;
        match self.audience.is_group() {
            true => _ = (metrics.changes_of_members).fetch_add(changes as u64, Relaxed),
            false => metrics.events.inc_by(changes as u64),
        }
        if let Some(Event::Ended(End { cause, detail })) = batch.last() {
            debug!(
                server = &*self.audience.name,
                scope = self.id,
                cause = cause.name(),
                detail,
                "a listen ended"
            );
        }
    }
}
