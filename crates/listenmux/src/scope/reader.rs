//! The task that reads one upstream listen and reports to its supervisor.

use std::sync::Arc;

use listenmux_core::supervisor::{Cause, Failure, ListenId};
use listenmux_wire::sse::Item;
use listenmux_wire::{Filter, ListenMessage};
use tracing::{info, warn};

use super::Scope;
use crate::body::Events;
use crate::metrics::Raised;
use crate::upstream::listen;

/// How many items are parsed before the supervisor hears of them.
const BATCH: usize = 64;

pub(super) async fn run(scope: Arc<Scope>, id: ListenId, filter: Filter) {
    let (server, metrics) = (scope.server.name.as_str(), &scope.server.metrics);
    let settings = scope.server.settings.load_full();
    let (upstream, is_polled) = (settings.upstream.clone(), settings.config.poll.is_some());
    let (honoured, events) = match listen::open(&*upstream, scope.credential.headers().collect(), &filter).await {
        Ok((honoured, events)) if is_polled && !honoured.is_empty() => (filter.clone(), events),
        Ok(_) | Err((Failure::Unwilling, _)) if is_polled => {
            // Comparisons stand in for all that the server would have said.
            scope.update(|state, now| state.supervisor.acked(now, id, &filter));
            return;
        }
        Ok(opened) => opened,
        Err((failure, refusal)) => {
            // An upstream's own message may repeat the credential that it refused.
            let (status, code) = (refusal.status.as_u16(), refusal.error.code);
            let cause =
                (code == listenmux_wire::code::gateway(refusal.status)).then_some(refusal.error.message.as_str());
            warn!(server, scope = scope.id, status, code, cause, "a listen was not acknowledged");
            metrics.listen_failures.inc();
            return scope.update(|state, now| state.supervisor.failed(now, id, failure, Some(Arc::new(refusal))));
        }
    };
    // A group's listen is on its members, which count their own.
    let _open = settings.naming.is_none().then(|| Raised::new(&metrics.listens));
    scope.update(|state, now| {
        state.supervisor.acked(now, id, &honoured);
        if std::mem::take(&mut state.is_comparison_owed) {
            state.comparisons.compare_all(now);
        }
    });
    drop((filter, honoured, settings));
    let (cause, detail) = follow(&scope, id, events).await;
    info!(server, scope = scope.id, cause = cause.name(), detail, "a listen ended");
    scope.update(|state, now| state.supervisor.lost(now, id, cause));
}

async fn follow(scope: &Arc<Scope>, id: ListenId, mut events: Events) -> (Cause, String) {
    loop {
        let (mut notices, mut has_comment, mut end, mut is_drained) = (Vec::new(), false, None, false);
        while notices.len() < BATCH && end.is_none() && !is_drained {
            match events.buffered() {
                Ok(None) => is_drained = true,
                Ok(Some(Item::Comment)) => has_comment = true,
                Ok(Some(Item::Data(data))) => match ListenMessage::parse(&data) {
                    Some(ListenMessage::Change(notice)) => notices.push(notice),
                    Some(ListenMessage::Other) => {}
                    Some(ListenMessage::Closed(_)) => end = Some((Cause::Ended, "the closing result".to_owned())),
                    Some(ListenMessage::Error(error)) => end = Some((Cause::Broken, format!("error {}", error.code))),
                    Some(ListenMessage::Ack(_)) => end = Some((Cause::Malformed, "a second ack".to_owned())),
                    None => end = Some((Cause::Malformed, "an event is not a valid message".to_owned())),
                },
                Err(error) => end = Some((Cause::Malformed, error.to_string())),
            }
        }
        scope.server.metrics.events.inc_by(notices.len() as u64);
        scope.update(|state, now| {
            notices.into_iter().for_each(|notice| state.supervisor.event(now, id, notice));
            if has_comment {
                state.supervisor.comment(now, id);
            }
            state.supervisor.read(now, id, !is_drained || events.decoder.is_mid_event());
        });
        if let Some(end) = end {
            return end;
        }
        if !is_drained {
            tokio::task::yield_now().await;
            continue;
        }
        match events.fill().await {
            Ok(true) => {}
            Ok(false) => return (Cause::Broken, "no closing result".to_owned()),
            Err(error) => return (Cause::Broken, error.to_string()),
        }
    }
}
