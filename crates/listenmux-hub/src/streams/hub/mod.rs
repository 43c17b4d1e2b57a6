//! The task that holds all the streams of one thread.
//!
//! It works a slice at a time, and lets calls run in between. Mail is read in a fixed order: the review after a reload,
//! changes, endings, and last new streams. Nothing is written while a review is under way, so no stream is sent what its new
//! rights forbid. A stream is in the index, and holds its leases, only while it is open.

mod changes;
mod edits;
mod ending;
mod evict;
mod moves;
mod review;
mod search;
mod sockets;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use listenmux_core::backlog::Backlog;
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Ending;
use listenmux_core::{Fanout, Pending, Recipient, Slot, Time};
use listenmux_runtime::clock;

use self::moves::OwnerSearch;
use super::Reviewer;
use super::batch::Batch;
use super::held::{Held, Pace};
use super::inbox::{Arrival, Inbox, Mail, Search};
use super::inspect::StreamReport;
use super::poller::Poller;
use super::push::EVENTS;
use crate::metrics::HubMetrics;
use crate::scope::Lease;

/// How long the hub writes before it lets calls run.
const SLICE: Duration = Duration::from_micros(250);
/// How many streams are written to or reviewed between two looks at the clock.
const STREAMS_PER_LOOK: usize = 16;
/// Every stream is looked at once in this many steps, for keep-alives, stalls and age.
const SWEEP_STEPS: Slot = 5;

pub(super) struct Hub {
    reviewer: &'static dyn Reviewer,
    metrics: HubMetrics,
    thread: usize,
    inbox: Arc<Inbox>,
    /// Made for the first stream that has a socket.
    poller: Option<Poller>,
    streams: Fanout<Held>,
    ready: VecDeque<Slot>,
    paused: VecDeque<(Time, Slot)>,
    stalled: BTreeSet<Slot>,
    batch: Batch,
    backlog: Backlog,
    /// Mail whose review or changes took more than one slice.
    unread: Option<Mail>,
    /// When the oldest change being written arrived, and how many turns remain until its last.
    fanout: Option<(Time, usize)>,
    pace: Pace,
    sweep_at: Time,
    sweep_from: Slot,
    evict_from: Slot,
    search: Option<Box<Search>>,
    owner_search: OwnerSearch,
    /// The streams that ended last, oldest first.
    ended: VecDeque<StreamReport>,
}

/// `None` also for a stream that is being ended.
fn open_stream(streams: &mut Fanout<Held>, slot: Slot) -> Option<(&mut Held, &mut Pending)> {
    streams.get_mut(slot).filter(|(held, _)| held.is_open())
}

fn enqueue(ready: &mut VecDeque<Slot>, slot: Slot, held: &mut Held) {
    if !std::mem::replace(&mut held.is_queued, true) {
        ready.push_back(slot);
    }
}

impl Hub {
    pub(super) fn new(
        thread: usize,
        inbox: Arc<Inbox>,
        metrics: HubMetrics,
        reviewer: &'static dyn Reviewer,
    ) -> Self {
        Self {
            reviewer,
            metrics,
            thread,
            inbox,
            poller: None,
            streams: Fanout::default(),
            ready: VecDeque::new(),
            paused: VecDeque::new(),
            stalled: BTreeSet::new(),
            batch: Batch::default(),
            backlog: Backlog::default(),
            unread: None,
            fanout: None,
            pace: Pace {
                longest_silence: reviewer.longest_silence(),
            },
            sweep_at: Time::ZERO,
            sweep_from: 0,
            evict_from: 0,
            search: None,
            owner_search: OwnerSearch::default(),
            ended: VecDeque::new(),
        }
    }

