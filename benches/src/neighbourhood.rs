//! Polite clients and a noisy tenant, who reach one server through the same proxy.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::{
    client::{Endpoint, Fleet, Pacer},
    mcp::Key,
    noise::Noise,
    upstream::Upstream,
};

const STREAMS: usize = 1_000;
const CALLERS: u64 = 8;
const CALLS_PER_SECOND: u32 = 200;

/// How each side reaches the server.
pub struct Routes {
    pub polite: Endpoint,
    pub noisy: Endpoint,
    /// A group that has the server as its member `upstream`.
    pub noisy_group: Option<Endpoint>,
}

/// Any failure of a polite client is an error.
pub struct Neighbourhood {
    pub upstream: Upstream,
    routes: Routes,
    residents: Fleet,
    callers: Pacer,
    visits: Cell<usize>,
}

fn keys() -> [Key; 2] {
    [Key::Tools, Key::uri("file:///common")]
}

impl Neighbourhood {
    pub async fn start(upstream: Upstream, routes: Routes) -> Result<Self> {
        let residents = Fleet::default();
        (residents.join(&routes.polite, STREAMS, |_| keys().into())).await?;
        Ok(Self {
            upstream,
            callers: Pacer::start(routes.polite.clone(), CALLERS),
            routes,
            residents,
            visits: Cell::new(0),
        })
    }

    /// Calls at a steady pace. Each second brings a change, and a newcomer with a URI of its own. Returns the latencies.
    pub async fn live(&self, duration: Duration) -> Result<Vec<Duration>> {
        let end = Instant::now() + duration;
        let listening = async {
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                self.visits.set(self.visits.get() + 1);
                let own = Key::uri(&format!("file:///visitor/{}", self.visits.get()));
                let visitor = Fleet::default();
                let joining = visitor.join(&self.routes.polite, 1, |_| vec![own.clone()]);
                joining.await.context("a polite newcomer")?;
                self.upstream.notify(&visitor, own).await?;
                self.upstream.notify(&self.residents, Key::Tools).await?;
                tokio::time::sleep(left.min(Duration::from_secs(1))).await;
            }
            Ok(())
        };
        let calling = self.callers.pace(CALLS_PER_SECOND, duration);
        let calling = async { calling.await.context("a polite call") };
        Ok(tokio::try_join!(calling, listening)?.0)
    }

    /// Returns the polite latencies, and the noise's attempts.
    pub async fn endure(&self, noise: Noise, duration: Duration) -> Result<(Vec<Duration>, usize)> {
        let group = self.routes.noisy_group.as_ref();
        let noisy = noise.make(&self.routes.noisy, group, duration);
        let outcome = tokio::try_join!(self.live(duration), noisy);
        outcome.with_context(|| format!("during {noise}"))
    }

    /// Returns once every polite stream has been told of its keys.
    pub async fn restart_server(&self) -> Result<()> {
        for key in keys() {
            self.residents.expect(key);
        }
        self.upstream.drop_connections();
        self.residents.settle().await.map(drop)
    }

    pub fn deliveries(&self) -> usize {
        self.residents.counts().deliveries
    }
}
