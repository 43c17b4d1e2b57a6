//! Keeps what this process delivers and what the state says the same.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use listenmux_core::Time;
use listenmux_core::events::Holders;
use listenmux_runtime::{clock, excerpt};
use tokio::time::sleep;
use tracing::{info, warn};

use super::courier::Courier;
use super::delivery;
use super::record::Record;
use super::store::{Row, Stored, Unavailable};

/// How often all records are read, for those that have expired or that something has missed.
const SCAN_EVERY: Duration = Duration::from_secs(300);

/// The beats have a loop of their own, since adopting thousands of records takes longer than others wait for one.
pub(super) async fn keep(courier: Arc<Courier>) {
    let beating = async {
        loop {
            // The other loop reports a state that is away.
            let _ = beat(&courier).await;
            sleep(Holders::PERIOD).await;
        }
    };
    tokio::join!(beating, keep_watching(&courier));
}

async fn beat(courier: &Arc<Courier>) -> Stored<()> {
    let next = courier
        .enrolment
        .lock()
        .as_ref()
        .map(|own| (own.name.clone(), own.value(), own.beats + 1));
    let Some((name, expected, beats)) = next else {
        return Ok(());
    };
    let write = (name.clone(), Some(beats.to_string().into()));
    if !courier.store.swap_holder(Some(&expected), write).await? {
        return start_anew(courier, &name).await;
    }
    if let Some(own) = courier
        .enrolment
        .lock()
        .as_mut()
        .filter(|own| own.name == name)
    {
        own.beats = beats;
    }
    save_progress(courier).await?;
    match courier.changing.try_lock() {
        Ok(_changing) if courier.held.lock().is_empty() => resign(courier).await,
        _ => Ok(()),
    }
}

async fn save_progress(courier: &Courier) -> Stored<()> {
    let all = courier.all_held();
    let unsaved = Vec::from_iter(all.iter().filter_map(|held| held.take_unsaved()));
    let saved = courier.store.write_progress(&unsaved).await;
    if saved.is_err() {
        all.iter().for_each(|held| held.advance(|_| {}));
    }
    saved
}

/// Others have taken this process for gone, or the state has lost its data. In that case the records are put back.
async fn start_anew(courier: &Arc<Courier>, name: &str) -> Stored<()> {
    let _changing = courier.changing.lock().await;
    if !courier.is_named(name) {
        return Ok(());
    }
    let all = courier.all_held();
    if courier.has_lost_state().await? {
        warn!(
            subscriptions = all.len(),
            "the state has lost its webhook subscriptions: writing them again"
        );
        for held in &all {
            let (webhook, row) = (held.webhook(), courier.store.row(&held.webhook().id).await?);
            if row.record.is_none() {
                courier.store.replace(&row, Some(&webhook.record)).await?;
                held.advance(|_| {});
            }
        }
        save_progress(courier).await?;
    }
    all.iter().for_each(|held| courier.stop(&held.webhook().id));
    resign(courier).await
}

/// Lets any process adopt the records that have this one's name. The caller holds `changing`.
async fn resign(courier: &Courier) -> Stored<()> {
    let Some(own) = courier.enrolment.lock().take() else {
        return Ok(());
    };
    courier.store.say_farewell(&own.name).await
}

pub(super) async fn leave(courier: &Courier) -> Stored<()> {
    let _changing = courier.changing.lock().await;
    courier
        .all_held()
        .iter()
        .for_each(|held| held.stop.cancel());
    save_progress(courier).await?;
    resign(courier).await
}

async fn keep_watching(courier: &Arc<Courier>) {
    let (mut holders, mut scan_at, mut has_failed) = (Holders::default(), Time::ZERO, false);
    let mut keys = Vec::new();
    loop {
        // Records that did not open may do so now.
        if std::mem::replace(&mut keys, courier.gateway.seal().marks()) != keys {
            scan_at = Time::ZERO;
        }
        match watch(courier, &mut holders, &mut scan_at).await {
            Ok(()) if std::mem::take(&mut has_failed) => {
                info!("webhook subscriptions can be stored again")
            }
            Ok(()) => {}
            Err(Unavailable(cause)) => {
                holders.doubt(clock::now());
                scan_at = Time::ZERO;
                if !std::mem::replace(&mut has_failed, true) {
                    warn!(
                        cause,
                        "webhook subscriptions cannot be stored: those that this process has are still delivered"
                    );
                }
            }
        }
        sleep(Holders::PERIOD / 2).await;
    }
}

