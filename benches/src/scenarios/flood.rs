//! A reader that stalls costs little memory, holds up nobody, and misses no key's last change.

use std::time::Instant;

use anyhow::Result;
use clap::Args;
use futures_util::FutureExt;
use serde_json::json;
use tokio::sync::oneshot;

use super::alternating;
use crate::{
    Setup,
    client::{Fleet, Stream},
    mcp::{Event, Key},
    peers::Gateway,
    report::Report,
    table::{MIB, Table},
    upstream::Upstream,
    wait,
};

const GROWTH: &str = "Peak resident growth, MiB";
const TIME: &str = "ms until the others hear the last change";
const STALLED: &str = "one reader stalls";
const CONTROL: &str = "nobody stalls";

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 100)]
    megabytes: usize,
    #[arg(long, default_value_t = 200)]
    keys: usize,
    /// Bytes of padding in each event
    #[arg(long, default_value_t = 2000)]
    padding: usize,
    /// Readers that keep up
    #[arg(long, default_value_t = 4)]
    others: usize,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("A flood of {} MB", self.megabytes));
        let mut table = Table::new([GROWTH, TIME, "Frames that the extra reader got", "Repairs"]);
        for row in alternating(setup, &[STALLED, CONTROL]) {
            table.record(row, self.measure(setup, row == STALLED).await?);
        }
        print!("{table}");
        let worst = |column| {
            table
                .cell(STALLED, column)
                .map(|rounds| rounds.max().into())
        };
        report.at_most("Most resident growth in a round, MiB", worst(GROWTH), 16.0);
        report.at_most(
            "The others' time ÷ that with no stall",
            table.ratio(STALLED, CONTROL, TIME),
            1.25,
        );
        report.at_most("Repairs in place of a last change", worst("Repairs"), 0.0);
        Ok(())
    }

    async fn measure(&self, setup: &Setup, stalls: bool) -> Result<[f64; 4]> {
        let upstream = Upstream::start()?;
        let Gateway {
            process, endpoint, ..
        } = Gateway::before(setup, &upstream.endpoint(), json!({})).await?;
        let keys: Vec<_> = (0..self.keys).map(Key::numbered).collect();
        let (others, extra) = (Fleet::default(), Fleet::default());
        let (resume, resumed) = oneshot::channel::<()>();
        extra.add_stalled(
            Stream::listen(&endpoint, keys.clone()).await?,
            resumed.map(drop),
        );
        let resume = stalls.then_some(resume);
        others
            .join(&endpoint, self.others, |_| keys.clone())
            .await?;
        upstream.folded_to(1).await?;

        let (before, start) = (process.resident_bytes()?, Instant::now());
        let (mut peak, mut sent) = (before, 0);
        let flood = async {
            for pass in 0.. {
                let last = sent >= self.megabytes * 1_000_000;
                for key in &keys {
                    let event = Event {
                        padding: self.padding,
                        ..Event::new(key.clone())
                    };
                    if last {
                        others.expect_event(&event);
                        extra.expect_event(&event);
                    }
                    sent += upstream.emit(&event).await;
                }
                if last {
                    break;
                }
                if pass % 8 == 0 {
                    peak = peak.max(process.resident_bytes()?);
                }
                tokio::task::yield_now().await;
            }
            others.settle().await
        };
        wait::patiently("the flood to pass", flood).await?;
        let time = start.elapsed().as_secs_f64() * 1e3;
        peak = peak.max(process.resident_bytes()?);

        drop(resume);
        extra.settle().await?;
        let counts = extra.counts();
        Ok([
            (peak - before) / MIB,
            time,
            counts.deliveries as f64,
            (counts.unstamped + others.counts().unstamped) as f64,
        ])
    }
}
