//! What a group adds to a call.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::load::{CPU, Load, Row, Work};
use crate::{
    Setup,
    peers::{Gateway, Relay},
    report::Report,
    upstream::Upstream,
};

const DIRECT: &str = "direct";
const THROUGH_GROUP: &str = "through the group";

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    load: Load,
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    servers: u16,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Calls through a group of {}", self.servers));
        let upstream = Upstream::start()?;
        let config = json!({
            "servers": upstream.as_servers(self.servers.into()),
            "groups": {"all": {"servers": ["s*"]}},
        });
        let mut rows = Vec::new();
        for (name, work) in [
            (DIRECT, Work::EchoAtServers(self.servers.into())),
            (THROUGH_GROUP, Work::EchoAtMembers(self.servers.into())),
        ] {
            let mut gateway = Gateway::start(setup, config.clone()).await?;
            gateway.endpoint = gateway.route("all");
            rows.push(Row::new(Relay::of_gateway(name, gateway), work));
        }
        let mut table = self.load.compare(setup, &rows).await?;
        table.add_ratios_to(DIRECT);
        print!("{table}");
        let ratio = table.ratio(THROUGH_GROUP, DIRECT, CPU);
        report.at_most("CPU per call ÷ a direct one's", ratio, 1.15);
        Ok(())
    }
}
