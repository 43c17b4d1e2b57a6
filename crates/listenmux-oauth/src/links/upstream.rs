//! A server as each user has it: with their linked account, or else as a stand-in that offers to link one.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use listenmux_call::{
    Answer, Ask, Call, Calls, Credential, Fault, Listen, Source, answer, messages,
};
use listenmux_core::Retry;
use listenmux_core::budget::Account;
use listenmux_core::listen::{Cause, End, Event, Failure, Honoured};
use listenmux_upstream::Upstream;
use listenmux_upstream::health::{EndpointHealth, Finding};
use listenmux_wire::{Catalog, Key, List, Method};
use tokio_util::sync::CancellationToken;

use super::challenge::Challenge;
use super::known::Known;
use super::server::{LinkedServer, Manner};
use super::stand_in;

pub struct Linked<Inner: ?Sized> {
    pub server: Arc<LinkedServer>,
    /// Its keyring must have [`LinkedServer::accounts`].
    pub inner: Arc<Inner>,
}

/// What came of a request, and what is cancelled when the link that it was made with changes.
type Attempt<T> = Result<(T, Option<CancellationToken>), Fault>;

fn demands_token<'a>(
    status: StatusCode,
    challenges: impl IntoIterator<Item = &'a HeaderValue>,
) -> bool {
    status == StatusCode::UNAUTHORIZED && Challenge::among(challenges).is_some()
}

fn is_challenge(fault: &Fault) -> bool {
    demands_token(
        fault.refusal.status,
        fault.refusal.header(&WWW_AUTHENTICATE),
    )
}

impl<Inner: Calls + ?Sized> Linked<Inner> {
    async fn attempt<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        credential: &Credential,
        send: impl Fn(Credential) -> F,
        is_refusal: fn(&T) -> bool,
    ) -> Attempt<T> {
        let server = &self.server;
        if !server.is_demanded() || !server.concerns(credential) {
            let outcome = send(credential.clone()).await;
            if !server.concerns(credential)
                || !outcome.as_ref().map_or_else(is_challenge, is_refusal)
            {
                return Ok((outcome?, None));
            }
            server.note_demand();
        }
        let scope = match self.as_user(credential, &send).await {
            Err(fault) if server.manner != Manner::ByLink => fault
                .refusal
                .wanted_scope()
                .map(str::to_owned)
                .ok_or(fault)?,
            attempt => return attempt,
        };
        match server.clone().link_at_terminal(scope).await {
            true => self.as_user(credential, &send).await,
            // The command then reports the server's own refusal.
            false => Ok((send(credential.clone()).await?, None)),
        }
    }

    async fn as_user<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        credential: &Credential,
        send: &impl Fn(Credential) -> F,
    ) -> Attempt<T> {
        let (credential, outdated) = self.server.as_user(credential).await?;
        Ok((send(credential).await?, Some(outdated)))
    }

    async fn serve(&self, call: Call) -> Result<Answer, Fault> {
        let send = |credential| {
            self.inner.call(Call {
                credential,
                ..call.clone()
            })
        };
        let is_refusal = |answer: &Answer| {
            demands_token(answer.status(), answer.headers().get_all(WWW_AUTHENTICATE))
        };
        match self.attempt(&call.credential, send, is_refusal).await {
            Ok((answer, Some(outdated))) if call.request.is_stream() => {
                // A stream ends with the link that opened it.
                Ok(answer.map(|content| content.until(outdated.cancelled_owned())))
            }
            Ok((answer, Some(_))) if call.request.is(&Method::List(Catalog::Tools)) => {
                self.note_lacking_scope(&call.credential, None);
                Ok(answer)
            }
            Ok((answer, _)) => Ok(answer),
            Err(fault) => self.stand_in(&call, &fault).ok_or(fault),
        }
    }

    /// `None` unless the user is known to have a link.
    fn link_of(&self, credential: &Credential) -> Option<Arc<Known>> {
        let known = self.server.account_of(credential)?.known;
        self.server.known_id(&known).map(|_| known)
    }

    fn note_lacking_scope(&self, credential: &Credential, scope: Option<&str>) {
        if let Some(known) = self.link_of(credential) {
            *known.lacking_scope.lock() = scope.map(str::to_owned);
        }
    }

    fn stand_in(&self, call: &Call, fault: &Fault) -> Option<Answer> {
        let scope = fault
            .refusal
            .wanted_scope()
            .filter(|_| self.server.manner == Manner::ByLink)?;
        let result = stand_in::result_of(call.request.method()?, &self.server.name)?;
        self.note_lacking_scope(&call.credential, Some(scope));
        Some(answer::one(
            StatusCode::OK,
            messages::result(call.request.id(), result),
        ))
    }
}

