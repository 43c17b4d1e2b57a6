//! A real Valkey, and links to it that delay and drop what passes.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use listenmux_testkit::eventually;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixStream};
use tokio::sync::watch;

pub struct Valkey {
    process: Child,
    folder: TempDir,
}

impl Valkey {
    pub async fn start() -> Self {
        Self::with("port 0").await
    }

    /// `settings` are lines of its config. They make it a Sentinel if they have a line for one.
    pub async fn with(settings: &str) -> Self {
        let program = std::env::var_os("VALKEY_SERVER").expect("VALKEY_SERVER names a program");
        let folder = TempDir::new().unwrap();
        let file = format!("bind 127.0.0.1\nunixsocket socket\nsave ''\n{settings}\n");
        std::fs::write(folder.path().join("valkey.conf"), file).unwrap();
        let process = Command::new(program)
            .arg("valkey.conf")
            .args(settings.contains("sentinel ").then_some("--sentinel"))
            .current_dir(&folder)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let valkey = Self { process, folder };
        eventually("Valkey", async || {
            UnixStream::connect(valkey.socket()).await.is_ok()
        })
        .await;
        valkey
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    pub fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_to_ask(words).unwrap()
    }

    pub fn try_to_ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> redis::RedisResult<T> {
        let client = redis::Client::open(format!("unix://{}", self.socket().display())).unwrap();
        let mut connection = client.get_connection()?;
        redis::Cmd::new().arg(words).query(&mut connection)
    }

    pub async fn link(&self) -> Link {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let link = Link {
            url: format!("redis://{}", listener.local_addr().unwrap()),
            fault: watch::Sender::new(Fault::None),
            held: Arc::default(),
        };
        let (own, socket) = (link.clone(), self.socket());
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = UnixStream::connect(&socket).await else {
                    return;
                };
                near.set_nodelay(true).ok();
                let ((commands, to_near), (replies, to_far)) =
                    (near.into_split(), far.into_split());
                tokio::spawn(own.clone().pass(commands, to_far, true));
                tokio::spawn(own.clone().pass(replies, to_near, false));
            }
        });
        link
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// A command with this word waits until the fault changes, and then runs even if its sender has gone.
    HoldCommand(&'static str),
    /// Replies and notes wait.
    HoldReplies,
    /// Each connection breaks at its next bytes, which are lost.
    Drop,
}

/// One replica's path to Valkey.
#[derive(Clone)]
pub struct Link {
    pub url: String,
    fault: watch::Sender<Fault>,
    held: Arc<AtomicUsize>,
}

impl Link {
    pub fn set(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }

    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    /// Returns when all that was held has been passed on.
    pub async fn mend(&self) {
        self.set(Fault::None);
        eventually("held commands to pass", async || self.held() == 0).await;
    }

    async fn pass(
        self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        are_commands: bool,
    ) {
        let (mut buffer, mut faults) = (vec![0; 1 << 16], self.fault.subscribe());
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let (bytes, fault) = (&buffer[..length], *faults.borrow());
            let is_held = match fault {
                Fault::None => false,
                Fault::HoldCommand(word) => {
                    are_commands && String::from_utf8_lossy(bytes).contains(word)
                }
                Fault::HoldReplies => !are_commands,
                Fault::Drop => return,
            };
            if is_held {
                self.held.fetch_add(1, Ordering::Relaxed);
                drop(faults.wait_for(|now| *now != fault).await);
            }
            let written = to.write_all(bytes).await;
            self.held.fetch_sub(is_held.into(), Ordering::Relaxed);
            if written.is_err() {
                return;
            }
        }
    }
}
