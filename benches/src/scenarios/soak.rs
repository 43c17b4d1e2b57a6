//! Nothing piles up while clients, URIs, scopes, webhooks and logins come and go.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::mixed;
use crate::{
    Setup,
    churn::{self, Churn},
    client::{Fleet, Stream, calls::Callers},
    levels::Levels,
    login::Login,
    mcp::{Event, Key},
    peers::Gateway,
    report::Report,
    upstream::Upstream,
};

const USER: &str = "resident";

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// Streams that stay throughout
    #[arg(long, default_value_t = 5000)]
    streams: usize,
    /// Streams that join and leave each second, each with a URI never seen before, and one in 20 with a new scope
    #[arg(long, default_value_t = 200)]
    visitors: usize,
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Soak for {} s", self.seconds));
        let (upstream, login) = (Upstream::with_ticks()?, Login::start().await?);
        let config = json!({"servers": {"upstream": {"url": upstream.endpoint().url()}}});
        let gateway = Gateway::start(setup, churn::configure(config, &login, &[USER])).await?;
        let endpoint = churn::as_user(&gateway.endpoint, USER);
        let (residents, common) = (Fleet::default(), Key::uri("file:///common"));
        residents
            .join(&endpoint, self.streams, |index| {
                mixed::filter(index, &common)
            })
            .await?;
        let mut churn = Churn::start(endpoint.clone(), &login).await?;
        let mut callers = Callers::connect(&endpoint, 16).await?;

        let mut levels = Levels::default();
        let (start, mut visits, mut deliveries, mut calls) = (Instant::now(), 0, 0, 0);
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        while start.elapsed().as_secs() < self.seconds {
            ticks.tick().await;
            let visitors = Fleet::default();
            let visit = async |index: usize| {
                let number = visits + index;
                let keys = vec![Key::Tools, Key::uri(&format!("file:///visitor/{number}"))];
                if number.is_multiple_of(20) {
                    Stream::listen(&churn::in_scope(&endpoint, &number.to_string()), keys).await
                } else {
                    Stream::listen(&endpoint, keys).await
                }
            };
            let events = async {
                visitors.join_with(self.visitors, visit).await?;
                change_everything(&upstream, [&residents, &visitors]).await
            };
            let calling = callers.pace(1000, Duration::from_millis(500));
            let (heard, answered, ()) = tokio::try_join!(events, calling, churn.step(&upstream))?;
            visits += self.visitors;
            deliveries += heard;
            calls += answered.len();
            levels.read(&gateway, churn.retained_bytes())?;
        }
        println!(
            "All checked: {visits} joins and leaves; {deliveries} deliveries; {calls} calls; {}.\n",
            churn.summary()
        );
        levels.check(report)
    }
}

/// One event for each key that anybody asks for. Returns the deliveries.
async fn change_everything(upstream: &Upstream, fleets: [&Fleet; 2]) -> Result<usize> {
    let mut events = std::collections::HashMap::new();
    for fleet in fleets {
        for key in fleet.keys() {
            fleet.expect_event(events.entry(key.clone()).or_insert_with(|| Event::new(key)));
        }
    }
    for event in events.values() {
        upstream.emit(event).await;
    }
    Ok(fleets[0].settle().await?.len() + fleets[1].settle().await?.len())
}
