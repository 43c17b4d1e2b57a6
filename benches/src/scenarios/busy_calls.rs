//! Whether a large fan-out holds up calls.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use clap::Args;
use futures_util::FutureExt;
use serde_json::json;

use super::alternating;
use crate::{
    Setup,
    client::{Endpoint, Fleet, calls::Callers},
    mcp::Key,
    peers::Gateway,
    report::Report,
    table::{Samples, Table},
    upstream::Upstream,
    wait,
};

const P99: &str = "99th percentile, ms";
const IDLE: &str = "idle gateway";
const BUSY: &str = "gateway during fan-out";

#[derive(Args, Clone, Copy)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
    /// Calls a second
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// The length of each round
    #[arg(long, default_value_t = 3)]
    seconds: u64,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "Calls during a fan-out to {} streams",
            self.streams
        ));
        let upstream = Upstream::start()?;
        let gateway = Gateway::before(setup, &upstream.endpoint(), json!({})).await?;
        let fleet = Fleet::default();
        fleet
            .join(&gateway.endpoint, self.streams, |_| vec![Key::Tools])
            .await?;

        // The last phase bypasses the gateway: it shows how much of the delay is the wait for a CPU.
        let phases = [
            (IDLE, gateway.endpoint.clone(), false),
            (BUSY, gateway.endpoint.clone(), true),
            ("upstream alone during fan-out", upstream.endpoint(), true),
        ];
        let mut table = Table::new(["Median, ms", P99, "Slowest, ms"]);
        for (row, endpoint, fanning_out) in alternating(setup, &phases) {
            let mut calls = pin!(wait::on_thread(move || self.call(endpoint)));
            let latencies = loop {
                if !fanning_out {
                    break calls.await?;
                }
                upstream.notify(&fleet, Key::Tools).await?;
                if let Some(latencies) = calls.as_mut().now_or_never() {
                    break latencies?;
                }
            };
            table.record(
                row,
                [
                    latencies.median(),
                    latencies.quantile(0.99),
                    latencies.max(),
                ],
            );
        }
        print!("{table}");
        let both = table.cell(BUSY, P99).zip(table.cell(IDLE, P99));
        let added = both.map(|(busy, idle)| busy.paired(&idle, |busy, idle| busy - idle));
        report.at_most("ms added to the 99th percentile", added, 10.0);
        Ok(())
    }

    async fn call(self, endpoint: Endpoint) -> Result<Samples> {
        let mut callers = Callers::connect(&endpoint, 32).await?;
        callers.pace(self.rate, Duration::from_millis(300)).await?;
        Ok(Samples::milliseconds(
            &callers
                .pace(self.rate, Duration::from_secs(self.seconds))
                .await?,
        ))
    }
}
