//! Streams outlive their server, and are told each time that it is back.

use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::{Endpoint, Fleet},
    mcp::Key,
    peers::{DEMO_RESOURCE, Gateway, Peer},
    process,
    report::Report,
    table::Table,
    wait,
};

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
    #[arg(long, default_value_t = 10)]
    restarts: usize,
    #[arg(long, value_delimiter = ',', default_value = "typescript,python,rmcp")]
    peers: Vec<Peer>,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "{} restarts under {} streams",
            self.restarts, self.streams
        ));
        let mut table = Table::new([
            "ms for the server to start",
            "ms from then until every client is told",
        ]);
        for peer in report.installed(setup, &self.peers) {
            let server = Endpoint::new(process::free_address()?, "/mcp");
            let mut running = peer.serve(setup, server.address).await?;
            let gateway = Gateway::before(setup, &server, json!({})).await?;
            let (fleet, keys) = (Fleet::default(), [Key::Tools, Key::uri(DEMO_RESOURCE)]);
            let filters = [&keys[..1], &keys[1..], &keys[..]];
            fleet
                .join(&gateway.endpoint, self.streams, |index| {
                    filters[index % 3].to_vec()
                })
                .await?;

            let mut repairs = 0;
            for _ in 0..self.restarts {
                // Frames that were on their way at the kill must not pass for the repair.
                drop(running);
                wait::quiet().await;
                for key in &keys {
                    fleet.expect(key.clone());
                }
                let start = Instant::now();
                running = peer.serve(setup, server.address).await?;
                let starting = start.elapsed();
                repairs += fleet.settle().await?.len();
                table.record(
                    peer,
                    [starting, start.elapsed() - starting].map(|time| time.as_secs_f64() * 1e3),
                );

                for key in &keys {
                    fleet.expect(key.clone());
                    peer.change(&gateway.endpoint, key).await?.send().await?;
                }
                fleet.settle().await?;
            }
            let asked: usize = (0..self.streams)
                .map(|index| filters[index % 3].len())
                .sum();
            report.exactly(
                &format!("{peer}: repairs heard"),
                repairs,
                asked * self.restarts,
            );
            let open = gateway.metric("listenmux_downstream_streams").await?;
            report.exactly(
                &format!("{peer}: streams still open"),
                open as usize,
                self.streams,
            );
        }
        print!("{table}");
        Ok(())
    }
}
