//! Creating, refreshing and removing a subscription, at any process.

use std::sync::Arc;
use std::time::Duration;

use listenmux_call::{Fault, Refusal};
use listenmux_config::Trust;
use listenmux_core::budget::Counted;
use listenmux_core::events::{Holders, granted_lifetime};
use listenmux_runtime::{clock, random, timeout};
use listenmux_wire::events::errors;
use listenmux_wire::json::Object;

use super::courier::Courier;
use super::delivery;
use super::record::{Record, Subscriber, Terms, VERSION, Webhook};
use super::store::{self, Row, Stored};
use super::wish::Wish;
use crate::event::timestamp_of;
use crate::feeds::Target;
use crate::reader::Reader;

/// How long a secret that was replaced still signs.
const ROTATION_SECONDS: f64 = 300.0;
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// What the gateway has found of a client that subscribes.
pub struct Approval {
    pub subscriber: Subscriber,
    pub target: Target,
    /// At the request's cursor.
    pub reader: Reader,
    pub trust: Trust,
    pub longest_lifetime: Duration,
}

/// `None` if it is absent, has expired or cannot be read.
fn live_webhook(courier: &Courier, row: &Row) -> Option<Webhook> {
    row.open(&courier.gateway.seal()).filter(|_| row.is_live())
}

/// Changes a row for a request. A write that has failed may have been stored all the same, so its holder is told to look.
async fn replace(courier: &Courier, row: &Row, record: Option<&Record>) -> Stored<bool> {
    let outcome = courier.store.replace(row, record).await;
    if outcome.is_err()
        && let Some(Record { holder, .. }) = record.or(row.record.as_ref())
    {
        let _ = courier.store.leave_note(holder, &row.id).await;
    }
    outcome
}

pub(super) async fn subscribe(
    courier: Arc<Courier>,
    wish: Wish,
    mut approval: Approval,
) -> Result<Object, Fault> {
    let id = wish.address.id();
    let known = live_webhook(&courier, &courier.store.row(&id).await?);
    if approval.trust == Trust::IfVerified
        && !known.as_ref().is_some_and(|known| known.terms.is_verified)
    {
        let verifying = courier
            .challenges
            .verify(&courier.sender, &wish, approval.trust);
        verifying.await.map_err(Refusal::in_band)?;
    }
    let asked_from = approval.reader.cursor.to_string();
    // A live subscription has its own cursor.
    let is_truncated = known.is_none() && approval.reader.settle().await?;

    let _changing = courier.changing.lock().await;
    let (webhook, row, is_refresh) = loop {
        let row = courier.store.row(&id).await?;
        let known = live_webhook(&courier, &row);
        let is_refresh = known.is_some();
        let gap_after = is_truncated.then(|| asked_from.clone());
        let webhook = written(&courier, &wish, &approval, known, gap_after).await?;
        if replace(&courier, &row, Some(&webhook.record)).await? {
            break (webhook, row, is_refresh);
        }
    };
    let progress = match courier.held(&id).filter(|_| is_refresh) {
        Some(held) => held.progress(),
        None => courier.store.progress_of(&webhook).await?,
    };
    // A subscription that no key opens takes its cursor with it.
    let has_lost_cursor = row.is_live() && !is_refresh;
    let has_gap = has_lost_cursor || webhook.terms.gap_after == Some(asked_from);
    let result = Object::default()
        .with("resultType", "complete")
        .with("id", &id)
        .with("refreshBefore", timestamp_of(webhook.record.expires_at))
        .with("cursor", &progress.cursor)
        .with("truncated", has_gap);
    tell_holder(&courier, &row).await?;
    if courier.is_named(&webhook.record.holder) {
        delivery::hold(&courier, webhook, progress.clone(), Some(approval.target));
    }
    Ok(if is_refresh {
        result.with("deliveryStatus", progress.status)
    } else {
        result
    })
}

