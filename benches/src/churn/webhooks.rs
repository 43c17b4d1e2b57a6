//! Webhook subscriptions that are refreshed, that are ended, and that expire with a live or a dead receiver.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{
    client::{
        Endpoint,
        webhook::{subscribe, unsubscribe},
    },
    receivers::{self, Behaviour, Receiver},
    ticks::Tick,
};

const RESIDENTS: usize = 10;
const SHORT_LIFETIME: Duration = Duration::from_secs(10);

pub struct Webhooks {
    pub made: usize,
    endpoint: Endpoint,
    /// The first is the next to be refreshed.
    residents: Vec<Receiver>,
    /// Of this step: one that unsubscribes, and two that never come back.
    visitors: Option<(Endpoint, [Receiver; 3])>,
    /// A port stays taken until long after its subscription is over, so that no webhook can reach a later owner.
    departed: Vec<(Instant, [Receiver; 3])>,
}

impl Webhooks {
    pub async fn start(endpoint: &Endpoint) -> Result<Self> {
        let mut residents = Vec::new();
        for _ in 0..RESIDENTS {
            let receiver = Receiver::start(Behaviour::Answers, Tick::default())?;
            subscribe(endpoint, &receiver.url(), None).await?;
            residents.push(receiver);
        }
        Ok(Self {
            made: RESIDENTS,
            endpoint: endpoint.clone(),
            residents,
            visitors: None,
            departed: Vec::new(),
        })
    }

    /// Adds visitors, and refreshes one resident.
    pub async fn admit(&mut self, endpoint: &Endpoint, last: Tick) -> Result<()> {
        let leaving = Receiver::start(Behaviour::Answers, last)?;
        let lapsing = Receiver::start(Behaviour::Answers, last)?;
        let dead = Receiver::start(Behaviour::RefusesConnections, last)?;
        subscribe(endpoint, &leaving.url(), None).await?;
        subscribe(endpoint, &dead.url(), Some(SHORT_LIFETIME)).await?;
        subscribe(endpoint, &lapsing.url(), Some(SHORT_LIFETIME)).await?;
        self.visitors = Some((endpoint.clone(), [leaving, lapsing, dead]));
        self.made += 3;

        subscribe(&self.endpoint, &self.residents[0].url(), None).await?;
        self.residents.rotate_left(1);
        Ok(())
    }

    /// Returns once every live receiver has the tick, and the visitors have left.
    pub async fn hear(&mut self, tick: Tick) -> Result<()> {
        receivers::all_have(&self.residents, tick).await?;
        if let Some((endpoint, visitors)) = self.visitors.take() {
            receivers::all_have(&visitors, tick).await?;
            let [leaving, ..] = &visitors;
            unsubscribe(&endpoint, &leaving.url()).await?;
            self.departed.push((Instant::now(), visitors));
        }
        (self.departed).retain(|(since, _)| since.elapsed() < 2 * SHORT_LIFETIME);
        Ok(())
    }
}
