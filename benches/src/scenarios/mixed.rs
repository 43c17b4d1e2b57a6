//! Many different filters share one listen to a real server, and each hears only its own part.

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::{Endpoint, Fleet},
    mcp::Key,
    peers::{Gateway, Peer},
    process,
    report::Report,
    table::{Samples, Table},
    wait,
};

const URIS: usize = 100;

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
}

/// Every combination of the three lists, most with one of the URIs, and all with `always`.
pub fn filter(index: usize, always: &Key) -> Vec<Key> {
    let lists = [Key::Tools, Key::Prompts, Key::Resources]
        .into_iter()
        .enumerate();
    let lists = lists.filter_map(|(bit, key)| (index >> bit & 1 == 1).then_some(key));
    lists
        .chain((!index.is_multiple_of(3)).then(|| Key::numbered(index % URIS)))
        .chain([always.clone()])
        .collect()
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "{} mixed filters before the TypeScript server",
            self.streams
        ));
        let server = Endpoint::new(process::free_address()?, "/mcp");
        let _server = Peer::Typescript.serve(setup, server.address).await?;
        let gateway = Gateway::before(setup, &server, json!({})).await?;
        let (fleet, sentinel) = (Fleet::default(), Key::uri("file:///sentinel"));
        let empty = gateway.process.resident_bytes()?;
        fleet
            .join(&gateway.endpoint, self.streams, |index| {
                filter(index, &sentinel)
            })
            .await?;

        // The kernel's count does not rest on the gateway's word. Pooled connections expire, and listens stay.
        let folded = async || Ok((process::connections_to(server.address)? == 1).then_some(()));
        wait::until("the server to have a single connection", folded).await?;
        let resident = (gateway.process.resident_bytes()? - empty) / self.streams as f64;

        // The server has no tool that changes the other two lists. The sentinel goes last: whatever was
        // sent to a stream by mistake has arrived, and failed the fleet, before it.
        let mut keys = fleet.keys();
        keys.retain(|key| ![&Key::Prompts, &Key::Resources, &sentinel].contains(&key));
        keys.push(sentinel);
        let mut latencies = Vec::new();
        for key in &keys {
            let mut call = Peer::Typescript.change(&gateway.endpoint, key).await?;
            fleet.expect(key.clone());
            call.send().await?;
            latencies.extend(fleet.settle().await?);
        }

        let mut table = Table::new(["Events", "Deliveries", "Slowest delivery, ms"]);
        table.record(
            Peer::Listenmux,
            [
                keys.len() as f64,
                latencies.len() as f64,
                Samples::milliseconds(&latencies).max(),
            ],
        );
        print!("{table}");
        report.exactly(
            "Listens",
            gateway.metric("listenmux_upstream_listens").await? as usize,
            1,
        );
        report.exactly(
            "Streams",
            gateway.metric("listenmux_downstream_streams").await? as usize,
            self.streams,
        );
        report.exactly(
            "Notifications, one for each event asked for",
            fleet.counts().deliveries,
            latencies.len(),
        );
        report.at_most("Resident bytes per stream", Some(resident.into()), 2048.0);
        Ok(())
    }
}
