//! Shorthand for scenarios. The world checks every promise as they run, so each asserts only its own point.

use std::time::Duration;

use listenmux_core::Time;
use listenmux_core::supervisor::Cause;

use crate::sim::{ClientId, DEFAULTS, State, Step, World, millis, secs, uri};

/// The way from the server to the gateway.
pub const LATENCY: Duration = millis(1);

impl World {
    pub fn nearby(seed: u64) -> Self {
        let mut world = Self::new(DEFAULTS, seed);
        world.server.max_latency = LATENCY;
        world
    }

    /// A world in which one client has listened to `a` for a second.
    pub fn with_stream(seed: u64) -> (Self, ClientId) {
        let mut world = Self::nearby(seed);
        let client = world.join(["a"]);
        world.wait(secs(1));
        (world, client)
    }

    pub fn join(&mut self, uris: impl IntoIterator<Item = impl AsRef<str>>) -> ClientId {
        self.apply(Step::Join(
            uris.into_iter().map(|text| uri(text.as_ref())).collect(),
        ));
        self.clients().len() - 1
    }

    pub fn wait(&mut self, span: Duration) {
        self.apply(Step::Wait(span));
    }

    /// How long it takes until `is_done`, which must be within ten minutes.
    pub fn time_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now;
        assert!(self.run_until(secs(600), is_done), "it never happened");
        self.now - start
    }

    pub fn time_until_next_open(&mut self) -> Duration {
        let opens = self.log.opens.len();
        self.time_until(|world| world.log.opens.len() > opens)
    }

    pub fn state(&self, client: ClientId) -> &State {
        &self.clients()[client].state
    }

    pub fn is_open(&self, client: ClientId) -> bool {
        matches!(self.state(client), State::Open)
    }

    pub fn heard(&self, client: ClientId) -> usize {
        self.clients()[client].notifications
    }

    pub fn gaps(&self) -> &[(Time, Cause)] {
        &self.log.gaps
    }
}
