//! More streams than there are descriptors or ports.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::{Fleet, Multiplexer, Stream, calls::Callers},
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
        let gateway = Gateway::before(setup, &upstream.endpoint(), json!({})).await?;
        let (process, endpoint) = (&gateway.process, &gateway.endpoint);
        let (empty, start) = (process.resident_bytes()?, Instant::now());

        let (fleet, mut connections, mut joined) = (Fleet::default(), Vec::new(), 0);
        while joined < self.streams {
            let connection =
                wait::patiently("a connection", Multiplexer::connect(endpoint)).await?;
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
        search_beside_calls(&gateway, report).await
    }
}

/// An operator searches all streams, back to back, while clients call.
async fn search_beside_calls(gateway: &Gateway, report: &mut Report) -> Result<()> {
    const CALLS_A_SECOND: u32 = 1000;
    const SPAN: Duration = Duration::from_secs(5);
    let mut callers = Callers::connect(&gateway.endpoint, 16).await?;
    let undisturbed = callers.pace(CALLS_A_SECOND, SPAN).await?;
    let searching = async {
        let (start, mut searches) = (Instant::now(), 0);
        while start.elapsed() < SPAN {
            gateway.admin("/clients.json?uri=nowhere").await?;
            searches += 1;
        }
        Ok(start.elapsed() / searches)
    };
    let (disturbed, search) = tokio::try_join!(callers.pace(CALLS_A_SECOND, SPAN), searching)?;
    let [before, during] =
        [undisturbed, disturbed].map(|calls| Samples::milliseconds(&calls).quantile(0.99));
    println!("A search of all streams takes {search:.0?}.");
    report.at_most(
        "ms that searches add to the 99th percentile of calls",
        Some((during - before).into()),
        10.0,
    );
    Ok(())
}
