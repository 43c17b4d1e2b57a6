//! Logs and traces.

mod logs;
mod record;
mod traces;

pub use self::logs::{dropped_log_lines, flush_logs, start_logs};
pub use self::record::Record;
pub use self::traces::{flush_traces, start_traces};
