//! What reaches the server when every notified client lists again at once.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use futures_util::future::try_join_all;
use serde_json::json;

use super::alternating;
use crate::{
    Setup,
    client::{Fleet, calls::Call},
    mcp::{Key, Request},
    peers::Gateway,
    report::Report,
    table::Table,
    upstream::{ToolList, Upstream},
};

const CALLS: &str = "Upstream calls";
const DEFAULTS: &str = "defaults, ttlMs 0";
const STORE: &str = "store, ttlMs 60000";
const CHANGED: &str = "after the change";

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 1000)]
    clients: u64,
    /// How long the server takes to list
    #[arg(long, default_value_t = 100)]
    delay_ms: u64,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("{} clients list again at once", self.clients));
        let mut table = Table::new([CALLS, "ms until the last answer"]);
        let modes = [
            ("off", Some("off"), 0),
            (DEFAULTS, None, 0),
            (STORE, Some("store"), 60_000),
        ];
        for (row, mode, ttl_ms) in alternating(setup, &modes) {
            table.record(row, self.measure(setup, mode, ttl_ms).await?);
        }
        print!("{table}");
        for (row, limit) in [(DEFAULTS, 25.0), (STORE, 1.0)] {
            let worst = table.cell(row, CALLS).map(|calls| calls.max().into());
            report.at_most(
                &format!("Most upstream calls in a round: {row}"),
                worst,
                limit,
            );
        }
        Ok(())
    }

    async fn measure(&self, setup: &Setup, mode: Option<&str>, ttl_ms: u64) -> Result<[f64; 2]> {
        let upstream = Upstream::start()?;
        let delay = Duration::from_millis(self.delay_ms);
        let describe = |text: &str| {
            upstream.set_tool_list(ToolList {
                description: text.to_owned(),
                delay,
                ttl_ms,
            })
        };
        let mut server = json!({"url": upstream.endpoint().url()});
        if let Some(mode) = mode {
            server["cache"] = json!({"mode": mode});
        }
        let gateway = Gateway::start(setup, json!({"servers": {"upstream": server}})).await?;
        let list = async |id, expected| {
            Call::prepare(
                &gateway.endpoint,
                &Request::new(id, "tools/list", json!({})),
                expected,
            )
            .await
        };

        // The old list is fetched first, so that a store has something stale to give.
        describe("before");
        let fleet = Fleet::default();
        fleet
            .join(&gateway.endpoint, usize::try_from(self.clients)?, |_| {
                vec![Key::Tools]
            })
            .await?;
        list(0, "before").await?.send().await?;
        let mut calls = Vec::new();
        for id in 0..self.clients {
            calls.push(list(id, CHANGED).await?);
        }

        describe(CHANGED);
        let earlier = upstream.counts().tool_lists;
        upstream.notify(&fleet, Key::Tools).await?;
        let start = Instant::now();
        try_join_all(calls.iter_mut().map(Call::send)).await?;
        Ok([
            (upstream.counts().tool_lists - earlier) as f64,
            start.elapsed().as_secs_f64() * 1e3,
        ])
    }
}
