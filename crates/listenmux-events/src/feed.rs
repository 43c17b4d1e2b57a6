//! What one upstream subscription has reported, for any number of readers on any thread.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use listenmux_call::Fault;
use listenmux_core::budget::Kind;
use listenmux_core::events::{History, Ring};
use listenmux_core::supervisor::Ending;
use listenmux_hub::Hubs;
use listenmux_runtime::{Meter, Raised, clock, random};
use listenmux_wire::events::Subscription;
use listenmux_wire::json;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::event::{Event, Report};
use crate::metrics::Counts;
use crate::source::Link;

const MAX_RING_BYTES: usize = 4 << 20;
/// How long a feed outlives its last reader, for one that reconnects.
const LINGER: Duration = Duration::from_secs(5);
const TIDY_EVERY: Duration = Duration::from_secs(1);
/// Set in every feed's channel, and in no scope's.
const CHANNEL_OF_FEED: u64 = 1 << 62;

/// How the replay from one cursor stands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CatchUp {
    /// The feed's readers will be woken.
    Waiting,
    /// The server cannot go on from that cursor.
    Refused,
    /// The server has failed to, for too long.
    Failed,
}

/// By the server's cursor, each with the owner of the account that has caused it.
pub(crate) type CatchUps = HashMap<Arc<str>, (CatchUp, u64)>;

pub(crate) struct Surroundings {
    pub(crate) server: Arc<str>,
    pub(crate) hubs: &'static Hubs,
    pub(crate) control: Handle,
    pub(crate) counts: Arc<Counts>,
}

/// A subscription as a client has asked for it.
pub(crate) struct Wording {
    pub(crate) subscription: Subscription,
    pub(crate) name_json: String,
}

impl Wording {
    pub(crate) fn of(subscription: Subscription) -> Arc<Self> {
        Arc::new(Self {
            name_json: json::to_line(&subscription.name),
            subscription,
        })
    }
}

pub(crate) struct Feed {
    /// Its ring's id, and its channel in the hubs.
    pub(crate) id: u64,
    pub(crate) around: Surroundings,
    /// Shared by the readers on the server's own route.
    pub(crate) wording: Arc<Wording>,
    pub(crate) state: RwLock<State>,
    pub(crate) catch_ups: Mutex<CatchUps>,
    /// The threads whose hubs have had streams of it, as `Hubs::wake_events` takes them.
    pub(crate) threads: AtomicU64,
    /// For readers that are tasks.
    pub(crate) news: watch::Sender<()>,
    holds: AtomicUsize,
    /// In whole seconds of the process's clock.
    wanted_until: AtomicU64,
}

pub(crate) struct State {
    pub(crate) history: History<Event>,
    pub(crate) link: Arc<Link>,
    pub(crate) trouble: Option<Trouble>,
    pub(crate) ending: Option<Ending<Arc<Fault>>>,
    meter: Meter,
    counted: Option<Raised>,
}

/// The latest failure that the subscription has survived.
pub(crate) struct Trouble {
    pub(crate) number: u32,
    pub(crate) fault: Fault,
    /// Whether the server has not been heard from since.
    pub(crate) is_outage: bool,
}

/// Keeps a feed open.
pub(crate) struct Hold(pub(crate) Arc<Feed>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.keep_for(LINGER);
        self.0.holds.fetch_sub(1, SeqCst);
    }
}

impl State {
    /// Gives up old events until the rest fit the budget.
    pub(crate) fn fit(&mut self) {
        let mut max_size = MAX_RING_BYTES;
        loop {
            self.history.trim(clock::now(), max_size);
            if self.meter.set(self.history.size()).is_ok() || max_size == 0 {
                return;
            }
            max_size = max_size.min(self.history.size()) / 2;
        }
    }
}

