//! One subscriber's place in a feed.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use listenmux_call::{Fault, Refusal};
use listenmux_core::events::Progress;
use listenmux_core::supervisor::Ending;
use listenmux_runtime::{clock, timeout};
use listenmux_wire::events::{Cursor, Subscription};
use listenmux_wire::{RpcError, param_headers};

use crate::event::Entry;
use crate::feed::CatchUp;
use crate::feed::{Feed, Hold, Wording};
use crate::feeds::Target;

/// How long a request waits for the start of a replay.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Reader {
    hold: Hold,
    /// The owner of its account, against whom its replays count.
    payer: u64,
    pub(crate) wording: Arc<Wording>,
    pub(crate) cursor: Cursor,
    /// Events before this time are skipped, until one is not. In seconds since 1970, or 0.
    pub(crate) not_before: f64,
    owes_gap: bool,
}

/// Why a read has stopped.
pub(crate) enum Pause {
    AtHead,
    /// An entry was not taken.
    Full,
    /// The feed's readers are woken when there is more.
    Replaying,
    Over(Ending<Arc<Fault>>),
}

impl Reader {
    /// Without a cursor, it starts from now.
    pub async fn join(
        target: &Target,
        asked: Subscription,
        cursor: Option<Cursor>,
        max_age: Option<Duration>,
    ) -> Result<Self, Fault> {
        let hold = target.join().await?;
        let feed = &hold.0;
        let can_replay = cursor.as_ref().is_some_and(|cursor| cursor.base.is_some());
        let max_age = max_age.filter(|_| can_replay);
        Ok(Self {
            wording: match feed.wording.subscription == asked {
                true => feed.wording.clone(),
                false => Wording::of(asked),
            },
            cursor: cursor.unwrap_or_else(|| feed.state.read().history.live.head().clone()),
            not_before: max_age.map_or(0.0, |age| clock::unix_seconds() - age.as_secs_f64()),
            owes_gap: false,
            payer: target.payer.owner(),
            hold,
        })
    }

    pub(crate) fn feed(&self) -> &Arc<Feed> {
        &self.hold.0
    }

    /// Checks the `Mcp-Param-*` headers of the client's request, as the server would have.
    pub fn check_headers(&self, sent: &HeaderMap) -> Result<(), RpcError> {
        param_headers::check(&self.feed().state.read().link.headers, sent)
    }

    /// Offers events and gaps until `take` returns false.
    pub(crate) fn read(&mut self, mut take: impl FnMut(&Entry) -> bool) -> Pause {
        let feed = self.hold.0.as_ref();
        let mut take = |entry: &Entry| {
            let is_taken = take(entry);
            if is_taken && entry.event.is_none() {
                feed.around.counts.gaps.inc();
            }
            is_taken
        };
        loop {
            let state = feed.state.read();
            let mut progress = Progress::Refused;
            if self.not_before > 0.0 {
                progress = state.history.read(&mut self.cursor, |entry| {
                    let occurred_at = entry.event.as_ref().and_then(|event| event.occurred_at);
                    let is_skipped =
                        entry.event.is_none() || occurred_at.is_some_and(|at| at < self.not_before);
                    self.owes_gap |= is_skipped;
                    is_skipped
                });
            }
            if self.owes_gap && !take(&Entry::gap(self.cursor.clone())) {
                return Pause::Full;
            }
            self.owes_gap = false;
            if !matches!(progress, Progress::NeedsReplay(_)) {
                self.not_before = 0.0;
                progress = state.history.read(&mut self.cursor, &mut take);
            }
            let from = match (progress, &state.ending) {
                (Progress::Refused, _) => return Pause::Full,
                (_, Some(ending)) => return Pause::Over(ending.clone()),
                (Progress::AtHead, None) => return Pause::AtHead,
                (Progress::NeedsReplay(from), None) => from,
            };
            // Under the lock, so that a replay cannot end unseen in between.
            match self.hold.0.catch_up(from, self.payer) {
                CatchUp::Waiting => return Pause::Replaying,
                CatchUp::Refused if self.cursor.is_servers_own() => {
                    return Pause::Over(Ending::Rejected(Arc::new(
                        Refusal::in_band(Cursor::unknown()).into(),
                    )));
                }
                CatchUp::Refused | CatchUp::Failed => self.cursor.base = None,
            }
        }
    }

    /// Gives a replay a moment to begin, and passes the gaps at the start. Returns whether there were any.
    pub(crate) async fn settle(&mut self) -> Result<bool, Fault> {
        let (mut news, mut is_truncated) = (self.feed().news.subscribe(), false);
        let settling = async {
            loop {
                let pause = self.read(|entry| {
                    is_truncated |= entry.event.is_none();
                    entry.event.is_none()
                });
                match pause {
                    Pause::Replaying if news.changed().await.is_ok() => {}
                    Pause::Over(Ending::Rejected(fault)) => return Err(Fault::clone(&fault)),
                    _ => return Ok(()),
                }
            }
        };
        timeout(PATIENCE, settling).await.unwrap_or(Ok(()))?;
        Ok(is_truncated)
    }
}
