//! The load harness. It treats the gateway and its peers as black boxes on loopback, and checks every delivery.

#![allow(
    clippy::disallowed_methods,
    clippy::restriction,
    clippy::too_many_lines,
    reason = "it serves nobody"
)]

mod churn;
mod client;
mod credentials;
mod levels;
mod login;
mod mcp;
mod neighbourhood;
mod noise;
mod peers;
mod plot;
mod process;
mod receivers;
mod report;
mod scenarios;
mod table;
mod ticks;
mod upstream;
mod wait;

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{report::Report, scenarios::Scenario};

/// Measures listenmux beside its peers. Exits with 1 unless every check was measured and met.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    setup: Setup,
    #[command(subcommand)]
    command: Option<Command>,
}

/// What every scenario shares.
#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
struct Setup {
    /// The gateway binary
    #[arg(long, global = true, default_value = "target/release/listenmux")]
    gateway: PathBuf,
    /// Another build of the gateway, which `fanout` and `calls` measure as the peer `baseline`
    #[arg(long, global = true)]
    baseline: Option<PathBuf>,
    /// Workers of the gateway, nginx, HAProxy and Envoy
    #[arg(long, global = true, default_value_t = 1)]
    workers: usize,
    /// Rounds of each comparison
    #[arg(long, global = true, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Short turns that each contender gets, where they run side by side
    #[arg(long, global = true, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    turns: u16,
    /// The checkout, where the SDK servers and mcp-proxy are installed
    #[arg(long, global = true, default_value = ".")]
    root: PathBuf,
    /// Where to write the plot
    #[arg(long, global = true, default_value = "target/bench.svg")]
    plot: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Every scenario at its default size; the same as no command
    All {
        /// Scenarios to leave out
        #[arg(long, value_delimiter = ',', value_parser = scenarios::names())]
        skip: Vec<String>,
    },
    #[command(flatten)]
    Scenario(Scenario),
    #[command(hide = true)]
    ServeFloor { address: SocketAddr },
    #[command(hide = true)]
    ServeHyper {
        address: SocketAddr,
        upstream: SocketAddr,
    },
    #[command(hide = true)]
    ServeStdio,
}

fn main() -> Result<ExitCode> {
    let Cli { setup, command } = Cli::parse();
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;

    let scenarios = match command.unwrap_or(Command::All { skip: Vec::new() }) {
        Command::All { skip } => scenarios::all_except(&skip)?,
        Command::Scenario(scenario) => vec![scenario],
        Command::ServeFloor { address } => {
            return peers::floor::serve(address).map(|()| ExitCode::SUCCESS);
        }
        Command::ServeHyper { address, upstream } => {
            let serving = peers::hyper_proxy::serve(address, upstream);
            return wait::block_on(serving).map(|()| ExitCode::SUCCESS);
        }
        Command::ServeStdio => return peers::stdio::serve().map(|()| ExitCode::SUCCESS),
    };

    let mut report = Report::begin(&setup)?;
    for scenario in scenarios {
        // A runtime each, so that no socket of one scenario is still open in the next.
        if let Err(error) = wait::block_on(scenario.run(&setup, &mut report)) {
            report.failure(&error);
        }
    }
    Ok(if report.finish(&setup.plot)? {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
