//! What a user costs whose token is forwarded, and who so has a scope and a listen of their own.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::alternating;
use crate::{
    Setup,
    client::{Endpoint, Fleet, Stream},
    mcp::Key,
    peers::{Gateway, Peer},
    report::Report,
    table::Table,
    upstream::Upstream,
    wait,
};

const RESIDENT: &str = "Resident bytes per user";

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 5000)]
    users: usize,
    #[arg(long, default_value_t = 40)]
    token_bytes: usize,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("{} users with listens of their own", self.users));
        let mut table = Table::new([RESIDENT, "CPU µs per join"]);
        for peer in alternating(setup, &[Peer::Listenmux, Peer::ListenmuxHttp2]) {
            table.record(peer, self.measure(setup, peer).await?);
        }
        print!("{table}");
        for (peer, limit) in [(Peer::Listenmux, 4000.0), (Peer::ListenmuxHttp2, 6000.0)] {
            report.at_most(
                &format!("{RESIDENT}, of {peer}"),
                table.cell(peer, RESIDENT),
                limit,
            );
        }
        Ok(())
    }

    async fn measure(&self, setup: &Setup, peer: Peer) -> Result<[f64; 2]> {
        let upstream = Upstream::start()?;
        let gateway = Gateway::build_before(peer, setup, &upstream.endpoint(), json!({})).await?;
        let listen = async |index: usize| {
            let as_user = Endpoint {
                bearer: Some(format!("{index:0width$}", width = self.token_bytes)),
                ..gateway.endpoint.clone()
            };
            Stream::listen(&as_user, vec![Key::Tools]).await
        };

        let fleet = Fleet::default();
        fleet.add(listen(self.users).await?);
        wait::quiet().await;
        let (empty, idle) = (gateway.process.resident_bytes()?, gateway.process.cpu()?);
        fleet.join_with(self.users, listen).await?;
        let join_micros = gateway.process.cpu_micros_since(idle)? / self.users as f64;
        upstream.folded_to(self.users + 1).await?;
        upstream.notify(&fleet, Key::Tools).await?;
        wait::quiet().await;
        let resident = (gateway.process.resident_bytes()? - empty) / self.users as f64;
        Ok([resident, join_micros])
    }
}
