//! What replicas agree on through Valkey or Redis. Nothing waits for it while it is down.

mod client;
mod filters;
pub mod keys;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use futures_util::future::BoxFuture;
use listenmux_config::InvalidKey;
use listenmux_core::Retry;
use prometheus::{IntCounter, IntGauge};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, Pipeline, PushInfo, PushKind, Value};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use self::client::client_for;
use self::filters::Filters;

/// The longest that a request waits. After that the shared state counts as down, and later requests do not wait.
const COMMAND_TIMEOUT: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A connection that lasted this long resets the backoff.
const STEADY: Duration = Duration::from_secs(5);
/// How many commands go in one round trip when there are many.
pub const BATCH: usize = 100;

/// The shared state did not answer, so this replica acts alone.
#[derive(Debug, thiserror::Error)]
#[error("the shared state is down")]
pub struct Down;

#[derive(Clone)]
pub struct SharedMetrics {
    pub enabled: IntGauge,
    pub up: IntGauge,
    pub errors: IntCounter,
}

/// Takes what other replicas publish.
pub trait Subscriber: Sync {
    /// Must not block. Notes come in the order in which they were published.
    fn hear(&'static self, note: &[u8]);

    /// After an outage, notes may have been missed, and the server may be empty.
    fn catch_up(&'static self) -> BoxFuture<'static, Result<(), Down>>;
}

pub struct SharedState {
    client: Client,
    /// `None` while it is down.
    connection: ArcSwapOption<MultiplexedConnection>,
    /// Why the connection was lost last. `None` until the first attempt has ended, and empty while it is up.
    trouble: watch::Sender<Option<String>>,
    filters: Filters,
    metrics: SharedMetrics,
}

impl SharedState {
    pub fn new(
        config: &listenmux_config::SharedState,
        metrics: SharedMetrics,
    ) -> Result<Self, InvalidKey> {
        metrics.enabled.set(1);
        Ok(Self {
            client: client_for(config)?,
            connection: ArcSwapOption::empty(),
            trouble: watch::Sender::new(None),
            filters: Filters::default(),
            metrics,
        })
    }

    /// Why it is down, or `None` while it is up.
    pub fn trouble(&self) -> Option<String> {
        let trouble = self.trouble.borrow().clone();
        trouble
            .or(Some("connecting".to_owned()))
            .filter(|cause| !cause.is_empty())
    }

    /// Gives the first connection a moment, so that the first clients do not find this replica alone.
    pub async fn first_attempt(&self) {
        let mut trouble = self.trouble.subscribe();
        let _ = timeout(COMMAND_TIMEOUT, trouble.wait_for(Option::is_some)).await;
    }

    /// Sends commands in one round trip.
    pub async fn run<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Down> {
        let connection = self.connection.load_full().ok_or(Down)?;
        let mut handle = MultiplexedConnection::clone(&connection);
        let cause = match timeout(COMMAND_TIMEOUT, commands.query_async(&mut handle)).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "timed out".to_owned(),
        };
        // Whatever the error, a new connection is the cure: its catching up repeats what was not written.
        let replaced = self.connection.compare_and_swap(&connection, None);
        if replaced
            .as_ref()
            .is_some_and(|lost| Arc::ptr_eq(lost, &connection))
        {
            self.report_down(cause);
        }
        Err(Down)
    }

    fn report_down(&self, cause: String) {
        self.metrics.up.set(0);
        self.metrics.errors.inc();
        let before = self.trouble.send_replace(Some(cause.clone()));
        if before.is_none_or(|before| before.is_empty()) {
            tracing::warn!(cause, "the shared state is down: this replica acts alone");
        }
    }

    /// Stays connected for as long as the process runs.
    pub async fn maintain(&'static self, subscriber: &'static dyn Subscriber) {
        let mut retry = Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..));
        loop {
            let started = Instant::now();
            match self.connect(subscriber).await {
                Ok(connection) => drop(self.follow(connection, subscriber).await),
                Err(error) => self.report_down(error.to_string()),
            }
            if started.elapsed() >= STEADY {
                retry = Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..));
            }
            sleep(retry.next_delay().min(LONGEST_PAUSE)).await;
        }
    }

    async fn connect(
        &self,
        subscriber: &'static dyn Subscriber,
    ) -> redis::RedisResult<MultiplexedConnection> {
        let on_push = move |push: PushInfo| {
            if let (PushKind::Message, [_channel, Value::BulkString(note)]) =
                (&push.kind, push.data.as_slice())
            {
                subscriber.hear(note);
            }
            Ok::<_, ()>(())
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(CONNECT_TIMEOUT))
            .set_push_sender(on_push);
        let mut connection = (self.client)
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        connection.subscribe(keys::NOTES).await?;
        Ok(connection)
    }

    /// Returns when the connection is lost.
    async fn follow(
        &self,
        connection: MultiplexedConnection,
        subscriber: &'static dyn Subscriber,
    ) -> Result<(), Down> {
        self.connection.store(Some(Arc::new(connection)));
        subscriber.catch_up().await?;
        self.write_filters().await?;
        self.trouble.send_replace(Some(String::new()));
        self.metrics.up.set(1);
        tracing::info!("the shared state is up");

        let mut written_at = Instant::now();
        loop {
            sleep(PING_EVERY).await;
            self.run::<()>(redis::pipe().cmd("PING")).await?;
            if written_at.elapsed() >= filters::WRITE_EVERY {
                self.write_filters().await?;
                written_at = Instant::now();
            }
        }
    }
}
