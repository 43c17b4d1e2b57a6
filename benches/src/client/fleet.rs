//! Many streams, and the ledger of what each still has to hear.

use std::{
    cell::RefCell,
    collections::HashMap,
    convert::Infallible,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::Notify, task::JoinSet};

use super::{
    Endpoint,
    stream::{Frame, Stream},
};
use crate::{
    mcp::{Event, Key, Message},
    ticks::{self, Tick},
    wait,
};

pub const JOINING_AT_ONCE: usize = 32;

/// Runs `job` for each index below `count`, `width` at a time, and stops at the first error.
pub async fn concurrently(
    count: usize,
    width: usize,
    job: impl AsyncFn(usize) -> Result<()>,
) -> Result<()> {
    let jobs = stream::iter(0..count).map(|index| wait::patiently("an answer", job(index)));
    jobs.buffer_unordered(width).try_collect().await
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub deliveries: usize,
    /// Of the messages in those deliveries.
    pub bytes: usize,
    /// Deliveries with no stamp: repairs, and the events of SDK servers.
    pub unstamped: usize,
    pub comments: usize,
    pub streams_with_comments: usize,
}

/// An event that some streams have yet to hear.
struct Debt {
    serial: u64,
    stamp: u64,
    since: Instant,
    streams: usize,
}

#[derive(Default)]
struct Ledger {
    audience: HashMap<Key, usize>,
    debts: HashMap<Key, Debt>,
    last_serial: u64,
    last_tick: Tick,
    latencies: Vec<Duration>,
    counts: Counts,
    fault: Option<Error>,
}

#[derive(Default)]
struct Shared {
    ledger: RefCell<Ledger>,
    settled: Notify,
}

/// A stream that ends, or hears another's id or a key that it did not ask for, fails the next `settle`.
/// So does one that hears a tick out of turn.
/// Dropping the fleet closes its streams.
#[derive(Default)]
pub struct Fleet {
    shared: Rc<Shared>,
    readers: RefCell<JoinSet<()>>,
}

impl Fleet {
    /// For push streams whose first tick is the one after `last`.
    pub fn after(last: Tick) -> Self {
        let fleet = Self::default();
        fleet.shared.ledger.borrow_mut().last_tick = last;
        fleet
    }

    /// Adds `count` HTTP/1.1 streams, each with the filter that `keys` gives for its index.
    pub async fn join(
        &self,
        endpoint: &Endpoint,
        count: usize,
        keys: impl Fn(usize) -> Vec<Key>,
    ) -> Result<()> {
        self.join_with(count, async |index| {
            Stream::listen(endpoint, keys(index)).await
        })
        .await
    }

    pub async fn join_with(
        &self,
        count: usize,
        open: impl AsyncFn(usize) -> Result<Stream>,
    ) -> Result<()> {
        concurrently(count, JOINING_AT_ONCE, async |index| {
            open(index).await.map(|stream| self.add(stream))
        })
        .await
    }

    pub fn add(&self, stream: Stream) {
        self.add_stalled(stream, async {});
    }

    /// Adds a stream that reads nothing until `resume` completes.
    pub fn add_stalled(&self, mut stream: Stream, resume: impl Future<Output = ()> + 'static) {
        let mut ledger = self.shared.ledger.borrow_mut();
        for key in &stream.keys {
            *ledger.audience.entry(key.clone()).or_default() += 1;
        }
        let paid = vec![ledger.last_serial; stream.keys.len()];
        let (shared, last_tick) = (self.shared.clone(), ledger.last_tick);
        self.readers.borrow_mut().spawn_local(async move {
            resume.await;
            let Err(error) = shared.read(&mut stream, paid, last_tick).await;
            shared
                .ledger
                .borrow_mut()
                .fault
                .get_or_insert(error.context(format!("stream {}", stream.id)));
            shared.settled.notify_one();
        });
    }

    /// Makes a change of `key` that every stream now asking for it must hear. The caller emits it.
    pub fn expect(&self, key: Key) -> Event {
        let event = Event::new(key);
        self.expect_event(&event);
        event
    }

