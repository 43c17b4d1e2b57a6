//! The core on a virtual clock: seeded schedules, and scenarios that are checked by the same rules.

mod backlog;
mod budget;
mod gaps;
mod growth;
mod parts;
mod refusals;
mod scenario;
mod sim;
mod simulation;
