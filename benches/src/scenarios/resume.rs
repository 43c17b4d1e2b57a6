//! A whole fleet comes back to a new process.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;

use super::alternating;
use crate::{
    Setup,
    client::{Fleet, JOINING_AT_ONCE, Stream, concurrently},
    mcp::Key,
    peers::Gateway,
    report::Report,
    table::Table,
    upstream::Upstream,
    wait,
};

const RESIDENT: &str = "Resident bytes per stream";

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
}

fn filter(index: usize) -> Vec<Key> {
    vec![Key::Tools, Key::numbered(index % 100)]
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("{} streams resume", self.streams));
        let mut table = Table::new(["ms until the last is told", "Listens", "List calls"]);
        for _ in 0..setup.rounds {
            table.record("A new process", self.restart(setup).await?);
        }
        println!("{table}");

        let mut table = Table::new([RESIDENT]);
        for (row, resume) in alternating(setup, &[("resume", true), ("without", false)]) {
            table.record(row, [self.idle_bytes(setup, resume).await?]);
        }
        print!("{table}");
        let both = table
            .cell("resume", RESIDENT)
            .zip(table.cell("without", RESIDENT));
        let added = both.map(|(with, without)| with.paired(&without, |a, b| a - b));
        report.at_most("Bytes that resume adds to a stream", added, 64.0);
        Ok(())
    }

    /// The clients come back as fast as they can, without the delay that spreads real ones out.
    async fn restart(&self, setup: &Setup) -> Result<[f64; 3]> {
        let upstream = Upstream::start()?;
        let start =
            async || Gateway::before(setup, &upstream.endpoint(), json!({"resume": true})).await;
        let (old, lost) = (start().await?, RefCell::new(Vec::new()));
        concurrently(self.streams, JOINING_AT_ONCE, async |index| {
            let stream = Stream::listen(&old.endpoint, filter(index)).await?;
            lost.borrow_mut().push(stream);
            Ok(())
        })
        .await?;
        drop(old);

        let new = start().await?;
        let (fleet, before, started) = (Fleet::default(), upstream.counts(), Instant::now());
        let resume = async |_| {
            let stream = lost.borrow_mut().pop().context("no stream is left")?;
            stream.resume(&new.endpoint).await
        };
        fleet.join_with(self.streams, resume).await?;
        let (took, after) = (started.elapsed(), upstream.counts());
        let heard = upstream.notify(&fleet, Key::Tools).await?.len();
        ensure!(
            heard == self.streams,
            "{heard} streams heard the next change"
        );
        Ok([
            took.as_secs_f64() * 1e3,
            (after.listens - before.listens) as f64,
            (after.tool_lists - before.tool_lists) as f64,
        ])
    }

    async fn idle_bytes(&self, setup: &Setup, resume: bool) -> Result<f64> {
        let upstream = Upstream::start()?;
        let gateway =
            Gateway::before(setup, &upstream.endpoint(), json!({"resume": resume})).await?;
        let (fleet, mut resident) = (Fleet::default(), Vec::new());
        for count in [1, self.streams] {
            fleet
                .join(&gateway.endpoint, count, |_| vec![Key::Tools])
                .await?;
            upstream.notify(&fleet, Key::Tools).await?;
            wait::quiet().await;
            resident.push(gateway.process.resident_bytes()?);
        }
        Ok((resident[1] - resident[0]) / self.streams as f64)
    }
}
