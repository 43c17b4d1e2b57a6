//! A stdio server: a supervised child, shared by all clients, made to look like one reached over HTTP.
//!
//! For a legacy child, each run is a session, and what belongs to no request is its GET stream.

mod log;
mod pipe;
mod process;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Id, header};
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use self::pipe::Pipe;
use self::process::{Program, State};
use super::alias::Alias;
use super::{Answer, Call, Upstream, messages};
use crate::body;
use crate::config::ServerConfig;
use crate::gateway::Gateway;
use crate::refusal::Refusal;

/// How long a call waits for a child that is about to be started again.
const RESTART_WAIT: Duration = Duration::from_secs(3);

pub struct Child {
    name: String,
    state: watch::Receiver<State>,
    timeout: Duration,
    stop: DropGuard,
}

impl Child {
    pub fn start(gateway: &'static Gateway, name: &str, config: &ServerConfig) -> Self {
        let (sender, state) = watch::channel(State::Starting);
        let stop = gateway.stopping.child_token();
        gateway
            .children
            .spawn_on(process::supervise(Program::new(name, config), sender, stop.clone()), &gateway.control);
        Self { name: name.to_owned(), state, timeout: *config.timeout, stop: stop.drop_guard() }
    }

    async fn pipe(&self) -> Result<Arc<Pipe>, Refusal> {
        let mut state = self.state.clone();
        let is_settled = |state: &State| {
            matches!(state, State::CannotStart(_)) || matches!(state, State::Running(pipe) if pipe.is_open())
        };
        let _ = tokio::time::timeout(RESTART_WAIT, state.wait_for(is_settled)).await;
        let why = match &*self.state.borrow() {
            State::Running(pipe) => return Ok(pipe.clone()),
            State::Starting => "is starting".to_owned(),
            State::CannotStart(why) | State::Exited(why) => why.clone(),
        };
        Err(Refusal::bad_gateway(format!("server {} {why}", self.name)))
    }

    async fn send(&self, call: Call) -> Answer {
        let pipe = self.pipe().await?;
        let session = call.headers.get(header::SESSION_ID).filter(|_| call.era == Era::Legacy);
        if session.is_some_and(|session| *session != pipe.run) {
            return Ok(Refusal::new(StatusCode::NOT_FOUND, "the child was restarted").into_response(None));
        }
        if call.method == Method::GET {
            return Ok(body::event_stream(body::from_stream(
                pipe.unclaimed().map(|message| Ok(messages::framed(&message))),
            )));
        }
        let accepted = || Ok(body::empty(StatusCode::ACCEPTED));
        let Some(mut message) = Object::parse(&call.body) else { return accepted() };
        let Some(id) = message.raw("id").and_then(Id::new).filter(|_| message.has("method")) else {
            // A modern client's notification could not be told from another's.
            if call.era == Era::Legacy {
                pipe.write(&message).await;
            }
            return accepted();
        };
        // Legacy requests come only from the gateway's own session, which numbers and cancels them itself.
        let alias = (call.era == Era::Modern).then(|| Alias::give(id.clone(), &mut message));
        let answers = pipe.request(&message, alias.is_some()).await;
        let restored = answers.flat_map(move |answer| {
            stream::iter(match &alias {
                Some(alias) => alias.restore(answer),
                None => Some(answer),
            })
        });
        let broken = format!("server {} stopped before it answered", self.name);
        let mut response = messages::respond(messages::until_reply(restored.boxed(), id, broken), call.era).await;
        if call.era == Era::Legacy {
            response.headers_mut().insert(header::SESSION_ID, pipe.run.clone());
        }
        Ok(response)
    }
}

impl Upstream for Child {
    fn retire(&self) {
        self.stop.token().cancel();
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Answer> {
        let too_slow = |_| {
            Refusal::too_slow(format!("server {} did not answer within its timeout of {:?}", self.name, self.timeout))
        };
        Box::pin(async move { tokio::time::timeout(self.timeout, self.send(call)).await.map_err(too_slow)? })
    }
}
