//! A second thread for the upstream's bulky work, so that small calls do not wait behind it.
//!
//! A proxy sends small and bulky requests over the same pooled connections, so connections cannot be dealt out once.
//! Each moves to the second thread for the time of a bulky exchange, and then comes back.

use std::pin::Pin;

use anyhow::Result;
use http_body_util::BodyExt;
use tokio::{
    runtime::{self, Handle},
    sync::{oneshot, watch},
    task::JoinSet,
};

use super::Body;

const THREAD_NAME: &str = "upstream-bulk";

pub struct BulkThread {
    runtime: Handle,
    _stop_on_drop: oneshot::Sender<()>,
}

impl BulkThread {
    pub fn start() -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name(THREAD_NAME.to_owned());
        thread.spawn(move || runtime.block_on(stopped).is_ok())?;
        Ok(Self {
            runtime: handle,
            _stop_on_drop: stop,
        })
    }

    /// Runs a connection to its end: here while `exchange` is small, and on the second thread while it is bulky.
    pub async fn share(&self, connection: impl Future + Send + 'static, exchange: Exchange) {
        let mut running = Some(Box::pin(connection));
        while let Some(connection) = running {
            let Some(connection) = exchange.clone().run_until(true, connection).await else {
                return;
            };
            // Unlike a plain task, one in a set ends when this future is dropped.
            let mut away = JoinSet::new();
            away.spawn_on(exchange.clone().run_until(false, connection), &self.runtime);
            running = away.join_next().await.and_then(Result::ok).flatten();
        }
    }
}

/// Whether a connection's present exchange is bulky.
#[derive(Clone, Default)]
pub struct Exchange(watch::Sender<bool>);

/// The exchange is bulky until this is dropped.
pub struct Bulky(Exchange);

impl Exchange {
    /// Returns on the second thread.
    pub async fn become_bulky(&self) -> Bulky {
        self.0.send_replace(true);
        let bulky = Bulky(self.clone());
        // The connection may poll its request again at once, before it lets go of the thread.
        while std::thread::current().name() != Some(THREAD_NAME) {
            tokio::task::yield_now().await;
        }
        bulky
    }

    /// `None` if the connection ends first.
    async fn run_until<F: Future>(
        self,
        is_bulky: bool,
        mut connection: Pin<Box<F>>,
    ) -> Option<Pin<Box<F>>> {
        let mut changes = self.0.subscribe();
        let has_ended = tokio::select! {
            biased;
            _ = changes.wait_for(|now| *now == is_bulky) => false,
            _ = &mut connection => true,
        };
        (!has_ended).then_some(connection)
    }
}

impl Bulky {
    pub fn until_the_end_of(self, body: Body) -> Body {
        let holding = body.map_err(move |never| {
            let _held_by_the_body = &self;
            never
        });
        holding.boxed_unsync()
    }
}

impl Drop for Bulky {
    fn drop(&mut self) {
        self.0.0.send_replace(false);
    }
}
