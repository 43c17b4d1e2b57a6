//! Events that are made of a listen's changes.
//!
//! A change has no history, and one event stands for any number of them. So the "server's cursor" here is the time up to
//! which its holder knows of every change, and any process can tell from it whether its own latest event is news.

use std::time::Duration;

use futures_util::StreamExt;
use listenmux_call::{Ask, Credential, Fault};
use listenmux_catalog::Outline;
use listenmux_core::PageFingerprints;
use listenmux_core::events::ServerCursor;
use listenmux_core::listen::Event;
use listenmux_runtime::{clock, random};
use listenmux_wire::events::{Cursor, Mode, errors};
use listenmux_wire::json::Object;
use listenmux_wire::{Filter, Key};
use tokio::time::{sleep, timeout};

use super::link::{Link, Out, in_time};
use crate::event::{self, Report};
use crate::heard::Stop;
use crate::topic::Changes;

const TICK: Duration = Duration::from_secs(1);
/// How far apart two replicas may date one change, by their clocks and their listens.
const SKEW_SECONDS: f64 = 2.0;
/// A server that announces every listing must not be listed in a tight loop.
const REST_AFTER_LISTING: Duration = Duration::from_millis(500);

/// The random part keeps two processes from taking each other's cursors for their own.
fn cursor_at(seconds: f64) -> ServerCursor {
    Some(format!("{seconds:.3}-{:x}", fastrand::u32(..)).into())
}

/// Whoever has the event looks again, and so finds all that has changed until now.
fn batch_of(event: Option<Object>) -> Report {
    let arrivals = event.into_iter().map(event::arrival).collect();
    Report::Batch {
        arrivals,
        cursor: cursor_at(clock::unix_seconds()),
        is_truncated: false,
        has_more: false,
    }
}

async fn emit(link: &Link, out: &Out) {
    let (now, arguments) = (
        clock::unix_seconds(),
        link.topic.key.subscription.arguments(),
    );
    let event = Object::default()
        .with("eventId", random::token())
        .with("timestamp", event::timestamp_of(now))
        .with("data", arguments);
    *link.topic.latest_change.lock() = (event.clone(), now);
    out.report(batch_of(Some(event))).await;
}

pub(super) async fn replay(link: &Link, from: ServerCursor, out: &Out) -> Result<(), Stop> {
    let since = from.and_then(|from| from.split_once('-')?.0.parse::<f64>().ok());
    let since = since.ok_or_else(|| Stop::BadCursor(Cursor::unknown().into()))?;
    let (event, at) = link.topic.latest_change.lock().clone();
    out.report(batch_of((at > since - SKEW_SECONDS).then_some(event)))
        .await;
    Ok(())
}

pub(super) async fn run(link: &Link, changes: &Changes, out: &Out) -> Result<(), Stop> {
    let (origin, scope) = (&link.origin, &link.topic.key.scope);
    let credential = origin.credential_of(scope);
    let filter = Filter::from_iter([changes.key.clone()]);
    let ask = Ask {
        filter,
        credential: credential.clone(),
        patience: origin.ack_timeout,
    };
    let mut listen = origin
        .audience
        .listen_locally(ask)
        .await
        .map_err(|fault| Stop::of(fault, &None))?;
    if listen.honoured.keys.is_empty() {
        let message = "the server does not announce this change: see the server's `poll` setting";
        return Err(Stop::refused(errors::unsupported(Mode::Push, message)));
    }
    let mut seen = visible_part(link, changes, &credential).await;
    // It stands for all that came before, and so reaches only those who subscribed before.
    emit(link, out).await;
    // A user who has got an instance of their own must hear that one.
    while origin.credential_of(scope) == credential {
        match timeout(TICK, listen.events.next()).await {
            Ok(Some(Event::Changed(_))) if changes.view.is_none() => emit(link, out).await,
            Ok(Some(Event::Changed(_))) => {
                let before =
                    std::mem::replace(&mut seen, visible_part(link, changes, &credential).await);
                if seen.is_none() || seen != before {
                    emit(link, out).await;
                }
                sleep(REST_AFTER_LISTING).await;
            }
            Ok(_) => break,
            Err(_) => check_in(link, &changes.key, &credential, out).await,
        }
    }
    Ok(())
}

/// Another process may have heard of a change that this one has yet to, so a cursor moves only as far as is certain.
async fn check_in(link: &Link, key: &Key, credential: &Credential, out: &Out) {
    let scopes = link.origin.audience.scopes_of(credential);
    if let Some(told_until) = scopes.filter_map(|scope| scope.told_until(key)).min() {
        let latest_event_at = link.topic.latest_change.lock().1;
        let known_until = clock::unix_seconds_at(told_until).max(latest_event_at);
        out.report(Report::Checked(cursor_at(known_until))).await;
    }
}

/// `None` unless the subscribers see only part of a list, and the list could be read.
async fn visible_part(
    link: &Link,
    changes: &Changes,
    credential: &Credential,
) -> Option<PageFingerprints> {
    let (Key::List(list), Some(view)) = (&changes.key, changes.view.clone()) else {
        return None;
    };
    let (origin, server) = (&link.origin, link.server());
    let listings: Result<_, Fault> =
        in_time(origin.catalog.fetch_list(&server, credential, *list)).await;
    let outline = Outline::of(&listings.ok()?, origin.upstream.account().cloned()).ok()?;
    tokio::task::spawn_blocking(move || outline.seen(&*view.shows))
        .await
        .ok()
}
