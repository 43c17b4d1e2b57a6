//! What a webhook costs, and whether dead receivers delay the others.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::alternating;
use crate::{
    Setup,
    client::{Endpoint, JOINING_AT_ONCE, concurrently, webhook::subscribe},
    peers::Gateway,
    receivers::{Behaviour, Receiver, all_have},
    report::Report,
    table::{Samples, Table},
    ticks::Tick,
    upstream::Upstream,
};

const NONE_DEAD: &str = "none dead";
const SOME_DEAD: &str = "with dead receivers";
const P99: &str = "99th percentile, ms";
const SUBSCRIPTIONS: &str = "Subscriptions at the server";
const COLUMNS: [&str; 5] = [
    "Median, ms",
    P99,
    "Slowest, ms",
    "Deliveries for each CPU-second",
    SUBSCRIPTIONS,
];

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 1000)]
    subscriptions: usize,
    /// Of the receivers. Half of them refuse connections, and half hang
    #[arg(long, default_value_t = 100)]
    dead: usize,
    /// API keys, which have equal shares of the subscriptions and of the dead
    #[arg(long, default_value_t = 10)]
    keys: usize,
    /// Events a second
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// The length of each round. It must span the gateway's timeout of 5 s and the retry after it
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(7..))]
    seconds: u32,
}

fn key_of(user: usize) -> String {
    format!("the-key-of-benchmark-user-{user}")
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "{} webhooks, with {} dead receivers",
            self.subscriptions, self.dead
        ));
        ensure!(
            (1..self.subscriptions).contains(&self.dead),
            "some receivers must be dead, and some not"
        );
        let mut table = Table::new(COLUMNS);
        for row in alternating(setup, &[NONE_DEAD, SOME_DEAD]) {
            table.record(row, self.measure(setup, row == SOME_DEAD).await?);
        }
        table.add_ratios(SOME_DEAD);
        print!("{table}");
        let ratio = table.ratio(SOME_DEAD, NONE_DEAD, P99);
        report.at_most(
            "The others' 99th percentile ÷ that with none dead",
            ratio,
            2.0,
        );
        let most = (table.column(SUBSCRIPTIONS).iter())
            .filter(|(row, _)| [NONE_DEAD, SOME_DEAD].contains(&row.as_str()))
            .map(|(_, rounds)| rounds.max() as usize)
            .max();
        report.exactly("Subscriptions that the server saw", most.unwrap_or(0), 1);
        Ok(())
    }

    /// The dead are spread evenly, so that no order of delivery can put them all last.
    fn fate(&self, index: usize) -> Behaviour {
        let dead_before = |index: usize| (index * self.dead).div_ceil(self.subscriptions);
        if dead_before(index + 1) == dead_before(index) {
            Behaviour::Answers
        } else if dead_before(index).is_multiple_of(2) {
            Behaviour::RefusesConnections
        } else {
            Behaviour::Hangs
        }
    }

    fn config(&self, receivers: &[Receiver]) -> Value {
        let keys: Vec<_> = (0..self.keys)
            .map(|user| json!({"name": format!("user-{user}"), "key": key_of(user)}))
            .collect();
        let urls: Vec<_> = receivers.iter().map(Receiver::url).collect();
        json!({"auth": {"api_keys": keys}, "webhooks": {"allow": urls}})
    }

    async fn measure(&self, setup: &Setup, with_dead: bool) -> Result<[f64; 5]> {
        let behaviour = |index| {
            if with_dead {
                self.fate(index)
            } else {
                Behaviour::Answers
            }
        };
        let receivers = (0..self.subscriptions)
            .map(|index| Receiver::start(behaviour(index), Tick::default()))
            .collect::<Result<Vec<_>>>()?;
        let upstream = Upstream::with_ticks()?;
        let gateway = Gateway::before(setup, &upstream.endpoint(), self.config(&receivers)).await?;
        concurrently(receivers.len(), JOINING_AT_ONCE, async |index| {
            let as_user = Endpoint {
                bearer: Some(key_of(index * self.keys / receivers.len())),
                ..gateway.endpoint.clone()
            };
            subscribe(&as_user, &receivers[index].url(), None).await
        })
        .await?;

        // The first tick opens the connections. If it counted, it would be the 99th percentile of both rows.
        let first = Tick::default().next();
        upstream.tick_up_to(first);
        all_have(&receivers, first).await?;

        let start = gateway.process.cpu()?;
        let (emitted, last) = self.emit_after(first, &upstream).await;
        all_have(&receivers, last).await?;
        let cpu_seconds = gateway.process.cpu_micros_since(start)? / 1e6;
        if with_dead {
            self.require_attempts_on_the_dead(&gateway, &receivers)
                .await?;
        }

        let (mut deliveries, mut latencies) = (0, Vec::new());
        for (index, receiver) in receivers.iter().enumerate() {
            let arrivals = receiver.arrivals().into_iter().skip(1);
            deliveries += arrivals.len();
            if self.fate(index) == Behaviour::Answers {
                latencies.extend(
                    arrivals
                        .zip(&emitted)
                        .map(|(arrival, emit)| arrival - *emit),
                );
            }
        }
        let latencies = Samples::milliseconds(&latencies);
        Ok([
            latencies.median(),
            latencies.quantile(0.99),
            latencies.max(),
            deliveries as f64 / cpu_seconds,
            upstream.counts().event_streams as f64,
        ])
    }

    /// Emits on a fixed schedule, so that a gateway that pauses gets no rest. Returns the times and the last tick.
    async fn emit_after(&self, mut tick: Tick, upstream: &Upstream) -> (Vec<Instant>, Tick) {
        let (start, gap) = (Instant::now(), Duration::from_secs(1) / self.rate);
        let mut emitted = Vec::new();
        for count in 1..=self.rate * self.seconds {
            tokio::time::sleep_until((start + gap * count).into()).await;
            tick = tick.next();
            emitted.push(Instant::now());
            upstream.tick_up_to(tick);
        }
        (emitted, tick)
    }

    /// A gateway that never tried the dead would meet the target for the wrong reason.
    async fn require_attempts_on_the_dead(
        &self,
        gateway: &Gateway,
        receivers: &[Receiver],
    ) -> Result<()> {
        let untried = (receivers.iter())
            .filter(|receiver| receiver.behaviour == Behaviour::Hangs)
            .filter(|receiver| receiver.arrivals().is_empty())
            .count();
        ensure!(untried == 0, "{untried} hanging receivers got no request");
        // A refused connection leaves no trace at the receiver.
        let attempts = "listenmux_webhook_attempts_total";
        let failed = gateway.metric_with(attempts, r#"outcome="failed""#).await?;
        ensure!(
            failed >= self.dead as f64,
            "only {failed} attempts failed, with {} dead receivers",
            self.dead
        );
        Ok(())
    }
}
