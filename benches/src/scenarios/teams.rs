//! Teams add servers to a large fleet, while clients listen and call.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::{
    Setup,
    client::{Fleet, Stream, calls::Callers},
    mcp::Key,
    peers::Gateway,
    report::Report,
    table::{Samples, Table},
    upstream::Upstream,
    wait,
};

const CALLS_A_SECOND: u32 = 1000;
/// Long enough for one file to be noticed and taken up.
const SPAN: Duration = Duration::from_millis(2500);

#[derive(Args)]
pub struct Options {
    /// Each has a file and a stream of its own.
    #[arg(long, default_value_t = 2000)]
    servers: usize,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Adding one to {} included servers", self.servers));
        let (upstream, folder) = (Upstream::start()?, tempfile::tempdir()?);
        let add = |index: usize| {
            let file =
                json!({"servers": {format!("s{index}"): {"url": upstream.endpoint().url()}}});
            fs::write(
                folder.path().join(format!("{index}.json")),
                file.to_string(),
            )
        };
        (0..self.servers).try_for_each(add)?;
        let gateway =
            Gateway::start(setup, json!({"include": folder.path().join("*.json")})).await?;
        let fleet = Fleet::default();
        let listen = async |index| {
            Stream::listen(&gateway.route(&format!("s{index}")), vec![Key::Tools]).await
        };
        fleet.join_with(self.servers, listen).await?;
        wait::quiet().await;
        let listens = upstream.counts().listens;

        let mut callers = Callers::connect(&gateway.route("s0"), 16).await?;
        let mut table = Table::new(["99th percentile of calls, ms", "ms until it is served"]);
        let mut added = Vec::new();
        for index in self.servers..self.servers + usize::from(setup.rounds) {
            let undisturbed = callers.pace(CALLS_A_SECOND, SPAN).await?;
            let adding = async {
                add(index)?;
                let (start, route) = (Instant::now(), gateway.route(&format!("s{index}")));
                wait::until("the new route", async || {
                    let mut caller = Callers::connect(&route, 1).await?;
                    Ok(caller
                        .pace(CALLS_A_SECOND, Duration::from_millis(2))
                        .await
                        .ok())
                })
                .await?;
                Ok(start.elapsed())
            };
            let (disturbed, delay) = tokio::try_join!(callers.pace(CALLS_A_SECOND, SPAN), adding)?;
            let [before, during] =
                [undisturbed, disturbed].map(|calls| Samples::milliseconds(&calls).quantile(0.99));
            table.record("undisturbed", [before, 0.0]);
            table.record("while one is added", [during, delay.as_secs_f64() * 1e3]);
            added.push(during - before);
        }
        println!("{table}");
        report.at_most(
            "ms added to the 99th percentile of calls",
            Some(added.into_iter().collect()),
            10.0,
        );
        report.at_most(
            "ms until it is served",
            table.cell("while one is added", "ms until it is served"),
            3000.0,
        );
        report.exactly(
            "Listens opened meanwhile",
            upstream.counts().listens - listens,
            0,
        );
        report.exactly(
            "Listens still open",
            upstream.counts().open_listens,
            self.servers,
        );
        Ok(())
    }
}
