//! What the Events extension costs: the server, and the gateway for each push stream and each delivery.

use std::{cell::RefCell, fmt, pin::pin, time::Duration};

use anyhow::Result;
use clap::Args;
use futures_util::{TryStreamExt, stream::FuturesUnordered};
use serde_json::json;

use super::{alternating, contender::Contender, in_turns};
use crate::{
    Setup,
    client::{Fleet, JOINING_AT_ONCE, Poller, Stream, concurrently},
    peers::{Gateway, Peer},
    report::Report,
    table::Table,
    ticks::Tick,
    upstream::Upstream,
    wait,
};

const RESIDENT: &str = "Resident bytes per stream";
const CPU: &str = "CPU µs per delivery";
/// Ticks come back to back, since one at a time could not arrive out of order.
const BURST: u64 = 5;
/// So that the bursts span many polls.
const BETWEEN_BURSTS: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 10_000)]
    streams: usize,
    #[arg(long, default_value_t = 1000)]
    pollers: usize,
    /// Of five events each, while streams and pollers share the subscription
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    bursts: u64,
    /// For each of the three whose CPU is compared. The harness holds them all at once
    #[arg(long, default_value_t = 6000)]
    streams_side_by_side: usize,
}

#[derive(Clone, Copy)]
enum Kind {
    Push,
    Listen,
    Nchan,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Push => "listenmux, events",
            Self::Listen => "listenmux, changes",
            Self::Nchan => "Nchan with its buffer",
        })
    }
}

impl Kind {
    async fn start(self, setup: &Setup) -> Result<Contender> {
        match self {
            Self::Push => Contender::pushing_ticks(setup).await,
            Self::Listen => Contender::with_padded_changes(setup).await,
            Self::Nchan => Contender::buffering_nchan(setup).await,
        }
    }
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        self.share_one_subscription(setup, report).await?;
        // Each part's sockets must close before the next needs their descriptors.
        wait::quiet().await;
        self.compare_memory(setup, report).await?;
        wait::quiet().await;
        self.compare_cpu(setup, report).await
    }

    async fn share_one_subscription(&self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "{} push clients and {} pollers of one event",
            self.streams, self.pollers
        ));
        let upstream = Upstream::with_ticks()?;
        let gateway = Gateway::before(setup, &upstream.endpoint(), json!({})).await?;
        let (fleet, pollers) = (Fleet::default(), RefCell::new(Vec::new()));
        (fleet.join_with(self.streams, async |_| {
            Stream::ticks(&gateway.endpoint).await
        }))
        .await?;
        concurrently(self.pollers, JOINING_AT_ONCE, async |_| {
            let poller = Poller::start(&gateway.endpoint, Tick::default()).await?;
            pollers.borrow_mut().push(poller);
            Ok(())
        })
        .await?;

        let mut pollers = pollers.into_inner();
        self.emit_bursts(&upstream, &fleet, &mut pollers).await?;

        let (server, pushed) = (upstream.counts(), fleet.counts().deliveries);
        let polls: u64 = pollers.iter().map(|poller| poller.polls).sum();
        let polled: u64 = pollers.iter().map(|poller| poller.last_tick.number).sum();
        let mut table = Table::new(["Push streams", "Polls", "Events pushed", "Events polled"]);
        table.record(
            "Clients of the gateway",
            [
                self.streams as f64,
                polls as f64,
                pushed as f64,
                polled as f64,
            ],
        );
        print!("{table}");
        report.exactly("Subscriptions that the server saw", server.event_streams, 1);
        report.exactly("Polls that the server saw", server.event_polls, 0);
        Ok(())
    }

    /// Returns once every stream and every poller has every tick.
    async fn emit_bursts(
        &self,
        upstream: &Upstream,
        fleet: &Fleet,
        pollers: &mut [Poller],
    ) -> Result<()> {
        let last = Tick {
            number: self.bursts * BURST,
        };
        let following: FuturesUnordered<_> = (pollers.iter_mut())
            .map(|poller| poller.follow(last))
            .collect();
        let mut polling = following.try_collect::<()>();
        let pushing = async {
            for _ in 0..self.bursts {
                upstream.tick_up_to(fleet.expect_ticks(BURST));
                fleet.settle().await?;
                tokio::time::sleep(BETWEEN_BURSTS).await;
            }
            fleet.settle().await.map(drop)
        };
        let mut pushing = pin!(pushing);
        // A poller that misses the last tick would poll for ever, so patience begins once that is emitted.
        tokio::select! {
            polled = &mut polling => {
                polled?;
                pushing.await
            }
            pushed = &mut pushing => {
                pushed?;
                wait::patiently("the pollers", polling).await
            }
        }
    }

    async fn compare_memory(&self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("{} idle push streams", self.streams));
        let mut table = Table::new([RESIDENT, "CPU µs per join"]);
        for kind in alternating(setup, &[Kind::Push, Kind::Listen]) {
            let [resident, .., join] = kind.start(setup).await?.measure(self.streams, 1).await?;
            table.record(kind, [resident, join]);
        }
        table.add_ratios(Kind::Push);
        print!("{table}");
        report.at_most(RESIDENT, table.cell(Kind::Push, RESIDENT), 1000.0);
        Ok(())
    }

    async fn compare_cpu(&self, setup: &Setup, report: &mut Report) -> Result<()> {
        let streams = self.streams_side_by_side;
        report.section(format!("Deliveries of events to {streams} streams"));
        let nchan = report.installed(setup, &[Peer::Nchan]);
        let kinds = [Kind::Push, Kind::Listen].into_iter();
        let mut contenders = Vec::new();
        for kind in kinds.chain(nchan.iter().map(|_| Kind::Nchan)) {
            let (contender, fleet) = (kind.start(setup).await?, Fleet::default());
            (fleet.join_with(streams, async |_| contender.open().await)).await?;
            contenders.push((kind, contender, fleet));
        }
        let mut table = Table::new([CPU, "Bytes per message"]);
        for (kind, contender, fleet) in in_turns(setup, &contenders) {
            let before = fleet.counts().bytes;
            let micros = contender.take_turn(fleet).await?;
            let bytes = (fleet.counts().bytes - before) as f64;
            table.record(kind, [micros, bytes].map(|total| total / streams as f64));
        }
        table.add_ratios(Kind::Push);
        print!("{table}");
        let ratio_to = |base| table.ratio(Kind::Push, base, CPU);
        report.at_most(
            "CPU per delivery ÷ a change's",
            ratio_to(Kind::Listen),
            1.15,
        );
        report.at_most("CPU per delivery ÷ Nchan's", ratio_to(Kind::Nchan), 1.0);
        Ok(())
    }
}
