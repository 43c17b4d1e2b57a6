//! Logs and traces.

mod record;
mod traces;

use listenmux_config::{Log, LogFormat, LogLevel};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

pub use self::record::Record;
pub use self::traces::{flush_traces, start_traces};

/// Logs go to standard error. `warn` means that clients are affected, and `info` that something changed.
pub fn start_logs(log: &Log) {
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // Libraries stay silent: their debug output can hold headers.
    let targets = Targets::new()
        .with_target("listenmux", level)
        .with_target("access", Level::INFO)
        .with_target("audit", Level::INFO);
    let lines = fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let lines = match log.format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(targets)
        .with(lines)
        .init();
}
