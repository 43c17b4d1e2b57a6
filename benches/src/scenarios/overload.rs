//! Past its stream limit the gateway refuses cleanly, and goes on serving what it admitted.

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::{Fleet, JOINING_AT_ONCE, Stream, calls::Callers, concurrently},
    mcp::Key,
    peers::{Gateway, Peer},
    report::Report,
    table::Table,
    upstream::Upstream,
};

#[derive(Args)]
pub struct Options {
    /// The gateway's `max_streams`
    #[arg(long, default_value_t = 10_000)]
    limit: usize,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Twice a limit of {} streams", self.limit));
        let upstream = Upstream::start()?;
        let gateway = Gateway::before(
            setup,
            &upstream.endpoint(),
            json!({"limits": {"max_streams": self.limit}}),
        )
        .await?;
        let fleet = Fleet::default();
        fleet
            .join(&gateway.endpoint, self.limit, |_| vec![Key::Tools])
            .await?;
        let listens = upstream.counts().listens;

        // Each newcomer names a new URI, which would cost a listen if it were let in.
        let refused = Cell::new(0);
        let newcomers = concurrently(self.limit, JOINING_AT_ONCE, async |index| {
            Stream::listen(&gateway.endpoint, vec![Key::Tools, Key::numbered(index)])
                .await?
                .ends_cleanly()
                .await?;
            refused.set(refused.get() + 1);
            Ok(())
        });
        let events = async {
            let mut heard = 0;
            loop {
                let last = refused.get() == self.limit;
                heard += upstream.notify(&fleet, Key::Tools).await?.len();
                if last {
                    return Ok(heard);
                }
            }
        };
        let calls = async {
            let (mut callers, mut latencies) =
                (Callers::connect(&gateway.endpoint, 8).await?, Vec::new());
            while refused.get() < self.limit {
                latencies.extend(callers.saturate(Duration::from_millis(100)).await?);
            }
            Ok(latencies.len())
        };
        let ((), heard, calls) = tokio::try_join!(newcomers, events, calls)?;

        let mut table = Table::new([
            "Deliveries meanwhile, all heard",
            "Calls meanwhile, all answered",
        ]);
        table.record(Peer::Listenmux, [heard as f64, calls as f64]);
        print!("{table}");
        report.exactly(
            "Refusals with an ack and a clean result",
            refused.get(),
            self.limit,
        );
        report.exactly(
            "Streams still open",
            gateway.metric("listenmux_downstream_streams").await? as usize,
            self.limit,
        );
        report.exactly(
            "Listens that the refused caused",
            upstream.counts().listens - listens,
            0,
        );
        Ok(())
    }
}
