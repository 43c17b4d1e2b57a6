use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use futures_util::future::{BoxFuture, pending};
use listenmux_auth::Rights;
use listenmux_call::{Answer, Ask, Call, Calls, Credential, Fault, Listen, Owner, Source};
use listenmux_core::Change;
use listenmux_core::budget::Account;
use listenmux_core::supervisor::Policy;
use listenmux_upstream::Upstream;
use listenmux_upstream::tokens::Keyring;
use listenmux_wire::{Key, List};
use prometheus::{Histogram, HistogramOpts, IntGauge};
use tokio::sync::mpsc::Receiver;

use super::*;
use crate::inspect::ClientInfo;
use crate::streams::output::Output;
use crate::streams::sink::Channel;
use crate::{
    Audience, Conditions, Framing, Hubs, Settings, Stream, StreamLimits, StreamMetrics,
    StreamPermit,
};

const CHANNEL: u64 = 1;
const TOOLS: Key = Key::List(List::Tools);

struct SilentServer;

impl Calls for SilentServer {
    fn call(&self, _: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(pending())
    }

    fn account(&self) -> Option<&Account> {
        None
    }
}

impl Source for SilentServer {
    fn listen(&self, _: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(pending())
    }
}

impl Upstream for SilentServer {}

/// After its reload, it allows only the streams of the default route.
#[derive(Default)]
struct Config {
    is_reloaded: AtomicBool,
    reviews: AtomicUsize,
}

impl Reviewer for Config {
    fn review(
        &self,
        _: &Arc<Audience>,
        conditions: &Conditions,
        _: bool,
    ) -> Result<Option<Arc<Rights>>, Reason> {
        self.reviews.fetch_add(1, Ordering::Relaxed);
        let is_allowed = conditions.is_via_default || !self.is_reloaded.load(Ordering::Relaxed);
        is_allowed.then_some(None).ok_or(Reason::Revoked)
    }

    fn review_subscription(
        &self,
        _: &Audience,
        _: &Conditions,
        _: Option<&Arc<Rights>>,
        _: &listenmux_wire::events::Subscription,
    ) -> Result<(), Reason> {
        Ok(())
    }

    fn credential_due(
        &self,
        _: &Audience,
        _: &Conditions,
        _: Owner,
        _: &Credential,
    ) -> Option<Credential> {
        None
    }

    fn longest_silence(&self) -> Duration {
        Duration::from_secs(3_600)
    }
}

fn hub_and_audience(config: &'static Config) -> (Hub, Arc<Audience>) {
    let gauge = || IntGauge::new("unused", "unused").unwrap();
    let of_hub = HubMetrics {
        fanout_duration: Histogram::with_opts(HistogramOpts::new("unused", "unused")).unwrap(),
        stalled_streams: gauge(),
    };
    let of_streams = StreamMetrics::default();
    let name = Arc::from("server");
    let settings = Settings {
        upstream: Arc::new(SilentServer),
        catalog: Arc::default(),
        keyring: Arc::new(Keyring::new(&name, None, 1).unwrap()),
        has_watcher: false,
        policy: Policy {
            ack_timeout: Duration::from_millis(100),
            max_listen_age: Duration::from_secs(3_600),
            merge_window: Duration::ZERO,
            forwards_credential: false,
        },
        poll: None,
        stall_timeout: Duration::MAX,
        has_abrupt_endings: false,
        resumes: false,
        is_group: false,
    };
    let hubs = Hubs::new(
        1,
        usize::MAX,
        of_hub.clone(),
        tokio::runtime::Handle::current(),
    );
    let audience = Box::leak(Box::new(hubs)).audience(name, settings.into(), of_streams);
    (Hub::new(0, Arc::default(), of_hub, config), audience)
}