    /// Makes `count` more ticks that every push stream must hear, and returns the last. The caller emits them.
    /// Only the last is awaited, since a stream that hears it with one missing has failed.
    pub fn expect_ticks(&self, count: u64) -> Tick {
        let number = self.shared.ledger.borrow().last_tick.number + count;
        self.expect_event(&Event {
            key: Key::Ticks,
            stamp: number,
            padding: 0,
        });
        self.shared.ledger.borrow_mut().last_tick = Tick { number };
        Tick { number }
    }

    pub fn expect_event(&self, event: &Event) {
        assert!(
            !self.awaits(&event.key),
            "a second event for {:?} would hide the loss of the first",
            event.key
        );
        let mut ledger = self.shared.ledger.borrow_mut();
        let streams = *ledger
            .audience
            .get(&event.key)
            .expect("an expected event has an audience");
        ledger.last_serial += 1;
        let debt = Debt {
            serial: ledger.last_serial,
            stamp: event.stamp,
            since: Instant::now(),
            streams,
        };
        ledger.debts.insert(event.key.clone(), debt);
    }

    pub fn awaits(&self, key: &Key) -> bool {
        self.shared.ledger.borrow().debts.contains_key(key)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.shared
            .ledger
            .borrow()
            .audience
            .keys()
            .cloned()
            .collect()
    }

    pub fn counts(&self) -> Counts {
        self.shared.ledger.borrow().counts
    }

    /// Waits until every expected event is heard, and returns how long each delivery took.
    pub async fn settle(&self) -> Result<Vec<Duration>> {
        let settled = async {
            loop {
                if let Some(latencies) = self.shared.ledger.borrow_mut().close()? {
                    return Ok(latencies);
                }
                self.shared.settled.notified().await;
            }
        };
        wait::patiently("deliveries", settled)
            .await
            .with_context(|| {
                let ledger = self.shared.ledger.borrow();
                let missing: usize = ledger.debts.values().map(|debt| debt.streams).sum();
                format!(
                    "{missing} deliveries are missing, for keys such as {:?}",
                    ledger.debts.keys().next()
                )
            })
    }
}

impl Shared {
    /// `paid` holds, for each of the stream's keys, the last debt that it does not owe.
    async fn read(
        &self,
        stream: &mut Stream,
        mut paid: Vec<u64>,
        mut last_tick: Tick,
    ) -> Result<Infallible> {
        let mut commented = false;
        while let Some(frame) = stream.frame().await? {
            let mut ledger = self.ledger.borrow_mut();
            match frame {
                Frame::Comment => {
                    ledger.counts.comments += 1;
                    ledger.counts.streams_with_comments += usize::from(!commented);
                    commented = true;
                }
                Frame::Data(data) => {
                    ledger
                        .hear(stream.id, &stream.keys, &data, &mut paid, &mut last_tick)
                        .with_context(|| format!("{:.400}", String::from_utf8_lossy(&data)))?;
                    if ledger.debts.is_empty() {
                        self.settled.notify_one();
                    }
                }
            }
        }
        bail!("it ended")
    }
}

impl Ledger {
    fn hear(
        &mut self,
        id: u64,
        keys: &[Key],
        data: &[u8],
        paid: &mut [u64],
        last_tick: &mut Tick,
    ) -> Result<()> {
        let message: Message = serde_json::from_slice(data)?;
        if message.method == Some(ticks::HEARTBEAT) && keys == [Key::Ticks] {
            return Ok(());
        }
        let key = message.key().context("neither a change nor a tick")?;
        let meta = message.params.meta;
        ensure!(meta.subscription_id == Some(id), "another stream's id");
        let position = keys
            .binary_search(&key)
            .ok()
            .context("a key that it did not ask for")?;
        let stamp = if key == Key::Ticks {
            last_tick.advance_to(message.params.data.context("a tick with no number")?)?;
            Some(last_tick.number)
        } else {
            meta.stamp
        };
        self.counts.deliveries += 1;
        self.counts.bytes += data.trim_ascii().len();
        self.counts.unstamped += usize::from(stamp.is_none());

        let Some(debt) = self.debts.get_mut(&key) else {
            return Ok(());
        };
        if paid[position] < debt.serial && stamp.is_none_or(|stamp| stamp >= debt.stamp) {
            paid[position] = debt.serial;
            self.latencies.push(debt.since.elapsed());
            debt.streams -= 1;
            if debt.streams == 0 {
                self.debts.remove(&key);
            }
        }
        Ok(())
    }

