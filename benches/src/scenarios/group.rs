//! A group's clients share each member's listen, and hear every member.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::Fleet,
    mcp::{Event, Key},
    peers::{Gateway, Peer},
    report::Report,
    table::{Samples, Table},
    upstream::{ToolList, Upstream},
    wait,
};

const URI: &str = "file:///shared";
/// On each server's own route.
const DIRECT_CLIENTS: usize = 10;

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 5000)]
    clients: usize,
    #[arg(long, default_value_t = 50)]
    servers: usize,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "{} clients of a group of {} servers",
            self.clients, self.servers
        ));
        let upstream = Upstream::start()?;
        let members: Vec<_> = (0..self.servers).map(|index| format!("s{index}")).collect();
        let config = json!({"servers": upstream.as_servers(self.servers), "groups": {"all": {"servers": members}}});
        let gateway = Gateway::start(setup, config).await?;
        let resource_of = |member: &str| Key::uri(&format!("{member}+{URI}"));

        let (fleet, empty) = (Fleet::default(), gateway.process.resident_bytes()?);
        let filter = |index: usize| vec![Key::Tools, resource_of(&members[index % members.len()])];
        fleet
            .join(&gateway.route("all"), self.clients, filter)
            .await?;
        upstream.folded_to(self.servers).await?;
        wait::quiet().await;
        let resident = (gateway.process.resident_bytes()? - empty) / self.clients as f64;

        let (start, mut lasts, mut heard) = (gateway.process.cpu()?, Samples::default(), 0);
        for member in members.iter().take(self.clients) {
            let path = format!("/{member}");
            upstream.set_tool_list(ToolList {
                description: format!("changed at {member}"),
                ..ToolList::default()
            });
            upstream
                .emit_at(Some(&path), &fleet.expect(Key::Tools))
                .await;
            upstream
                .emit_at(
                    Some(&path),
                    &Event {
                        key: Key::uri(URI),
                        ..fleet.expect(resource_of(member))
                    },
                )
                .await;
            let latencies = fleet.settle().await?;
            heard += latencies.len();
            lasts.0.push(Samples::milliseconds(&latencies).max());
        }
        let cpu = gateway.process.cpu_micros_since(start)? / heard as f64;

        let mut table = Table::new([
            "Resident bytes per stream",
            "CPU µs per delivery",
            "ms until the last client hears",
        ]);
        table.record(Peer::Listenmux, [resident, cpu, lasts.median()]);
        print!("{table}");
        report.exactly("Listens", upstream.counts().open_listens, self.servers);

        let (direct, before) = (Fleet::default(), upstream.counts().listens);
        for member in members.iter().take(self.clients) {
            direct
                .join(&gateway.route(member), DIRECT_CLIENTS, |_| {
                    vec![Key::Tools, Key::uri(URI)]
                })
                .await?;
        }
        report.exactly(
            "Listens added by clients of the servers' own routes",
            upstream.counts().listens - before,
            0,
        );
        Ok(())
    }
}
