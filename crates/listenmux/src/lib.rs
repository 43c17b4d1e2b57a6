//! The listenmux program. It is a library only so that fuzzers can run it, and its items may change in any release.

#![cfg_attr(
    not(test),
    warn(
        clippy::disallowed_methods,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::print_stderr,
        clippy::print_stdout,
        clippy::string_slice,
        clippy::unreachable
    )
)]

mod admin;
mod admission;
mod advice;
mod bridge;
mod cache;
mod caller;
mod cli;
mod demo;
mod downstream;
mod embedded;
mod guard;
mod handles;
mod header_args;
mod lifecycle;
mod list_tools;
mod listen;
mod memory;
mod metrics;
mod phase;
mod rates;
mod relay;
mod reply;
mod server;
mod shared;
mod signals;
mod snapshot;
mod sockets;
mod stack;
mod stdio;
mod survey;
mod telemetry;
mod tools;
mod watch;
mod wiring;

use std::process::ExitCode;

use clap::Parser;

pub use self::embedded::Embedded;

/// Does what the command line says.
pub fn run() -> ExitCode {
    let outcome = cli::Cli::parse().run();
    telemetry::flush_logs();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        #[expect(clippy::print_stderr, reason = "nothing is being served any more")]
        Err(error) => {
            eprintln!("listenmux: {error:#}");
            if let Some(advice) = advice::next_step(&error) {
                eprintln!("{advice}");
            }
            ExitCode::FAILURE
        }
    }
}
