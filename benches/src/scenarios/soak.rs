//! Nothing piles up while clients, URIs and scopes come and go.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::mixed;
use crate::{
    Setup,
    client::{Endpoint, Fleet, Stream, calls::Callers},
    mcp::{Event, Key},
    peers::Gateway,
    report::Report,
    table::{MIB, Table},
    upstream::Upstream,
};

const MEMORY: &str = "Resident MiB";
const DESCRIPTORS: &str = "Descriptors";
const QUARTERS: [&str; 4] = [
    "first quarter",
    "second quarter",
    "third quarter",
    "last quarter",
];

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// Streams that stay throughout
    #[arg(long, default_value_t = 5000)]
    streams: usize,
    /// Streams that join and leave each second, each with a URI never seen before, and one in 20 with a new scope
    #[arg(long, default_value_t = 200)]
    visitors: usize,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Soak for {} s", self.seconds));
        ensure!(self.seconds >= 8, "a soak needs at least 8 s");
        let upstream = Upstream::start()?;
        let Gateway {
            process, endpoint, ..
        } = Gateway::before(setup, &upstream.endpoint(), json!({})).await?;
        let (residents, common) = (Fleet::default(), Key::uri("file:///common"));
        residents
            .join(&endpoint, self.streams, |index| {
                mixed::filter(index, &common)
            })
            .await?;
        let mut callers = Callers::connect(&endpoint, 16).await?;

        let mut table = Table::new([MEMORY, DESCRIPTORS, "Listens"]);
        let (start, mut visits, mut deliveries, mut calls) = (Instant::now(), 0, 0, 0);
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        while let Some(quarter) = QUARTERS.get(usize::try_from(
            start.elapsed().as_secs() * 4 / self.seconds,
        )?) {
            ticks.tick().await;
            let visitors = Fleet::default();
            let visit = async |index: usize| {
                let number = visits + index;
                let bearer = number
                    .is_multiple_of(20)
                    .then(|| format!("visitor-{number}"));
                let keys = vec![Key::Tools, Key::uri(&format!("file:///visitor/{number}"))];
                Stream::listen(
                    &Endpoint {
                        bearer,
                        ..endpoint.clone()
                    },
                    keys,
                )
                .await
            };
            let events = async {
                visitors.join_with(self.visitors, visit).await?;
                change_everything(&upstream, [&residents, &visitors]).await
            };
            let (heard, answered) =
                tokio::try_join!(events, callers.pace(1000, Duration::from_millis(500)))?;
            visits += self.visitors;
            deliveries += heard;
            calls += answered.len();
            let listens = upstream.counts().open_listens as f64;
            table.record(
                quarter,
                [
                    process.resident_bytes()? / MIB,
                    process.descriptors()? as f64,
                    listens,
                ],
            );
        }
        println!(
            "{table}\n{visits} joins and leaves, {deliveries} deliveries and {calls} calls, all checked."
        );

        // The first quarter is the allocator's and the pools' warm-up.
        for (column, limit) in [(MEMORY, 1.1), (DESCRIPTORS, 1.02)] {
            let median = |quarter| table.cell(quarter, column).unwrap_or_default().median();
            let growth = median(QUARTERS[3]) / median(QUARTERS[1]);
            report.at_most(
                &format!("{column}, last quarter ÷ second"),
                Some(growth.into()),
                limit,
            );
        }
        Ok(())
    }
}

/// One event for each key that anybody asks for. Returns the deliveries.
async fn change_everything(upstream: &Upstream, fleets: [&Fleet; 2]) -> Result<usize> {
    let mut events = std::collections::HashMap::new();
    for fleet in fleets {
        for key in fleet.keys() {
            fleet.expect_event(events.entry(key.clone()).or_insert_with(|| Event::new(key)));
        }
    }
    for event in events.values() {
        upstream.emit(event).await;
    }
    Ok(fleets[0].settle().await?.len() + fleets[1].settle().await?.len())
}
