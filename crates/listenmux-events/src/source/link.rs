//! How a topic is asked of a server, by what the server's list says of the event.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use listenmux_call::{Answer, Calls, Credential, Fault, rpc};
use listenmux_core::events::{Order, ServerCursor};
use listenmux_runtime::timeout;
use listenmux_wire::events::{Mode, errors};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Method, param_headers};
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::schema;
use crate::event::Report;
use crate::heard::{Heard, Stop};
use crate::inlets::Inlets;
use crate::origin::{InScope, Origin};
use crate::topic::Topic;

/// For a whole answer. The server's own `timeout` covers only its start.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a source puts what it hears.
pub(super) struct Out(pub(super) mpsc::Sender<Heard>);

impl Out {
    pub(super) async fn send(&self, heard: Heard) {
        // The receiver and the source are dropped together, so this cannot fail.
        let _ = self.0.send(heard).await;
    }

    pub(super) async fn report(&self, report: Report) {
        self.send(Heard::Report(report)).await;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Live,
    Replay,
}

pub(crate) struct Link {
    pub(crate) origin: Arc<Origin>,
    pub(crate) topic: Arc<Topic>,
    pub(crate) inlets: &'static Inlets,
    /// The `Mcp-Param-*` headers that the arguments call for.
    pub(crate) headers: HeaderMap,
    best_mode: Mode,
    has_poll: bool,
}

impl Link {
    /// Fails if the server has no such event, or the arguments do not fit it.
    pub(crate) async fn describe(
        origin: Arc<Origin>,
        topic: Arc<Topic>,
        inlets: &'static Inlets,
    ) -> Result<Arc<Self>, Stop> {
        let mut link = Self {
            origin,
            topic,
            inlets,
            headers: HeaderMap::new(),
            best_mode: Mode::Push,
            has_poll: false,
        };
        if link.topic.key.changes.is_some() {
            return Ok(link.into());
        }
        let event_type = link.event_type().await?;
        let best_mode = Mode::ALL
            .into_iter()
            .find(|mode| mode.is_offered_by(&event_type));
        let no_mode =
            || errors::unsupported(Mode::Push, "the server offers this event in no known mode");
        link.best_mode = best_mode.ok_or_else(no_mode).map_err(Stop::refused)?;
        link.has_poll = Mode::Poll.is_offered_by(&event_type);

        let (schema, arguments) = (
            event_type.object("inputSchema"),
            &link.topic.key.subscription.arguments,
        );
        schema::check(&schema, arguments)
            .await
            .map_err(Stop::refused)?;
        let arguments = RawValue::from_string(arguments.clone()).unwrap_or_default();
        link.headers = param_headers::of(&schema, &arguments).map_err(Stop::refused)?;
        Ok(link.into())
    }

    async fn event_type(&self) -> Result<Object, Stop> {
        let (server, nobody) = (self.server(), Credential::default());
        let fetching = self.origin.catalog.fetch(&server, &nobody, Catalog::Events);
        let listing = in_time(fetching)
            .await
            .map_err(|fault| Stop::of(fault, &None))?;
        let name = self.topic.key.subscription.name.as_str();
        let found = listing
            .objects()
            .find(|item| item.string("name").as_deref() == Some(name));
        found.ok_or_else(|| Stop::refused(errors::unknown_event()))
    }

    /// A poll says when a replay is over, and the other modes do not.
    pub(super) fn mode(&self, purpose: Purpose) -> Mode {
        match purpose {
            Purpose::Replay if self.has_poll => Mode::Poll,
            _ => self.best_mode,
        }
    }

    pub(crate) fn order(&self) -> Order {
        match self.best_mode {
            Mode::Webhook => Order::BestEffort,
            Mode::Push | Mode::Poll => Order::Kept,
        }
    }

    /// How long its request may go on before the server must check the caller again. Polls, refreshes and the listen
    /// behind change events come again by themselves.
    pub(crate) fn max_age(&self) -> Option<Duration> {
        let key = &self.topic.key;
        let is_one_request = self.best_mode == Mode::Push && key.changes.is_none();
        (is_one_request && key.scope.identifies_caller())
            .then(|| self.origin.audience.max_listen_age())
    }

    /// Its place among the labels of `listenmux_event_subscriptions`.
    pub(crate) fn label(&self) -> usize {
        match self.topic.key.changes {
            Some(_) => Mode::ALL.len(),
            None => self.best_mode as usize,
        }
    }

    pub(super) fn server(&self) -> InScope<'_> {
        InScope(&self.origin, &self.topic.key.scope)
    }

    pub(super) fn params(&self, from: &ServerCursor) -> Object {
        self.topic.key.subscription.to_params().with("cursor", from)
    }

    pub(super) async fn send(&self, method: &Method, params: Object) -> Result<Answer, Fault> {
        let call = rpc::modern(self.headers.clone(), rpc::next_id(), method, params);
        self.server().call(call).await
    }

    pub(super) async fn ask(&self, method: &Method, params: Object) -> Result<Object, Fault> {
        in_time(async { Ok(rpc::result_of(self.send(method, params).await?).await?) }).await
    }
}

pub(super) async fn in_time<T>(
    answering: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let outcome = timeout(ANSWER_TIMEOUT, answering).await;
    outcome.map_err(|_| Fault::too_slow("the upstream did not finish its answer"))?
}
