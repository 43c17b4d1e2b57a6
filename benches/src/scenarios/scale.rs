//! Whether memory grows in step with the load, and an event's cost only with its audience.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;

use super::in_turns;
use crate::{
    Setup,
    client::{Endpoint, Fleet, Stream},
    mcp::Key,
    peers::Gateway,
    report::Report,
    table::Table,
    upstream::Upstream,
    wait,
};

const MEMORY: &str = "Resident KiB above an empty gateway";
const CPU: &str = "CPU µs for an event that reaches one stream";
const URIS_PER_STREAM: usize = 100;
/// Only one stream asks for it.
const PROBE: &str = "file:///probe";
const EVENTS_PER_TURN: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Dimension {
    Streams,
    Uris,
    Scopes,
    Servers,
}

/// Each size is the larger of the two that are compared.
#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
    #[arg(long, default_value_t = 50_000)]
    uris: usize,
    #[arg(long, default_value_t = 1000)]
    scopes: usize,
    #[arg(long, default_value_t = 500)]
    servers: usize,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "streams,uris,scopes,servers"
    )]
    dimensions: Vec<Dimension>,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section("Ten times the load".to_owned());
        let empty = Loaded::start(setup, Dimension::Streams, 0).await?.resident;
        let mut table = Table::new([MEMORY, CPU]);
        for dimension in self.dimensions {
            let large = match dimension {
                Dimension::Streams => self.streams,
                Dimension::Uris => self.uris,
                Dimension::Scopes => self.scopes,
                Dimension::Servers => self.servers,
            };
            let name = format!("{dimension:?}")
                .to_lowercase()
                .replace("uris", "URIs");
            let row = |size| format!("{size} {name}");
            let mut pair = Vec::new();
            for size in [large / 10, large] {
                pair.push((size, Loaded::start(setup, dimension, size).await?));
            }
            for (size, loaded) in in_turns(setup, &pair) {
                let memory = (loaded.resident - empty) / 1024.0;
                ensure!(memory > 0.0, "{} are too few to measure", row(*size));
                table.record(row(*size), [memory, loaded.cpu_per_event().await?]);
            }
            for (_, loaded) in pair {
                loaded.check_every_stream().await?;
            }
            let ratio = |column| table.ratio(row(large), row(large / 10), column);
            report.at_most(
                &format!("Times the memory, for ten times the {name}"),
                ratio(MEMORY),
                12.0,
            );
            report.at_most(
                &format!("Times an event's CPU, for ten times the {name}"),
                ratio(CPU),
                1.1,
            );
        }
        print!("{table}");
        Ok(())
    }
}

/// A gateway under one kind of load.
struct Loaded {
    upstream: Upstream,
    gateway: Gateway,
    fleet: Fleet,
    resident: f64,
}

impl Loaded {
    async fn start(setup: &Setup, dimension: Dimension, size: usize) -> Result<Self> {
        let upstream = Upstream::start()?;
        let servers = if dimension == Dimension::Servers {
            size.max(1)
        } else {
            1
        };
        let gateway =
            Gateway::start(setup, json!({"servers": upstream.as_servers(servers)})).await?;
        let (first, fleet) = (gateway.route("s0"), Fleet::default());
        fleet.add(Stream::listen(&first, vec![Key::uri(PROBE)]).await?);

        let (streams, listens) = match dimension {
            Dimension::Streams => (size, 1),
            Dimension::Uris => (size / URIS_PER_STREAM, 1),
            Dimension::Scopes => (size, size + 1),
            Dimension::Servers => (size, servers),
        };
        let open = async |index: usize| {
            let (endpoint, keys) = match dimension {
                Dimension::Streams => (first.clone(), vec![Key::Tools]),
                Dimension::Uris => (
                    first.clone(),
                    (0..URIS_PER_STREAM)
                        .map(|uri| Key::numbered(index * URIS_PER_STREAM + uri))
                        .collect(),
                ),
                Dimension::Scopes => (
                    Endpoint {
                        bearer: Some(format!("user-{index}")),
                        ..first.clone()
                    },
                    vec![Key::Tools],
                ),
                Dimension::Servers => (gateway.route(&format!("s{index}")), vec![Key::Tools]),
            };
            Stream::listen(&endpoint, keys).await
        };
        fleet.join_with(streams, open).await?;
        upstream.folded_to(listens).await?;
        wait::quiet().await;
        let resident = gateway.process.anonymous_bytes()?;

        Ok(Self {
            upstream,
            gateway,
            fleet,
            resident,
        })
    }

    async fn cpu_per_event(&self) -> Result<f64> {
        let start = self.gateway.process.cpu()?;
        for _ in 0..EVENTS_PER_TURN {
            self.upstream.notify(&self.fleet, Key::uri(PROBE)).await?;
            // Apart in time, so that each event pays for a whole wake-up and none is merged.
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        Ok(self.gateway.process.cpu_micros_since(start)? / EVENTS_PER_TURN as f64)
    }

    /// The memory counts only if the streams that it holds work.
    async fn check_every_stream(self) -> Result<()> {
        for key in self.fleet.keys() {
            self.upstream.emit(&self.fleet.expect(key)).await;
        }
        self.fleet.settle().await.map(drop)
    }
}
