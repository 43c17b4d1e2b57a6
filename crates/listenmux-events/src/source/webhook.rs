//! An upstream `events/subscribe`, whose webhooks come to the gateway.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use listenmux_call::home::{Home, ReplicaId};
use listenmux_call::{Fault, Refusal, rpc};
use listenmux_core::events::ServerCursor;
use listenmux_runtime::clock;
use listenmux_upstream::Redaction;
use listenmux_wire::Method;
use listenmux_wire::events::{Mode, errors};
use listenmux_wire::json::Object;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::link::{Link, Out, in_time};
use crate::event::{self, Report};
use crate::heard::{Heard, Stop};
use crate::inlets::{Inlet, Inlets, Queued};

/// Short, since nobody unsubscribes after a crash.
const TTL_MS: u64 = 60_000;
/// A refresh is the only sign that the server still has the subscription.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(300);
const MAX_QUEUED: usize = 16;

/// Unsubscribes when it is dropped.
struct Subscribed {
    link: Arc<Link>,
    inlet: Inlet,
    url: String,
    /// The replica that has it, if the server has several.
    replica: OnceLock<Option<ReplicaId>>,
    /// As of the last refresh. `None` if there is nothing to hide.
    redaction: Mutex<Option<Redaction>>,
}

impl Subscribed {
    async fn refresh(&self, from: &ServerCursor) -> Result<Object, Stop> {
        if let Some(relay) = self.link.inlets.relay.get() {
            relay.announce(&self.inlet.token).await;
        }
        let delivery = Object::default()
            .with("mode", "webhook")
            .with("url", &self.url)
            .with("secret", &self.inlet.secret);
        let params = self
            .link
            .params(from)
            .with("delivery", delivery)
            .with("ttlMs", TTL_MS);
        let asking = async {
            let mut answer = self.link.send(&Method::SubscribeEvents, params).await?;
            let replica = answer
                .extensions()
                .get::<Home>()
                .and_then(|home| home.replica);
            // A new subscription has a new URL, so that the former replica is no longer believed.
            if *self.replica.get_or_init(|| replica) != replica {
                return Err(Fault::unreachable(
                    "the subscription has moved to another replica",
                ));
            }
            *self.redaction.lock() = answer.extensions_mut().remove();
            Ok(rpc::result_of(answer).await?)
        };
        in_time(asking).await.map_err(|fault| Stop::of(fault, from))
    }

    fn read(&self, mut webhook: Object) -> Heard {
        let kind = webhook.string("type").map(String::from);
        if let Some(redaction) = &*self.redaction.lock() {
            webhook = redaction.in_event(webhook);
        }
        match kind.as_deref() {
            Some("gap") => Heard::Report(Report::Opened {
                cursor: event::cursor_in(&webhook),
                is_truncated: true,
            }),
            Some("terminated") => {
                let error = webhook.get("error").unwrap_or_else(errors::revoked);
                Heard::Stop(Stop::Final(Refusal::in_band(error).into()))
            }
            _ => Heard::Report(event::report_of(webhook)),
        }
    }

    /// Its reports take the webhooks' queue, since a refresh's cursor is past the events that wait there.
    async fn keep_refreshing(
        &self,
        latest: &Mutex<ServerCursor>,
        queue: mpsc::Sender<Queued>,
    ) -> Result<Infallible, Stop> {
        let (mut pause, mut gives_status) = (SHORTEST_PAUSE, false);
        loop {
            tokio::time::sleep(pause).await;
            let from = latest.lock().clone();
            let result = self.refresh(&from).await?;
            // Only a subscription that was there before has a status.
            let has_status = result.has("deliveryStatus");
            let was_forgotten = gives_status && !has_status;
            gives_status |= has_status;
            let was_suspended = result.object("deliveryStatus").get("active") == Some(false);
            let is_truncated = result.get("truncated") == Some(true)
                || was_suspended
                || (was_forgotten && from.is_none());
            let cursor = event::cursor_in(&result);
            let report = match is_truncated {
                true => Report::Opened {
                    cursor,
                    is_truncated,
                },
                false => Report::Checked(cursor),
            };
            // Its receiver is dropped together with this future.
            let _ = queue.send(Queued::Report(report)).await;
            pause = pause_after(&result);
        }
    }
}

impl Drop for Subscribed {
    fn drop(&mut self) {
        let link = self.link.clone();
        let params = link
            .topic
            .key
            .subscription
            .to_params()
            .with("delivery", Object::default().with("url", &self.url));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // If it fails, the subscription expires.
            runtime.spawn(async move { link.ask(&Method::UnsubscribeEvents, params).await });
        }
    }
}

fn pause_after(result: &Object) -> Duration {
    let expires_at = result
        .string("refreshBefore")
        .and_then(|text| event::seconds_of(&text));
    let third = expires_at
        .and_then(|at| Duration::try_from_secs_f64((at - clock::unix_seconds()) / 3.0).ok());
    third
        .unwrap_or(LONGEST_PAUSE)
        .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

pub(super) async fn run(link: &Arc<Link>, from: ServerCursor, out: &Out) -> Result<(), Stop> {
    let needs_url =
        "the server sends this event only by webhook, so the gateway needs `public_url`";
    let public_url = link.origin.public_url.as_ref();
    let public_url =
        public_url.ok_or_else(|| Stop::refused(errors::unsupported(Mode::Webhook, needs_url)))?;
    let (queue, mut queued) = mpsc::channel(MAX_QUEUED);
    let inlet = link.inlets.open(queue.clone());
    let url = format!("{}{}{}", public_url, Inlets::PATH, inlet.token);
    let subscribed = Subscribed {
        link: link.clone(),
        inlet,
        url,
        replica: OnceLock::new(),
        redaction: Mutex::default(),
    };

    let first = subscribed.refresh(&from).await?;
    let is_fresh = from.is_none() || first.get("truncated") == Some(true);
    let latest = Mutex::new(if is_fresh {
        event::cursor_in(&first)
    } else {
        from
    });
    out.report(event::opening_of(&first)).await;
    let pass_on = async {
        while let Some(next) = queued.recv().await {
            let heard = match next {
                Queued::Webhook(webhook) => subscribed.read(webhook),
                Queued::Report(report) => Heard::Report(report),
            };
            if let Heard::Report(
                Report::Event(_, Some(cursor))
                | Report::Checked(Some(cursor))
                | Report::Opened {
                    cursor: Some(cursor),
                    ..
                },
            ) = &heard
            {
                *latest.lock() = Some(cursor.clone());
            }
            out.send(heard).await;
        }
    };
    tokio::select! {
        () = pass_on => Ok(()),
        Err(stop) = subscribed.keep_refreshing(&latest, queue) => Err(stop),
    }
}