async fn watch(courier: &Arc<Courier>, holders: &mut Holders, scan_at: &mut Time) -> Stored<()> {
    if let Some(name) = courier.name() {
        for id in courier.store.take_notes(|holder| holder == name).await? {
            let _changing = courier.changing.lock().await;
            take_up(courier, &courier.store.row(&id).await?).await?;
        }
    }
    if !courier.gateway.is_ready() {
        return Ok(());
    }
    let values = courier.store.holders().await?;
    let gone = find_gone(courier, holders, &values).await?;
    if gone.is_empty() && clock::now() < *scan_at {
        return Ok(());
    }
    scan(courier, holders, &gone).await?;
    courier
        .store
        .take_notes(|holder| {
            gone.contains(holder) || !(values.contains_key(holder) || courier.is_named(holder))
        })
        .await?;
    for name in gone {
        courier
            .store
            .swap_holder(Some(&Holders::farewell()), (name.clone(), None))
            .await?;
        holders.forget(&name);
    }
    *scan_at = clock::now() + SCAN_EVERY;
    Ok(())
}

/// Each is marked as gone before anything is taken from it, so that it finds out should it only have been paused.
async fn find_gone(
    courier: &Courier,
    holders: &mut Holders,
    values: &BTreeMap<String, Vec<u8>>,
) -> Stored<HashSet<String>> {
    let mut gone = HashSet::new();
    let names: HashSet<_> = values.keys().cloned().chain(holders.names()).collect();
    for name in names {
        let value = values.get(&name).map(Vec::as_slice);
        if !courier.is_named(&name)
            && holders.has_gone(clock::now(), &name, value)
            && courier
                .store
                .swap_holder(value, (name.clone(), Some(Holders::farewell())))
                .await?
        {
            gone.insert(name);
        }
    }
    Ok(gone)
}

async fn scan(courier: &Arc<Courier>, holders: &mut Holders, gone: &HashSet<String>) -> Stored<()> {
    let (rows, known) = (courier.store.rows().await?, holders.names());
    for row in &rows {
        let Some(record) = row.record.as_ref().filter(|_| row.is_live()) else {
            courier.store.replace(row, None).await?;
            continue;
        };
        if gone.contains(&record.holder) || courier.is_named(&record.holder) {
            adopt(courier, row, gone).await?;
        } else if !known.contains(&record.holder) && row.open(&courier.gateway.seal()).is_some() {
            // From now on it is watched, though it has no value.
            holders.has_gone(clock::now(), &record.holder, None);
        }
    }
    let ids: HashSet<_> = rows.iter().map(|row| row.id.as_str()).collect();
    stop_removed(courier, &ids).await?;
    courier.store.keep_progress_of(|id| ids.contains(id)).await
}

/// Stops each delivery whose record was removed without a note. `seen` may lack a record that is new.
async fn stop_removed(courier: &Courier, seen: &HashSet<&str>) -> Stored<()> {
    let mut unseen = Vec::from_iter(courier.held.lock().keys().cloned());
    unseen.retain(|id| !seen.contains(id.as_str()));
    for id in unseen {
        let _changing = courier.changing.lock().await;
        // After a loss of data, what is held is all that is left to write the records from.
        if !courier.store.has_record(&id).await? && !courier.has_lost_state().await? {
            courier.stop(&id);
        }
    }
    Ok(())
}

/// A record that none of this process's keys opens is left to others.
async fn adopt(courier: &Arc<Courier>, seen: &Row, gone: &HashSet<String>) -> Stored<()> {
    let is_in_force = |held: Arc<super::held::Held>| {
        seen.record
            .as_ref()
            .is_some_and(|record| record.terms == held.webhook().record.terms)
    };
    if courier.held(&seen.id).is_some_and(is_in_force) || !courier.gateway.is_ready() {
        return Ok(());
    }
    let _changing = courier.changing.lock().await;
    loop {
        let row = courier.store.row(&seen.id).await?;
        match row.open(&courier.gateway.seal()) {
            Some(webhook) if gone.contains(&webhook.record.holder) => {
                let record = Record {
                    holder: courier.enrol().await?,
                    ..webhook.record
                };
                courier.store.replace(&row, Some(&record)).await?;
            }
            opened => {
                if opened.is_none() && row.is_live() {
                    warn!(
                        subscription = excerpt(&row.id),
                        "no key opens a webhook subscription, so it is not delivered: see `secret`"
                    );
                }
                return take_up(courier, &row).await;
            }
        }
    }
}

/// Starts, updates or stops a delivery, as its row says. The caller holds `changing`.
async fn take_up(courier: &Arc<Courier>, row: &Row) -> Stored<()> {
    match row
        .open(&courier.gateway.seal())
        .filter(|webhook| courier.is_named(&webhook.record.holder))
    {
        Some(webhook) => {
            let progress = courier.store.progress_of(&webhook).await?;
            delivery::hold(courier, webhook, progress, None);
        }
        None => courier.stop(&row.id),
    }
    Ok(())
}
