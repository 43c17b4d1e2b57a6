//! A server of which each user, or each legacy session, has an instance: a child or a legacy session of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http::StatusCode;
use listenmux_core::budget::{Account, Charge, Kind};
use parking_lot::Mutex;

use crate::answer::Answer;
use crate::call::Call;
use crate::credential::Credential;
use crate::fault::Fault;
use crate::health::Finding;
use crate::http_client::BadOrigin;
use crate::refusal::Refusal;
use crate::seams::{Ask, Calls, Context, Listen, Source, Upstream};

/// An instance's tasks, pipes and queues. A child's own memory is not the gateway's to count.
const INSTANCE_BYTES: usize = 256 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(500);

type Start = dyn Fn() -> Result<Arc<dyn Upstream>, BadOrigin> + Send + Sync;

pub struct Isolated {
    context: Context,
    limit: usize,
    start: Box<Start>,
    /// An instance that serves nobody, where one can be examined without starting anything.
    examined: Option<Arc<dyn Upstream>>,
    /// Those who are neither a user nor a session share the one under `None`. The whole is `None` once it is retired.
    instances: Mutex<Option<HashMap<Option<u128>, Arc<Instance>>>>,
}

struct Instance {
    server: Arc<dyn Upstream>,
    used_at: Mutex<Instant>,
    _charge: Charge,
}

/// Keeps an instance from being idle, for the length of a call or a listen.
struct Use(Arc<Instance>);

impl Drop for Use {
    fn drop(&mut self) {
        *self.0.used_at.lock() = Instant::now();
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.server.retire();
    }
}

fn idle_since(instance: &Arc<Instance>) -> Option<Instant> {
    (Arc::strong_count(instance) == 1).then(|| *instance.used_at.lock())
}

impl Isolated {
    /// `start` makes one instance. Nothing is started before a client needs it.
    pub fn new(
        context: &Context,
        limit: usize,
        examined: Option<Arc<dyn Upstream>>,
        start: impl Fn() -> Result<Arc<dyn Upstream>, BadOrigin> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let isolated = Arc::new(Self {
            context: context.clone(),
            limit,
            start: Box::new(start),
            examined,
            instances: Some(HashMap::new()).into(),
        });
        let weak = Arc::downgrade(&isolated);
        context.tasks.control.spawn(async move {
            while weak
                .upgrade()
                .map(|isolated| isolated.stop_idle())
                .is_some()
            {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        });
        isolated
    }

    fn stop_idle(&self) {
        let patience = (self.context.idle_timeout)();
        let is_needed = |since: Instant| since.elapsed() < patience;
        if let Some(instances) = &mut *self.instances.lock() {
            instances.retain(|_, instance| idle_since(instance).is_none_or(is_needed));
        }
    }

    fn instance(&self, credential: &Credential, payer: Option<&Account>) -> Result<Use, Refusal> {
        let name = &self.context.name;
        let mut instances = self.instances.lock();
        let stopped = || Refusal::bad_gateway(format!("server {name} was stopped"));
        let instances = instances.as_mut().ok_or_else(stopped)?;
        let key = credential.client().map(|client| client.key);
        if let Some(instance) = instances.get(&key) {
            return Ok(Use(instance.clone()));
        }

        let payer = payer.unwrap_or(&self.context.account);
        let charge = payer.charge(Kind::Sessions, INSTANCE_BYTES)?;
        if instances.len() >= self.limit {
            let idle = (instances.iter()).filter_map(|(key, one)| Some((idle_since(one)?, *key)));
            let (_, longest_idle) = idle.min().ok_or_else(|| {
                let cause = format!(
                    "all {} instances of server {name} are in use: see max_isolated",
                    self.limit
                );
                Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, cause)
            })?;
            tracing::info!(
                server = &**name,
                "stopping the instance that was idle longest: see max_isolated"
            );
            instances.remove(&longest_idle);
        }
        let instance = Arc::new(Instance {
            server: (self.start)().map_err(|error| Refusal::bad_gateway(error.to_string()))?,
            used_at: Instant::now().into(),
            _charge: charge,
        });
        instances.insert(key, instance.clone());
        Ok(Use(instance))
    }
}

impl Calls for Isolated {
    fn account(&self) -> Option<&Account> {
        Some(&self.context.account)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async {
            let used = self.instance(&call.credential, call.payer.as_ref())?;
            let answer = used.0.server.call(call).await?;
            Ok(answer.map(|content| content.holding(used)))
        })
    }
}

impl Source for Isolated {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(async {
            let used = self.instance(&ask.credential, None)?;
            let Listen { honoured, events } = used.0.server.listen(ask).await?;
            let events = events.map(move |event| (&used, event).1).boxed();
            Ok(Listen { honoured, events })
        })
    }
}

impl Upstream for Isolated {
    fn metadata(&self) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async {
            let used = self.instance(&Credential::default(), None)?;
            used.0.server.metadata().await
        })
    }

    fn examine(&self) -> Option<BoxFuture<'_, Finding>> {
        self.examined.as_ref()?.examine()
    }

    fn retire(&self) {
        let instances = self.instances.lock().take().unwrap_or_default();
        for instance in instances.values() {
            instance.server.retire();
        }
    }
}
