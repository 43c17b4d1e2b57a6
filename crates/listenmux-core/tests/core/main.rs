//! The core on a virtual clock: seeded schedules, and scenarios that are checked by the same rules.

#![allow(
    clippy::disallowed_methods,
    clippy::restriction,
    clippy::too_many_lines,
    reason = "it serves nobody"
)]

mod backlog;
mod budget;
mod events;
mod gaps;
mod growth;
mod hand_over;
mod merge;
mod parts;
mod refusals;
mod scenario;
mod sim;
mod simulation;
