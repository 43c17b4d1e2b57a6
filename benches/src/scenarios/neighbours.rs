//! Polite clients beside one noisy tenant, in a gateway that has 256 MiB.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use crate::{
    Setup,
    churn::{self, Churn},
    client::Endpoint,
    levels::Levels,
    login::Login,
    neighbourhood::{Neighbourhood, Routes},
    noise::Noise,
    peers::{Gateway, Peer},
    process::{self, Process},
    report::Report,
    table::{MIB, Samples, Table},
    upstream::Upstream,
};

const LIMIT_MIB: f64 = 256.0;
const P99: &str = "99th percentile, ms";
const CALM: Duration = Duration::from_secs(5);
const POLITE: &str = "polite";
const NOISY: &str = "noisy";

#[derive(Args)]
pub struct Each {
    /// How long each noise lasts
    #[arg(long, default_value_t = 15)]
    seconds: u64,
    /// Default: all
    #[arg(long, value_delimiter = ',')]
    noises: Vec<Noise>,
    /// Leaves out the runs with nginx in the gateway's place
    #[arg(long)]
    no_control: bool,
}

#[derive(Args)]
pub struct Soak {
    #[arg(long, default_value_t = 1_200)]
    seconds: u64,
    /// How long each noise lasts in each round. There must be time for four rounds
    #[arg(long, default_value_t = 8)]
    noise_seconds: u64,
}

fn config(upstream: &Upstream, timeout: &str) -> Value {
    json!({
        "servers": {"upstream": {"url": upstream.endpoint().url(), "timeout": timeout}},
        "groups": {"team": {"servers": ["upstream"]}},
        // A session outlives its client's connections, so its noise stops only when it expires.
        "limits": {"max_memory": "256MiB", "max_connections": 10_000, "session_timeout": "20s"},
    })
}

async fn behind_gateway(setup: &Setup) -> Result<(Neighbourhood, Gateway)> {
    let upstream = Upstream::start()?.with_bulk_thread()?;
    let gateway = Gateway::start(setup, config(&upstream, "1m")).await?;
    let routes = Routes {
        polite: gateway.route("upstream"),
        noisy: gateway.route("upstream"),
        noisy_group: Some(gateway.route("team")),
    };
    let all = Neighbourhood::start(upstream, routes).await?;
    all.live(CALM).await?;
    Ok((all, gateway))
}

async fn behind_nginx(setup: &Setup) -> Result<(Neighbourhood, Process)> {
    let upstream = Upstream::start()?.with_bulk_thread()?;
    let endpoint = Endpoint::new(process::free_address()?, "/mcp");
    let nginx = Peer::relay_noise(setup, endpoint.address, upstream.address).await?;
    let routes = Routes {
        polite: endpoint.clone(),
        noisy: endpoint,
        noisy_group: None,
    };
    let all = Neighbourhood::start(upstream, routes).await?;
    all.live(Duration::from_secs(1)).await?;
    Ok((all, nginx))
}

fn resident_mib(process: &Process) -> Result<f64> {
    Ok(process.resident_bytes()? / MIB)
}

