//! What a configured server costs while nobody calls it.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::{Fleet, Stream},
    mcp::Key,
    peers::Gateway,
    report::Report,
    table::Table,
    upstream::Upstream,
    wait,
};

const RESIDENT: &str = "Resident bytes per server";
const METRICS: &str = "Bytes of /metrics per server";
const IDLE: &str = "idle";
const WITH_STREAM: &str = "with a stream and its listen";
/// The probes' connections have closed by then, and their memory has gone back.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Options {
    /// The servers of the smaller gateway
    #[arg(long, default_value_t = 100)]
    few: usize,
    /// The servers of the larger one
    #[arg(long, default_value_t = 1100)]
    many: usize,
}

/// Of a whole gateway.
struct Size {
    resident: f64,
    metrics: f64,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("From {} servers to {}", self.few, self.many));
        ensure!(
            (1..self.many).contains(&self.few),
            "--few must be at least 1, and less than --many"
        );
        let added = (self.many - self.few) as f64;
        let mut table = Table::new([RESIDENT, METRICS]);
        for _ in 0..setup.rounds {
            let (small, large) =
                tokio::try_join!(measure(setup, self.few), measure(setup, self.many))?;
            for ((row, small), large) in [IDLE, WITH_STREAM].iter().zip(small).zip(large) {
                let growth = [
                    large.resident - small.resident,
                    large.metrics - small.metrics,
                ];
                table.record(row, growth.map(|bytes| bytes / added));
            }
        }
        print!("{table}");
        report.at_most(RESIDENT, table.cell(IDLE, RESIDENT), 25_000.0);
        report.at_most(METRICS, table.cell(IDLE, METRICS), 2_000.0);
        Ok(())
    }
}

/// While idle, and then with a stream on each server.
async fn measure(setup: &Setup, servers: usize) -> Result<[Size; 2]> {
    let upstream = Upstream::start()?;
    let gateway = Gateway::start(setup, json!({"servers": upstream.as_servers(servers)})).await?;
    wait::until("a probe of each server", async || {
        Ok((upstream.counts().paths_probed == servers).then_some(()))
    })
    .await?;
    let idle = settled_size(&gateway, servers).await?;

    let fleet = Fleet::default();
    let listen =
        async |index| Stream::listen(&gateway.route(&format!("s{index}")), vec![Key::Tools]).await;
    fleet.join_with(servers, listen).await?;
    upstream.folded_to(servers).await?;
    upstream.notify(&fleet, Key::Tools).await?;
    Ok([idle, settled_size(&gateway, servers).await?])
}

async fn settled_size(gateway: &Gateway, servers: usize) -> Result<Size> {
    tokio::time::sleep(SETTLING).await;
    let size = Size {
        resident: gateway.process.resident_bytes()?,
        metrics: gateway.admin("/metrics").await?.len() as f64,
    };
    let up = gateway.metric("listenmux_server_up").await? as usize;
    ensure!(up == servers, "only {up} of {servers} servers are up");
    Ok(size)
}
