//! One server's feeds. It outlives reloads, so that subscriptions do.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::Shared;
use listenmux_call::{Credential, Fault, Owner, Refusal, rpc};
use listenmux_core::budget::{Account, Counted, Kind};
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Ending;
use listenmux_hub::Hubs;
use listenmux_runtime::Share;
use listenmux_wire::Method;
use listenmux_wire::events::errors;
use listenmux_wire::json::Object;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::feed::{Feed, Hold, Surroundings};
use crate::follow;
use crate::heard::Stop;
use crate::inlets::Inlets;
use crate::metrics::{Counts, EventFamilies, Summary};
use crate::origin::{Origin, Scope};
use crate::topic::{Topic, TopicKey};

/// Its tasks, its connection, and the events that its ring keeps without a charge of their own.
const FEED_BYTES: usize = 64 << 10;

/// What the feeds of all servers use.
pub struct Services {
    pub hubs: &'static Hubs,
    pub families: &'static EventFamilies,
    pub inlets: &'static Inlets,
    /// Where servers are followed.
    pub control: Handle,
}

type Opened = Result<Arc<Feed>, Fault>;

pub struct Feeds {
    name: Arc<str>,
    services: &'static Services,
    /// Its receivers are told only of a change that needs a new upstream request.
    origin: watch::Sender<Arc<Origin>>,
    /// Made with the first feed, so that a server without events has no series.
    counts: OnceLock<Arc<Counts>>,
    table: Mutex<HashMap<TopicKey, Entry>>,
}

struct Entry {
    opening: Shared<oneshot::Receiver<Opened>>,
    /// A feed ends when it is taken out of the table.
    _running: DropGuard,
}

/// Where a subscriber's events come from, and who pays if that takes a new feed.
#[derive(Clone)]
pub struct Target {
    pub feeds: Arc<Feeds>,
    pub key: TopicKey,
    pub payer: Account,
    pub max_subscriptions: usize,
}

impl Target {
    pub(crate) fn has_same_feed(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.feeds, &other.feeds) && self.key == other.key
    }

    /// Waits until the server has confirmed the subscription. All who wait together get the same refusal.
    pub(crate) async fn join(&self) -> Result<Hold, Fault> {
        loop {
            let opening = self.feeds.find_or_open(self)?;
            let feed = opening
                .await
                .map_err(|_| Fault::unreachable("the gateway is stopping"))??;
            // A feed that has ended in between is no longer in the table.
            if let Some(hold) = feed.hold() {
                return Ok(hold);
            }
        }
    }
}

impl Feeds {
    pub fn new(name: Arc<str>, services: &'static Services, origin: Origin) -> Arc<Self> {
        Arc::new(Self {
            name,
            services,
            origin: watch::Sender::new(origin.into()),
            counts: OnceLock::new(),
            table: Mutex::default(),
        })
    }

    pub(crate) fn counts(&self) -> &Arc<Counts> {
        self.counts
            .get_or_init(|| self.services.families.of(&self.name).into())
    }

    /// Whether users have instances of their own depends on the server's era, so that is found out first.
    pub async fn scope_of(&self, credential: Credential, owner: Owner) -> Scope {
        let origin = self.origin.borrow().clone();
        if origin.instances.is_some() && origin.last_seen.era().is_none() {
            let (upstream, credential) = (origin.upstream.clone(), credential.clone());
            let discover = async move {
                rpc::ask(
                    &*upstream,
                    &credential,
                    &Method::Discover,
                    Object::default(),
                )
                .await
            };
            // If it fails, so will the subscription.
            let _ = self.services.control.spawn(discover).await;
        }
        origin.scope_of(credential, owner)
    }

    fn find_or_open(
        self: &Arc<Self>,
        target: &Target,
    ) -> Result<Shared<oneshot::Receiver<Opened>>, Refusal> {
        let mut table = self.table.lock();
        if let Some(entry) = table.get(&target.key) {
            return Ok(entry.opening.clone());
        }
        let paid = self.admit(target)?;
        let key = TopicKey {
            scope: target.key.scope.detached(),
            ..target.key.clone()
        };
        let (report, opening) = oneshot::channel();
        let (opening, replaced) = (opening.shared(), CancellationToken::new());
        let entry = Entry {
            opening: opening.clone(),
            _running: replaced.clone().drop_guard(),
        };
        table.insert(key.clone(), entry);
        let running = self.clone().run(Topic::new(key), replaced, report);
        self.services
            .control
            .spawn(running.map(move |()| drop(paid)));
        Ok(opening)
    }

