//! The hubs of all threads, as the rest of the gateway sees them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use listenmux_call::Fault;
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Ending;
use listenmux_core::{Change, Time};
use listenmux_runtime::threads;
use listenmux_wire::{Key, frame};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::batch::Framing;
use super::hub::Hub;
use super::inbox::{Arrival, EndedStream, Found, Inbox, MAX_FOUND};
use super::inspect::{Query, StreamId, StreamReport};
use super::output::Output;
use super::sink::{Channel, Sink};
use super::{Opening, Reviewer, Stream};
use crate::metrics::{HubMetrics, StreamMetrics};
use crate::occupancy::Occupancy;
use crate::scope::{Audience, HubInboxes, Settings, Timers};

/// One hub for each thread, by [`threads::index`].
pub struct Hubs {
    pub occupancy: Occupancy,
    inboxes: Box<[Arc<Inbox>]>,
    metrics: HubMetrics,
    timers: Arc<Timers>,
    control: Handle,
    /// Held during a search.
    searching: tokio::sync::Mutex<()>,
}

impl Hubs {
    /// `control` is the runtime on which listens are read and scopes are ticked.
    pub fn new(
        threads: usize,
        max_descriptors: usize,
        metrics: HubMetrics,
        control: Handle,
    ) -> Self {
        let inboxes = (0..threads).map(|_| Arc::default()).collect();
        let timers = Arc::<Timers>::default();
        control.spawn(timers.clone().run());
        Self {
            occupancy: Occupancy::new(max_descriptors),
            inboxes,
            metrics,
            timers,
            control,
            searching: ().into(),
        }
    }

    /// Runs the calling thread's hub, for ever.
    pub async fn run(&self, reviewer: &'static dyn Reviewer) {
        let thread = threads::index();
        let (inbox, metrics) = (self.inbox(thread).clone(), self.metrics.clone());
        Hub::new(thread, inbox, metrics, reviewer).run().await;
    }

    #[expect(clippy::indexing_slicing, reason = "there is one for each thread")]
    fn inbox(&self, thread: usize) -> &Arc<Inbox> {
        &self.inboxes[thread]
    }

    /// The audience of a new server.
    pub fn audience(
        &'static self,
        name: Arc<str>,
        settings: Arc<Settings>,
        metrics: StreamMetrics,
    ) -> Arc<Audience> {
        Audience::new(
            name,
            settings,
            metrics,
            &self.occupancy,
            self,
            &self.timers,
            self.control.clone(),
        )
    }

    /// Hands a stream to this thread's hub, which writes `head`, the opening and all that follows to `sink`.
    pub fn attach(
        &self,
        stream: Stream,
        opening: Opening,
        sink: impl Sink + 'static,
        head: Vec<u8>,
        framing: Framing,
    ) {
        let needs_repair = matches!(opening, Opening::Repair(_));
        let first = match (opening, &stream.lease) {
            (Opening::Ack(fields), Some(lease)) => {
                let ack = frame::ack_line(&stream.id, lease.honoured());
                framing.steering(fields) + &framing.message(&ack)
            }
            (Opening::Frames(frames) | Opening::Repair(frames), _) => framing.steering(frames),
            _ => String::new(),
        };
        let output = Output::new(Box::new(sink), head, first.as_bytes(), framing);
        let arrival = Arrival {
            stream,
            output,
            needs_repair,
        };
        self.inbox(threads::index())
            .post(|mail| mail.arrivals.push(arrival));
    }

    /// The stream for a reader within the process: whole lines, in batches. An empty line is a keep-alive.
    pub fn lines_of(&self, stream: Stream, opening: Opening) -> BoxStream<'static, Bytes> {
        let (sink, mut batches) = Channel::new();
        self.attach(stream, opening, sink, Vec::new(), Framing::Lines);
        stream::poll_fn(move |cx| batches.poll_recv(cx)).boxed()
    }

    /// Tells the streams of events on one channel to read on. Thread `n` has some if bit `n % 64` of `threads` is set.
    pub fn wake_events(&self, threads: u64, channel: u64) {
        for (thread, inbox) in self.inboxes.iter().enumerate() {
            if threads >> (thread % 64) & 1 == 1 {
                inbox.post(|mail| _ = mail.events.insert(channel));
            }
        }
    }

    /// Has every stream judged by the configuration in force.
    pub fn review(&self) {
        for inbox in &self.inboxes {
            inbox.post(|mail| mail.review_from = Some(0));
        }
    }

    /// Moves the streams of an instance's owner to the scopes that hear it.
    pub fn instance_started(&self, key: u64) {
        for inbox in &self.inboxes {
            inbox.post(|mail| _ = mail.new_instances.insert(key));
        }
    }

    /// Has every hub look through its streams.
    pub async fn find(&self, query: &Query) -> Found {
        let _searching = self.searching.lock().await;
        let answers: Vec<_> = self
            .inboxes
            .iter()
            .map(|inbox| inbox.search(query.clone()))
            .collect();
        let mut all = Found::default();
        for answer in answers {
            let found = answer.await.unwrap_or_default();
            all.total += found.total;
            all.open.extend(found.open);
            all.ended.extend(found.ended);
        }
        let ended_at = |seen: &StreamReport| seen.ended_at.unwrap_or_default();
        all.ended
            .sort_by(|a, b| ended_at(b).total_cmp(&ended_at(a)));
        all.open.truncate(MAX_FOUND);
        all.ended.truncate(MAX_FOUND);
        all
    }

    /// Ends one stream for an operator. `None` if it is not open.
    pub async fn end_stream(&self, id: StreamId) -> Option<EndedStream> {
        let (asker, answer) = oneshot::channel();
        let inbox = self.inboxes.get(id.thread)?;
        inbox.post(|mail| mail.to_end.push((id, asker)));
        answer.await.ok()
    }

    /// How many streams each thread holds that are not ending yet.
    pub fn open_streams(&self) -> Vec<usize> {
        let counts = self.inboxes.iter().map(|inbox| &inbox.open_streams);
        counts.map(|count| count.load(Relaxed)).collect()
    }

    /// Ends up to `count` of one thread's streams, stalled ones first.
    pub fn evict(&self, thread: usize, count: usize, reason: Reason) {
        self.inbox(thread).post(|mail| {
            let asked_before = mail.evictions.map_or(0, |(asked, _)| asked);
            mail.evictions = Some((asked_before.saturating_add(count), reason));
        });
    }

    /// Ends every stream.
    pub fn evict_all(&self, reason: Reason) {
        for thread in 0..self.inboxes.len() {
            self.evict(thread, usize::MAX, reason);
        }
    }
}

impl HubInboxes for Hubs {
    fn threads(&self) -> usize {
        self.inboxes.len()
    }

    fn publish(&self, thread: usize, channel: u64, change: &Arc<Change>, now: Time) {
        self.inbox(thread).publish(channel, change.clone(), now);
    }

    fn end(&self, thread: usize, channel: u64, keys: &[Key], ending: &Ending<Arc<Fault>>) {
        let ending_of = |key: &Key| ((channel, key.clone()), ending.clone());
        self.inbox(thread)
            .post(|mail| mail.endings.extend(keys.iter().map(ending_of)));
    }
}
