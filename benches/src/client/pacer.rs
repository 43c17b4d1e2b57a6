//! Callers on a thread of their own, so that nothing else in the harness adds to their latencies.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};

use super::{Endpoint, calls::Callers};
use crate::wait;

struct Order {
    per_second: u32,
    duration: Duration,
    latencies: oneshot::Sender<Result<Vec<Duration>>>,
}

/// Its connections open at the first `pace`, and stay open until it is dropped.
pub struct Pacer(mpsc::UnboundedSender<Order>);

impl Pacer {
    pub fn start(endpoint: Endpoint, connections: u64) -> Self {
        let (orders, mut received) = mpsc::unbounded_channel::<Order>();
        std::thread::spawn(move || {
            wait::block_on(async {
                let mut connected = None;
                while let Some(order) = received.recv().await {
                    let pacing = async {
                        let callers = match &mut connected {
                            Some(callers) => callers,
                            none => none.insert(Callers::connect(&endpoint, connections).await?),
                        };
                        callers.pace(order.per_second, order.duration).await
                    };
                    let latencies = pacing.await;
                    let _ = order.latencies.send(latencies);
                }
                Ok(())
            })
        });
        Self(orders)
    }

    /// As [`Callers::pace`].
    pub async fn pace(&self, per_second: u32, duration: Duration) -> Result<Vec<Duration>> {
        let (latencies, outcome) = oneshot::channel();
        let _ = self.0.send(Order {
            per_second,
            duration,
            latencies,
        });
        outcome.await.context("the callers' thread has stopped")?
    }
}