impl Feed {
    pub(crate) fn new(around: Surroundings, link: Arc<Link>, first: Report) -> Arc<Self> {
        let id = CHANNEL_OF_FEED | (random::number() >> 2);
        let state = State {
            history: History::new(Ring::new(id, None, link.order())),
            meter: Meter::new(link.origin.upstream.account().cloned(), Kind::Events),
            link: link.clone(),
            trouble: None,
            ending: None,
            counted: None,
        };
        let feed = Arc::new(Self {
            id,
            around,
            wording: Wording::of(link.topic.key.subscription.clone()),
            state: state.into(),
            catch_ups: Mutex::default(),
            threads: 0.into(),
            news: watch::Sender::new(()),
            holds: 0.into(),
            wanted_until: 0.into(),
        });
        feed.keep_for(LINGER);
        feed.connected(link, first);
        feed
    }

    /// `None` if it has ended.
    pub(crate) fn hold(self: Arc<Self>) -> Option<Hold> {
        self.holds.fetch_add(1, SeqCst);
        let hold = Hold(self);
        let is_open = hold.0.state.read().ending.is_none();
        is_open.then_some(hold)
    }

    pub(crate) fn keep_for(&self, time: Duration) {
        self.wanted_until
            .fetch_max((clock::now() + time).as_secs(), Relaxed);
    }

    fn is_wanted(&self) -> bool {
        self.holds.load(SeqCst) > 0 || clock::now().as_secs() <= self.wanted_until.load(Relaxed)
    }

    fn is_outgrown(&self) -> bool {
        let link = &self.state.read().link;
        link.origin.has_outgrown(&link.topic.key.scope)
    }

    /// Returns once nobody wants it any more, or its readers belong on other feeds.
    pub(crate) async fn keep_while_used(&self) {
        while self.is_wanted() && !self.is_outgrown() {
            self.state.write().fit();
            tokio::time::sleep(TIDY_EVERY).await;
        }
    }

    /// The server has confirmed a new upstream request with `first`.
    pub(crate) fn connected(&self, link: Arc<Link>, first: Report) {
        let mut state = self.state.write();
        state.counted = self
            .around
            .counts
            .subscriptions
            .get(link.label())
            .map(Raised::new);
        state.history.live.order = link.order();
        state.link = link;
        if state.trouble.take_if(|trouble| trouble.is_outage).is_some() {
            tracing::info!(
                server = &*self.around.server,
                "a subscription to events is back"
            );
        }
        drop(state);
        self.take(first);
    }

    pub(crate) fn take(&self, report: Report) {
        let mut state = self.state.write();
        let before = state.history.live.head().next;
        state.history.live.take(clock::now(), report);
        let added = state.history.live.head().next - before;
        if added > 0 {
            state.fit();
            drop(state);
            self.around.counts.received.inc_by(added);
            self.wake_readers();
        }
    }

    pub(crate) fn note_trouble(&self, fault: Fault, is_outage: bool) {
        if is_outage && self.outage().is_none() {
            let (server, code) = (&*self.around.server, fault.refusal.error.code);
            tracing::warn!(server, code, "a subscription to events is interrupted");
        }
        // Any number that a reader has not seen will do.
        let number = fastrand::u32(1..);
        self.state.write().trouble = Some(Trouble {
            number,
            fault,
            is_outage,
        });
        self.wake_readers();
    }

    /// Why the server cannot be reached, while that is so.
    pub(crate) fn outage(&self) -> Option<Fault> {
        let state = self.state.read();
        Some(
            state
                .trouble
                .as_ref()
                .filter(|trouble| trouble.is_outage)?
                .fault
                .clone(),
        )
    }

    /// Readers learn of it once they have had the events before it.
    pub(crate) fn end(&self, ending: Ending<Arc<Fault>>) {
        let mut state = self.state.write();
        (state.ending, state.counted) = (Some(ending), None);
        drop(state);
        self.wake_readers();
    }

    pub(crate) fn wake_readers(&self) {
        self.around
            .hubs
            .wake_events(self.threads.load(SeqCst), self.id);
        self.news.send_replace(());
    }
}
