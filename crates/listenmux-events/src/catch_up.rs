//! Asks the server for the events that a reader has missed and the ring does not have.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use listenmux_core::events::{Order, Replay};
use listenmux_runtime::{clock, random, timeout};
use tokio::time::sleep;

use crate::event::Event;
use crate::feed::{CatchUp, Feed};
use crate::heard::{Heard, Stop};
use crate::source::{Link, Purpose};

/// For one feed. Further readers wait for one of these to end.
const MAX_AT_ONCE: usize = 64;
/// Of those, so that no one identity keeps the others waiting.
const MAX_FOR_ONE_PAYER: usize = 8;
/// Three heartbeats of the usual length fit.
const LONGEST_REPLAY: Duration = Duration::from_secs(100);
/// After this much silence, what has come so far is handed on.
const LULL: Duration = Duration::from_millis(250);
/// How long a replay waits for webhooks that were overtaken, or for the live ring to draw level.
const GRACE: Duration = Duration::from_secs(1);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// Long enough for each reader that waits to look.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(2);
const PATIENCE_IN_ACK_TIMEOUTS: u32 = 3;

impl Feed {
    pub(crate) fn catch_up(self: &Arc<Self>, from: Arc<str>, payer: u64) -> CatchUp {
        let mut all = self.catch_ups.lock();
        if let Some((known, _)) = all.get(&from) {
            return *known;
        }
        let of_payer = all.values().filter(|(_, owner)| *owner == payer);
        if all.len() < MAX_AT_ONCE && of_payer.count() < MAX_FOR_ONE_PAYER {
            all.insert(from.clone(), (CatchUp::Waiting, payer));
            self.around.control.spawn(self.clone().run_catch_up(from));
        }
        CatchUp::Waiting
    }

    async fn run_catch_up(self: Arc<Self>, from: Arc<str>) {
        if let Err(verdict) = self.replay_patiently(&from).await {
            if let Some((state, _)) = self.catch_ups.lock().get_mut(&from) {
                *state = verdict;
            }
            self.wake_readers();
            sleep(REFUSAL_LIFETIME).await;
        }
        self.catch_ups.lock().remove(&from);
        self.wake_readers();
    }

    /// While its replay fails, a reader hears neither live events nor an error. So that must not go on for long.
    async fn replay_patiently(&self, from: &Arc<str>) -> Result<(), CatchUp> {
        let ack_timeout = self.state.read().link.origin.ack_timeout;
        let give_up_at = clock::now() + ack_timeout * PATIENCE_IN_ACK_TIMEOUTS;
        loop {
            match self.replay(from).await {
                // Readers are told of an outage, and ask again.
                Err(CatchUp::Failed) if self.outage().is_some() => return Ok(()),
                Err(CatchUp::Failed) if clock::now() < give_up_at => {}
                outcome => return outcome,
            }
        }
    }

    async fn replay(&self, from: &Arc<str>) -> Result<(), CatchUp> {
        self.around.counts.replays.inc();
        let (link, mut replay) = {
            let state = self.state.read();
            (
                state.link.clone(),
                state
                    .history
                    .begin_replay(random::number() | 1, from.clone()),
            )
        };
        let outcome = timeout(LONGEST_REPLAY, self.fill(&link, from, &mut replay)).await;
        match outcome.unwrap_or_else(|_| Err(Stop::closed())) {
            Err(Stop::Passing(_)) if !replay.has_entries() => {
                sleep(REST_AFTER_FAILURE).await;
                if !replay.has_moved() {
                    return Err(CatchUp::Failed);
                }
            }
            Err(_) if !replay.has_entries() => return Err(CatchUp::Refused),
            _ => {}
        }
        self.keep_replay(&link, replay).await;
        Ok(())
    }

    fn has_met(&self, replay: &Replay<Event>) -> bool {
        self.state.read().history.has_met(replay)
    }

    async fn fill(
        &self,
        link: &Arc<Link>,
        from: &Arc<str>,
        replay: &mut Replay<Event>,
    ) -> Result<(), Stop> {
        let mut reports = link.open(Some(from.clone()), Purpose::Replay);
        let is_ordered = link.order() == Order::Kept;
        let mut met_at = None;
        loop {
            let heard = timeout(if is_ordered { LULL } else { GRACE }, reports.next()).await;
            // Looked at before the next event is taken, since the live ring may get its copy of that a little later.
            met_at = self
                .has_met(replay)
                .then(|| met_at.unwrap_or_else(clock::now));
            let has_waited = met_at.is_some_and(|at| heard.is_err() || at + GRACE <= clock::now());
            if has_waited && !is_ordered {
                self.state.read().history.join_by_overlap(replay);
                return Ok(());
            }
            match heard {
                Ok(Some(Heard::Report(report))) => {
                    if replay.take(clock::now(), report) || (is_ordered && self.has_met(replay)) {
                        return Ok(());
                    }
                }
                // The heartbeats of a server that cannot read its history would pass for the end of it.
                Ok(Some(Heard::Trouble(fault))) => return Err(Stop::Passing(fault)),
                Ok(Some(Heard::Stop(stop))) => return Err(stop),
                Ok(None) => return Err(Stop::closed()),
                Err(_) if replay.has_entries() || has_waited => return Ok(()),
                Err(_) => {}
            }
        }
    }

    /// A reader that got ahead of the live ring would have events twice, so the ring may draw level first.
    async fn keep_replay(&self, link: &Link, replay: Replay<Event>) {
        let mut news = self.news.subscribe();
        if replay.may_be_ahead() && !self.has_met(&replay) {
            link.topic.hurry.notify_one();
            let level = async { while news.changed().await.is_ok() && !self.has_met(&replay) {} };
            let _ = timeout(GRACE, level).await;
        }
        let mut state = self.state.write();
        state.history.keep_replay(clock::now(), replay);
        state.fit();
    }
}