    pub(super) async fn run(mut self) {
        // While descriptors are plenty. If this fails, the first socket tries again.
        self.poller = Poller::new().ok();
        loop {
            // The slice bounds the work. tokio's own budget would make healthy sinks look stalled.
            tokio::task::unconstrained(async { self.step(SLICE) }).await;
            let is_searching = self.search.is_some() || !self.owner_search.is_over();
            if self.ready.is_empty() && self.unread.is_none() && !is_searching {
                tokio::select! {
                    biased;
                    () = self.inbox.bell.notified() => {}
                    () = sockets::await_news(self.poller.as_ref()) => {}
                    () = clock::sleep_until(self.next_deadline()) => {}
                }
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        let sweep = (!self.streams.is_empty()).then_some(self.sweep_at);
        sweep
            .into_iter()
            .chain(self.paused.front().map(|(until, _)| *until))
            .min()
    }

    /// Does a `slice` of each kind of work.
    fn step(&mut self, slice: Duration) {
        let now = clock::now();
        let mut mail = self.unread.take().unwrap_or_else(|| self.inbox.take());
        // Nothing is given out or written until every stream has its new rights.
        let is_done = self.review_all(&mut mail.review_from, now + slice)
            && self.give_out(&mut mail.changes, now + slice);
        if !is_done {
            self.unread = Some(mail);
            return;
        }
        self.read_rest(mail, now);
        while let Some((_, slot)) = self.paused.pop_front_if(|(until, _)| *until <= now) {
            self.ready.push_back(slot);
        }
        if self.sweep_at <= now {
            self.sweep_at = now + self.pace.sweep_period() / SWEEP_STEPS;
            self.sweep(now);
        }
        let (mut now, until) = (now, clock::now() + slice);
        while !self.ready.is_empty() {
            (0..STREAMS_PER_LOOK).for_each(|_| self.take_turn(now));
            now = clock::now();
            if now >= until {
                break;
            }
        }
        self.search_until(now + slice);
        self.search_for_owners();
    }

    fn read_rest(&mut self, mail: Mail, now: Time) {
        for channel in mail.events {
            self.wake_events(channel);
        }
        if let Some(at) = mail.first_change_at.filter(|_| !self.ready.is_empty()) {
            self.fanout.get_or_insert((at, self.ready.len()));
        }
        for ((channel, key), ending) in mail.endings {
            for slot in self.streams.watchers(channel, &key).collect::<Vec<_>>() {
                // A reload's ending may come before its review. A client that has lost its rights is told that.
                if matches!(ending, Ending::Shed(Reason::Reconfigured)) {
                    self.review(slot);
                }
                self.end(slot, &ending);
            }
        }
        let of_sockets = self.poller.as_mut().map(Poller::take_news);
        let of_wakers = mail.woken.into_iter().map(|waker| waker.acknowledge());
        for slot in of_sockets.into_iter().flatten().chain(of_wakers) {
            if let Some((held, _)) = self.streams.get_mut(slot) {
                held.is_woken = true;
                enqueue(&mut self.ready, slot, held);
                self.apply_edits(slot);
            }
        }
        // Arrivals come last: all that is above happened before their acks, and is none of their business.
        for arrival in mail.arrivals {
            self.admit(arrival, now);
        }
        self.owner_search.waiting.extend(mail.new_instances);
        for moving in mail.moves {
            self.carry_on(moving);
        }
        if let Some((count, reason)) = mail.evictions {
            self.evict(count, reason);
        }
        for (id, asker) in mail.to_end {
            if let Some(ended) = self.end_for_operator(id) {
                // The asker may have left meanwhile.
                let _ = asker.send(ended);
            }
        }
        self.search = mail.search.or(self.search.take());
    }

    fn admit(&mut self, arrival: Arrival, now: Time) {
        let Arrival {
            mut stream,
            output,
            needs_repair,
        } = arrival;
        let metrics = &stream.audience().metrics;
        metrics.streams.inc();
        metrics.streams_opened.inc();
        self.inbox.open_streams.fetch_add(1, Ordering::Relaxed);
        let mut lease = stream.lease.take();
        let channel = stream.push.as_ref().map(|push| {
            push.attach(self.thread);
            push.channel()
        });
        let slot = self.streams.insert(|slot| {
            let mut held = Held::new(
                stream,
                output,
                self.inbox.waker(slot),
                self.pace.next_keep_alive(now),
            );
            enqueue(&mut self.ready, slot, &mut held);
            held
        });
        if let Some(channel) = channel {
            self.streams.watch(slot, channel, &EVENTS);
        }
        let is_upheld = lease.as_mut().is_none_or(|lease| self.watch(slot, lease));
        if let Some((held, _)) = self.streams.get_mut(slot) {
            held.stream.lease = lease;
        }
        if needs_repair {
            self.repair(slot);
        }
        self.apply_edits(slot);
        self.review(slot);
        if !is_upheld {
            self.end(slot, &Ending::Shed(Reason::Narrowed));
        }
        // Its owner may have got an instance since the stream joined.
        self.move_if_due(slot);
        self.watch_socket(slot, Poller::watch);
    }

    /// Notifies a stream of everything that it holds.
    fn repair(&mut self, slot: Slot) {
        let held = self.streams.get_mut(slot);
        if let Some(behind) = held.and_then(|(held, _)| held.fall_behind(&self.backlog)) {
            behind.owe_all();
        }
    }

    /// Returns false if the lease has already missed an ending.
    fn watch(&mut self, slot: Slot, lease: &mut Lease) -> bool {
        self.index(slot, lease);
        lease.attach(self.thread)
    }

    fn index(&mut self, slot: Slot, lease: &Lease) {
        for key in lease.honoured().keys() {
            self.streams.watch(slot, lease.channel(key), key);
        }
    }

    fn unwatch(&mut self, slot: Slot, lease: &Lease) {
        for key in lease.honoured().keys() {
            self.streams
                .unwatch(slot, lease.channel(key), key, &mut self.backlog);
        }
    }
}
