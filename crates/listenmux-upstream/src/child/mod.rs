//! A stdio server: a supervised child, shared by all clients, made to look like one reached over HTTP.
//!
//! For a legacy child, each run is a session, and what belongs to no request is its GET stream.

mod log;
mod process;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::StatusCode;
use listenmux_config::ChildBackend;
use listenmux_core::budget::Account;
use listenmux_wire::{Era, header};
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use self::process::{Program, State};
use crate::answer::Answer;
use crate::call::Call;
use crate::cause::Trouble;
use crate::fault::Fault;
use crate::pipe::Pipe;
use crate::refusal::Refusal;
use crate::seams::{Calls, Context};

/// How long a call waits for a child that is about to be started again.
const RESTART_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct Child {
    name: Arc<str>,
    state: watch::Receiver<State>,
    timeout: Duration,
    account: Account,
    stop: DropGuard,
}

impl Child {
    pub(crate) fn start(context: &Context, backend: &ChildBackend) -> Self {
        let (sender, state) = watch::channel(State::Starting);
        let tasks = &context.tasks;
        let stop = tasks.stopping.child_token();
        let supervising = process::supervise(Program::new(context, backend), sender, stop.clone());
        tasks.children.spawn_on(supervising, &tasks.control);
        Self {
            name: context.name.clone(),
            state,
            timeout: backend.timeout,
            account: context.account.clone(),
            stop: stop.drop_guard(),
        }
    }

    pub(crate) fn stop(&self) {
        self.stop.token().cancel();
    }

    /// Why it is not running. A run that is ending is waited for.
    pub(crate) async fn trouble(&self) -> Option<Trouble> {
        let is_settled = |state: &State| !matches!(state, State::Running(pipe) if !pipe.is_open());
        let _ = tokio::time::timeout(RESTART_WAIT, self.state.clone().wait_for(is_settled)).await;
        match &*self.state.borrow() {
            State::CannotStart(failure) | State::Exited(failure) => Some(failure.trouble.clone()),
            State::Starting | State::Running(_) => None,
        }
    }

    async fn pipe(&self) -> Result<Arc<Pipe>, Fault> {
        let is_settled = |state: &State| match state {
            State::Running(pipe) => pipe.is_open(),
            State::CannotStart(_) => true,
            State::Starting | State::Exited(_) => false,
        };
        let _ = tokio::time::timeout(RESTART_WAIT, self.state.clone().wait_for(is_settled)).await;
        let why = match &*self.state.borrow() {
            State::Running(pipe) => return Ok(pipe.clone()),
            State::Starting => "is starting".to_owned(),
            State::CannotStart(failure) | State::Exited(failure) => failure.why.clone(),
        };
        Err(Fault::unreachable(format!("server {} {why}", self.name)))
    }

    async fn send(&self, call: Call) -> Result<Answer, Fault> {
        let pipe = self.pipe().await?;
        let is_legacy = call.era == Era::Legacy;
        let session = call.headers.get(header::SESSION_ID).filter(|_| is_legacy);
        if session.is_some_and(|session| *session != pipe.run) {
            return Ok(
                Refusal::new(StatusCode::NOT_FOUND, "the child was restarted").into_answer(None),
            );
        }
        pipe.exchange(call, &self.name, &self.account).await
    }
}

impl Calls for Child {
    fn account(&self) -> Option<&Account> {
        Some(&self.account)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async {
            tokio::time::timeout(self.timeout, self.send(call))
                .await
                .map_err(|_| Fault::timed_out(&self.name, self.timeout))?
        })
    }
}
