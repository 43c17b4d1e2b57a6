//! Starting, restarting and ending a child.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use listenmux_config::ChildBackend;
use listenmux_core::Retry;
use listenmux_runtime::lines::{self, MAX_LINE_BYTES};
use listenmux_runtime::reaper::Reaper;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use super::log::Log;
use crate::cause::{Cause, Trouble};
use crate::health::Health;
use crate::pipe::{Pipe, Queued};
use crate::seams::Context;

/// How long a child has to exit after the end of its input, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// A run this long resets the backoff.
const STEADY: Duration = Duration::from_secs(2);

pub(super) enum State {
    Starting,
    Running(Arc<Pipe>),
    Exited(Failure),
    CannotStart(Failure),
}

pub(super) struct Failure {
    /// What clients are told.
    pub(super) why: String,
    pub(super) trouble: Trouble,
}

pub(super) struct Program {
    name: String,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    directory: Option<PathBuf>,
    log: Log,
    reaper: Option<Arc<Reaper>>,
    health: Arc<Health>,
}

/// Kills whatever is left of a child's process group, however its run ends.
struct ProcessGroup(Option<Pid>);

impl ProcessGroup {
    fn signal(&self, signal: Signal) {
        // The group may be gone already.
        let _ = self.0.map(|group| kill_process_group(group, signal));
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

pub(super) async fn supervise(
    program: Program,
    state: watch::Sender<State>,
    stop: CancellationToken,
) {
    let mut retry = Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..));
    while !stop.is_cancelled() {
        let started = Instant::now();
        let outcome = program.run(&state, &stop).await;
        if stop.is_cancelled() {
            break;
        }
        if started.elapsed() >= STEADY {
            retry = Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..));
        }
        let delay = retry.next_delay();
        let (why, cause, detail) = match outcome {
            Ok(why) => (why.clone(), Cause::Exited, format!("it {why}")),
            Err(error) => {
                let name = program.arguments.first().map_or("", String::as_str);
                let detail = program
                    .log
                    .redacted(format!("{name:?}: {error}").as_bytes());
                (
                    format!("cannot be started: {detail}"),
                    Cause::CannotStart,
                    detail,
                )
            }
        };
        let trouble = Trouble {
            stderr: program.log.take_last_lines(),
            ..Trouble::new(cause, &detail)
        };
        debug!(server = program.name, retry_in = ?delay, "the child {why}");
        program.health.went_down(trouble.clone());
        state.send_replace(match cause {
            Cause::Exited => State::Exited(Failure { why, trouble }),
            _ => State::CannotStart(Failure { why, trouble }),
        });
        stop.run_until_cancelled(tokio::time::sleep(delay)).await;
    }
    state.send_replace(State::CannotStart(Failure {
        why: "was stopped".to_owned(),
        trouble: Trouble::new(Cause::Exited, "it was stopped"),
    }));
}

impl Program {
    pub(super) fn new(context: &Context, config: &ChildBackend) -> Self {
        let name = &*context.name;
        Self {
            reaper: context.tasks.reaper.clone(),
            health: context.health.clone(),
            name: name.to_owned(),
            arguments: config
                .command
                .iter()
                .map(|argument| argument.text.clone())
                .collect(),
            environment: config
                .env
                .iter()
                .map(|(name, value)| (name.clone(), value.text.clone()))
                .collect(),
            directory: config
                .cwd
                .as_ref()
                .map(|directory| directory.text.clone().into()),
            log: Log::new(name, config),
        }
    }

    /// Runs the child once, and says how that ended.
    async fn run(
        &self,
        state: &watch::Sender<State>,
        stop: &CancellationToken,
    ) -> io::Result<String> {
        let (program, arguments) = self
            .arguments
            .split_first()
            .ok_or(io::ErrorKind::InvalidInput)?;
        let inherited = ["PATH", "HOME"]
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(inherited)
            .envs(self.environment.iter().cloned())
            .process_group(0);
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let _watched = (self.reaper.as_ref().zip(group.0)).map(|(reaper, id)| reaper.watch(id));
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        info!(server = self.name, pid = child.id(), "started a child");
        let (pipe, input) = Pipe::new();
        state.send_replace(State::Running(pipe.clone()));
        self.health.doubt();

        let live = async {
            let mut reading = std::pin::pin!(self.read(stdout, &pipe));
            let fault = tokio::select! {
                fault = &mut reading => fault,
                () = write(stdin, input) => timeout(GRACE, &mut reading).await.unwrap_or(Some("closed its input")),
                () = stop.cancelled() => None,
                _ = child.wait() => {
                    // Its own children may hold the pipe open. Its last answers are still to be read.
                    group.signal(Signal::KILL);
                    timeout(GRACE, &mut reading).await.unwrap_or(None)
                }
            };
            pipe.close();
            for signal in [Signal::TERM, Signal::KILL] {
                if timeout(GRACE, child.wait()).await.is_err() {
                    group.signal(signal);
                }
            }
            let status = child.wait().await;
            drop(group);
            match (fault, status) {
                (Some(fault), _) => fault.to_owned(),
                (None, Ok(status)) => format!("ended with {status}"),
                (None, Err(error)) => format!("was lost: {error}"),
            }
        };
        let (mut live, mut logging) = (
            std::pin::pin!(live),
            std::pin::pin!(self.log.follow(stderr)),
        );
        Ok(tokio::select! {
            () = &mut logging => live.await,
            why = &mut live => {
                // Its last words often say why it ended.
                let _ = timeout(GRACE / 10, logging).await;
                why
            }
        })
    }

    /// Reads to the end of the output, or returns what is wrong with it.
    async fn read(&self, stdout: impl AsyncRead + Unpin, pipe: &Pipe) -> Option<&'static str> {
        let (mut stdout, mut noisy_lines) = (BufReader::new(stdout), 0u64);
        while let Some(line) = lines::next(&mut stdout, MAX_LINE_BYTES).await {
            if line.len() > MAX_LINE_BYTES {
                return Some("wrote a line longer than the limit of 32 MiB");
            }
            if pipe.take_line(&line).await {
                continue;
            }
            noisy_lines += 1;
            if noisy_lines.is_power_of_two() {
                let line = self.log.redacted(&line);
                warn!(
                    server = self.name,
                    line, noisy_lines, "the child's stdout has a line that is not JSON-RPC"
                );
            }
        }
        None
    }
}

/// Returns when the child no longer takes input.
async fn write(mut stdin: ChildStdin, mut lines: mpsc::Receiver<Queued<String>>) {
    while let Some((line, _charge)) = lines.recv().await {
        if stdin.write_all((line + "\n").as_bytes()).await.is_err() {
            return;
        }
    }
}
