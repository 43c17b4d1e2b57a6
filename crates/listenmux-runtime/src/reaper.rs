//! Ending children when the gateway cannot, as after SIGKILL.
//!
//! The reaper is a second process that reads a pipe from the gateway. Each line names the children's process groups,
//! and when the pipe closes it kills those of the last line. Linux's signal on a parent's death would reach only the
//! child itself, and `npx` or a shell leaves the real server a generation below that.

use std::collections::BTreeSet;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Once};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::watch;

/// The hidden command under which the program is a reaper.
pub const COMMAND: &str = "reap";
const RESTART_PAUSE: Duration = Duration::from_secs(1);

type Groups = BTreeSet<i32>;

/// The gateway's handle on its reaper, which starts with the first child.
pub struct Reaper {
    program: PathBuf,
    groups: watch::Sender<Groups>,
    started: Once,
}

/// Keeps a process group on the reaper's list.
pub struct Watched(watch::Sender<Groups>, i32);

impl Reaper {
    /// `program` must call [`reap`] when it is given [`COMMAND`].
    pub fn new(program: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            program,
            groups: watch::Sender::default(),
            started: Once::new(),
        })
    }

    pub fn watch(&self, group: Pid) -> Watched {
        let number = group.as_raw_nonzero().get();
        self.groups.send_modify(|groups| _ = groups.insert(number));
        self.started.call_once(|| {
            tokio::spawn(keep_running(self.program.clone(), self.groups.subscribe()));
        });
        Watched(self.groups.clone(), number)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.send_modify(|groups| _ = groups.remove(&self.1));
    }
}

async fn keep_running(program: PathBuf, mut groups: watch::Receiver<Groups>) {
    while let Err(error) = run(&program, &mut groups).await {
        tracing::warn!(%error, "no reaper is running: children would outlive a gateway that is killed");
        tokio::time::sleep(RESTART_PAUSE).await;
    }
}

async fn run(program: &Path, groups: &mut watch::Receiver<Groups>) -> io::Result<()> {
    // In a group of its own, it survives a signal that is sent to the gateway's.
    let mut reaper = Command::new(program)
        .arg(COMMAND)
        .env_clear()
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let mut pipe = reaper.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    loop {
        let line: String = (groups.borrow_and_update().iter())
            .map(|group| format!("{group} "))
            .collect();
        pipe.write_all((line + "\n").as_bytes()).await?;
        tokio::select! {
            changed = groups.changed() => if changed.is_err() { return Ok(()) },
            status = reaper.wait() => return Err(io::Error::other(format!("it ended with {}", status?))),
        }
    }
}

/// The reaper's whole life.
pub fn reap(mut input: impl BufRead) {
    let (mut line, mut last) = (String::new(), String::new());
    // A line that was cut short could name another process.
    while input.read_line(&mut line).is_ok() && line.ends_with('\n') {
        last = std::mem::take(&mut line);
    }
    let numbers = last.split_whitespace().filter_map(|word| word.parse().ok());
    for group in numbers
        .filter(|number| *number > 1)
        .filter_map(Pid::from_raw)
    {
        // It may have ended by itself.
        let _ = kill_process_group(group, Signal::KILL);
    }
}
