//! Polite clients beside one noisy tenant, in a gateway that has 256 MiB.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use crate::{
    Setup,
    client::{Endpoint, Fleet, calls::Callers},
    mcp::Key,
    noise::Noise,
    peers::Gateway,
    report::Report,
    table::{MIB, Samples, Table},
    upstream::Upstream,
};

const LIMIT_MIB: f64 = 256.0;
const STREAMS: usize = 1_000;
const CALLS_PER_SECOND: u32 = 200;
const CALM: Duration = Duration::from_secs(5);
const RESIDENT: &str = "Resident MiB";
const DESCRIPTORS: &str = "Descriptors";

#[derive(Args)]
pub struct Each {
    /// How long each noise lasts
    #[arg(long, default_value_t = 15)]
    seconds: u64,
    /// Default: all
    #[arg(long, value_delimiter = ',')]
    noises: Vec<Noise>,
}

#[derive(Args)]
pub struct Soak {
    #[arg(long, default_value_t = 1_200)]
    seconds: u64,
}

/// A gateway with its polite clients. Any failure of theirs is an error.
struct Neighbourhood {
    upstream: Upstream,
    gateway: Gateway,
    server: Endpoint,
    residents: Fleet,
    callers: Callers,
    visits: usize,
}

fn config(upstream: &Upstream, timeout: &str) -> Value {
    json!({
        "servers": {"upstream": {"url": upstream.endpoint().url(), "timeout": timeout}},
        "groups": {"team": {"servers": ["upstream"]}},
        // A session outlives its client's connections, so its noise stops only when it expires.
        "limits": {"max_memory": "256MiB", "max_connections": 10_000, "session_timeout": "20s"},
    })
}

fn keys() -> [Key; 2] {
    [Key::Tools, Key::uri("file:///common")]
}

impl Neighbourhood {
    async fn start(setup: &Setup) -> Result<Self> {
        let upstream = Upstream::start()?;
        let gateway = Gateway::start(setup, config(&upstream, "1m")).await?;
        let (server, residents) = (gateway.route("upstream"), Fleet::default());
        residents.join(&server, STREAMS, |_| keys().into()).await?;
        let mut all = Self {
            callers: Callers::connect(&server, 8).await?,
            upstream,
            gateway,
            server,
            residents,
            visits: 0,
        };
        all.live(CALM).await?;
        Ok(all)
    }

    /// Calls at a steady pace. Each second brings an event, and a newcomer with a URI of its own. Returns the latencies.
    async fn live(&mut self, duration: Duration) -> Result<Vec<Duration>> {
        let end = Instant::now() + duration;
        let listening = async {
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                self.visits += 1;
                let own = Key::uri(&format!("file:///visitor/{}", self.visits));
                let visitor = Fleet::default();
                let joined = visitor.join(&self.server, 1, |_| vec![own.clone()]).await;
                joined.context("a polite newcomer")?;
                self.upstream.notify(&visitor, own).await?;
                self.upstream.notify(&self.residents, Key::Tools).await?;
                tokio::time::sleep(left.min(Duration::from_secs(1))).await;
            }
            Ok(())
        };
        let calling = self.callers.pace(CALLS_PER_SECOND, duration);
        let calling = async { calling.await.context("a polite call") };
        Ok(tokio::try_join!(calling, listening)?.0)
    }

    /// Returns the polite latencies, and the noise's attempts.
    async fn endure(&mut self, noise: Noise, duration: Duration) -> Result<(Vec<Duration>, usize)> {
        let noisy = noise.make(&self.server, &self.gateway.route("team"), duration);
        let outcome = tokio::try_join!(self.live(duration), noisy);
        outcome.with_context(|| format!("during {noise}"))
    }

    async fn restart_server(&mut self) -> Result<()> {
        for key in keys() {
            self.residents.expect(key);
        }
        self.upstream.drop_connections();
        self.residents.settle().await.map(drop)
    }

    fn resident_mib(&self) -> Result<f64> {
        Ok(self.gateway.process.resident_bytes()? / MIB)
    }
}

impl Each {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Beside a noisy tenant for {} s", self.seconds));
        let mut table = Table::new([
            "Noisy attempts",
            "Median of polite calls, ms",
            "99th percentile, ms",
            "MiB before",
            "MiB at the peak",
            "MiB 5 s after",
        ]);
        let noises = match self.noises.as_slice() {
            [] => Noise::value_variants(),
            chosen => chosen,
        };
        for &noise in noises {
            let mut all = Neighbourhood::start(setup).await?;
            let before = all.resident_mib()?;
            let (latencies, attempts) =
                all.endure(noise, Duration::from_secs(self.seconds)).await?;
            all.live(CALM).await?;
            let after = all.resident_mib()?;
            let peak = all.gateway.process.peak_resident_bytes()? / MIB;
            let latencies = Samples::milliseconds(&latencies);
            let (median, tail) = (latencies.median(), latencies.quantile(0.99));
            table.record(noise, [attempts as f64, median, tail, before, peak, after]);
            report.at_most(&format!("{noise}: peak MiB"), Some(peak.into()), LIMIT_MIB);
            let ratio = Some((after / before).into());
            report.at_most(&format!("{noise}: memory after ÷ before"), ratio, 1.2);
        }
        print!("{table}");
        Ok(())
    }
}

impl Soak {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "Noise, restarts and reloads for {} s",
            self.seconds
        ));
        let mut all = Neighbourhood::start(setup).await?;
        let mut table = Table::new([RESIDENT, DESCRIPTORS]);
        let (start, mut rounds, mut calls) = (Instant::now(), 0, 0);
        // The sessions come first, so that they have expired by the end of the round.
        let mut noises = Noise::value_variants().to_vec();
        noises.retain(|noise| *noise != Noise::None);
        noises.sort_by_key(|noise| *noise != Noise::ManySessions);
        while start.elapsed().as_secs() < self.seconds {
            for &noise in &noises {
                calls += all.endure(noise, Duration::from_secs(8)).await?.0.len();
            }
            rounds += 1;
            all.restart_server().await?;
            let timeout = format!("{}s", 60 + rounds);
            all.gateway
                .reload(setup, config(&all.upstream, &timeout))
                .await?;
            calls += all.live(2 * CALM).await?.len();
            let descriptors = all.gateway.process.descriptors()? as f64;
            table.record(
                format!("round {rounds}"),
                [all.resident_mib()?, descriptors],
            );
        }
        let deliveries = all.residents.counts().deliveries;
        println!("{table}\n{calls} polite calls and {deliveries} deliveries, all checked.");

        ensure!(rounds >= 4, "a soak needs at least four rounds");
        for (column, limit) in [(RESIDENT, 1.1), (DESCRIPTORS, 1.02)] {
            let by_round = table.column(column);
            let by_round: Vec<f64> = by_round.iter().map(|(_, cell)| cell.median()).collect();
            let quarter = rounds / 4;
            let median = |from: usize| Samples(by_round[from..][..quarter].to_vec()).median();
            let growth = median(rounds - quarter) / median(quarter);
            let what = format!("{column}, last quarter ÷ second");
            report.at_most(&what, Some(growth.into()), limit);
        }
        let peak = all.gateway.process.peak_resident_bytes()? / MIB;
        report.at_most("Peak MiB", Some(peak.into()), LIMIT_MIB);
        Ok(())
    }
}
