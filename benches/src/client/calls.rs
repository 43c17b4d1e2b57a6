//! Calls: single, as fast as possible, or at a steady pace. Every answer is checked.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time;

use super::{Connection, Endpoint};
use crate::{
    mcp::{Message, Request},
    wait,
};

/// One request on a connection of its own, ready to be sent any number of times.
pub struct Call {
    connection: Connection,
    encoded: String,
    id: u64,
    expected: String,
}

impl Call {
    /// The result must carry the request's id and contain `expected`.
    pub async fn prepare(endpoint: &Endpoint, request: &Request, expected: &str) -> Result<Self> {
        let connection = endpoint.connect().await?;
        Ok(Self {
            connection,
            encoded: endpoint.post(request),
            id: request.id,
            expected: expected.to_owned(),
        })
    }

    /// A call of a tool that answers with its argument.
    pub async fn echo(endpoint: &Endpoint, tool: &str, id: u64) -> Result<Self> {
        let text = format!("from caller {id}.");
        Self::prepare(
            endpoint,
            &Request::tool(id, tool, json!({"text": text})),
            &text,
        )
        .await
    }

    pub async fn send(&mut self) -> Result<()> {
        let body = wait::patiently("an answer", self.connection.exchange(&self.encoded)).await?;
        let answer = answer_in(&body)?;
        ensure!(
            answer.id == Some(self.id)
                && answer
                    .result
                    .is_some_and(|result| result.get().contains(&self.expected)),
            "call {} expected {:?}, and got {body:.400}",
            self.id,
            self.expected
        );
        Ok(())
    }

    /// Sends it, and tells whether the response has this HTTP status.
    pub async fn is_refused_with(&mut self, status: u16) -> bool {
        let start = format!("HTTP {status}:");
        (self.send().await).is_err_and(|error| error.to_string().starts_with(&start))
    }
}

/// Sends one request, and returns its result. An error in its place fails.
pub async fn result_of<T: DeserializeOwned>(
    connection: &mut Connection,
    endpoint: &Endpoint,
    request: &Request,
) -> Result<T> {
    let body = wait::patiently("an answer", connection.exchange(&endpoint.post(request))).await?;
    let answer = answer_in(&body)?;
    let unexpected = || format!("request {} got {body:.400}", request.id);
    let result = answer.result.filter(|_| answer.id == Some(request.id));
    serde_json::from_str(result.with_context(unexpected)?.get()).with_context(unexpected)
}

/// The body is the answer, or an event stream that ends with it.
fn answer_in(body: &str) -> Result<Message<'_>> {
    let json = body
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix("data:"))
        .unwrap_or(body);
    serde_json::from_str(json).with_context(|| format!("the answer {body:.400}"))
}

/// Connections that each repeat one request.
pub struct Callers(pub Vec<Call>);

impl Callers {
    /// Each calls the `echo` tool.
    pub async fn connect(endpoint: &Endpoint, connections: u64) -> Result<Self> {
        try_join_all((0..connections).map(|id| Call::echo(endpoint, "echo", id)))
            .await
            .map(Self)
    }

    /// Each connection calls again as soon as it has its answer. Returns the latencies.
    pub async fn saturate(&mut self, duration: Duration) -> Result<Vec<Duration>> {
        let end = Instant::now() + duration;
        let callers = self.0.iter_mut().map(async |call| -> Result<_> {
            let mut latencies = Vec::new();
            while let start = Instant::now()
                && start < end
            {
                call.send().await?;
                latencies.push(start.elapsed());
            }
            Ok(latencies)
        });
        Ok(try_join_all(callers).await?.concat())
    }

    /// Calls on a fixed schedule. A latency counts from when its call was due, so a pause cannot hide itself.
    pub async fn pace(&mut self, per_second: u32, duration: Duration) -> Result<Vec<Duration>> {
        let (start, gap) = (Instant::now(), Duration::from_secs(1) / per_second);
        let turn = gap * u32::try_from(self.0.len())?;
        let callers =
            self.0
                .iter_mut()
                .zip(0..)
                .map(async |(call, index): (_, u32)| -> Result<_> {
                    let (mut due, mut latencies) = (start + gap * index, Vec::new());
                    while due < start + duration {
                        time::sleep_until(due.into()).await;
                        call.send().await?;
                        latencies.push(due.elapsed());
                        due += turn;
                    }
                    Ok(latencies)
                });
        Ok(try_join_all(callers).await?.concat())
    }
}
