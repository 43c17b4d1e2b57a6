//! Log lines. They reach standard error through a bounded queue, so a reader that stalls holds up nothing.

use std::io::{self, Write};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use listenmux_config::{Log, LogFormat, LogLevel};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use super::log_fields::Fields;

/// The bound is in bytes, since a child's line can be fifty times as long as the usual one.
const MAX_QUEUED_BYTES: usize = 4 << 20;
const MAX_WRITE_BYTES: usize = 64 << 10;
/// The rest after a write. Lines that come meanwhile wake nobody, and share the next.
const GATHERING: Duration = Duration::from_millis(5);
/// How long the exit waits for a reader to take the last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

/// `warn` means that clients are affected, and `info` that something changed.
pub fn start_logs(log: &Log) -> io::Result<()> {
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
    let (sender, queued) = mpsc::channel();
    let writer = std::thread::Builder::new().name("log".to_owned());
    writer.spawn(move || write_out(&queued))?;
    let lines = fmt::layer()
        .with_timer(write_time as fn(&mut Writer<'_>) -> _)
        .with_writer(std::sync::Arc::new(Queue(sender)))
        .log_internal_errors(false);
    let lines = match log.format {
        LogFormat::Text => lines.fmt_fields(Fields).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(targets)
        .with(lines)
        .init();
    Ok(())
}

/// As the default does, with less work. An audit log has a line for every call.
fn write_time(line: &mut Writer<'_>) -> std::fmt::Result {
    let now = SystemTime::now().max(UNIX_EPOCH);
    write!(line, "{}", humantime::format_rfc3339_micros(now))
}

/// How many lines found the queue full.
pub fn dropped_log_lines() -> u64 {
    DROPPED_LINES.load(Relaxed)
}

/// Waits a moment for the queue to empty.
#[expect(
    clippy::disallowed_methods,
    reason = "nothing is being served any more"
)]
pub fn flush_logs() {
    let started = Instant::now();
    while QUEUED_BYTES.load(SeqCst) > 0 && started.elapsed() < FLUSH_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Takes a whole line in each write.
struct Queue(Sender<Vec<u8>>);

impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let queued = QUEUED_BYTES.fetch_add(line.len(), SeqCst);
        if queued > MAX_QUEUED_BYTES || self.0.send(line.to_vec()).is_err() {
            QUEUED_BYTES.fetch_sub(line.len(), SeqCst);
            DROPPED_LINES.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[expect(clippy::disallowed_methods, reason = "this thread serves nobody")]
fn write_out(queued: &Receiver<Vec<u8>>) {
    for mut lines in queued {
        while lines.len() < MAX_WRITE_BYTES
            && let Ok(line) = queued.try_recv()
        {
            lines.extend(line);
        }
        // There is nowhere else to say that this failed.
        let _ = io::stderr().write_all(&lines);
        QUEUED_BYTES.fetch_sub(lines.len(), SeqCst);
        if lines.len() < MAX_WRITE_BYTES {
            std::thread::sleep(GATHERING);
        }
    }
}
