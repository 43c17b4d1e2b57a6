//! One run of a child: its input, and which request each line of its output belongs to.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::HeaderValue;
use listenmux_core::budget::{Account, Charge, Kind};
use listenmux_wire::json::Object;
use listenmux_wire::meta;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::alias::{Alias, cancellation};
use crate::refusal::Refusal;
use crate::{messages, rpc};

/// Messages that wait for one reader, and lines that wait for the child.
const QUEUE: usize = 256;
/// How long one slow listen may hold up the child's output, before it is ended.
const PATIENCE: Duration = Duration::from_secs(1);
/// The route of messages that belong to no request. Requests are numbered from 1.
const UNCLAIMED: u64 = 0;

/// Something in a queue, with its charge. The gateway's own short messages have none.
pub(super) type Queued<T> = (T, Option<Charge>);

pub(super) struct Pipe {
    /// Tells this run from every other.
    pub(super) run: HeaderValue,
    input: mpsc::Sender<Queued<String>>,
    /// `None` once the child has gone.
    routes: Mutex<Option<HashMap<u64, Route>>>,
}

#[derive(Clone)]
struct Route {
    sender: mpsc::Sender<Queued<Object>>,
    payer: Account,
    is_listen: bool,
}

/// Removes a route when its reader goes, and tells the child if it has not answered yet.
struct Reader {
    pipe: Arc<Pipe>,
    number: u64,
    cancels: bool,
    messages: mpsc::Receiver<Queued<Object>>,
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.messages.close();
        if let Some(routes) = self.pipe.routes.lock().as_mut() {
            // A newer GET stream may have taken the route over.
            if routes
                .get(&self.number)
                .is_some_and(|route| route.sender.is_closed())
            {
                routes.remove(&self.number);
            }
        }
        if self.cancels {
            // A child that does not read its input cannot be told anything.
            let _ = self
                .pipe
                .input
                .try_send((cancellation(self.number).to_line(), None));
        }
    }
}

impl Pipe {
    /// Also returns the lines to write to the child.
    pub(super) fn new() -> (Arc<Self>, mpsc::Receiver<Queued<String>>) {
        let (input, lines) = mpsc::channel(QUEUE);
        (
            Arc::new(Self {
                run: rpc::next_id().into(),
                input,
                routes: Some(HashMap::new()).into(),
            }),
            lines,
        )
    }

    pub(super) fn is_open(&self) -> bool {
        self.routes.lock().is_some()
    }

    /// Ends every request and listen.
    pub(super) fn close(&self) {
        *self.routes.lock() = None;
    }

    /// Ends the listens, which makes a gap.
    pub(super) fn end_listens(&self) {
        self.routes
            .lock()
            .iter_mut()
            .for_each(|routes| routes.retain(|_, route| !route.is_listen));
    }

    pub(super) async fn write(&self, message: &Object, payer: &Account) -> Result<(), Refusal> {
        // A line stays in the queue of a child that does not read, even when its caller has gone.
        let line = message.to_line();
        let charge = payer.charge(Kind::Requests, line.len())?;
        // If the child has gone, its routes tell the callers.
        let _ = self.input.send((line, Some(charge))).await;
        Ok(())
    }

    /// Sends a request whose id is a number that no other has, and returns what belongs to it.
    pub(super) async fn request(
        self: &Arc<Self>,
        message: &Object,
        payer: &Account,
        cancels: bool,
    ) -> Result<BoxStream<'static, Object>, Refusal> {
        let is_listen = message
            .string("method")
            .is_some_and(|method| method == "subscriptions/listen");
        let number = message.get("id").unwrap_or(u64::MAX);
        let answers = self.route(number, payer, is_listen, cancels);
        self.write(message, payer).await?;
        Ok(answers)
    }

    pub(super) fn unclaimed(self: &Arc<Self>, payer: &Account) -> BoxStream<'static, Object> {
        self.route(UNCLAIMED, payer, true, false)
    }

    fn route(
        self: &Arc<Self>,
        number: u64,
        payer: &Account,
        is_listen: bool,
        cancels: bool,
    ) -> BoxStream<'static, Object> {
        let (sender, messages) = mpsc::channel(QUEUE);
        if let Some(routes) = self.routes.lock().as_mut() {
            routes.insert(
                number,
                Route {
                    sender,
                    payer: payer.clone(),
                    is_listen,
                },
            );
        }
        let mut reader = Reader {
            pipe: self.clone(),
            number,
            cancels,
            messages,
        };
        let next = move |cx: &mut std::task::Context<'_>| reader.poll_next(cx);
        stream::poll_fn(next).boxed()
    }

    /// Gives a line of the child's output to whoever it belongs to.
    pub(super) async fn deliver(&self, message: Object) {
        let is_reply = !message.has("method");
        let is_progress = message.object("params").has(meta::PROGRESS_TOKEN);
        // On stdio, this is how a server may end a listen.
        let cancelled = message
            .string("method")
            .filter(|method| method == "notifications/cancelled");
        let cancelled = cancelled
            .and_then(|_| message.object("params").get::<u64>("requestId"))
            .filter(|number| *number != UNCLAIMED);
        let number = cancelled
            .or_else(|| Alias::named_in(&message))
            .unwrap_or(UNCLAIMED);
        let Some(route) = self
            .routes
            .lock()
            .as_ref()
            .and_then(|routes| routes.get(&number).cloned())
        else {
            return;
        };
        let is_over = match (cancelled, route.is_listen) {
            (Some(_), is_listen) => is_listen,
            (None, true) => !route.offer(message).await || (is_reply && number != UNCLAIMED),
            (None, false) if is_reply => {
                let no_room = || messages::error(number, &Refusal::no_room_for_answer().error);
                let reply = route.queued(message).unwrap_or_else(|| (no_room(), None));
                // The caller may have gone.
                let _ = route.sender.try_send(reply);
                true
            }
            // A client that does not keep up loses progress, and always has room for its reply.
            (None, false) if is_progress && route.sender.capacity() > 1 => route
                .queued(message)
                .is_some_and(|progress| route.sender.try_send(progress).is_err()),
            (None, false) => false,
        };
        if let Some(routes) = self.routes.lock().as_mut().filter(|_| is_over) {
            routes.remove(&number);
        }
    }
}

impl Route {
    fn queued(&self, message: Object) -> Option<Queued<Object>> {
        let charge = self.payer.charge(Kind::Answers, message.weight()).ok()?;
        Some((message, Some(charge)))
    }

    /// Returns whether a listen took the message in time.
    async fn offer(&self, message: Object) -> bool {
        match self.queued(message) {
            Some(queued) => self.sender.send_timeout(queued, PATIENCE).await.is_ok(),
            None => false,
        }
    }
}

impl Reader {
    fn poll_next(&mut self, cx: &mut std::task::Context<'_>) -> Poll<Option<Object>> {
        let message = std::task::ready!(self.messages.poll_recv(cx)).map(|(message, _)| message);
        self.cancels &= message.as_ref().is_none_or(|message| message.has("method"));
        Poll::Ready(message)
    }
}
