//! Running and waiting, always with an end.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::{runtime, sync::oneshot, task::LocalSet, time};

/// How long anything may take before it counts as lost. It exceeds the gateway's longest backoff.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    LocalSet::new().block_on(
        &runtime::Builder::new_current_thread()
            .enable_all()
            .build()?,
        work,
    )
}

/// Starts `work` on a thread of its own, where the readers of many streams cannot delay it.
pub fn on_thread<T: Send + 'static, F: Future<Output = Result<T>>>(
    work: impl FnOnce() -> F + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (sender, outcome) = oneshot::channel();
    std::thread::spawn(move || sender.send(block_on(work())).is_ok());
    async { outcome.await.context("a thread of the harness panicked")? }
}

pub async fn patiently<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    time::timeout(PATIENCE, work)
        .await
        .map_err(|_| anyhow!("gave up waiting for {what}"))?
}

/// Polls until `probe` gives a value.
pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe().await? {
            return Ok(value);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        time::sleep(Duration::from_millis(20)).await;
    }
}

/// Lets closed sockets and freed memory go before memory is read.
pub async fn quiet() {
    time::sleep(Duration::from_secs(1)).await;
}
