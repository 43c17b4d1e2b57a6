//! listenmux: a reverse proxy and subscription gateway for the Model Context Protocol.

mod admin;
mod admission;
mod bridge;
mod buffers;
mod cache;
mod caller;
mod cli;
mod demo;
mod downstream;
mod guard;
mod header_args;
mod lifecycle;
mod listen;
mod memory;
mod metrics;
mod phase;
mod rates;
mod relay;
mod reply;
mod server;
mod signals;
mod snapshot;
mod sockets;
mod stack;
mod stdio;
mod telemetry;
mod watch;
mod wiring;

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
