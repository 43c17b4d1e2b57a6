//! What a large relayed answer costs.

use anyhow::{Result, ensure};
use clap::Args;
use serde::de::IgnoredAny;
use serde_json::json;

use super::in_turns;
use crate::{
    Setup,
    client::calls::result_of,
    mcp::Request,
    peers::{Peer, Relay},
    report::Report,
    table::{MIB, Table},
    upstream::{LARGE_TOOL, Shape, Upstream},
    wait,
};

const CPU: &str = "CPU ms per answer";
const ANSWERS_PER_TURN: u32 = 3;

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10)]
    mib: u64,
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "listenmux,nginx,listenmux-http2"
    )]
    peers: Vec<Peer>,
    #[arg(long, value_delimiter = ',', default_value = "text,values")]
    shapes: Vec<Shape>,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        let upstream = Upstream::start()?;
        for &shape in &self.shapes {
            report.section(format!("Answers of {} MiB, as {shape}", self.mib));
            self.compare_cpu(setup, report, &upstream, shape).await?;
            self.check_memory(setup, report, &upstream, shape).await?;
        }
        Ok(())
    }

    async fn compare_cpu(
        &self,
        setup: &Setup,
        report: &mut Report,
        upstream: &Upstream,
        shape: Shape,
    ) -> Result<()> {
        let mut relays = Vec::new();
        for peer in report.installed(setup, &self.peers) {
            let mut relay = Relay::start(peer, setup, upstream).await?;
            if peer == Peer::Nginx {
                relay.endpoint.path = "/large".to_owned();
            }
            ensure_well_formed(&relay, shape).await?;
            relays.push(relay);
        }
        let mut table = Table::new([CPU]);
        for relay in in_turns(setup, &relays) {
            let start = relay.process.cpu()?;
            fetch(relay, shape, self.mib, ANSWERS_PER_TURN).await?;
            let milliseconds = relay.process.cpu_micros_since(start)? / 1e3;
            table.record(&relay.name, [milliseconds / f64::from(ANSWERS_PER_TURN)]);
        }
        table.add_ratios_to(Peer::Nginx);
        table.add_ratios_to(Peer::Baseline);
        print!("{table}");
        let ratio = table.ratio(Peer::Listenmux, Peer::Nginx, CPU);
        report.at_most("CPU per answer ÷ nginx's", ratio, 1.1);
        Ok(())
    }

    async fn check_memory(
        &self,
        setup: &Setup,
        report: &mut Report,
        upstream: &Upstream,
        shape: Shape,
    ) -> Result<()> {
        for peer in [Peer::Listenmux, Peer::ListenmuxHttp2] {
            let relay = Relay::start(peer, setup, upstream).await?;
            fetch(&relay, shape, 1, ANSWERS_PER_TURN).await?;
            let before = relay.process.peak_resident_bytes()?;
            fetch(&relay, shape, 10 * self.mib, 1).await?;
            let growth = (relay.process.peak_resident_bytes()? - before) / MIB;
            let what = format!(
                "MiB more at the peak for {} MiB than for 1, of {peer}",
                10 * self.mib
            );
            report.at_most(&what, Some(growth.into()), 2.0);
        }
        Ok(())
    }
}

fn request(shape: Shape, mib: u64) -> Request {
    Request::tool(1, LARGE_TOOL, json!({"mib": mib, "shape": shape}))
}

/// The turns only count bytes, and a relay might stop reading an answer that is not JSON.
async fn ensure_well_formed(relay: &Relay, shape: Shape) -> Result<()> {
    let mut connection = relay.endpoint.connect().await?;
    let request = request(shape, 1);
    (result_of::<IgnoredAny>(&mut connection, &relay.endpoint, &request).await).map(drop)
}

/// Reads answers to their ends, and keeps none.
async fn fetch(relay: &Relay, shape: Shape, mib: u64, count: u32) -> Result<()> {
    let request = relay.endpoint.post(&request(shape, mib));
    let mut connection = relay.endpoint.connect().await?;
    let fetching = async {
        for _ in 0..count {
            connection.send(&request).await?;
            let mut size = 0;
            while let Some(piece) = connection.piece().await? {
                size += piece.len() as u64;
            }
            ensure!(size >> 20 == mib, "an answer of {mib} MiB had {size} bytes");
        }
        Ok(())
    };
    wait::patiently("large answers", fetching).await
}
