//! What streams cost while nothing happens.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::Fleet,
    mcp::Key,
    peers::{Gateway, Peer},
    report::Report,
    table::{Samples, Table},
    upstream::Upstream,
};

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
    /// Keep-alives come every 15 s, so this should span at least two
    #[arg(long, default_value_t = 45)]
    seconds: u32,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "{} idle streams for {} s",
            self.streams, self.seconds
        ));
        let upstream = Upstream::start()?;
        let Gateway {
            process, endpoint, ..
        } = Gateway::before(setup, &upstream.endpoint(), json!({})).await?;
        let fleet = Fleet::default();
        fleet
            .join(&endpoint, self.streams, |_| vec![Key::Tools])
            .await?;
        // The worst case for spreading: every stream falls silent at the same moment.
        upstream.notify(&fleet, Key::Tools).await?;

        let (before, mut cpu, mut comments) =
            (fleet.counts(), Samples::default(), Samples::default());
        for _ in 0..self.seconds {
            let (start, earlier) = (process.cpu()?, fleet.counts().comments);
            tokio::time::sleep(Duration::from_secs(1)).await;
            cpu.0.push(process.cpu_micros_since(start)? / 1e3);
            comments.0.push((fleet.counts().comments - earlier) as f64);
        }
        let after = fleet.counts();
        upstream.notify(&fleet, Key::Tools).await?;

        let mut table = Table::new([
            "CPU ms a second, mean",
            "CPU ms in the quietest second",
            "CPU ms in the busiest second",
            "Keep-alives",
            "CPU µs per keep-alive",
        ]);
        let (total, sent) = (
            cpu.0.iter().sum::<f64>(),
            (after.comments - before.comments) as f64,
        );
        table.record(
            Peer::Listenmux,
            [
                total / f64::from(self.seconds),
                cpu.min(),
                cpu.max(),
                sent,
                total * 1e3 / sent,
            ],
        );
        print!("{table}");
        report.exactly(
            "Streams that got a keep-alive",
            after.streams_with_comments,
            self.streams,
        );
        report.exactly("Notifications", after.deliveries - before.deliveries, 0);
        let busiest = 100.0 * comments.max() / self.streams as f64;
        report.at_most(
            "% of streams written to in the busiest second",
            Some(busiest.into()),
            25.0,
        );
        Ok(())
    }
}