impl Linked<dyn Upstream> {
    fn listen_with(
        &self,
        credential: Credential,
        ask: &Ask,
    ) -> BoxFuture<'_, Result<Listen, Fault>> {
        self.inner.listen(Ask {
            credential,
            ..ask.clone()
        })
    }

    /// A server may refuse a good token for a while, and the stand-in hears none of its changes.
    fn end_once_accepted(&self, ask: Ask) -> impl Future<Output = Event> + use<> {
        let linked = Self {
            server: self.server.clone(),
            inner: self.inner.clone(),
        };
        async move {
            let send = |credential| linked.listen_with(credential, &ask);
            let mut retry = Retry::new(Retry::AFTER_CLEAN_END, fastrand::u64(..));
            loop {
                tokio::time::sleep(retry.next_delay()).await;
                let refusal = linked.as_user(&ask.credential, &send).await.err();
                if refusal.is_none_or(|fault| fault.refusal.wanted_scope().is_none()) {
                    let reason = "the server no longer refuses the user's link";
                    return Event::Ended(End::new(Cause::Reconfigured, reason));
                }
            }
        }
    }

    /// The lists change with the link, so they are honoured whatever the server does. A listen ends when the link
    /// changes, which has its clients told to look again.
    async fn open(&self, ask: Ask) -> Result<Listen, Fault> {
        let before = self
            .server
            .account_of(&ask.credential)
            .map(|account| account.known.outdated.clone());
        let send = |credential| self.listen_with(credential, &ask);
        let has_stand_in = |fault: &Fault| {
            let is_linked = self.server.manner == Manner::ByLink
                && self.server.is_demanded()
                && self.server.concerns(&ask.credential);
            is_linked
                && (fault.refusal.wanted_scope().is_some() || fault.failure == Failure::Unwilling)
        };
        let (mut listen, outdated) = match self.attempt(&ask.credential, send, |_| false).await {
            Ok((listen, None)) => return Ok(listen),
            Ok((listen, Some(outdated))) => (listen, outdated),
            Err(fault) if has_stand_in(&fault) => {
                let is_link_refused = fault.refusal.wanted_scope().is_some()
                    && self.link_of(&ask.credential).is_some();
                let silent = Listen {
                    honoured: Honoured::lossless(Default::default()),
                    events: match is_link_refused {
                        true => stream::once(self.end_once_accepted(ask.clone())).boxed(),
                        false => stream::pending().boxed(),
                    },
                };
                (silent, before.unwrap_or_default())
            }
            Err(fault) => return Err(fault),
        };
        let honoured = listen.honoured.keys.keys();
        let lists = List::CORE
            .map(Key::List)
            .into_iter()
            .filter(|list| ask.filter.keys().contains(list) && !honoured.contains(list));
        listen.honoured.keys = honoured
            .iter()
            .cloned()
            .chain(lists.filter(|_| self.server.manner == Manner::ByLink))
            .collect();
        let end = async move {
            outdated.cancelled().await;
            Event::Ended(End::new(Cause::Reconfigured, "the user's link has changed"))
        };
        listen.events = stream::select(listen.events, stream::once(end)).boxed();
        Ok(listen)
    }
}

impl<Inner: Calls + ?Sized> Calls for Linked<Inner> {
    fn account(&self) -> Option<&Account> {
        self.inner.account()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(self.serve(call))
    }
}

impl Source for Linked<dyn Upstream> {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(self.open(ask))
    }
}

impl Upstream for Linked<dyn Upstream> {
    /// A legacy client is bridged, so that its session outlasts a change of the link.
    fn is_legacy_over_http<'a>(
        &'a self,
        credential: &'a Credential,
    ) -> BoxFuture<'a, Result<bool, Fault>> {
        Box::pin(async {
            let is_linked = self.server.concerns(credential);
            if is_linked && self.server.is_demanded() {
                return Ok(false);
            }
            match self.inner.is_legacy_over_http(credential).await {
                Err(fault) if is_linked && is_challenge(&fault) => Ok(false),
                found => found,
            }
        })
    }

    fn metadata(&self) -> BoxFuture<'_, Result<Answer, Fault>> {
        self.inner.metadata()
    }

    fn forget_era(&self) {
        self.inner.forget_era();
    }

    fn retire(&self) {
        self.inner.retire();
    }

    fn end_sessions_of(&self, instance: u64) {
        self.inner.end_sessions_of(instance);
    }

    fn endpoints(&self) -> Option<Vec<EndpointHealth>> {
        self.inner.endpoints()
    }

    fn examine(&self) -> Option<BoxFuture<'_, Finding>> {
        self.inner.examine()
    }
}
