//! One server with several endpoints. Calls are balanced across those that are up, and listens go to all.
//!
//! Two kinds of call are not balanced: one whose handle names a replica, and one on a session that the gateway holds.
//! A call goes to a second replica only if it never left for the first.

mod endpoint;
mod endpoints;
mod listen;
mod session_homes;
mod trial;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt};
use http::{StatusCode, Uri};
use listenmux_call::home::{Home, ReplicaId};
use listenmux_call::{
    Answer, Ask, Call, Calls, Credential, Fault, Listen, Source, listen as listen_call,
};
use listenmux_config::HttpBackend;
use listenmux_core::budget::Account;
use listenmux_core::listen::Blame;
use listenmux_http::client::BadOrigin;
use listenmux_runtime::timeout;
use listenmux_wire::{Method, header};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::endpoint::Endpoint;
use self::endpoints::Endpoints;
use self::listen::EveryEndpoint;
use self::session_homes::{SessionHomes, session_key};
use self::trial::Trial;
use crate::health::{EndpointHealth, Finding};
use crate::merged;
use crate::upstream::{Context, Upstream};

/// How long a legacy client waits to learn whether the other endpoints are legacy too.
const ERA_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Replicas {
    endpoints: Arc<Endpoints>,
    turn: AtomicUsize,
    homes: Arc<SessionHomes>,
    _stop: DropGuard,
}

impl Replicas {
    pub(crate) fn start(context: &Context, backend: &HttpBackend) -> Result<Self, BadOrigin> {
        let endpoints = Arc::new(Endpoints::new(context, backend)?);
        let stop = CancellationToken::new();
        context.tasks.control.spawn(
            stop.clone()
                .run_until_cancelled_owned(endpoints.clone().maintain()),
        );
        Ok(Self {
            endpoints,
            turn: AtomicUsize::new(0),
            homes: Arc::default(),
            _stop: stop.drop_guard(),
        })
    }

    /// Every endpoint, in the order to try them. Those that are down come last, in case they are back.
    async fn candidates(&self, affinity: Option<&[u8]>) -> Result<Vec<Arc<Endpoint>>, Fault> {
        let set = self.endpoints.current().await?;
        let ranked = match affinity {
            Some(affinity) => set.ranked_for(affinity),
            None => set.all.clone(),
        };
        // What a hash finds is on that replica alone, however badly it answers.
        let is_balanced = affinity.is_none() && ranked.iter().any(|one| one.is_in_rotation());
        let is_preferred = |endpoint: &Arc<Endpoint>| match is_balanced {
            true => endpoint.is_in_rotation(),
            false => endpoint.is_up(),
        };
        let (mut up, down): (Vec<_>, Vec<_>) = ranked.into_iter().partition(is_preferred);
        if affinity.is_none() && !up.is_empty() {
            let first = self.turn.fetch_add(1, Relaxed) % up.len();
            up.rotate_left(first);
        }
        up.extend(down);
        Ok(up)
    }

    /// A call that may go anywhere also tries out a replica that is left out, when that is due.
    async fn candidates_for_call(&self, call: &Call) -> Result<Vec<Arc<Endpoint>>, Fault> {
        let affinity = affinity(call);
        let mut candidates = self.candidates(affinity.as_deref()).await?;
        if call.request.is_about_event() {
            // Every replica has all events, so at worst the move costs a gap.
            candidates.sort_by_key(|one| !one.is_in_rotation());
        }
        if affinity.is_none()
            && let Some(on_trial) = candidates.iter().position(|one| one.take_trial())
        {
            candidates.swap(0, on_trial);
        }
        Ok(candidates)
    }

    async fn call_at(&self, endpoint: &Endpoint, call: Call) -> Result<Answer, Fault> {
        let is_stream = call.request.is_stream();
        let outcome = endpoint.server.call(call).await;
        match &outcome {
            Ok(answer) if !answer.status().is_server_error() => endpoint.answered_call(),
            Err(fault) if !is_failure_of_replica(fault) => {}
            _ => {
                let known = self.endpoints.known();
                let mut others = known.iter().filter(|one| one.id != endpoint.id);
                endpoint.failed_call(!others.any(|one| one.is_in_rotation()));
            }
        }
        let mut answer = outcome?;
        answer.extensions_mut().insert(Home {
            member: None,
            replica: Some(endpoint.replica),
        });
        if is_stream {
            // One that gets no more calls may have no more to tell, and yet keep the stream open.
            let has_left = self.endpoints.departure_of(endpoint.replica, || false);
            answer = answer.map(|content| content.until(has_left));
        }
        Ok(answer)
    }

