//! Push clients and pollers: some stay throughout, and some for one tick.

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::{
    client::{Endpoint, Fleet, Poller, Stream},
    ticks::Tick,
    wait,
};

pub struct Subscribers {
    residents: Audience,
    visitors: Audience,
}

#[derive(Default)]
struct Audience {
    streams: Fleet,
    pollers: Vec<Poller>,
}

impl Subscribers {
    pub async fn start(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self {
            residents: Audience::join(endpoint, Tick::default(), 200, 20).await?,
            visitors: Audience::default(),
        })
    }

    /// Adds visitors. From now on, all await the tick that follows `last`.
    pub async fn admit(&mut self, endpoint: &Endpoint, last: Tick) -> Result<()> {
        self.visitors = Audience::join(endpoint, last, 10, 2).await?;
        self.visitors.streams.expect_ticks(1);
        self.residents.streams.expect_ticks(1);
        Ok(())
    }

    /// Returns once all have the tick, and the visitors have left.
    pub async fn hear(&mut self, tick: Tick) -> Result<()> {
        self.residents.hear(tick).await?;
        std::mem::take(&mut self.visitors).hear(tick).await
    }
}

impl Audience {
    async fn join(endpoint: &Endpoint, last: Tick, streams: usize, pollers: usize) -> Result<Self> {
        let fleet = Fleet::after(last);
        (fleet.join_with(streams, async |_| Stream::ticks(endpoint).await)).await?;
        let pollers = (0..pollers).map(|_| Poller::start(endpoint, last));
        Ok(Self {
            streams: fleet,
            pollers: try_join_all(pollers).await?,
        })
    }

    async fn hear(&mut self, tick: Tick) -> Result<()> {
        self.streams.settle().await?;
        let polling = self.pollers.iter_mut().map(|poller| poller.catch_up(tick));
        (wait::patiently("the pollers", try_join_all(polling)).await).map(drop)
    }
}
