//! The core on a virtual clock: seeded schedules, and scenarios that are checked by the same rules.

mod gaps;
mod growth;
mod refusals;
mod scenario;
mod sim;
mod simulation;
