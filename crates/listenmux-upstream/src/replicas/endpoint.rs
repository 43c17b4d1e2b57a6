//! One replica, and whether it should get calls.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::BoxFuture;
use http::{HeaderMap, Uri};
use listenmux_config::HttpBackend;
use listenmux_core::Retry;
use listenmux_core::listen::PartId;
use listenmux_runtime::fingerprint;
use listenmux_wire::Method;
use listenmux_wire::json::Object;
use parking_lot::Mutex;
use tracing::{info, warn};

use crate::eras::Eras;
use crate::fault::Fault;
use crate::health::{self, EndpointHealth, Finding};
use crate::http_client::BadOrigin;
use crate::rpc;
use crate::seams::{Ask, Calls, Context, Listen, Source};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// An endpoint that is lost again sooner than this is let back more slowly each time.
const STEADY: Duration = Duration::from_secs(5);

/// It is up while it can be reached and every listen hears it. One that is not heard gets no calls, so that it has
/// no changes to announce.
pub(super) struct Endpoint {
    pub(super) id: PartId,
    /// Its place on the hash ring, the same in every gateway replica.
    pub(super) place: SocketAddr,
    pub(super) server: Eras,
    /// The time between its keep-alives.
    pub(super) rhythm: Mutex<Option<Duration>>,
    /// For the log. A URL's path and query may hold a secret.
    label: String,
    server_name: Arc<str>,
    health: Mutex<Health>,
    /// Why it is down, if it is. One replica's trouble is not the server's.
    findings: Arc<health::Health>,
    of_server: Arc<health::Health>,
    /// Follows `health`, so that a call takes no lock.
    is_up: AtomicBool,
}

struct Health {
    contact: Contact,
    /// How many listens have to do without it.
    deaf_listens: usize,
    retry: Retry,
}

enum Contact {
    Since(Instant),
    Lost { probe_at: Instant },
}

/// Keeps an endpoint down for as long as one listen does not hear it.
pub(super) struct Unheard(Arc<Endpoint>);

impl Unheard {
    pub(super) fn new(endpoint: &Arc<Endpoint>) -> Self {
        endpoint.update(|health| health.deaf_listens += 1);
        Self(endpoint.clone())
    }
}

impl Drop for Unheard {
    fn drop(&mut self) {
        self.0.update(|health| health.deaf_listens -= 1);
    }
}

fn first_retry() -> Retry {
    Retry::new(Retry::AFTER_FAILURE, fastrand::u64(..))
}

/// The ring takes only socket addresses, so a URL is hashed into one.
fn as_address(url: &Uri) -> IpAddr {
    let hash = digest(&SHA256, url.to_string().as_bytes());
    Ipv6Addr::from(
        hash.as_ref()
            .first_chunk::<16>()
            .copied()
            .unwrap_or_default(),
    )
    .into()
}

impl Endpoint {
    /// With an `address`, the URL's host is only its name.
    pub(super) fn new(
        context: &Context,
        backend: &HttpBackend,
        url: &Uri,
        address: Option<SocketAddr>,
    ) -> Result<Arc<Self>, BadOrigin> {
        let place = address.unwrap_or_else(|| SocketAddr::new(as_address(url), 0));
        let label = match address {
            Some(address) if address.port() == 0 => address.ip().to_string(),
            Some(address) => address.to_string(),
            None => url.authority().map(ToString::to_string).unwrap_or_default(),
        };
        let (of_server, findings) = (context.health.clone(), Arc::<health::Health>::default());
        let context = &Context {
            health: findings.clone(),
            ..context.clone()
        };
        Ok(Arc::new(Self {
            findings,
            of_server,
            id: fingerprint::of(&place),
            place,
            server: Eras::over_http(context, backend, url, address)?,
            rhythm: None.into(),
            label,
            server_name: context.name.clone(),
            health: Health {
                contact: Contact::Since(Instant::now()),
                deaf_listens: 0,
                retry: first_retry(),
            }
            .into(),
            is_up: AtomicBool::new(true),
        }))
    }

    pub(super) fn is_up(&self) -> bool {
        self.is_up.load(SeqCst)
    }

    pub(super) fn describe(&self) -> EndpointHealth {
        let trouble = self.findings.trouble();
        EndpointHealth {
            address: self.label.clone(),
            is_up: self.is_up(),
            trouble,
        }
    }

    pub(super) async fn examine(&self) -> Finding {
        let finding = self.server.find_out().await;
        self.findings.probed(finding.clone());
        if finding
            .as_ref()
            .is_err_and(|trouble| trouble.cause.takes_no_connection())
        {
            self.lost_contact();
        }
        finding
    }

    pub(super) fn is_reachable(&self) -> bool {
        matches!(self.health.lock().contact, Contact::Since(_))
    }

    /// A request could not be sent to it.
    pub(super) fn lost_contact(&self) {
        self.update(|health| {
            let Contact::Since(since) = health.contact else {
                return;
            };
            if since.elapsed() >= STEADY {
                health.retry = first_retry();
            }
            health.contact = Contact::Lost {
                probe_at: Instant::now() + health.retry.next_delay(),
            };
        });
    }

    fn made_contact(&self) {
        self.update(|health| {
            if matches!(health.contact, Contact::Lost { .. }) {
                health.contact = Contact::Since(Instant::now());
            }
        });
    }

    /// Returns whether that found it again. Any answer short of a server error will do, as it sends no credential.
    pub(super) async fn probe_if_due(&self) -> bool {
        if !matches!(self.health.lock().contact, Contact::Lost { probe_at } if probe_at <= Instant::now())
        {
            return false;
        }
        let call = rpc::modern(
            HeaderMap::new(),
            rpc::next_id(),
            &Method::Discover,
            Object::default(),
        );
        let status = match tokio::time::timeout(PROBE_TIMEOUT, self.server.call(call)).await {
            Ok(Ok(answer)) => answer.status(),
            Ok(Err(fault)) => fault.refusal.status,
            Err(_) => return false,
        };
        if !status.is_server_error() {
            self.made_contact();
        }
        !status.is_server_error()
    }

    fn update(&self, change: impl FnOnce(&mut Health)) {
        let mut health = self.health.lock();
        change(&mut health);
        let is_up = matches!(health.contact, Contact::Since(_)) && health.deaf_listens == 0;
        let server = &*self.server_name;
        let was_up = self.is_up.swap(is_up, SeqCst);
        if was_up != is_up {
            self.of_server.doubt();
        }
        match (was_up, is_up) {
            (true, false) => {
                let cause = self.findings.trouble().map(|trouble| trouble.words);
                warn!(server, endpoint = self.label, cause, "an endpoint is down");
            }
            (false, true) => info!(server, endpoint = self.label, "an endpoint is up again"),
            _ => {}
        }
    }
}

impl Source for Endpoint {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(async {
            let outcome = self.server.listen(ask).await;
            match &outcome {
                Ok(_) => self.made_contact(),
                Err(fault) if !fault.was_sent => self.lost_contact(),
                Err(_) => {}
            }
            outcome
        })
    }
}
