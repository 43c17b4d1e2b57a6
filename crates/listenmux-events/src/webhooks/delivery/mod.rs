//! The task of one subscription: it judges it, and reads its events one at a time.

mod sending;

use std::sync::Arc;
use std::time::Duration;

use http::{StatusCode, Uri};
use listenmux_call::Fault;
use listenmux_config::Trust;
use listenmux_core::budget::{Charge, Counted, Kind, Place};
use listenmux_core::supervisor::Ending;
use listenmux_core::{Retry, Time};
use listenmux_runtime::{Raised, clock};
use listenmux_wire::events::{Cursor, errors};
use listenmux_wire::{RpcError, code};
use tokio::sync::watch;

use self::sending::Pending;
use super::courier::Courier;
use super::held::Held;
use super::record::{Progress, Webhook};
use crate::feeds::Target;
use crate::reader::{Pause, Reader};

/// Its task and its terms.
const WEBHOOK_BYTES: usize = 8 << 10;
/// How often a quiet subscription's cursor is brought up to date.
const QUIET_PERIOD: Duration = Duration::from_secs(30);

/// Starts to deliver a subscription, or gives its task the new record. `target` is known if it was just asked for.
pub(super) fn hold(
    courier: &Arc<Courier>,
    webhook: Webhook,
    progress: Progress,
    target: Option<Target>,
) {
    let running = courier.held(&webhook.id);
    if let Some(held) = running.filter(|held| held.webhook().record.nonce == webhook.record.nonce) {
        held.webhook.send_replace(webhook.into());
        return;
    }
    courier.stop(&webhook.id);
    let (id, held) = (webhook.id.clone(), Held::new(webhook, progress));
    courier.held.lock().insert(id, held.clone());
    let mut delivery = Delivery::new(courier.clone(), held.clone());
    // At once, so that the next request finds it counted.
    target
        .into_iter()
        .for_each(|target| delivery.aim_at(target));
    tokio::spawn(held.stop.clone().run_until_cancelled_owned(delivery.run()));
}

/// Why a subscription is over.
enum End {
    Expired,
    /// Its URL may not be sent anything any more.
    Unreachable,
    Terminated(RpcError),
}

/// What a step leaves to do.
enum Next {
    AtOnce,
    /// At that time, whatever events come before.
    At(Time),
    AfterNews,
}

struct Delivery {
    courier: Arc<Courier>,
    held: Arc<Held>,
    webhook: Arc<Webhook>,
    refreshes: watch::Receiver<Arc<Webhook>>,
    reloads: watch::Receiver<()>,
    receiver: Option<(Uri, Trust)>,
    target: Option<Target>,
    reader: Option<(Reader, watch::Receiver<()>)>,
    pending: Option<Pending>,
    not_before: Time,
    rejoins: Retry,
    is_prompt: bool,
    is_judged: bool,
    _paid: Option<(Place, Option<Charge>)>,
    _counted: Option<Raised>,
}