    fn close(&mut self) -> Result<Option<Vec<Duration>>> {
        match self.fault.take() {
            Some(fault) => Err(fault),
            None => Ok(self
                .debts
                .is_empty()
                .then(|| std::mem::take(&mut self.latencies))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owing(event: &Event, streams: usize) -> Ledger {
        let debt = Debt {
            serial: 1,
            stamp: event.stamp,
            since: Instant::now(),
            streams,
        };
        Ledger {
            debts: [(event.key.clone(), debt)].into(),
            ..Ledger::default()
        }
    }

    fn frame(event: &Event, id: u64) -> Vec<u8> {
        event.notification(&id.into()).to_string().into_bytes()
    }

    #[test]
    fn a_foreign_id_or_key_is_a_fault() {
        let event = Event::new(Key::Tools);
        let mut ledger = owing(&event, 1);
        assert!(
            ledger
                .hear(
                    1,
                    &[Key::Tools],
                    &frame(&event, 2),
                    &mut [0],
                    &mut Tick::default()
                )
                .is_err()
        );
        assert!(
            ledger
                .hear(
                    1,
                    &[Key::Prompts],
                    &frame(&event, 1),
                    &mut [0],
                    &mut Tick::default()
                )
                .is_err()
        );
        assert!(ledger.close().unwrap().is_none());
    }

    #[test]
    fn neither_an_older_event_nor_a_repeat_hides_a_loss() {
        let (older, event) = (Event::new(Key::Tools), Event::new(Key::Tools));
        let (mut ledger, mut first, mut second) = (owing(&event, 2), [0], [0]);
        ledger
            .hear(
                1,
                &[Key::Tools],
                &frame(&event, 1),
                &mut first,
                &mut Tick::default(),
            )
            .unwrap();
        ledger
            .hear(
                1,
                &[Key::Tools],
                &frame(&event, 1),
                &mut first,
                &mut Tick::default(),
            )
            .unwrap();
        ledger
            .hear(
                2,
                &[Key::Tools],
                &frame(&older, 2),
                &mut second,
                &mut Tick::default(),
            )
            .unwrap();
        assert!(ledger.close().unwrap().is_none());

        ledger
            .hear(
                2,
                &[Key::Tools],
                &frame(&event, 2),
                &mut second,
                &mut Tick::default(),
            )
            .unwrap();
        assert_eq!(ledger.close().unwrap().unwrap().len(), 2);
    }

    #[test]
    fn a_stream_must_hear_every_tick_once_and_in_order() {
        let hear = |numbers: &[u64]| {
            let awaited = Event {
                key: Key::Ticks,
                stamp: 3,
                padding: 0,
            };
            let (mut ledger, mut paid, mut last) = (owing(&awaited, 1), [0], Tick::default());
            for &number in numbers {
                let frame = Tick { number }.notification(&1.into()).to_string();
                ledger.hear(1, &[Key::Ticks], frame.as_bytes(), &mut paid, &mut last)?;
            }
            ledger.close().map(|latencies| latencies.is_some())
        };
        assert!(hear(&[1, 2, 3]).unwrap());
        assert!(!hear(&[1, 2]).unwrap());
        for faulty in [&[2, 3][..], &[1, 3], &[1, 1, 2, 3], &[2, 1, 3]] {
            assert!(hear(faulty).is_err(), "{faulty:?}");
        }
    }
}
