//! A gateway as a child process.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tempfile::TempDir;

use crate::{Client, eventually};

const CONFIG: &str = "listenmux.yaml";

/// A gateway that is yet to run, in a directory of its own. It sees only `PATH`, the variables given here, and a
/// `STATE_DIRECTORY` that names the folder `state` in that directory.
pub struct Launch {
    command: Command,
    directory: TempDir,
    is_log_unread: bool,
}

/// How a run of the program ended.
#[derive(Debug)]
pub struct Exit {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Launch {
    pub fn new(binary: impl AsRef<OsStr>) -> Self {
        let directory = TempDir::new().expect("a temporary directory");
        let mut command = Command::new(binary);
        command
            .current_dir(&directory)
            .env_clear()
            .env("STATE_DIRECTORY", directory.path().join("state"))
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Self {
            command,
            directory,
            is_log_unread: false,
        }
    }

    /// Like [`Self::new`], with a soft and hard limit on open descriptors.
    pub fn with_descriptor_limit(binary: impl AsRef<OsStr>, limit: usize) -> Self {
        Self::new("sh")
            .args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#)])
            .args([binary])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Makes standard error a pipe that nobody reads.
    pub fn with_unread_log(mut self) -> Self {
        self.is_log_unread = true;
        self
    }

    /// Writes a file into the working directory, where a relative path finds it.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.with_file_name("")).expect("a writable directory");
        fs::write(path, content).expect("a writable directory");
        self
    }

    /// Writes `listenmux.yaml` and adds `--config` for it.
    pub fn config(self, text: &str) -> Self {
        self.file(CONFIG, with_test_settings(text))
            .args(["--config", CONFIG])
    }

    /// Runs a command that ends by itself.
    pub async fn run(self) -> Exit {
        self.spawn().exit().await
    }

    /// Starts serving on free loopback ports, and returns once they are known.
    pub async fn start(self) -> Gateway {
        let mut gateway = self
            .env("LISTENMUX_BIND", "127.0.0.1:0")
            .env("LISTENMUX_ADMIN_BIND", "127.0.0.1:0")
            .spawn();
        gateway.announces_addresses().await;
        gateway
    }

    /// Starts a command that serves nothing, such as `watch`.
    pub fn spawn(mut self) -> Gateway {
        // Tests hold thousands of sockets, and the usual soft limit is 1,024.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: limit.maximum,
                ..limit
            },
        )
        .ok();
        Gateway {
            child: self.new_process(),
            launch: self,
        }
    }

    fn new_process(&mut self) -> Child {
        let output =
            |name| File::create(self.directory.path().join(name)).expect("a writable directory");
        self.command
            .stdin(Stdio::null())
            .stdout(output("stdout"))
            .stderr(match self.is_log_unread {
                true => Stdio::piped(),
                false => output("stderr").into(),
            })
            .spawn()
            .expect("a gateway binary")
    }
}

/// A running gateway. Dropping it kills the process, and prints its log if the test is failing.
pub struct Gateway {
    child: Child,
    launch: Launch,
}

impl Gateway {
    /// Kills the process, unless it has ended, and starts it again in the same directory. It has new ports and an
    /// empty log, so take a new [`Self::client`].
    pub async fn restart(&mut self) {
        self.child.kill().ok();
        self.child.wait().expect("a child process");
        // New files, since children of the old process may still write to the old ones.
        for name in ["stdout", "stderr"] {
            fs::remove_file(self.path(name)).ok();
        }
        self.child = self.launch.new_process();
        self.announces_addresses().await;
    }

    async fn announces_addresses(&mut self) {
        eventually("the gateway's addresses", async || {
            assert!(self.is_running(), "the gateway exited at start-up");
            self.announced("listening on ")
                .and(self.announced("admin on "))
                .is_some()
        })
        .await;
    }

    pub fn address(&self) -> SocketAddr {
        self.announced("listening on ")
            .expect("an announced address")
    }

    pub fn client(&self) -> Client {
        Client::new(self.address())
    }

    /// A client of one path on the admin listener.
    pub fn admin(&self, path: &str) -> Client {
        Client::new(self.announced("admin on ").expect("an announced address")).at(path)
    }

