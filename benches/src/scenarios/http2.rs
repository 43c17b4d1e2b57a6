//! More streams than there are descriptors or ports.

use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::{Fleet, Multiplexer, Stream},
    mcp::Key,
    peers::{Gateway, Peer},
    report::Report,
    table::{MIB, Samples, Table},
    upstream::Upstream,
    wait,
};

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    streams: usize,
    /// Streams on each connection, unless the gateway allows fewer
    #[arg(long, default_value_t = 1000)]
    per_connection: usize,
    #[arg(long, default_value_t = 3)]
    events: usize,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("{} streams over HTTP/2", self.streams));
        let upstream = Upstream::start()?;
        let Gateway {
            process, endpoint, ..
        } = Gateway::before(setup, &upstream.endpoint(), json!({})).await?;
        let (empty, start) = (process.resident_bytes()?, Instant::now());

        let (fleet, mut connections, mut joined) = (Fleet::default(), Vec::new(), 0);
        while joined < self.streams {
            let connection =
                wait::patiently("a connection", Multiplexer::connect(&endpoint)).await?;
            let count = self
                .per_connection
                .min(connection.stream_limit())
                .clamp(1, self.streams - joined);
            fleet
                .join_with(count, async |_| {
                    Stream::listen_on(&connection, vec![Key::Tools]).await
                })
                .await?;
            connections.push(connection);
            joined += count;
        }
        let joining = start.elapsed().as_secs_f64();
        wait::quiet().await;
        let idle = process.resident_bytes()?;

        let (cpu, mut lasts, mut heard, mut most) = (process.cpu()?, Samples::default(), 0, idle);
        for _ in 0..self.events {
            let latencies = upstream.notify(&fleet, Key::Tools).await?;
            heard += latencies.len();
            lasts.0.push(Samples::milliseconds(&latencies).max());
            most = most.max(process.resident_bytes()?);
        }
        let cpu = process.cpu_micros_since(cpu)? / heard as f64;

        let mut table = Table::new([
            "Connections",
            "Seconds to join",
            "Resident bytes per idle stream",
            "CPU µs per delivery",
            "ms until the last client hears",
        ]);
        let per_stream = (idle - empty) / self.streams as f64;
        table.record(
            Peer::Listenmux,
            [
                connections.len() as f64,
                joining,
                per_stream,
                cpu,
                lasts.median(),
            ],
        );
        print!("{table}");
        report.at_most(
            "Resident MiB, idle or after an event",
            Some((most / MIB).into()),
            4096.0,
        );
        report.exactly("Deliveries", heard, self.streams * self.events);
        Ok(())
    }
}
