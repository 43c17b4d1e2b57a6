//! A session across replicas. The shared state keeps its subscriptions, and notes carry the rest.
//!
//! While the shared state is down, what a client says reaches only the replica that it says it to. Subscriptions are
//! passed on afterwards.

mod notes;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use listenmux_wire::json::{self, Object};
use listenmux_wire::{Id, Key};
use redis::Pipeline;
use serde_json::value::RawValue;

use self::notes::{Envelope, Note};
use super::session::{Session, State};
use super::session_id::unguessable;
use super::sessions::Sessions;
use super::subscriptions;
use crate::shared::{BATCH, Down, SharedState, Subscriber, keys};
use crate::snapshot::Current;

pub struct Peers {
    shared: &'static SharedState,
    sessions: &'static Sessions,
    current: &'static Current,
    own_name: String,
}

fn texts<'a>(uris: impl IntoIterator<Item = &'a Key>) -> Vec<Arc<str>> {
    let uris = uris.into_iter().filter_map(Key::uri);
    uris.map(Arc::from).collect()
}

fn as_arguments(uris: &[Arc<str>]) -> Vec<&str> {
    uris.iter().map(AsRef::as_ref).collect()
}

impl Peers {
    pub fn new(
        shared: &'static SharedState,
        sessions: &'static Sessions,
        current: &'static Current,
    ) -> Self {
        Self {
            shared,
            sessions,
            current,
            own_name: unguessable(),
        }
    }

    fn lifetime(&self) -> Duration {
        *self.current.load().config.limits.session_timeout
    }

    fn renew(&self, commands: &mut Pipeline, session: &Session) {
        let milliseconds = self.lifetime().as_millis() as i64;
        for key in [keys::subscriptions, keys::log_level] {
            commands.pexpire(key(session.name), milliseconds).ignore();
        }
    }

    fn publish(&self, commands: &mut Pipeline, session: &Session, note: Note) {
        let envelope = Envelope {
            from: self.own_name.clone(),
            session: format!("{:032x}", session.name),
            note,
        };
        commands
            .publish(keys::NOTES, json::to_line(&envelope))
            .ignore();
    }

    /// Runs the commands, and then tells the other replicas.
    async fn tell(&self, commands: &mut Pipeline, session: &Session, note: Note) {
        self.publish(commands, session, note);
        let _: Result<(), Down> = self.shared.run(commands).await;
    }

