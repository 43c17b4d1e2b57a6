//! A group's listen. It joins each member's union, as any client of that member would.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all, select_all};
use futures_util::{FutureExt, StreamExt, stream};
use listenmux_core::supervisor::{Denial, Failure};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Filter, Id, Key, List, Notice};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::lists::Memory;
use super::naming::{outer_key, outer_uri};
use super::{Member, Roster};
use crate::refusal::Refusal;
use crate::scope::Tap;
use crate::server::Credential;
use crate::upstream::{Answer, listen, messages, rpc};

/// How long the ack waits for members. Those that are absent then are in a gap.
const DEADLINE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);
/// A listen that takes over from one which was missing a member must make up for that, so the absence is remembered
/// for longer than a join and a pause.
const ABSENCE_MEMORY: Duration = Duration::from_secs(3);

enum Joined {
    Present(Tap),
    Absent,
    /// The member takes no listens.
    Mute,
    /// It rejects one of the URIs, and the group's supervisor will find out which.
    Rejected(Refusal),
}

/// One member's share of a listen.
struct Part {
    memory: Arc<Memory>,
    member: Member,
    /// In the member's own terms.
    filter: Filter,
    id: Id,
}

pub(super) async fn open(memory: Arc<Memory>, roster: Roster, request: rpc::Request) -> Answer {
    let asked = request.filter()?;
    let lists: Vec<Key> = asked.keys().iter().filter(|key| key.uri().is_none()).cloned().collect();
    let mut shares = vec![lists.clone(); roster.members.len()];
    for (member, own) in asked.keys().iter().filter_map(|key| roster.naming.inner(List::Resources, key.uri()?)) {
        roster
            .naming
            .members
            .get_index_of(member)
            .into_iter()
            .for_each(|at| shares[at].push(Key::Uri(own.as_str().into())));
    }
    let parts = roster.members.into_iter().zip(shares).filter(|(_, keys)| !keys.is_empty());
    let parts: Vec<_> = parts
        .map(|(member, keys)| Part {
            memory: memory.clone(),
            member,
            filter: keys.into_iter().collect(),
            id: request.id.clone(),
        })
        .collect();
    let joined =
        join_all(parts.iter().map(async |part| timeout(DEADLINE, part.join()).await.unwrap_or(Joined::Absent))).await;

    // The group itself announces a change of its members, so it honours every list.
    let mut honoured: HashSet<Key> = lists.into_iter().collect();
    for (part, joined) in parts.iter().zip(&joined) {
        let keys = part.filter.keys().iter().filter(|key| match joined {
            Joined::Present(tap) => tap.holds(key),
            other => matches!(other, Joined::Absent),
        });
        honoured.extend(keys.map(|key| outer_key(&part.member.0.name, key)));
        if let Joined::Rejected(refusal) = joined {
            return Err(refusal.clone());
        }
    }
    let ack = messages::ack(&request.id, &asked.narrowed(|key| honoured.contains(key)));
    let notifications = messages::generate(|out| async move {
        let following = parts.into_iter().zip(joined).map(|(part, joined)| part.follow(joined, out.clone()).boxed());
        let never: BoxFuture<'static, ()> = Box::pin(std::future::pending());
        select_all(following.chain([never])).await;
    });
    Ok(messages::respond(stream::iter([ack]).chain(notifications).boxed(), Era::Modern).await)
}

impl Part {
    async fn join(&self) -> Joined {
        match self.member.0.join(&Credential::default(), &self.filter).await {
            Ok(lease) => Joined::Present(Tap::new(lease)),
            Err(Denial::Refused(refusal)) => match listen::classify(&refusal) {
                Failure::Unwilling => Joined::Mute,
                Failure::Rejected | Failure::Forbidden if self.filter.keys().iter().any(|key| key.uri().is_some()) => {
                    Joined::Rejected(Refusal::clone(&refusal))
                }
                _ => Joined::Absent,
            },
            Err(_) => Joined::Absent,
        }
    }

    /// Returns when the member no longer does what the ack said, which ends the group's listen and makes a gap.
    async fn follow(self, mut joined: Joined, out: mpsc::Sender<Object>) {
        let name = &self.member.0.name;
        let promises_uris = || self.filter.keys().iter().filter(|key| key.uri().is_some());
        let was_absent = matches!(joined, Joined::Absent);
        while matches!(joined, Joined::Absent) {
            let note_absence = async {
                loop {
                    self.memory.missed_at.lock().insert(name.clone(), Instant::now());
                    sleep(RETRY).await;
                }
            };
            let rejoin = async {
                let joined = self.join().await;
                sleep(if matches!(joined, Joined::Absent) { RETRY } else { Duration::ZERO }).await;
                joined
            };
            joined = tokio::select! { joined = rejoin => joined, never = note_absence => never };
        }
        let tap = match joined {
            Joined::Present(tap) if !was_absent || promises_uris().all(|key| tap.holds(key)) => Some(tap),
            Joined::Mute if !was_absent || promises_uris().next().is_none() => None,
            _ => return,
        };
        self.memory.missed_at.lock().retain(|_, at| at.elapsed() < ABSENCE_MEMORY);
        let was_mute = tap.is_some() && self.memory.mute.lock().remove(name);
        if tap.is_none() {
            self.memory.mute.lock().insert(name.clone());
        }
        if was_absent || was_mute || self.memory.missed_at.lock().contains_key(name) {
            for key in self.filter.keys() {
                self.say(&Notice::bare(key.clone()), &out).await;
            }
        }
        let relay = async {
            let Some(tap) = &tap else { return std::future::pending().await };
            while let Some(change) = tap.next().await {
                self.say(&change.notice, &out).await;
            }
        };
        tokio::select! {
            () = relay => {}
            () = self.correct_lists(&out) => {}
        }
    }

    /// Clients that were served a list without this member are told when it answers again.
    async fn correct_lists(&self, out: &mpsc::Sender<Object>) {
        loop {
            sleep(RETRY).await;
            for list in List::ALL
                .into_iter()
                .filter(|list| self.filter.keys().iter().take(List::ALL.len()).any(|key| *key == Key::List(*list)))
            {
                if self.memory.needs_correction(&self.member, list).await {
                    self.say(&Notice::bare(Key::List(list)), out).await;
                }
            }
        }
    }

    async fn say(&self, notice: &Notice, out: &mpsc::Sender<Object>) {
        let mut message = notice.message(&self.id);
        if let Some(uri) = notice.key.uri() {
            message.edit("params", |params| params.set("uri", outer_uri(&self.member.0.name, uri)));
        }
        // The reader and this future are dropped together.
        let _ = out.send(message).await;
    }
}
