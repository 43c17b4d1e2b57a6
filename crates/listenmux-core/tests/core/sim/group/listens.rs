//! A group's listens, each of which is a client of its members. Models the program's `upstream/group/listen.rs`.

use std::time::Duration;

use listenmux_core::supervisor::{Cause, ListenId};
use listenmux_wire::{Filter, Key};

use super::super::scope::Output;
use super::super::{ClientId, Report, secs};
use super::{LIST, MEMBERS, Task, World};

const DEADLINE: Duration = secs(2);
const RETRY: Duration = secs(1);
/// The least that the program's comes to, since it notes an absence only once a second.
const ABSENCE_MEMORY: Duration = secs(2);

/// A part's name as a client of its member.
pub(super) type PartId = ClientId;

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Joining,
    Absent,
    Present,
    Ended,
}

/// One member's share of a listen.
pub(super) struct Part {
    listen: ListenId,
    member: usize,
    filter: Filter,
    presence: Presence,
    is_acked: bool,
    heard_before_ack: Vec<Key>,
}

impl World {
    pub(super) fn open(&mut self, listen: ListenId, asked: &Filter) {
        for member in 0..MEMBERS {
            let own = asked.keys().iter().filter(|key| **key == LIST || **key == self.members[member].resource);
            let filter: Filter = own.cloned().collect();
            if !filter.is_empty() {
                let (id, presence) = (self.next_id(), Presence::Joining);
                let part = Part { listen, member, filter, presence, is_acked: false, heard_before_ack: Vec::new() };
                self.parts.insert(id, part);
                self.join_member(id);
            }
        }
        self.schedule(DEADLINE, Task::AckDeadline(listen));
    }

    pub(super) fn join_member(&mut self, id: PartId) {
        let Some(part) = self.parts.get_mut(&id) else { return };
        part.presence = Presence::Joining;
        self.members[part.member].scope.join(self.now, id, &part.filter);
    }

    pub(super) fn close(&mut self, listen: ListenId) {
        for (id, part) in self.parts.extract_if(.., |_, part| part.listen == listen) {
            let member = &mut self.members[part.member];
            member.scope.leave(self.now, id);
            member.missed_at = member.missed_at.max(part.is_missed().then_some(self.now));
        }
    }

    /// The ack names every key, whoever is absent.
    pub(super) fn ack(&mut self, listen: ListenId) {
        self.tasks.retain(|_, task| !matches!(task, Task::AckDeadline(id) if *id == listen));
        let ids: Vec<PartId> = self.parts.iter().filter(|(_, part)| part.listen == listen).map(|(id, _)| *id).collect();
        let honoured = ids.iter().flat_map(|id| self.parts[id].filter.keys()).cloned().collect();
        self.group.report(self.now, listen, Report::Acked(honoured));
        for id in ids {
            let part = self.parts.get_mut(&id).expect("outputs are not carried meanwhile");
            part.is_acked = true;
            match part.presence {
                Presence::Present => self.follow(id),
                Presence::Absent => self.join_member(id),
                Presence::Joining => {}
                Presence::Ended => self.group.report(self.now, listen, Report::Lost(Cause::Ended)),
            }
        }
    }

    /// Starts to relay a member, and makes up for its absence from this listen or from the one before.
    fn follow(&mut self, id: PartId) {
        let Some(part) = self.parts.get_mut(&id) else { return };
        let (listen, member, mut keys) = (part.listen, part.member, std::mem::take(&mut part.heard_before_ack));
        let was_missed = self.members[member].missed_at.is_some_and(|at| self.now < at + ABSENCE_MEMORY)
            || self.parts.values().any(|part| part.member == member && part.is_missed());
        if was_missed {
            keys.extend_from_slice(self.parts[&id].filter.keys());
        }
        keys.into_iter().for_each(|key| self.say(listen, key));
        self.plan_correction(member);
    }

    pub(super) fn say(&mut self, listen: ListenId, key: Key) {
        self.group.report(self.now, listen, Report::Event(key, 0));
    }

    pub(super) fn listen_following_list(&self, member: usize) -> Option<ListenId> {
        let follows = |part: &&Part| part.member == member && part.is_acked && part.presence == Presence::Present;
        self.parts.values().filter(follows).find(|part| part.filter.keys().contains(&LIST)).map(|part| part.listen)
    }

    pub(super) fn carry_from_member(&mut self, at: usize, output: Output) {
        let member = &mut self.members[at];
        match output {
            Output::Open(id, filter) => {
                member.listens.insert(id, (filter, false));
                self.soon(Task::AnswerListen(at, id));
            }
            Output::Close(id) => _ = member.listens.remove(&id),
            Output::Granted(id, _) => member.scope.attach(self.now, id),
            Output::Ack(id) => self.settle(id, Presence::Present),
            Output::Refuse(id, _) => self.settle(id, Presence::Absent),
            Output::End(id, _) => self.settle(id, Presence::Ended),
            Output::Notify(id, change) => match self.parts.get_mut(&id) {
                Some(&mut Part { is_acked: true, listen, .. }) => self.say(listen, change.topic.clone()),
                Some(part) => part.heard_before_ack.push(change.topic.clone()),
                None => {}
            },
            Output::Gap(_) => self.has_anything_failed = true,
            Output::Published(_) | Output::Repair(_) => {}
        }
    }

    fn settle(&mut self, id: PartId, presence: Presence) {
        let Some(part) = self.parts.get_mut(&id) else { return };
        part.presence = presence;
        let listen = part.listen;
        if !part.is_acked {
            if !self.parts.values().any(|part| part.listen == listen && part.presence == Presence::Joining) {
                self.ack(listen);
            }
        } else if presence == Presence::Present {
            self.tally.returns += 1;
            self.members[part.member].missed_at = Some(self.now);
            self.follow(id);
        } else if presence == Presence::Absent {
            self.schedule(RETRY, Task::Rejoin(id));
        } else {
            self.group.report(self.now, listen, Report::Lost(Cause::Ended));
        }
    }
}

impl Part {
    fn is_missed(&self) -> bool {
        self.is_acked && matches!(self.presence, Presence::Joining | Presence::Absent)
    }
}