/// The subscription as the request leaves it. `gap_after` counts only for a new one.
async fn written(
    courier: &Courier,
    wish: &Wish,
    approval: &Approval,
    known: Option<Webhook>,
    gap_after: Option<String>,
) -> Result<Webhook, Fault> {
    let (id, now) = (wish.address.id(), clock::unix_seconds());
    let mut terms = Terms {
        subscriber: approval.subscriber.clone(),
        subscription: wish.address.subscription.clone(),
        url: wish.address.url.to_string(),
        is_verified: approval.trust == Trust::IfVerified,
        secret: wish.secret.clone(),
        former_secret: None,
        start: approval.reader.cursor.to_string(),
        not_before: Some(approval.reader.not_before).filter(|time| *time > 0.0),
        gap_after,
        is_ended: false,
    };
    let (holder, nonce) = match known {
        Some(Webhook {
            record,
            terms: before,
            ..
        }) => {
            terms.former_secret = match before.secret == terms.secret {
                true => before.former_secret,
                false => Some((before.secret, now + ROTATION_SECONDS)),
            };
            (terms.start, terms.not_before) = (before.start, before.not_before);
            terms.gap_after = before.gap_after;
            // A refresh that comes before the holder has acted must not undo an operator's ending.
            terms.is_ended = before.is_ended;
            (record.holder, record.nonce)
        }
        None => {
            let Target {
                payer,
                max_subscriptions,
                ..
            } = &approval.target;
            if payer.count(Counted::Webhooks) >= *max_subscriptions {
                return Err(
                    Refusal::in_band(errors::too_many_subscriptions(*max_subscriptions)).into(),
                );
            }
            (courier.enrol().await?, random::token())
        }
    };
    let record = Record {
        version: VERSION,
        holder,
        expires_at: now + granted_lifetime(wish.lifetime, approval.longest_lifetime).as_secs_f64(),
        nonce,
        terms: store::encrypt(&courier.gateway.seal(), &id, &terms)?,
    };
    Ok(Webhook { id, record, terms })
}

/// Changes a subscription's terms, and returns it if there is one. Its holder, in whichever process, then judges it
/// again, and may send `terminated`.
pub(super) async fn amend(
    courier: Arc<Courier>,
    id: String,
    change: impl Fn(&mut Terms),
) -> Result<Option<Webhook>, Fault> {
    // No rate limits a request that is denied, so one without a subscription must not hold others up.
    if !courier.store.has_record(&id).await? {
        return Ok(None);
    }
    let _changing = courier.changing.lock().await;
    let (webhook, row) = loop {
        let row = courier.store.row(&id).await?;
        let Some(mut webhook) = live_webhook(&courier, &row) else {
            return Ok(None);
        };
        change(&mut webhook.terms);
        webhook.record.terms = store::encrypt(&courier.gateway.seal(), &id, &webhook.terms)?;
        if replace(&courier, &row, Some(&webhook.record)).await? {
            break (webhook, row);
        }
    };
    if tell_holder(&courier, &row).await?.is_none() {
        let progress = match courier.held(&id) {
            Some(held) => held.progress(),
            None => courier.store.progress_of(&webhook).await?,
        };
        delivery::hold(&courier, webhook.clone(), progress, None);
    }
    Ok(Some(webhook))
}

/// Returns the holder of a row that has been replaced, if that is another process.
async fn tell_holder<'a>(courier: &Courier, row: &'a Row) -> Stored<Option<&'a str>> {
    let holder = row.record.as_ref().map(|record| record.holder.as_str());
    let Some(holder) = holder.filter(|holder| !courier.is_named(holder)) else {
        return Ok(None);
    };
    courier.store.leave_note(holder, &row.id).await?;
    Ok(Some(holder))
}

pub(super) async fn unsubscribe(courier: Arc<Courier>, id: String) -> Result<(), Fault> {
    let changing = courier.changing.lock().await;
    let row = loop {
        let row = courier.store.row(&id).await?;
        if !row.is_live() {
            // An earlier attempt may have failed with its removal stored.
            courier.stop(&id);
            return Err(Refusal::in_band(errors::unknown_subscription()).into());
        }
        if replace(&courier, &row, None).await? {
            break row;
        }
    };
    courier.stop(&id);
    drop(changing);
    if let Some(holder) = tell_holder(&courier, &row).await? {
        // Nothing should be sent after the answer. A holder that has gone never takes its note.
        let taken = async {
            while courier.store.has_note(holder, &id).await.unwrap_or(false) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        };
        let _ = timeout(Holders::PERIOD * 2, taken).await;
    }
    Ok(())
}