    /// The server is up while one endpoint is.
    async fn examine_all(&self) -> Finding {
        let endpoints = self.candidates(None).await.unwrap_or_default();
        let findings = join_all(endpoints.iter().map(|endpoint| endpoint.examine())).await;
        let best = findings.into_iter().reduce(Result::or);
        best.unwrap_or_else(|| Err(self.endpoints.trouble_if_empty()))
    }

    /// The replica of a session that the gateway holds, and the order to try. That replica is first unless it stays down.
    async fn candidates_for_session(
        &self,
        credential: &Credential,
    ) -> Result<(ReplicaId, Vec<Arc<Endpoint>>), Fault> {
        let key = session_key(credential).to_be_bytes();
        let mut candidates = self.candidates(Some(&key)).await?;
        let first = candidates.iter().find(|one| one.is_in_rotation());
        let first = (first.or(candidates.first())).ok_or_else(|| self.endpoints.none())?;
        let home = self.homes.get_or_insert(credential, first.replica);
        candidates.sort_by_key(|one| one.replica != home || one.stays_down());
        Ok((home, candidates))
    }

    /// Only a replica that has taken a call or a listen becomes the home. Until then the old one may still have the state.
    fn move_session(&self, credential: &Credential, from: ReplicaId, to: ReplicaId) {
        if from != to && self.homes.replace(credential, from, to) {
            // That wakes the session's listen, which must follow.
            self.endpoints.set.send_modify(|_| {});
        }
    }

    async fn send(&self, call: Call) -> Result<Answer, Fault> {
        if let Some(replica) = call.home.replica {
            return self.send_home(replica, call).await;
        }
        let is_on_session = || {
            let keeps_sessions = self.endpoints.context.last_seen.keeps_sessions();
            !call.is_legacy() && (keeps_sessions || call.credential.instance().is_some())
        };
        let _trial = is_on_session().then(|| Trial::begin(self, &call.credential));
        let (home, candidates) = if is_on_session() {
            let (home, candidates) = self.candidates_for_session(&call.credential).await?;
            (Some(home), candidates)
        } else {
            (None, self.candidates_for_call(&call).await?)
        };
        for endpoint in candidates {
            let outcome = self.call_at(&endpoint, call.clone()).await;
            match (&outcome, home) {
                // Only a call that never left may go elsewhere.
                (Err(fault), _) if !fault.was_sent => {
                    endpoint.lost_contact();
                    continue;
                }
                (Ok(_), Some(home)) => self.move_session(&call.credential, home, endpoint.replica),
                // This is the call that showed the server to be legacy.
                (_, None) if is_on_session() => {
                    self.homes.get_or_insert(&call.credential, endpoint.replica);
                }
                _ => {}
            }
            return outcome;
        }
        Err(self.endpoints.none())
    }

    /// No other replica is asked. It might use the same id for something of somebody else's.
    async fn send_home(&self, replica: ReplicaId, call: Call) -> Result<Answer, Fault> {
        let set = self.endpoints.current().await?;
        if let Some(endpoint) = set.all.iter().find(|one| one.replica == replica) {
            match self.call_at(endpoint, call.clone()).await {
                Err(fault) if !fault.was_sent => {
                    endpoint.lost_contact();
                    // "Not found" makes a client give up state that the replica may still have.
                    if !endpoint.stays_down() {
                        return Err(fault);
                    }
                }
                outcome => return outcome,
            }
        }
        Ok(call.not_found().into_answer(call.request.id()))
    }

    /// A client's own listen hears every replica too, unless the gateway cannot merge what it asks for.
    async fn answer_listen(&self, call: Call) -> Result<Answer, Fault> {
        let is_known = call.request.check_version().is_ok()
            && matches!(call.request.filter(usize::MAX), Ok((_, false)));
        match call.request.id().filter(|_| is_known) {
            Some(id) => {
                let listen = self.listen(listen_call::ask_in(&call)?).await?;
                Ok(listen_call::into_answer(id.clone(), listen))
            }
            None => self.send(call).await,
        }
    }

    async fn listen_to_all(&self, ask: Ask) -> Result<Listen, Fault> {
        merged::listen(EveryEndpoint::new(&self.endpoints, ask.filter.clone()), ask).await
    }

    /// An endpoint that is slow to answer counts as not.
    async fn has_modern_endpoint(&self, credential: &Credential) -> bool {
        let mut endpoints = self.endpoints.known();
        endpoints.retain(|one| one.is_up());
        let ask = endpoints
            .iter()
            .map(|one| timeout(ERA_PATIENCE, one.server.is_legacy_over_http(credential)));
        let answers = join_all(ask).await;
        answers.iter().any(|answer| matches!(answer, Ok(Ok(false))))
    }

