//! Users with tokens of their own share one listen, and cost little more than streams without.

use anyhow::Result;
use clap::Args;
use serde_json::json;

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

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    users: usize,
    #[arg(long, default_value_t = 800)]
    token_bytes: usize,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("{} users under listen_as", self.users));
        let upstream = Upstream::start()?;
        let watcher = json!({"headers": {"authorization": "Bearer watcher"}});
        let server = json!({"url": upstream.endpoint().url(), "listen_as": watcher});
        let gateway = Gateway::start(setup, json!({"servers": {"upstream": server}})).await?;
        let route = gateway.route("upstream");
        let listen = async |index: usize| {
            let bearer = Some(format!("{index:0width$}", width = self.token_bytes));
            let as_user = Endpoint {
                bearer,
                ..route.clone()
            };
            Stream::listen(&as_user, vec![Key::Tools, Key::uri("file:///common")]).await
        };

        let fleet = Fleet::default();
        fleet.add(listen(self.users).await?);
        let (empty, idle) = (gateway.process.resident_bytes()?, gateway.process.cpu()?);
        fleet.join_with(self.users, listen).await?;
        let join_micros = (gateway.process.cpu()? - idle).as_secs_f64() * 1e6 / self.users as f64;
        upstream.folded_to(1).await?;
        upstream.notify(&fleet, Key::Tools).await?;
        wait::quiet().await;
        let resident = (gateway.process.resident_bytes()? - empty) / self.users as f64;
        let besides_token = resident - self.token_bytes as f64;

        let mut table = Table::new([
            "Resident bytes per stream",
            "Besides the token",
            "CPU µs per join",
        ]);
        table.record("listenmux", [resident, besides_token, join_micros]);
        print!("{table}");
        report.at_most(
            "Bytes per stream besides the token",
            Some(besides_token.into()),
            2_500.0,
        );
        Ok(())
    }
}
