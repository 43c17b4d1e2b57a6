//! Requests as fast as some connections allow, to relays that take turns.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::Args;
use futures_util::future::try_join_all;
use serde_json::json;

use super::in_turns;
use crate::{
    Setup,
    client::{
        Endpoint,
        calls::{Call, Callers},
    },
    mcp::Request,
    peers::Relay,
    table::{Samples, Table},
};

pub const CPU: &str = "CPU µs per call";
const COLUMNS: [&str; 4] = [CPU, "Calls a second", "Median, ms", "99th percentile, ms"];
/// Fills the pool of upstream connections, and the processor's caches.
const WARM_UP: Duration = Duration::from_millis(30);

#[derive(Args)]
pub struct Load {
    #[arg(long, default_value_t = 64)]
    pub connections: u64,
    /// The length of each turn
    #[arg(long, default_value_t = 200)]
    pub milliseconds: u64,
}

/// What each connection asks for, again and again.
#[derive(Clone)]
pub enum Work {
    Echo,
    /// The connections are dealt out among this many servers, and use each one's own route.
    EchoAtServers(u64),
    /// The same servers, through a group.
    EchoAtMembers(u64),
    /// `tools/list`, whose result must have this text.
    List(String),
}

impl Work {
    async fn prepare(&self, endpoint: &Endpoint, id: u64) -> Result<Call> {
        match self {
            Self::Echo => Call::echo(endpoint, "echo", id).await,
            Self::EchoAtServers(count) => {
                let route = Endpoint {
                    path: format!("/mcp/s{}", id % count),
                    ..endpoint.clone()
                };
                Call::echo(&route, "echo", id).await
            }
            Self::EchoAtMembers(count) => {
                Call::echo(endpoint, &format!("s{}__echo", id % count), id).await
            }
            Self::List(expected) => {
                let request = Request::new(id, "tools/list", json!({}));
                Call::prepare(endpoint, &request, expected).await
            }
        }
    }
}

/// One row of a comparison.
pub struct Row {
    pub relay: Relay,
    pub work: Work,
    /// In all its turns so far, with their warm-ups.
    pub answered: Cell<usize>,
}

impl Row {
    pub fn new(relay: Relay, work: Work) -> Self {
        Self {
            relay,
            work,
            answered: Cell::new(0),
        }
    }

    pub fn echoing(relay: Relay) -> Self {
        Self::new(relay, Work::Echo)
    }
}

impl Load {
    pub async fn compare(&self, setup: &Setup, rows: &[Row]) -> Result<Table<4>> {
        let mut table = Table::new(COLUMNS);
        for row in in_turns(setup, rows) {
            table.record(&row.relay.name, self.take_turn(row).await?);
        }
        Ok(table)
    }

    async fn take_turn(&self, row: &Row) -> Result<[f64; 4]> {
        let Relay {
            process, endpoint, ..
        } = &row.relay;
        let preparing = (0..self.connections).map(|id| row.work.prepare(endpoint, id));
        let mut callers = Callers(try_join_all(preparing).await?);
        let warming = callers.saturate(WARM_UP).await?;
        let (cpu, start) = (process.cpu()?, Instant::now());
        let latencies = (callers.saturate(Duration::from_millis(self.milliseconds))).await?;
        let (cpu, seconds) = (
            process.cpu_micros_since(cpu)?,
            start.elapsed().as_secs_f64(),
        );
        (row.answered).set(row.answered.get() + warming.len() + latencies.len());
        let (calls, latencies) = (latencies.len() as f64, Samples::milliseconds(&latencies));
        Ok([
            cpu / calls,
            calls / seconds,
            latencies.median(),
            latencies.quantile(0.99),
        ])
    }
}