impl Delivery {
    fn new(courier: Arc<Courier>, held: Arc<Held>) -> Self {
        let mut reloads = courier.reloads.subscribe();
        reloads.mark_changed();
        Self {
            webhook: held.webhook(),
            refreshes: held.webhook.subscribe(),
            reloads,
            receiver: None,
            target: None,
            reader: None,
            pending: None,
            not_before: Time::ZERO,
            rejoins: Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..)),
            is_prompt: held.progress().status.last_error.is_none(),
            is_judged: true,
            _paid: None,
            _counted: None,
            courier,
            held,
        }
    }

    async fn run(mut self) {
        let end = loop {
            match self.step().await {
                Ok(Next::AtOnce) => tokio::task::consume_budget().await,
                Ok(next) => self.wait(next).await,
                Err(End::Expired) if self.was_refreshed_elsewhere().await => {}
                Err(end) if self.remove().await => break end,
                Err(_) => {}
            }
        };
        if let End::Terminated(error) = end {
            self.send_last(&error).await;
        }
    }

    fn is_outdated(&self) -> bool {
        self.reloads.has_changed().unwrap_or(false) || self.refreshes.has_changed().unwrap_or(false)
    }

    fn time_left(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.webhook.record.expires_at - clock::unix_seconds()).ok()
    }

    async fn step(&mut self) -> Result<Next, End> {
        if self.is_outdated() {
            Box::pin(self.judge()).await?;
        }
        self.time_left().ok_or(End::Expired)?;
        if clock::now() < self.not_before {
            return Ok(Next::At(self.not_before));
        }
        if !self.is_judged {
            Box::pin(self.judge()).await?;
        }
        if self.pending.is_none() {
            return self.read().await;
        }
        let courier = self.courier.clone();
        let _turn = courier.sender.turn(self.is_prompt).await;
        // The wait for a turn may have been long.
        if !self.is_outdated() && self.time_left().is_some() {
            self.attempt().await;
        }
        Ok(Next::AtOnce)
    }

    async fn wait(&mut self, next: Next) {
        let (until, news) = match next {
            Next::At(time) => (time, None),
            _ => (
                clock::now() + QUIET_PERIOD,
                self.reader.as_mut().map(|(_, news)| news),
            ),
        };
        let expires_at = self.webhook.record.expires_at;
        let left =
            Duration::try_from_secs_f64(expires_at - clock::unix_seconds()).unwrap_or_default();
        tokio::select! {
            () = clock::sleep_until(Some(until.min(clock::now() + left))) => {}
            Some(Ok(())) = async { Some(news?.changed().await) } => {}
            Ok(()) = self.reloads.changed() => self.reloads.mark_changed(),
            Ok(()) = self.refreshes.changed() => self.refreshes.mark_changed(),
        }
    }

    /// Takes up the latest record, under the configuration in force.
    async fn judge(&mut self) -> Result<(), End> {
        self.is_judged = true;
        self.reloads.mark_unchanged();
        if self.refreshes.has_changed().unwrap_or(false) {
            self.webhook = self.refreshes.borrow_and_update().clone();
            // A refresh says that the subscriber is there.
            self.not_before = Time::ZERO;
            self.held.advance(|progress| progress.status.active = true);
        }
        let (gateway, terms) = (self.courier.gateway, &self.webhook.terms);
        let url: Uri = terms.url.parse().map_err(|_| End::Unreachable)?;
        let trust = gateway
            .trust_in(&url)
            .filter(|trust| *trust == Trust::Listed || terms.is_verified);
        self.receiver = Some((url, trust.ok_or(End::Unreachable)?));
        if terms.is_ended {
            return Err(End::Terminated(errors::ended_by_operator()));
        }
        let target = gateway
            .target_of(&terms.subscriber, &terms.subscription)
            .await;
        self.aim_at(target.map_err(End::Terminated)?);
        Ok(())
    }

    fn aim_at(&mut self, target: Target) {
        if !self
            .target
            .as_ref()
            .is_some_and(|before| before.has_same_feed(&target))
        {
            self.reader = None;
        }
        // One that was granted is delivered even while the budget is full.
        let charge = target.payer.charge(
            Kind::Streams,
            WEBHOOK_BYTES + 2 * self.webhook.record.terms.len(),
        );
        self._paid = Some((target.payer.occupy(Counted::Webhooks), charge.ok()));
        self.target = Some(target);
        self.count_state();
    }

    fn count_state(&mut self) {
        let status = self.held.progress().status;
        self._counted = self.target.as_ref().map(|target| {
            let [healthy, failing, suspended] = &target.feeds.counts().webhooks;
            Raised::new(match (status.active, status.last_error) {
                (false, _) => suspended,
                (true, Some(_)) => failing,
                (true, None) => healthy,
            })
        });
    }

    /// Makes the next entry the pending message.
    async fn read(&mut self) -> Result<Next, End> {
        let Some((reader, news)) = &mut self.reader else {
            return Box::pin(self.join()).await;
        };
        news.mark_unchanged();
        let (wording, before, mut pending) = (reader.wording.clone(), reader.cursor.clone(), None);
        let pause = reader.read(|entry| {
            let is_first = pending.is_none();
            pending.get_or_insert_with(|| Pending::of(entry, &wording.name_json));
            is_first
        });
        self.pending = pending;
        match pause {
            _ if self.pending.is_some() => Ok(Next::AtOnce),
            Pause::Over(Ending::Rejected(fault)) => {
                Err(End::Terminated(fault.refusal.error.clone()))
            }
            Pause::Over(Ending::Shed(_)) => Ok(self.join_later()),
            _ => {
                if reader.cursor != before {
                    self.held
                        .advance(|progress| progress.cursor = reader.cursor.to_string());
                }
                Ok(Next::AfterNews)
            }
        }
    }

    /// It is judged again first, since it may belong on another feed by then.
    fn join_later(&mut self) -> Next {
        (self.reader, self.is_judged) = (None, false);
        self.not_before = clock::now() + self.rejoins.next_delay().min(Duration::from_secs(5));
        Next::AtOnce
    }

    async fn join(&mut self) -> Result<Next, End> {
        let target = self.target.as_ref().ok_or(End::Unreachable)?;
        let (asked, cursor) = (
            self.webhook.terms.subscription.clone(),
            Cursor::parse(&self.held.progress().cursor).ok(),
        );
        match Reader::join(target, asked, cursor, None).await {
            Ok(mut reader) => {
                reader.not_before = self.webhook.terms.not_before.unwrap_or(0.0);
                let news = reader.feed().news.subscribe();
                self.reader = Some((reader, news));
                Ok(Next::AtOnce)
            }
            Err(fault) if ends_subscription(&fault) => Err(End::Terminated(fault.refusal.error)),
            Err(_) => Ok(self.join_later()),
        }
    }

    /// The note of a last-minute refresh may still be on its way.
    async fn was_refreshed_elsewhere(&self) -> bool {
        let _changing = self.courier.changing.lock().await;
        let row = self.courier.store.row(&self.webhook.id).await.ok();
        let stored = row.and_then(|row| row.open(&self.courier.gateway.seal()));
        let is_later = |stored: &Webhook| {
            stored.record.nonce == self.webhook.record.nonce
                && stored.record.expires_at > self.webhook.record.expires_at
        };
        stored
            .filter(is_later)
            .map(|stored| self.held.webhook.send_replace(stored.into()))
            .is_some()
    }

    /// False if a refresh has come first. A record that cannot be removed now is found by the next scan, and ends again.
    async fn remove(&mut self) -> bool {
        (self.reader, self._counted) = (None, None);
        let (courier, id) = (&self.courier, &self.webhook.id);
        let _changing = courier.changing.lock().await;
        if self.refreshes.has_changed().unwrap_or(false) {
            return false;
        }
        if let Ok(row) = courier.store.row(id).await
            && row
                .record
                .as_ref()
                .is_some_and(|record| record.terms == self.webhook.record.terms)
        {
            let _ = courier.store.replace(&row, None).await;
        }
        courier.held.lock().remove(id);
        true
    }
}

/// A token that the server no longer takes is not among these, since a refresh may bring a new one.
fn ends_subscription(fault: &Fault) -> bool {
    let is_final = matches!(
        fault.refusal.error.code,
        code::NOT_FOUND | code::FORBIDDEN | code::UNSUPPORTED | code::INVALID_PARAMS
    );
    is_final || fault.refusal.status == StatusCode::FORBIDDEN
}
