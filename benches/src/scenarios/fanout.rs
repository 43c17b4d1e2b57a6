//! What an idle stream and a delivery cost.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;

use super::{alternating, in_turns, there_and_back};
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

/// Lets a server finish its own clean-up, so that events do not overlap.
const BETWEEN_EVENTS: Duration = Duration::from_millis(20);
const RESIDENT: &str = "Resident bytes per stream";
const CPU: &str = "CPU µs per delivery";
const LAST: &str = "ms until the last client hears";
const JOIN: &str = "CPU µs per join";
const COLUMNS: [&str; 6] = [
    RESIDENT,
    "Kernel bytes per connection, both ends",
    CPU,
    "Median delivery, ms",
    LAST,
    JOIN,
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
        report.at_most(RESIDENT, table.cell(Peer::Listenmux, RESIDENT), 750.0);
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
        let peers = report.installed(setup, &[Peer::Listenmux, Peer::Nchan]);
        for peer in alternating(setup, &peers) {
            let contender = Contender::with_tls(setup, peer, &tls, &connector).await?;
            table.record(peer, contender.measure(self.streams, self.events).await?);
        }
        report.plot(&table, RESIDENT);
        table.add_ratios(Peer::Listenmux);
        print!("{table}");
        report.at_most(RESIDENT, table.cell(Peer::Listenmux, RESIDENT), 5000.0);
        Ok(())
    }
}

#[derive(Args)]
pub struct BesideFloor {
    /// For each peer. The harness holds them all at once
    #[arg(long, default_value_t = 9000)]
    streams: usize,
    #[arg(long, value_delimiter = ',', default_value = "listenmux,floor")]
    peers: Vec<Peer>,
}

impl BesideFloor {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Deliveries to {} streams", self.streams));
        let mut contenders = Vec::new();
        for peer in report.installed(setup, &self.peers) {
            let (contender, fleet) = (Contender::start(setup, peer).await?, Fleet::default());
            (fleet.join_with(self.streams, async |_| contender.open().await)).await?;
            contenders.push((peer, contender, fleet));
        }
        let mut table = Table::new([CPU]);
        for (peer, contender, fleet) in in_turns(setup, &contenders) {
            let start = contender.process.cpu()?;
            contender.notify(fleet).await?;
            tokio::time::sleep(BETWEEN_EVENTS).await;
            let micros = contender.process.cpu_micros_since(start)?;
            table.record(peer, [micros / self.streams as f64]);
        }
        table.add_ratios(Peer::Listenmux);
        print!("{table}");
        let ratio = table.ratio(Peer::Listenmux, Peer::Floor, CPU);
        report.at_most("CPU per delivery ÷ the write loop's", ratio, 1.1);
        Ok(())
    }
}

#[derive(Args)]
pub struct Joins {
    /// For each peer. The harness holds them all at once
    #[arg(long, default_value_t = 9500)]
    streams: usize,
    /// How many join in one turn
    #[arg(long, default_value_t = 500)]
    at_once: usize,
}

impl Joins {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Joins, up to {} streams", self.streams));
        let peers = report.installed(setup, &[Peer::Listenmux, Peer::Nchan]);
        let mut table = Table::new([JOIN]);
        for _ in 0..setup.rounds {
            let mut contenders = Vec::new();
            for peer in &peers {
                contenders.push((
                    peer,
                    Contender::start(setup, *peer).await?,
                    Fleet::default(),
                ));
            }
            let turns = u16::try_from(self.streams / self.at_once)?;
            for (peer, contender, fleet) in there_and_back(&contenders, turns) {
                let start = contender.process.cpu()?;
                (fleet.join_with(self.at_once, async |_| contender.open().await)).await?;
                let micros = contender.process.cpu_micros_since(start)?;
                table.record(peer, [micros / self.at_once as f64]);
            }
            for (_, contender, fleet) in &contenders {
                contender.notify(fleet).await?;
            }
            drop(contenders);
            wait::quiet().await;
        }
        table.add_ratios(Peer::Listenmux);
        print!("{table}");
        let ratio = table.ratio(Peer::Listenmux, Peer::Nchan, JOIN);
        report.at_most("CPU per join ÷ Nchan's", ratio, 1.0);
        Ok(())
    }
}

async fn compare(
    setup: &Setup,
    report: &mut Report,
    peers: &[Peer],
    streams: usize,
    events: usize,
) -> Result<Table<6>> {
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

    async fn with_tls(
        setup: &Setup,
        peer: Peer,
        tls: &Value,
        connector: &TlsConnector,
    ) -> Result<Self> {
        let secure = |endpoint| Endpoint {
            tls: Some(connector.clone()),
            ..endpoint
        };
        if peer == Peer::Listenmux {
            let mut contender = Self::gateway(peer, setup, json!({"tls": tls})).await?;
            contender.endpoint = secure(contender.endpoint);
            return Ok(contender);
        }
        let address = process::free_address()?;
        Ok(Self {
            process: Peer::serve_nchan(setup, address, Some(tls)).await?,
            endpoint: secure(Endpoint::new(address, "/subscribe")),
            source: Source::Publisher(secure(Endpoint::new(address, "/publish"))),
        })
    }

    async fn gateway(build: Peer, setup: &Setup, config: Value) -> Result<Self> {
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

    async fn measure(self, streams: usize, events: usize) -> Result<[f64; 6]> {
        // One stream and one event come first, so that code loaded on first use is not charged to the streams.
        let fleet = Fleet::default();
        fleet.add(self.open().await?);
        self.notify(&fleet).await?;
        wait::quiet().await;

        let (resident, kernel) = (self.process.resident_bytes()?, process::kernel_bytes()?);
        let added = streams.saturating_sub(1);
        let idle = self.process.cpu()?;
        fleet.join_with(added, async |_| self.open().await).await?;
        let join = self.process.cpu_micros_since(idle)? / added as f64;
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
            tokio::time::sleep(BETWEEN_EVENTS).await;
        }
        let cpu = self.process.cpu_micros_since(start)? / (streams * events) as f64;
        Ok([
            resident,
            kernel,
            cpu,
            medians.median(),
            lasts.median(),
            join,
        ])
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
