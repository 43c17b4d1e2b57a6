//! A client that polls for ticks at the pace that it is told, on a connection of its own.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::{Connection, Endpoint, calls::result_of};
use crate::ticks::{self, Occurrence, Tick};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Batch {
    events: Vec<Occurrence>,
    cursor: String,
    #[serde(default)]
    truncated: bool,
    #[serde(default)]
    has_more: bool,
    next_poll_ms: Option<u64>,
}

pub struct Poller {
    pub polls: u64,
    pub last_tick: Tick,
    endpoint: Endpoint,
    connection: Connection,
    cursor: Option<String>,
    pause: Duration,
}

impl Poller {
    /// Gets a cursor for "now", which must be between `last` and the next tick.
    pub async fn start(endpoint: &Endpoint, last: Tick) -> Result<Self> {
        let mut poller = Self {
            polls: 0,
            last_tick: last,
            endpoint: endpoint.clone(),
            connection: endpoint.connect().await?,
            cursor: None,
            pause: Duration::ZERO,
        };
        poller.poll().await?;
        Ok(poller)
    }

    /// Polls until it has every tick up to `last`. A gap, or a tick out of turn, fails.
    pub async fn follow(&mut self, last: Tick) -> Result<()> {
        while self.last_tick < last {
            tokio::time::sleep(self.pause).await;
            self.poll().await?;
        }
        Ok(())
    }

    /// The same, but it begins without a pause.
    pub async fn catch_up(&mut self, last: Tick) -> Result<()> {
        self.pause = Duration::ZERO;
        self.follow(last).await
    }

    async fn poll(&mut self) -> Result<()> {
        self.polls += 1;
        let request = ticks::request(self.polls, ticks::POLL, json!({"cursor": self.cursor}));
        let batch: Batch = result_of(&mut self.connection, &self.endpoint, &request).await?;
        ensure!(!batch.truncated, "a poller was told of a gap");
        for event in batch.events {
            self.last_tick.advance_to(event.data)?;
        }
        self.cursor = Some(batch.cursor);
        self.pause = if batch.has_more {
            Duration::ZERO
        } else {
            Duration::from_millis(batch.next_poll_ms.context("no nextPollMs")?)
        };
        Ok(())
    }
}
