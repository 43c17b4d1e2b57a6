//! What an idle stream and a delivery cost.

use anyhow::Result;
use clap::Args;

use super::{alternating, contender::Contender, in_turns, there_and_back};
use crate::{
    Setup, client::Fleet, credentials::Credentials, peers::Peer, report::Report, table::Table, wait,
};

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
        report.at_most(RESIDENT, table.cell(Peer::Listenmux, RESIDENT), 512.0);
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
        report.at_most(RESIDENT, table.cell(Peer::Listenmux, RESIDENT), 2500.0);
        Ok(())
    }
}

#[derive(Args)]
pub struct BesideFloor {
    /// For each peer. The harness holds them all at once
    #[arg(long, default_value_t = 6000)]
    streams: usize,
    #[arg(long, value_delimiter = ',', default_value = "listenmux,nchan,floor")]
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
            let micros = contender.take_turn(fleet).await?;
            table.record(peer, [micros / self.streams as f64]);
        }
        table.add_ratios(Peer::Listenmux);
        print!("{table}");
        let ratio_to = |base| table.ratio(Peer::Listenmux, base, CPU);
        report.at_most("CPU per delivery ÷ Nchan's", ratio_to(Peer::Nchan), 0.7);
        let what = "CPU per delivery ÷ the write loop's";
        report.at_most(what, ratio_to(Peer::Floor), 1.0);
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
        report.at_most("CPU per join ÷ Nchan's", ratio, 0.95);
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