    /// An instance has one session, so its listen is on one replica. It ends when the session leaves that.
    async fn listen_on_session(&self, ask: Ask) -> Result<Listen, Fault> {
        let (home, candidates) = self.candidates_for_session(&ask.credential).await?;
        for endpoint in candidates {
            let listen = match endpoint.listen(ask.clone()).await {
                Err(fault) if !fault.was_sent => continue,
                outcome => outcome?,
            };
            if !endpoint.server.is_known_as_legacy() {
                // It was upgraded before the others, and has no session.
                drop(listen);
                return self.listen_to_all(ask).await;
            }
            self.move_session(&ask.credential, home, endpoint.replica);
            return Ok(self.until_session_leaves(listen, ask.credential, endpoint.replica));
        }
        Err(self.endpoints.none())
    }

    fn until_session_leaves(
        &self,
        listen: Listen,
        credential: Credential,
        replica: ReplicaId,
    ) -> Listen {
        let homes = self.homes.clone();
        let has_other_home = move || homes.get(&credential) != Some(replica);
        let has_left = self.endpoints.departure_of(replica, has_other_home);
        let events = listen.events.take_until(has_left).boxed();
        Listen { events, ..listen }
    }
}

/// Not what never reached it, nor the 503 of one of the gateway's own limits.
fn is_failure_of_replica(fault: &Fault) -> bool {
    let status = fault.refusal.status;
    let is_own_limit = status == StatusCode::SERVICE_UNAVAILABLE && fault.refusal.is_gateways();
    fault.was_sent && fault.blame == Blame::Endpoint && status.is_server_error() && !is_own_limit
}

/// For an event, whose cursors may hold on one replica alone, and for a session or a task whose id names no replica.
/// A hash finds it as long as the replicas stay the same.
fn affinity(call: &Call) -> Option<Vec<u8>> {
    if call.is_legacy() {
        let has_session = call.headers.contains_key(header::SESSION_ID);
        return has_session.then(|| call.credential.to_bytes());
    }
    let is_about_task = call.request.method().is_some_and(Method::is_about_task);
    let name = call.headers.get(header::NAME)?;
    (is_about_task || call.request.is_about_event()).then(|| name.as_bytes().to_vec())
}

impl Calls for Replicas {
    fn account(&self) -> Option<&Account> {
        Some(&self.endpoints.context.account)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        if call.request.is(&Method::Listen) {
            return Box::pin(self.answer_listen(call));
        }
        Box::pin(
            self.send(call)
                .inspect(|outcome| self.endpoints.context.health.observe(outcome)),
        )
    }
}

impl Source for Replicas {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(async {
            self.endpoints.current().await?;
            let Context {
                health, last_seen, ..
            } = &self.endpoints.context;
            let outcome = if ask.credential.instance().is_some() && last_seen.is_legacy() {
                self.listen_on_session(ask).await
            } else {
                self.listen_to_all(ask).await
            };
            outcome
                .inspect(|_| health.heard())
                .inspect_err(|fault| health.failed(fault))
        })
    }
}

impl Upstream for Replicas {
    fn metadata(&self) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async {
            let candidates = self.candidates(None).await?;
            candidates
                .first()
                .ok_or_else(|| self.endpoints.none())?
                .server
                .metadata()
                .await
        })
    }

    fn is_legacy_over_http<'a>(
        &'a self,
        credential: &'a Credential,
    ) -> BoxFuture<'a, Result<bool, Fault>> {
        Box::pin(async {
            for endpoint in self.candidates(None).await? {
                match endpoint.server.is_legacy_over_http(credential).await {
                    Err(fault) if !fault.was_sent => endpoint.lost_contact(),
                    // A relayed `initialize` may go to any of them.
                    Ok(true) => return Ok(!self.has_modern_endpoint(credential).await),
                    outcome => return outcome,
                }
            }
            Err(self.endpoints.none())
        })
    }

    fn forget_era(&self) {
        for endpoint in self.endpoints.known() {
            endpoint.server.forget_era();
        }
    }

    fn end_sessions_of(&self, instance: u64) {
        self.homes.remove(instance);
        for endpoint in self.endpoints.known() {
            endpoint.server.end_sessions_of(instance);
        }
    }

    fn endpoints(&self) -> Option<Vec<EndpointHealth>> {
        let known = self.endpoints.known();
        Some(known.iter().map(|endpoint| endpoint.describe()).collect())
    }

    fn set_endpoints(&self, urls: &[Uri]) {
        self.endpoints.relist(urls);
    }

    fn examine(&self) -> Option<BoxFuture<'_, Finding>> {
        Some(Box::pin(self.examine_all()))
    }
}
