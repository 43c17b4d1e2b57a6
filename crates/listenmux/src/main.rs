//! listenmux: a reverse proxy and subscription gateway for the Model Context Protocol.

mod admin;
mod admission;
mod auth;
mod body;
mod bridge;
mod cache;
mod cli;
mod clock;
mod config;
mod demo;
mod downstream;
mod fingerprint;
mod gateway;
mod lifecycle;
mod lines;
mod metrics;
mod refusal;
mod scope;
mod server;
mod stdio;
mod streams;
mod telemetry;
mod tls;
mod upstream;
mod watch;
mod worker;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("listenmux: {error:#}");
            ExitCode::FAILURE
        }
    }
}