    fn announced(&self, prefix: &str) -> Option<SocketAddr> {
        let stdout = self.stdout();
        let url = stdout
            .split_inclusive('\n')
            .find_map(|line| line.strip_prefix(prefix)?.strip_suffix('\n'))?;
        url.split_once("://")?.1.parse().ok()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn log(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Waits until the log has some text.
    pub async fn logged(&self, text: &str) {
        eventually(&format!("{text:?} in the log"), async || {
            self.log().contains(text)
        })
        .await;
    }

    /// The sum of a metric's series, used or not. It must have some. `listenmux_sheds_total{reason="memory"}` picks by one label.
    pub async fn metric(&self, selector: &str) -> f64 {
        let (name, label) = selector
            .trim_end_matches('}')
            .split_once('{')
            .unwrap_or((selector, ""));
        let page = self.admin("/metrics?series=all").get().await.body;
        let page = String::from_utf8_lossy(&page);
        let series = page
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name) && line.contains(label));
        let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        values
            .reduce(|sum, value| sum + value)
            .unwrap_or_else(|| panic!("no metric {selector}"))
    }

    pub async fn metric_reaches(&self, selector: &str, value: usize) {
        eventually(&format!("{selector} to be {value}"), async || {
            self.metric(selector).await == value as f64
        })
        .await;
    }

    /// A path in the gateway's working directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.launch.directory.path().join(name)
    }

    /// Replaces the config file in one step, without a signal.
    pub fn rewrite_config(&self, text: &str) {
        let draft = self.path("draft.yaml");
        fs::write(&draft, with_test_settings(text))
            .and_then(|()| fs::rename(&draft, self.path(CONFIG)))
            .expect("a writable directory");
    }

    /// Replaces the config file and sends SIGHUP. The reload happens a moment later.
    pub fn reload(&self, text: &str) {
        self.rewrite_config(text);
        self.signal(Signal::HUP);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("a running gateway");
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("a child process").is_none()
    }

    pub async fn exit(&mut self) -> Exit {
        eventually("the gateway to exit", async || !self.is_running()).await;
        Exit {
            code: self.child.wait().expect("a child process").code(),
            stdout: self.stdout(),
            stderr: self.log(),
        }
    }
}

/// What the process holds, as the kernel counts it.
#[cfg(target_os = "linux")]
impl Gateway {
    pub fn sockets(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid()));
        let descriptors = descriptors.expect("a running gateway").flatten();
        let targets = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
        targets
            .filter(|target| target.to_string_lossy().starts_with("socket:"))
            .count()
    }

    pub fn resident_bytes(&self) -> usize {
        self.stat(24) * rustix::param::page_size()
    }

    pub fn cpu_time(&self) -> std::time::Duration {
        let ticks = (self.stat(14) + self.stat(15)) as f64;
        std::time::Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64)
    }

    /// A field of `/proc/PID/stat`, numbered as in proc(5).
    fn stat(&self, field: usize) -> usize {
        let stat =
            fs::read_to_string(format!("/proc/{}/stat", self.pid())).expect("a running gateway");
        let value = stat
            .rsplit_once(") ")
            .and_then(|(_, fields)| fields.split(' ').nth(field - 3)?.parse().ok());
        value.expect("a numeric field")
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "the end of the gateway's log:\n{}",
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}

/// What a YAML config gets unless it speaks of it.
///
/// Most tests count what a server is asked, so `probe` is turned off. With `LISTENMUX_TEST_HTTP2` set, servers are reached
/// over HTTP/2, so that each test of a fault can be run on that path too.
fn with_test_settings(config: &str) -> String {
    let mut config = config.to_owned();
    let is_yaml = config.lines().any(|line| line.starts_with("servers:"));
    let is_over_http2 = std::env::var_os("LISTENMUX_TEST_HTTP2").is_some();
    if is_yaml && !config.contains("probe") {
        config.push_str("\nprobe: off\n");
    }
    let has_own_way = ["defaults", "proxy", "https://127."].map(|text| config.contains(text));
    if is_yaml && is_over_http2 && !has_own_way.contains(&true) {
        config.push_str("\ndefaults: {http2: always}\n");
    }
    config
}
