//! What a call and a list cost beside another proxy that speaks MCP.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::{
    load::{CPU, Load, Row, Work},
    search,
};
use crate::{
    Setup,
    peers::{Gateway, Peer, Relay},
    report::Report,
    upstream::Upstream,
};

#[derive(Args)]
pub struct Options {
    /// Few, since a turn lasts until the slowest peer has answered each of them
    #[arg(long, default_value_t = 8)]
    connections: u64,
    /// The length of each turn
    #[arg(long, default_value_t = 100)]
    milliseconds: u64,
    /// In the server's list
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    tools: u16,
    #[arg(long, value_delimiter = ',', default_value = "listenmux,nginx,fastmcp")]
    peers: Vec<Peer>,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "Calls beside an MCP proxy, on {} connections",
            self.connections
        ));
        let upstream = Upstream::start()?;
        let others = (1..self.tools).map(|number| search::tool(number.into()));
        let echo = json!({"name": "echo", "description": "The last tool", "inputSchema": {"type": "object"}});
        upstream.set_tools(others.chain([echo]).collect());
        let mut rows = Vec::new();
        for peer in report.installed(setup, &self.peers) {
            rows.push(Row::echoing(Relay::start(peer, setup, &upstream).await?));
        }
        self.compare(setup, report, &rows).await?;

        report.section(format!(
            "Lists of {} tools, on {} connections",
            self.tools, self.connections
        ));
        // By default, lists that arrive together share a call. No peer does that.
        let server = json!({"url": upstream.endpoint().url(), "cache": {"mode": "off"}});
        let unshared = Gateway::start(setup, json!({"servers": {"upstream": server}})).await?;
        let name = format!("{}, cache off", Peer::Listenmux);
        rows.push(Row::echoing(Relay::of_gateway(name, unshared)));
        for row in &mut rows {
            row.work = Work::List("The last tool".to_owned());
        }
        self.compare(setup, report, &rows).await
    }

    async fn compare(&self, setup: &Setup, report: &mut Report, rows: &[Row]) -> Result<()> {
        let load = Load {
            connections: self.connections,
            milliseconds: self.milliseconds,
        };
        let mut table = load.compare(setup, rows).await?;
        report.plot(&table, CPU);
        table.add_ratios_to(Peer::Nginx);
        print!("{table}");
        Ok(())
    }
}
