//! Turns a seed into what happens to a group.

use std::time::Duration;

use listenmux_core::shed::Reason;
use listenmux_core::supervisor::{Denial, Policy};

use super::super::{ClientId, DEFAULTS, millis, secs};
use super::{EVERYTHING, MEMBERS, Rights, TOOLS_EACH, Tally, World};

/// The last tool is hidden from all but the first.
const RIGHTS: [Rights; 4] = [EVERYTHING, 0b0001, 0b0101, 0b0110];
/// Around the latencies, the ack's deadline and the fold.
const WAITS: [u64; 8] = [0, 5, 20, 60, 200, 700, 2_100, 3_500];

#[derive(Debug)]
enum Step {
    Join {
        rights: Rights,
        watches: Option<usize>,
    },
    Leave(ClientId),
    ChangeTool(usize),
    ChangeAndUndo(usize, Duration),
    ChangeResource(usize),
    Renew,
    Crash {
        member: usize,
        hangs: bool,
    },
    Return(usize),
    /// A reload ends the member's streams.
    Replace(usize),
    FailLists(usize, u8),
    FailRelists(u8),
}

pub fn run_seed(seed: u64, is_traced: bool) -> Tally {
    let mut rng = fastrand::Rng::with_seed(seed);
    let policy = Policy {
        max_listen_age: secs(if rng.u8(..4) == 0 { 8 } else { 300 }),
        ..DEFAULTS
    };
    let mut world = World::new(policy, rng.fork(), is_traced);
    let has_faults = rng.u8(..3) > 0;
    if has_faults && rng.u8(..3) == 0 {
        world.apply(Step::Crash {
            member: rng.usize(..MEMBERS),
            hangs: rng.bool(),
        });
    }
    for _ in 0..rng.usize(3..14) {
        world.apply(draw(&mut rng, world.clients.len(), has_faults));
        world.run(millis(WAITS[rng.usize(..WAITS.len())]), false);
    }
    (0..MEMBERS).for_each(|member| world.apply(Step::Return(member)));
    // An ack timeout and the longest backoff may be due.
    world.run(secs(60), true);
    Tally {
        returns: world.merges.returns,
        ..world.tally
    }
}

fn draw(rng: &mut fastrand::Rng, clients: usize, has_faults: bool) -> Step {
    let (member, tool) = (rng.usize(..MEMBERS), rng.usize(..MEMBERS * TOOLS_EACH));
    let kinds = if has_faults { 18 } else { 11 };
    match if clients == 0 { 0 } else { rng.u8(..kinds) } {
        0..2 => Step::Join {
            rights: RIGHTS[rng.usize(..RIGHTS.len())],
            watches: (rng.u8(..3) == 0).then_some(member),
        },
        2 => Step::Leave(rng.usize(..clients)),
        3..7 => Step::ChangeTool(tool),
        7..9 => Step::ChangeAndUndo(tool, millis(rng.u64(..200))),
        9 => Step::ChangeResource(member),
        10 => Step::Renew,
        11 => Step::Crash {
            member,
            hangs: rng.bool(),
        },
        12..15 => Step::Return(member),
        15 if rng.bool() => Step::Replace(member),
        15..17 => Step::FailLists(member, rng.u8(1..4)),
        _ => Step::FailRelists(rng.u8(1..3)),
    }
}

impl World {
    fn apply(&mut self, step: Step) {
        self.trace("step", &step);
        self.has_anything_failed |= matches!(
            step,
            Step::Crash { .. } | Step::Replace(_) | Step::FailLists(..) | Step::FailRelists(_)
        );
        match step {
            Step::Join { rights, watches } => self.join(rights, watches),
            Step::Leave(client) => self.leave(client),
            Step::ChangeTool(tool) => self.change_tool(tool),
            Step::ChangeAndUndo(tool, span) => {
                self.change_tool(tool);
                self.run(span, false);
                self.change_tool(tool);
            }
            Step::ChangeResource(member) => self.change_resource(member),
            Step::Renew => {
                self.group.supervisor.renew_by(self.now);
                self.group.tick(self.now);
            }
            Step::Crash { member, hangs } => self.members[member].crash(self.now, hangs),
            Step::Return(member) => self.members[member].is_up = true,
            Step::Replace(member) => {
                let scope = &mut self.members[member].scope;
                scope
                    .supervisor
                    .end_all(Reason::Reconfigured, Denial::Shed(Reason::Reconfigured));
                scope.tick(self.now);
            }
            Step::FailLists(member, count) => self.members[member].lists_to_fail = count,
            Step::FailRelists(count) => self.views.relists_to_fail = count,
        }
    }
}
