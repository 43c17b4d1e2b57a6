use std::time::Duration;

/// How long anything may take. It only bounds a failure, so it is generous.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Awaits a future, and panics with `what` after [`PATIENCE`].
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Polls a condition until it holds.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(15)).await;
        }
    })
    .await;
}
