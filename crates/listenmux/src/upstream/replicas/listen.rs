//! A listen on every endpoint that is up, since an SDK server notifies only its own listeners.
//!
//! They end together: when one ends, or the endpoints change. The supervisor then listens again and repairs.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{FutureExt, select_all};
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use listenmux_core::supervisor::Failure;
use listenmux_wire::json::Object;
use listenmux_wire::sse::Item;
use listenmux_wire::{Filter, Id, Key, VERSION, frame, meta};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::endpoints::{Endpoint, Endpoints};
use crate::body::{self, Events};
use crate::metrics::Raised;
use crate::upstream::{Answer, Call, listen, messages, rpc};

/// How much longer than the first an endpoint may take to acknowledge.
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);

/// What the gateway does not understand, it cannot merge. Such a listen goes to one endpoint.
pub(super) fn can_merge(call: &Call) -> bool {
    let params = Object::parse(&call.body).unwrap_or_default().object("params");
    let is_plain = params
        .raw("notifications")
        .is_some_and(|raw| Filter::parse(raw, usize::MAX).is_ok_and(|(_, is_extended)| !is_extended));
    is_plain && params.object("_meta").string(meta::PROTOCOL_VERSION).as_deref() == Some(VERSION)
}

pub(super) async fn open(endpoints: Arc<Endpoints>, call: Call) -> Answer {
    let request = rpc::Request::of(&call)?.ok_or_else(|| endpoints.none())?;
    let asked = request.filter()?;
    let (mut tried, down): (Vec<_>, Vec<_>) =
        endpoints.current().await?.all.iter().cloned().partition(|endpoint| endpoint.is_up());
    if tried.is_empty() {
        tried = down;
    }
    let attempt = |endpoint: Arc<Endpoint>| {
        async { (listen::open(&*endpoint.upstream, call.headers.clone(), &asked).await, endpoint) }.boxed()
    };
    let mut attempts: FuturesUnordered<_> = tried.iter().cloned().map(attempt).collect();
    let (mut opened, mut failure, mut deadline) =
        (Vec::new(), endpoints.none(), Instant::now() + Duration::from_secs(3600));
    let mut honoured = asked.clone();
    while let Ok(Some((outcome, endpoint))) = timeout_at(deadline, attempts.next()).await {
        match outcome {
            Ok((acknowledged, events)) => {
                let acknowledged: HashSet<&Key> = acknowledged.keys().iter().collect();
                honoured = honoured.narrowed(|key| acknowledged.contains(key));
                deadline = deadline.min(Instant::now() + STRAGGLER_WAIT);
                opened.push((endpoint, events));
            }
            Err((Failure::Unreachable | Failure::Busy, refusal)) => failure = refusal,
            Err((_, refusal)) => return Err(refusal),
        }
    }
    if opened.is_empty() {
        return Err(failure);
    }
    // An endpoint that cannot be heard gets no calls, so that it has no changes to announce.
    for endpoint in &tried {
        match opened.iter().any(|(open, _)| Arc::ptr_eq(open, endpoint)) {
            true => endpoints.mark_up(endpoint),
            false => endpoints.mark_down(endpoint),
        }
    }
    let ack = messages::framed(&messages::ack(&request.id, &honoured));
    let rest = messages::generate(|out| follow(endpoints, opened, request.id, out));
    Ok(body::event_stream(body::from_stream(stream::iter([ack]).chain(rest).map(Ok))))
}

async fn follow(endpoints: Arc<Endpoints>, opened: Vec<(Arc<Endpoint>, Events)>, id: Id, out: mpsc::Sender<Bytes>) {
    let (heard, events): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
    let server = endpoints.gateway.snapshot.load().servers.get(&endpoints.name).cloned();
    // The reader of this listen counts one.
    let _counted: Vec<_> =
        server.iter().flat_map(|server| heard[1..].iter().map(|_| Raised::new(&server.metrics.listens))).collect();
    let kept_alive = Mutex::new(HashSet::new());
    let (out, kept_alive, id, count) = (&out, &kept_alive, &id, heard.len());
    let relay = |(at, mut events): (usize, Events)| {
        let relaying = async move {
            while let Ok(Some(item)) = events.next().await {
                let frame = match item {
                    Item::Data(data) => match Object::parse(&data) {
                        Some(message) => messages::framed(&messages::tagged(message, id)),
                        None => break,
                    },
                    // A comment is passed on once all have sent one, so that one silent endpoint shows.
                    Item::Comment => {
                        let mut alive = kept_alive.lock();
                        alive.insert(at);
                        if alive.len() < count {
                            continue;
                        }
                        alive.clear();
                        frame::KEEP_ALIVE.into()
                    }
                };
                let _ = out.send(frame).await;
            }
        };
        relaying.boxed()
    };
    let mut changes = endpoints.set.subscribe();
    let changed = async {
        loop {
            let up = endpoints.known().into_iter().filter(|endpoint| endpoint.is_up()).collect::<Vec<_>>();
            let is_same = up.len() == heard.len()
                && up.iter().all(|endpoint| heard.iter().any(|open| Arc::ptr_eq(open, endpoint)));
            if !is_same || changes.changed().await.is_err() {
                return;
            }
        }
    };
    tokio::select! {
        _ = select_all(events.into_iter().enumerate().map(relay)) => {}
        () = changed => {}
    }
}