impl Each {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!("Beside a noisy tenant for {} s", self.seconds));
        let mut latency = Table::new([
            "Noisy attempts",
            "Median of polite calls, ms",
            P99,
            "Slowest, ms",
            "% of a CPU that it used",
        ]);
        let mut memory = Table::new(["MiB before", "MiB at the peak", "MiB 5 s after"]);
        let noises = match self.noises.as_slice() {
            [] => Noise::value_variants(),
            chosen => chosen,
        };
        let has_control = !self.no_control && !report.installed(setup, &[Peer::Nginx]).is_empty();
        for &noise in noises {
            let (figures, [before, peak, after]) = self.beside_gateway(setup, noise).await?;
            latency.record(noise, figures);
            memory.record(noise, [before, peak, after]);
            let what = format!("{noise}: 99th percentile of polite calls, ms");
            report.at_most(&what, latency.cell(noise, P99), 25.0);
            report.at_most(&format!("{noise}: peak MiB"), Some(peak.into()), LIMIT_MIB);
            let ratio = Some((after / before).into());
            report.at_most(&format!("{noise}: memory after ÷ before"), ratio, 1.2);

            if has_control && !noise.needs_a_gateway() {
                let (all, nginx) = behind_nginx(setup).await?;
                let figures = self.endure(&all, &nginx, noise).await;
                let figures = figures.context("the control with nginx")?;
                latency.record(format!("{noise}, with nginx"), figures);
            }
        }
        print!("{latency}\n{memory}");
        Ok(())
    }

    async fn beside_gateway(&self, setup: &Setup, noise: Noise) -> Result<([f64; 5], [f64; 3])> {
        let (all, Gateway { process, .. }) = behind_gateway(setup).await?;
        let before = resident_mib(&process)?;
        let figures = self.endure(&all, &process, noise).await?;
        all.live(CALM).await?;
        let (after, peak) = (
            resident_mib(&process)?,
            process.peak_resident_bytes()? / MIB,
        );
        Ok((figures, [before, peak, after]))
    }

    async fn endure(&self, all: &Neighbourhood, relay: &Process, noise: Noise) -> Result<[f64; 5]> {
        let (cpu, start) = (relay.cpu()?, Instant::now());
        let (latencies, attempts) = all.endure(noise, Duration::from_secs(self.seconds)).await?;
        let busy_share = relay.cpu_micros_since(cpu)? / 1e6 / start.elapsed().as_secs_f64();
        let latencies = Samples::milliseconds(&latencies);
        Ok([
            attempts as f64,
            latencies.median(),
            latencies.quantile(0.99),
            latencies.max(),
            100.0 * busy_share,
        ])
    }
}

impl Soak {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        report.section(format!(
            "Noise, restarts and reloads for {} s",
            self.seconds
        ));
        let upstream = Upstream::with_ticks()?.with_bulk_thread()?;
        let login = Login::start().await?;
        let config_of_round = |upstream: &Upstream, round: u64| {
            let config = config(upstream, &format!("{}s", 60 + round));
            churn::configure(config, &login, &[POLITE, NOISY])
        };
        let gateway = Gateway::start(setup, config_of_round(&upstream, 0)).await?;
        let routes = Routes {
            polite: churn::as_user(&gateway.endpoint, POLITE),
            noisy: churn::as_user(&gateway.endpoint, NOISY),
            noisy_group: Some(churn::as_user(&gateway.route("team"), NOISY)),
        };
        let mut churn = Churn::start(routes.polite.clone(), &login).await?;
        let all = Neighbourhood::start(upstream, routes).await?;

        let mut levels = Levels::default();
        let (start, mut rounds, mut calls) = (Instant::now(), 0, 0);
        while start.elapsed().as_secs() < self.seconds {
            calls += self.endure_each_noise(&all, &mut churn).await?;
            rounds += 1;
            all.restart_server().await?;
            (gateway.reload(setup, config_of_round(&all.upstream, rounds))).await?;
            let churning = churn.run_for(&all.upstream, 2 * CALM);
            calls += tokio::try_join!(all.live(2 * CALM), churning)?.0.len();
            levels.read(&gateway, churn.retained_bytes())?;
        }
        println!(
            "All checked, in {rounds} rounds: {calls} polite calls; {} deliveries; {}.\n",
            all.deliveries(),
            churn.summary()
        );
        levels.check(report)?;
        let peak = gateway.process.peak_resident_bytes()? / MIB;
        report.at_most("Peak MiB", Some(peak.into()), LIMIT_MIB);
        Ok(())
    }

    /// Returns the number of polite calls.
    async fn endure_each_noise(&self, all: &Neighbourhood, churn: &mut Churn<'_>) -> Result<usize> {
        // The sessions come first, so that they have expired by the end of the round.
        let mut noises = Noise::value_variants().to_vec();
        noises.retain(|noise| *noise != Noise::None);
        noises.sort_by_key(|noise| *noise != Noise::ManySessions);
        let (duration, mut calls) = (Duration::from_secs(self.noise_seconds), 0);
        for noise in noises {
            let churning = churn.run_for(&all.upstream, duration);
            let churning = async { churning.await.with_context(|| format!("during {noise}")) };
            let ((latencies, _), ()) = tokio::try_join!(all.endure(noise, duration), churning)?;
            calls += latencies.len();
        }
        Ok(calls)
    }
}
