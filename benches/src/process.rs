//! A child process, and what Linux says that it and its descendants use.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::wait;

/// In its directory. It has both standard output and standard error.
const OUTPUT: &str = "log";

/// Dropping it kills it and its descendants.
pub struct Process {
    child: Child,
    name: String,
    directory: TempDir,
}

impl Process {
    /// `command` gets a directory for the process's files, which lasts as long as the process.
    pub fn spawn(command: impl FnOnce(&Path) -> Result<Command>) -> Result<Self> {
        let directory = TempDir::with_prefix("listenmux-bench-")?;
        let mut command = command(directory.path())?;
        let name = command.get_program().display().to_string();
        let log = File::create(directory.path().join(OUTPUT))?;
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        Ok(Self {
            child: command
                .spawn()
                .with_context(|| format!("starting {name}"))?,
            name,
            directory,
        })
    }

    /// Everything that it has printed. It is an error if it has exited.
    pub fn output(&mut self) -> Result<String> {
        let status = self.child.try_wait()?;
        let output = fs::read_to_string(self.output_file())?;
        match status {
            Some(status) => bail!("{} ended with {status}: {}", self.name, output.trim()),
            None => Ok(output),
        }
    }

    pub fn output_file(&self) -> PathBuf {
        self.directory.path().join(OUTPUT)
    }

    pub async fn accepting(mut self, address: SocketAddr) -> Result<Self> {
        wait::until(
            &format!("{} to accept connections", self.name),
            async || {
                self.output()?;
                Ok(TcpStream::connect(address).await.ok())
            },
        )
        .await?;
        Ok(self)
    }

    /// Time on a CPU, in user and kernel mode, over all living threads.
    pub fn cpu(&self) -> Result<Duration> {
        let mut nanoseconds = 0;
        for schedstat in self
            .family()
            .into_iter()
            .flat_map(|pid| of_each_thread(pid, "schedstat"))
        {
            nanoseconds += schedstat
                .split(' ')
                .next()
                .unwrap_or_default()
                .parse::<u64>()?;
        }
        anyhow::ensure!(
            nanoseconds > 0,
            "the kernel has no schedstat for {}",
            self.name
        );
        Ok(Duration::from_nanos(nanoseconds))
    }

    /// Microseconds of CPU since an earlier reading.
    pub fn cpu_micros_since(&self, earlier: Duration) -> Result<f64> {
        Ok(self.cpu()?.saturating_sub(earlier).as_secs_f64() * 1e6)
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        let kibibytes = self
            .family()
            .into_iter()
            .map(|pid| number_after(&format!("/proc/{pid}/smaps_rollup"), "Rss:"));
        Ok(kibibytes.sum::<Result<f64>>()? * 1024.0)
    }

    /// Without the pages of its code, which differ by a mebibyte between two runs of one program.
    pub fn anonymous_bytes(&self) -> Result<f64> {
        let totals = format!("/proc/{}/smaps_rollup", self.child.id());
        Ok(number_after(&totals, "Anonymous:")? * 1024.0)
    }

    /// The most that the process itself has ever had.
    pub fn peak_resident_bytes(&self) -> Result<f64> {
        let status = format!("/proc/{}/status", self.child.id());
        Ok(number_after(&status, "VmHWM:")? * 1024.0)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.count())
    }

    fn family(&self) -> Vec<Pid> {
        let mut family = vec![Pid::from_child(&self.child)];
        let mut next = 0;
        while let Some(&pid) = family.get(next) {
            for children in of_each_thread(pid, "children") {
                family.extend(
                    children
                        .split_whitespace()
                        .filter_map(|child| Pid::from_raw(child.parse().ok()?)),
                );
            }
            next += 1;
        }
        family
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once it is reaped, its id may belong to somebody else.
        if let Ok(None) = self.child.try_wait() {
            for pid in self.family() {
                let _ = kill_process(pid, Signal::KILL);
            }
            let _ = self.child.wait();
        }
    }
}

/// Threads that end meanwhile are left out.
fn of_each_thread(pid: Pid, file: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    threads
        .filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok())
        .collect()
}

fn number_after(path: &str, label: &str) -> Result<f64> {
    let text = fs::read_to_string(path).with_context(|| format!("reading {path}"))?;
    let number = text
        .split_whitespace()
        .skip_while(|word| *word != label)
        .nth(1);
    Ok(number
        .with_context(|| format!("no {label} in {path}"))?
        .parse()?)
}

/// The whole machine's kernel objects and TCP buffers. Linux does not keep these for each process.
pub fn kernel_bytes() -> Result<f64> {
    let buffers = number_after("/proc/net/sockstat", "mem")? * rustix::param::page_size() as f64;
    Ok(number_after("/proc/meminfo", "Slab:")? * 1024.0 + buffers)
}

/// Established TCP connections that the server at `address` has accepted.
pub fn connections_to(address: SocketAddr) -> Result<usize> {
    let port = format!(":{:04X}", address.port());
    let accepted = |line: &&str| {
        let mut fields = line.split_whitespace();
        fields.nth(1).is_some_and(|local| local.ends_with(&port)) && fields.nth(1) == Some("01")
    };
    Ok(fs::read_to_string("/proc/net/tcp")?
        .lines()
        .filter(accepted)
        .count())
}

/// For programs that cannot report the port that they were given.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
