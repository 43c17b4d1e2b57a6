//! One tenant that takes all it can, from an address of its own.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::client::{Endpoint, Stream};
use crate::mcp::{Key, Request};
use crate::upstream::{LARGE_TOOL, SLOW_TOOL};
use crate::wait;

/// The rest after a refusal. Without one, the noise would take the CPUs from what is measured.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Noise {
    /// Nothing, for comparison
    None,
    /// 100 clients send 3 MiB to a tool that takes a second
    LargeBodies,
    /// 3,000 clients send half of a body of 200 kB
    SlowBodies,
    /// 400 clients ask for 8 MiB and do not read it, a quarter of them through a group
    UnreadAnswers,
    /// 10 clients listen to 20,000 new URIs for a second each
    HugeFilters,
    /// 3,000 clients make small calls without a pause
    ManyCalls,
    /// 200 legacy clients open session after session, each with a subscription of 8 kB
    ManySessions,
    /// 12,000 connections send nothing, or the start of a request
    ManyConnections,
}

impl std::fmt::Display for Noise {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = self.to_possible_value().ok_or(std::fmt::Error)?;
        f.write_str(name.get_name())
    }
}

struct Tenant {
    server: Endpoint,
    group: Option<Endpoint>,
    large_call: String,
    attempts: AtomicUsize,
}

impl Noise {
    /// Makes the noise on a thread of its own, and then closes everything. Returns how many attempts it made.
    pub fn make(
        self,
        server: &Endpoint,
        group: Option<&Endpoint>,
        duration: Duration,
    ) -> impl Future<Output = Result<usize>> + use<> {
        let elsewhere = |endpoint: &Endpoint| Endpoint {
            source: Some(Ipv4Addr::new(127, 0, 0, 2)),
            ..endpoint.clone()
        };
        let text = "x".repeat(3 << 20);
        let large_call = Request::tool(1, SLOW_TOOL, json!({"padding": text}));
        let tenant = Arc::new(Tenant {
            large_call: server.post(&large_call),
            server: elsewhere(server),
            group: group.map(elsewhere),
            attempts: 0.into(),
        });
        wait::on_thread(async move || {
            let clients = (0..self.clients()).map(|client| {
                let tenant = tenant.clone();
                tokio::task::spawn_local(async move {
                    loop {
                        let attempt = tenant.attempts.fetch_add(1, Relaxed);
                        if self.attempt(&tenant, client, attempt).await.is_err() {
                            sleep(PAUSE).await;
                        }
                    }
                })
            });
            let _ = tokio::join!(timeout(duration, join_all(clients)), sleep(duration));
            Ok(tenant.attempts.load(Relaxed))
        })
    }

    /// A proxy that knows nothing of MCP keeps no sessions.
    pub fn needs_a_gateway(self) -> bool {
        self == Self::ManySessions
    }

    fn clients(self) -> usize {
        match self {
            Self::None => 0,
            Self::LargeBodies => 100,
            Self::SlowBodies | Self::ManyCalls => 3_000,
            Self::UnreadAnswers => 400,
            Self::HugeFilters => 10,
            Self::ManySessions => 200,
            Self::ManyConnections => 12_000,
        }
    }

    /// An error is a refusal, or a connection that the gateway closed.
    async fn attempt(self, tenant: &Tenant, client: usize, attempt: usize) -> Result<()> {
        let server = &tenant.server;
        match self {
            Self::None => Ok(()),
            Self::LargeBodies => {
                let mut connection = server.connect().await?;
                connection.exchange(&tenant.large_call).await.map(drop)
            }
            Self::SlowBodies => {
                let call = Request::tool(1, "echo", json!({"text": "x".repeat(200_000)}));
                let mut half = server.post(&call);
                half.truncate(100_000);
                drop(call);
                send_and_wait(server, half).await
            }
            Self::UnreadAnswers => match &tenant.group {
                Some(group) if client.is_multiple_of(4) => {
                    leave_unread(group, &format!("upstream__{LARGE_TOOL}")).await
                }
                _ => leave_unread(server, LARGE_TOOL).await,
            },
            Self::HugeFilters => {
                let uri = |number| Key::uri(&format!("file:///noise/{attempt}/{number}"));
                let mut stream = Stream::listen(server, (0..20_000).map(uri).collect()).await?;
                let ended = timeout(Duration::from_secs(1), stream.frame()).await;
                ended.err().map(drop).context("shed")
            }
            Self::ManyCalls => {
                let call = server.post(&Request::tool(1, "echo", json!({"text": "again"})));
                let mut connection = server.connect().await?;
                loop {
                    connection.exchange(&call).await?;
                    tenant.attempts.fetch_add(1, Relaxed);
                }
            }
            Self::ManySessions => open_session(server).await,
            Self::ManyConnections => {
                let start = ["", "POST /mcp HTTP/1.1\r\n"][client % 2];
                send_and_wait(server, start.to_owned()).await
            }
        }
    }
}

async fn send_and_wait(endpoint: &Endpoint, bytes: String) -> Result<()> {
    let mut socket = endpoint.socket().await?;
    socket.write_all(bytes.as_bytes()).await?;
    drop(bytes);
    socket.read_u8().await?;
    anyhow::bail!("refused")
}

async fn leave_unread(endpoint: &Endpoint, tool: &str) -> Result<()> {
    let mut connection = endpoint.connect().await?;
    let call = Request::tool(1, tool, json!({}));
    connection.send(&endpoint.post(&call)).await?;
    std::future::pending().await
}

async fn open_session(endpoint: &Endpoint) -> Result<()> {
    let mut headers = vec![
        ("content-type", "application/json".to_owned()),
        ("accept", "application/json, text/event-stream".to_owned()),
    ];
    let request = |method, params| {
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
    };
    let mut connection = endpoint.connect().await?;
    let hello = request("initialize", json!({"protocolVersion": "2025-11-25"}));
    (connection.exchange(&endpoint.encode("POST", &headers, &hello))).await?;
    let session = connection.session.take().context("no session")?;
    headers.push(("mcp-session-id", session));
    let uri = format!("file:///{}", "x".repeat(8_000));
    let subscribe = request("resources/subscribe", json!({"uri": uri}));
    (connection.exchange(&endpoint.encode("POST", &headers, &subscribe))).await?;
    Ok(())
}
