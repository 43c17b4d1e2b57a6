//! What a small relayed `tools/call` costs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::alternating;
use crate::{
    Setup,
    client::{Endpoint, calls::Callers},
    credentials::Credentials,
    peers::{Gateway, Peer},
    process::{self, Process},
    report::Report,
    table::{Samples, Table},
    upstream::Upstream,
};

const CPU: &str = "CPU µs per call";
const COLUMNS: [&str; 4] = [CPU, "Calls a second", "Median, ms", "99th percentile, ms"];

#[derive(Args)]
pub struct BesideProxies {
    #[command(flatten)]
    load: Load,
    #[arg(long, value_delimiter = ',', default_value = "listenmux,nginx,haproxy")]
    peers: Vec<Peer>,
}

impl BesideProxies {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Calls on {} connections", self.load.connections));
        let upstream = Upstream::start()?;
        let mut table = Table::new(COLUMNS);
        for peer in alternating(setup, &report.installed(setup, &self.peers)) {
            let (process, endpoint) = if matches!(peer, Peer::Listenmux | Peer::Baseline) {
                let gateway =
                    Gateway::build_before(peer, setup, &upstream.endpoint(), json!({})).await?;
                (gateway.process, gateway.endpoint)
            } else {
                let address = process::free_address()?;
                (
                    peer.relay(setup, address, upstream.address).await?,
                    Endpoint::new(address, "/mcp"),
                )
            };
            table.record(peer, self.load.measure(&process, &endpoint).await?);
        }
        report.plot(&table, CPU);
        table.add_ratios(Peer::Listenmux);
        print!("{table}");
        report.at_most(
            "CPU per call ÷ nginx's",
            table.ratio(Peer::Listenmux, Peer::Nginx, CPU),
            1.25,
        );
        Ok(())
    }
}

#[derive(Args)]
pub struct Load {
    #[arg(long, default_value_t = 64)]
    connections: u64,
    /// The length of each round
    #[arg(long, default_value_t = 3)]
    seconds: u64,
}

impl Load {
    pub async fn run_authenticated(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "Authenticated calls on {} connections",
            self.connections
        ));
        let (upstream, credentials) = (Upstream::start()?, Credentials::new()?);
        let (jwt, token) = credentials.jwt()?;
        let key = "a-key-that-only-this-benchmark-uses".to_owned();
        let kinds = [
            ("no auth", json!({}), None),
            (
                "API key",
                json!({"auth": {"api_keys": [{"name": "bench", "key": key}]}}),
                Some(key),
            ),
            ("RS256 JWT", json!({"auth": {"jwt": jwt}}), Some(token)),
        ];
        let mut table = Table::new(COLUMNS);
        for (row, config, bearer) in alternating(setup, &kinds) {
            let Gateway {
                process, endpoint, ..
            } = Gateway::before(setup, &upstream.endpoint(), config).await?;
            if bearer.is_some() {
                let anonymous = Callers::connect(&endpoint, 1)
                    .await?
                    .saturate(Duration::from_millis(100))
                    .await;
                let refused =
                    anonymous.is_err_and(|error| error.to_string().starts_with("HTTP 401"));
                ensure!(refused, "{row}: a call with no credential did not get 401");
            }
            table.record(
                row,
                self.measure(&process, &Endpoint { bearer, ..endpoint })
                    .await?,
            );
        }
        print!("{table}");
        Ok(())
    }

    async fn measure(&self, process: &Process, endpoint: &Endpoint) -> Result<[f64; 4]> {
        let mut callers = Callers::connect(endpoint, self.connections).await?;
        // Fills the pool of upstream connections.
        callers.saturate(Duration::from_millis(300)).await?;
        let (cpu, start) = (process.cpu()?, Instant::now());
        let latencies = callers.saturate(Duration::from_secs(self.seconds)).await?;
        let (cpu, seconds) = (
            process.cpu_micros_since(cpu)?,
            start.elapsed().as_secs_f64(),
        );
        let (calls, latencies) = (latencies.len() as f64, Samples::milliseconds(&latencies));
        Ok([
            cpu / calls,
            calls / seconds,
            latencies.median(),
            latencies.quantile(0.99),
        ])
    }
}
