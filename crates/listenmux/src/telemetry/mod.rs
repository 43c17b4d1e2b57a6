//! Logs, metrics and traces.

pub mod exposition;
mod log_fields;
mod logs;
pub mod metrics;
mod registrar;
pub mod server_metrics;
mod span;
pub mod timings;
pub mod tool_metrics;
mod traces;
pub mod turned_away;

pub use self::logs::{dropped_log_lines, flush_logs, start_logs};
pub use self::metrics::Metrics;
pub use self::server_metrics::MethodLabel;
pub use self::span::RequestSpan;
pub use self::traces::{flush_traces, is_tracing, start_traces};
