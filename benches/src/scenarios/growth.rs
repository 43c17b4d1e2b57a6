//! A union that grows by one URI for each client stays cheap, and loses nothing while it changes hands.

use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::{Fleet, Stream, concurrently},
    mcp::Key,
    peers::Gateway,
    report::Report,
    table::Table,
    upstream::Upstream,
    wait,
};

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
    clients: u32,
    /// How many join at once; a run for each
    #[arg(long, value_delimiter = ',', default_value = "500,1")]
    at_once: Vec<usize>,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("{} clients each add a URI", self.clients));
        let clients = usize::try_from(self.clients)?;
        let mut table = Table::new([
            "Seconds to join",
            "Seconds from then to one listen",
            "Listens opened",
            "Events, all heard",
        ]);
        for width in self.at_once {
            let upstream = Upstream::start()?;
            let gateway = Gateway::before(setup, &upstream.endpoint(), json!({})).await?;
            let (fleet, joined) = (Fleet::default(), std::cell::RefCell::new(Vec::new()));
            // A key whose last event is still on its way is left alone, so that a loss stays visible.
            let touch = async |key: Key| {
                if !fleet.awaits(&key) {
                    upstream.emit(&fleet.expect(key)).await;
                }
            };

            let start = Instant::now();
            concurrently(clients, width, async |index| {
                fleet.add(Stream::listen(&gateway.endpoint, vec![Key::numbered(index)]).await?);
                joined.borrow_mut().push(index);
                let earlier = joined.borrow()[joined.borrow().len() / 2];
                touch(Key::numbered(index)).await;
                touch(Key::numbered(earlier)).await;
                Ok(())
            })
            .await?;
            let joining = start.elapsed();

            let mut turns = (0..clients).cycle().step_by(37);
            wait::until("the listens to fold into one", async || {
                for index in turns.by_ref().take(5) {
                    touch(Key::numbered(index)).await;
                }
                Ok((upstream.counts().open_listens == 1).then_some(()))
            })
            .await?;
            let folding = start.elapsed() - joining;
            let mut heard = fleet.settle().await?.len();
            for index in 0..clients {
                touch(Key::numbered(index)).await;
            }
            heard += fleet.settle().await?.len();

            let (row, counts) = (format!("{width} at once"), upstream.counts());
            table.record(
                &row,
                [
                    joining.as_secs_f64(),
                    folding.as_secs_f64(),
                    counts.listens as f64,
                    heard as f64,
                ],
            );
            let named = counts.uris_named as f64 / clients as f64;
            report.at_most(
                &format!("{row}: times a URI is named upstream, mean"),
                Some(named.into()),
                20.0,
            );
            report.at_most(
                &format!("{row}: listens open at once"),
                Some(counts.most_open_listens.into()),
                64.0,
            );
            report.exactly(
                &format!("{row}: listens after quiet"),
                counts.open_listens,
                1,
            );
        }
        print!("{table}");
        Ok(())
    }
}
