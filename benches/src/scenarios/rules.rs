//! What a stream costs on a group whose servers have access rules.

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::{
    Setup,
    client::{Endpoint, Fleet, Stream},
    mcp::Key,
    peers::{Gateway, Peer},
    report::Report,
    table::Table,
    upstream::{ToolList, Upstream},
    wait,
};

const RESIDENT: &str = "Resident bytes per stream";

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
    #[arg(long, default_value_t = 200)]
    servers: usize,
    /// Each has a key, and one server with a rule for it alone, so no two have the same rights
    #[arg(long, default_value_t = 100)]
    users: usize,
}

fn key_of(user: usize) -> String {
    format!("the-key-of-benchmark-user-{user}")
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("A group of {} servers with rules", self.servers));
        let mut table = Table::new([RESIDENT, "CPU µs per join"]);
        for _ in 0..setup.rounds {
            table.record(Peer::Listenmux, self.measure(setup).await?);
        }
        print!("{table}");
        report.at_most(RESIDENT, table.cell(Peer::Listenmux, RESIDENT), 2000.0);
        Ok(())
    }

    fn config(&self, upstream: &Upstream) -> Value {
        let mut servers = upstream.as_servers(self.servers);
        for index in 0..self.servers {
            servers[format!("s{index}")]["access"] = json!([
                {"tools": ["echo", "read_*"]},
                {"subjects": [format!("user-{index}")], "tools": ["write_*"]},
            ]);
        }
        let keys: Vec<_> = (0..self.users)
            .map(|user| json!({"name": format!("user-{user}"), "key": key_of(user)}))
            .collect();
        json!({"servers": servers, "groups": {"all": {"servers": ["s*"]}}, "auth": {"api_keys": keys}})
    }

    async fn measure(&self, setup: &Setup) -> Result<[f64; 2]> {
        let upstream = Upstream::start()?;
        let gateway = Gateway::start(setup, self.config(&upstream)).await?;
        let listen = async |index: usize| {
            let as_user = Endpoint {
                bearer: Some(key_of(index % self.users)),
                ..gateway.route("all")
            };
            Stream::listen(&as_user, vec![Key::Tools]).await
        };

        // The first stream opens every listen, which the others share.
        let fleet = Fleet::default();
        fleet.add(listen(0).await?);
        upstream.folded_to(self.servers).await?;
        wait::quiet().await;
        let (empty, idle) = (gateway.process.resident_bytes()?, gateway.process.cpu()?);
        fleet.join_with(self.streams, listen).await?;
        let join_micros = gateway.process.cpu_micros_since(idle)? / self.streams as f64;

        upstream.set_tool_list(ToolList {
            description: "changed".to_owned(),
            ..ToolList::default()
        });
        (upstream.emit_at(Some("/s0"), &fleet.expect(Key::Tools))).await;
        fleet.settle().await?;
        wait::quiet().await;
        let resident = (gateway.process.resident_bytes()? - empty) / self.streams as f64;
        Ok([resident, join_micros])
    }
}