    /// Returns what counts a new feed against each limit.
    fn admit(
        &self,
        Target {
            key,
            payer,
            max_subscriptions,
            ..
        }: &Target,
    ) -> Result<impl Send + use<>, Refusal> {
        let occupancy = &self.services.hubs.occupancy;
        if payer.count(Counted::Subscriptions) >= *max_subscriptions {
            return Err(Refusal::in_band(errors::too_many_subscriptions(
                *max_subscriptions,
            )));
        }
        if !occupancy.has_descriptor_for(Some(payer)) {
            let message = "too many subscriptions for the process's limit on file descriptors";
            return Err(Refusal::in_band(errors::exhausted(
                "descriptors",
                None,
                message,
            )));
        }
        let size = FEED_BYTES + 4 * (key.scope.size() + key.subscription.arguments.len());
        let charge = payer.charge(Kind::Streams, size);
        let charge = charge.map_err(|no_room| {
            Refusal::in_band(errors::exhausted("memory", None, &no_room.to_string()))
        })?;
        Ok((
            charge,
            payer.occupy(Counted::Subscriptions),
            payer.hold_descriptor(),
            Share::take(&occupancy.scopes).0,
        ))
    }

    /// A feed's whole life.
    async fn run(
        self: Arc<Self>,
        topic: Arc<Topic>,
        replaced: CancellationToken,
        report: oneshot::Sender<Opened>,
    ) {
        let forget = || {
            let mut table = self.table.lock();
            if !replaced.is_cancelled() {
                table.remove(&topic.key);
            }
        };
        let mut origins = self.origin.subscribe();
        let origin = origins.borrow_and_update().clone();
        let connection = match follow::connect(origin, &topic, self.services.inlets, None).await {
            Ok(connection) => connection,
            Err(Stop::Passing(fault) | Stop::Final(fault) | Stop::BadCursor(fault)) => {
                forget();
                return drop(report.send(Err(fault)));
            }
        };
        let surroundings = Surroundings {
            server: self.name.clone(),
            hubs: self.services.hubs,
            control: self.services.control.clone(),
            counts: self.counts().clone(),
        };
        let feed = Feed::new(surroundings, connection.link.clone(), connection.first);
        // Nobody may be waiting any more, and then it ends as unused.
        drop(report.send(Ok(feed.clone())));
        let ending = tokio::select! {
            ending = follow::follow(&feed, connection.rest, origins) => ending,
            () = feed.keep_while_used() => Ending::Shed(Reason::Reconfigured),
            () = replaced.cancelled() => Ending::Shed(Reason::Reconfigured),
        };
        forget();
        feed.end(ending);
    }

    /// Has the feeds follow the server under a new configuration.
    pub fn reconfigure(&self, origin: Origin) {
        self.origin.send_if_modified(|current| {
            let is_same = Arc::ptr_eq(&current.upstream, &origin.upstream)
                && current.public_url == origin.public_url;
            *current = origin.into();
            !is_same
        });
    }

    /// Those whose feeds are their own, since they may have an instance of the server.
    pub fn owners(&self) -> Vec<Owner> {
        let table = self.table.lock();
        Vec::from_iter(table.keys().filter_map(|key| key.scope.owner()))
    }

    /// Ends every feed. Its subscribers may come back with their cursors.
    pub fn end(&self) {
        self.end_those_of(|_| true);
    }

    /// The same for the feeds that are read with some credentials.
    pub fn end_those_of(&self, is_outdated: impl Fn(&Credential) -> bool) {
        let mut table = self.table.lock();
        table.retain(|key, _| !is_outdated(key.scope.credential()));
    }

    /// `None` unless somebody has subscribed to an event of this server.
    pub fn summary(&self) -> Option<Summary> {
        let counts = self.counts.get()?;
        let table = self.table.lock();
        let feeds = table
            .values()
            .filter_map(|entry| entry.opening.peek()?.as_ref().ok()?.as_ref().ok());
        Some(counts.summary(feeds.filter(|feed| feed.outage().is_some()).count()))
    }
}
