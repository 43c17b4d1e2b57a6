//! What an idle stream and a delivery cost.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::alternating;
use crate::{
    Setup,
    client::{Endpoint, Fleet, Stream},
    credentials::Credentials,
    mcp::Key,
    peers::{Gateway, Peer},
    process::{self, Process},
    report::Report,
    table::{Samples, Table},
    upstream::Upstream,
    wait,
};

const RESIDENT: &str = "Resident bytes per stream";
const CPU: &str = "CPU µs per delivery";
const LAST: &str = "ms until the last client hears";
const COLUMNS: [&str; 5] = [
    RESIDENT,
    "Kernel bytes per connection, both ends",
    CPU,
    "Median delivery, ms",
    LAST,
];

#[derive(Args)]
pub struct BesideNchan {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
    #[arg(long, default_value_t = 30)]
    events: usize,
    #[arg(long, value_delimiter = ',', default_value = "listenmux,nchan,floor")]
    peers: Vec<Peer>,
}

impl BesideNchan {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Fan-out to {} streams", self.streams));
        let table = compare(setup, report, &self.peers, self.streams, self.events).await?;
        report.at_most(RESIDENT, table.cell(Peer::Listenmux, RESIDENT), 1024.0);
        report.at_most(
            "CPU per delivery ÷ Nchan's",
            table.ratio(Peer::Listenmux, Peer::Nchan, CPU),
            0.8,
        );
        report.at_most(
            "Time to the last client ÷ Nchan's",
            table.ratio(Peer::Listenmux, Peer::Nchan, LAST),
            1.0,
        );
        Ok(())
    }
}

#[derive(Args)]
pub struct BesideMcp {
    /// The SDKs refuse the 1,025th
    #[arg(long, default_value_t = 1000)]
    streams: usize,
    #[arg(long, default_value_t = 30)]
    events: usize,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "listenmux,mcp-proxy,typescript,python"
    )]
    peers: Vec<Peer>,
}

impl BesideMcp {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("MCP servers with {} streams", self.streams));
        compare(setup, report, &self.peers, self.streams, self.events)
            .await
            .map(drop)
    }
}

#[derive(Args)]
pub struct OverTls {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
    #[arg(long, default_value_t = 30)]
    events: usize,
}

impl OverTls {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Fan-out to {} TLS streams", self.streams));
        let credentials = Credentials::new()?;
        let (tls, connector) = credentials.tls()?;
        let mut table = Table::new(COLUMNS);
        for (row, config, connector) in alternating(
            setup,
            &[
                ("TLS", json!({"tls": tls}), Some(connector)),
                ("cleartext", json!({}), None),
            ],
        ) {
            let mut contender = Contender::gateway(Peer::Listenmux, setup, config).await?;
            contender.endpoint.tls = connector;
            table.record(row, contender.measure(self.streams, self.events).await?);
        }
        table.add_ratios("TLS");
        print!("{table}");
        Ok(())
    }
}

async fn compare(
    setup: &Setup,
    report: &mut Report,
    peers: &[Peer],
    streams: usize,
    events: usize,
) -> Result<Table<5>> {
    let mut table = Table::new(COLUMNS);
    for peer in alternating(setup, &report.installed(setup, peers)) {
        table.record(
            peer,
            Contender::start(setup, peer)
                .await?
                .measure(streams, events)
                .await?,
        );
    }
    report.plot(&table, RESIDENT);
    report.plot(&table, CPU);
    table.add_ratios(Peer::Listenmux);
    print!("{table}");
    Ok(table)
}

/// How a contender learns of a change.
enum Source {
    Upstream(Upstream),
    Publisher(Endpoint),
    Tool(Peer),
}

struct Contender {
    process: Process,
    endpoint: Endpoint,
    source: Source,
}

impl Contender {
    async fn start(setup: &Setup, peer: Peer) -> Result<Self> {
        let address = process::free_address()?;
        let (path, source) = match peer {
            Peer::Listenmux | Peer::Baseline => return Self::gateway(peer, setup, json!({})).await,
            Peer::Nchan | Peer::Floor => (
                "/subscribe",
                Source::Publisher(Endpoint::new(address, "/publish")),
            ),
            _ => ("/mcp", Source::Tool(peer)),
        };
        Ok(Self {
            process: peer.serve(setup, address).await?,
            endpoint: Endpoint::new(address, path),
            source,
        })
    }

    async fn gateway(build: Peer, setup: &Setup, config: serde_json::Value) -> Result<Self> {
        let upstream = Upstream::start()?;
        let Gateway {
            process, endpoint, ..
        } = Gateway::build_before(build, setup, &upstream.endpoint(), config).await?;
        Ok(Self {
            process,
            endpoint,
            source: Source::Upstream(upstream),
        })
    }

    async fn measure(self, streams: usize, events: usize) -> Result<[f64; 5]> {
        // One stream and one event come first, so that code loaded on first use is not charged to the streams.
        let fleet = Fleet::default();
        fleet.add(self.open().await?);
        self.notify(&fleet).await?;
        wait::quiet().await;

        let (resident, kernel) = (self.process.resident_bytes()?, process::kernel_bytes()?);
        let added = streams.saturating_sub(1);
        fleet.join_with(added, async |_| self.open().await).await?;
        self.notify(&fleet).await?;
        wait::quiet().await;
        let resident = (self.process.resident_bytes()? - resident) / added as f64;
        let kernel = (process::kernel_bytes()? - kernel) / added as f64;

        let (mut medians, mut lasts) = (Samples::default(), Samples::default());
        let start = self.process.cpu()?;
        for _ in 0..events {
            let latencies = Samples::milliseconds(&self.notify(&fleet).await?);
            medians.0.push(latencies.median());
            lasts.0.push(latencies.max());
            // Lets a server finish its own clean-up, so that events do not overlap.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let cpu = self.process.cpu_micros_since(start)? / (streams * events) as f64;
        Ok([resident, kernel, cpu, medians.median(), lasts.median()])
    }

    async fn open(&self) -> Result<Stream> {
        match self.source {
            Source::Publisher(_) => Stream::subscribe(&self.endpoint).await,
            Source::Upstream(_) | Source::Tool(_) => {
                Stream::listen(&self.endpoint, vec![Key::Tools]).await
            }
        }
    }

    /// The clock starts once the trigger's connection is open.
    async fn notify(&self, fleet: &Fleet) -> Result<Vec<Duration>> {
        match &self.source {
            Source::Upstream(upstream) => return upstream.notify(fleet, Key::Tools).await,
            Source::Publisher(publisher) => {
                let mut connection = publisher.connect().await?;
                let body = fleet
                    .expect(Key::Tools)
                    .notification(&Stream::broadcast_id())
                    .to_string();
                wait::patiently(
                    "the publisher",
                    connection.exchange(&publisher.encode("POST", &[], &body)),
                )
                .await?;
            }
            Source::Tool(peer) => {
                let mut call = peer.change(&self.endpoint, &Key::Tools).await?;
                fleet.expect(Key::Tools);
                call.send().await?;
            }
        }
        fleet.settle().await
    }
}