    /// Writes the session's subscriptions, or only those that others have yet to hear of.
    async fn share(&self, sessions: &[Arc<Session>], is_whole: bool) -> Result<(), Down> {
        let (mut commands, mut told) = (redis::pipe(), Vec::new());
        // A set must not be left without its expiry.
        commands.atomic();
        for session in sessions {
            let state = session.state.lock();
            let fresh = state.uris.iter().filter(|(_, known)| !known.is_shared);
            let fresh = texts(fresh.map(|(uri, _)| uri));
            let written = match is_whole {
                true => texts(state.uris.keys()),
                false => fresh.clone(),
            };
            drop(state);
            if !written.is_empty() {
                let key = keys::subscriptions(session.name);
                commands.sadd(key, as_arguments(&written)).ignore();
                self.renew(&mut commands, session);
            }
            if !fresh.is_empty() {
                self.publish(&mut commands, session, Note::Subscribed(fresh.clone()));
                told.push((session, fresh));
            }
        }
        if !commands.is_empty() {
            self.shared.run::<()>(&commands).await?;
        }
        for (session, uris) in told {
            let mut state = session.state.lock();
            for uri in uris {
                if let Some(known) = state.uris.get_mut(&Key::Uri(uri)) {
                    known.is_shared = true;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn subscribed(&self, session: &Arc<Session>) {
        let _ = self.share(std::slice::from_ref(session), false).await;
    }

    pub(super) async fn unsubscribed(&self, session: &Session, uris: &[Key]) {
        let (uris, mut commands) = (texts(uris), redis::pipe());
        commands.srem(keys::subscriptions(session.name), as_arguments(&uris));
        self.tell(&mut commands, session, Note::Unsubscribed(uris))
            .await;
    }

    pub(super) async fn attached(&self, session: &Arc<Session>) {
        self.subscribed(session).await;
        let mut commands = redis::pipe();
        self.renew(&mut commands, session);
        self.tell(&mut commands, session, Note::Attached).await;
    }

    pub(super) async fn cancelled(&self, session: &Session, id: &RawValue) {
        let note = Note::Cancelled(id.to_owned());
        self.tell(&mut redis::pipe(), session, note).await;
    }

    pub(super) async fn answered(&self, session: &Session, response: Object) {
        let note = Note::Answered(response);
        self.tell(&mut redis::pipe(), session, note).await;
    }

    pub(super) async fn log_level_set(&self, session: &Session, level: &str) {
        let (mut commands, lifetime) = (redis::pipe(), self.lifetime().as_millis() as u64);
        commands.pset_ex(keys::log_level(session.name), level, lifetime);
        let note = Note::LogLevel(level.to_owned());
        self.tell(&mut commands, session, note).await;
    }

    pub(super) async fn deleted(&self, session: &Session) {
        let mut commands = redis::pipe();
        commands.del(&[keys::subscriptions, keys::log_level].map(|key| key(session.name)));
        self.tell(&mut commands, session, Note::Deleted).await;
    }

    /// Fetches what a replica must know of a session that is new to it.
    pub(super) async fn took_up(&self, session: &Session) {
        let mut commands = redis::pipe();
        commands.get(keys::log_level(session.name));
        if let Ok((Some(level),)) = self.shared.run::<(Option<String>,)>(&commands).await {
            session.set_log_level(&level);
        }
    }

    pub(super) async fn subscriptions_of(&self, session: &Session) -> Result<Vec<Key>, Down> {
        let mut commands = redis::pipe();
        commands.smembers(keys::subscriptions(session.name));
        let (uris,): (Vec<String>,) = self.shared.run(&commands).await?;
        Ok(uris.into_iter().map(|uri| Key::Uri(uri.into())).collect())
    }

    /// Keeps the keys of the sessions whose streams are here from expiring.
    pub async fn keep_renewing(&self) {
        loop {
            tokio::time::sleep((self.lifetime() / 4).min(Duration::from_secs(60))).await;
            let has_keys = |state: &State| !state.uris.is_empty() || state.log_level.is_some();
            let is_due = |state: &State| has_keys(state) && state.open_stream().is_some();
            for batch in self.sessions.matching(is_due).chunks(BATCH) {
                let mut commands = redis::pipe();
                for session in batch {
                    self.renew(&mut commands, session);
                }
                let _: Result<(), Down> = self.shared.run(&commands).await;
            }
        }
    }

    /// Takes subscriptions that another replica has accepted.
    fn adopt(&self, session: &Arc<Session>, uris: impl IntoIterator<Item = Arc<str>>) {
        let limit = *self.current.load().config.limits.max_uris;
        for uri in uris.into_iter().map(Key::Uri) {
            match session.add(&uri, limit, true) {
                Ok(true) => drop(tokio::spawn(subscriptions::follow(session.clone(), uri))),
                Ok(false) => {}
                // A stream must not stay open without it.
                Err(_) => return session.end_stream(),
            }
        }
    }

    fn apply(&self, session: &Arc<Session>, note: Note) {
        match note {
            Note::Subscribed(uris) => self.adopt(session, uris),
            Note::Unsubscribed(uris) => {
                for uri in uris.into_iter().map(Key::Uri) {
                    if session.state.lock().uris.swap_remove(&uri).is_some() {
                        tokio::spawn(subscriptions::follow(session.clone(), uri));
                    }
                }
            }
            Note::Cancelled(id) => drop(Id::new(&id).map(|id| session.cancel(&id))),
            Note::Answered(response) => drop(session.answered(response)),
            Note::LogLevel(level) => drop(session.set_log_level(&level)),
            Note::Attached => session.end_stream(),
            Note::Deleted => session.delete(),
        }
    }

    /// Puts back what an empty server has lost, and then reads what other replicas have written meanwhile.
    async fn exchange_subscriptions(&self) -> Result<(), Down> {
        let subscribed = self.sessions.matching(|state| !state.uris.is_empty());
        for batch in subscribed.chunks(BATCH) {
            self.share(batch, true).await?;
        }
        let streaming = self
            .sessions
            .matching(|state| state.open_stream().is_some());
        for batch in streaming.chunks(BATCH) {
            let mut commands = redis::pipe();
            for session in batch {
                commands.smembers(keys::subscriptions(session.name));
            }
            let sets: Vec<Vec<String>> = self.shared.run(&commands).await?;
            for (session, uris) in batch.iter().zip(sets) {
                self.adopt(session, uris.into_iter().map(Arc::from));
            }
        }
        Ok(())
    }
}

impl Subscriber for Peers {
    fn hear(&'static self, note: &[u8]) {
        if let Ok(Envelope {
            from,
            session,
            note,
        }) = serde_json::from_slice(note)
            && from != self.own_name
            && let Ok(name) = u128::from_str_radix(&session, 16)
            && let Some(session) = self.sessions.named(name)
        {
            self.apply(&session, note);
        }
    }

    fn catch_up(&'static self) -> BoxFuture<'static, Result<(), Down>> {
        Box::pin(self.exchange_subscriptions())
    }
}