/// Opens a stream, and returns what it is sent.
fn open(hub: &mut Hub, audience: &Arc<Audience>, is_via_default: bool) -> Receiver<Bytes> {
    let limits = StreamLimits {
        total: usize::MAX,
        of_server: None,
        of_identity: None,
        of_members: Vec::new(),
    };
    let mut conditions = Conditions::new(
        ClientInfo::new(Ipv4Addr::LOCALHOST.into(), ""),
        None,
        None,
        None,
    );
    conditions.is_via_default = is_via_default;
    let stream = Stream {
        id: 1.into(),
        lease: None,
        permit: StreamPermit::take(audience, limits, None, None).unwrap(),
        conditions,
        legacy: None,
        push: None,
    };
    let (sink, sent) = Channel::new();
    let output = Output::new(Box::new(sink), Vec::new(), b"", Framing::Lines);
    hub.admit(
        Arrival {
            stream,
            output,
            needs_repair: false,
        },
        clock::now(),
    );
    sent
}

#[tokio::test]
async fn a_review_takes_many_slices_and_nothing_forbidden_is_sent_meanwhile() {
    let config: &Config = Box::leak(Box::default());
    let (mut hub, audience) = hub_and_audience(config);
    // The streams that lose their access are reviewed last, and written to first.
    let is_kept = Vec::from_iter((0..100).map(|slot| slot < 50));
    let mut sent = Vec::from_iter(is_kept.iter().map(|kept| open(&mut hub, &audience, *kept)));
    hub.ready.make_contiguous().reverse();
    // Those have a change pending from before the reload. The others get one after it.
    for slot in 0..50 {
        hub.streams.watch(slot, CHANNEL, &TOOLS);
    }
    for slot in 50..100 {
        let (_, pending) = hub.streams.get_mut(slot).unwrap();
        pending.push(Change::bare(TOOLS));
    }

    config.is_reloaded.store(true, Ordering::Relaxed);
    config.reviews.store(0, Ordering::Relaxed);
    hub.inbox.post(|mail| mail.review_from = Some(0));
    hub.inbox
        .publish(CHANNEL, Change::bare(TOOLS), clock::now());
    let mut reviews = Vec::new();
    while reviews.is_empty() || hub.unread.is_some() || !hub.ready.is_empty() {
        // A slice of no length is over at the first look at the clock.
        tokio::task::unconstrained(async { hub.step(Duration::ZERO) }).await;
        reviews.push(config.reviews.swap(0, Ordering::Relaxed));
    }

    assert_eq!(reviews.iter().max(), Some(&STREAMS_PER_LOOK));
    assert_eq!(reviews.iter().sum::<usize>(), sent.len());
    let expected = |kept| if kept { "list_changed" } else { "revoked" };
    for (sent, kept) in sent.iter_mut().zip(is_kept) {
        let lines = String::from_utf8(sent.try_recv().unwrap().into()).unwrap();
        assert!(
            lines.lines().all(|line| line.contains(expected(kept))),
            "{lines}"
        );
    }
}

#[tokio::test]
async fn a_new_scope_retires_if_its_client_leaves_before_the_main_thread_has_joined_it() {
    let (_hub, audience) = hub_and_audience(Box::leak(Box::default()));
    let many = (0..1_000).map(|number| Key::Uri(format!("test:{number}").into()));
    let (filter, joiner) = (listenmux_wire::Filter::from_iter(many), audience.clone());
    let (left, has_left) = std::sync::mpsc::channel();
    let ask_and_leave = async move {
        let nobody = Credential::default();
        let joined = futures_util::FutureExt::now_or_never(joiner.join(&nobody, &filter, None));
        left.send(joined.is_none()).unwrap();
    };
    listenmux_runtime::threads::spawn_worker(1, ask_and_leave).unwrap();
    // Blocking keeps this thread, which is the main one, from beginning the join.
    assert!(has_left.iter().next().unwrap());

    let has_scope = || audience.scope(&Credential::default()).is_some();
    assert!(has_scope());
    let retired = async {
        while has_scope() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    (tokio::time::timeout(Duration::from_secs(30), retired).await).unwrap();
}
