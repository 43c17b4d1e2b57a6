//! What the rest of the gateway does when a login ends or a link changes, on this replica or another.

use std::sync::Arc;
use std::time::Duration;

use listenmux_call::Credential;
use listenmux_events::Webhooks;
use listenmux_oauth::Host;
use listenmux_wire::{Key, List};

use crate::server::Server;
use crate::snapshot::Current;

pub struct Logins {
    pub current: &'static Current,
    pub webhooks: &'static Webhooks,
}

impl Host for Logins {
    fn grant_ended(&self, grant: &str, until: Duration) {
        if let Some(auth) = &self.current.load().auth {
            auth.end_grant(grant, until);
            self.webhooks.review();
        }
    }

    /// Nothing that was fetched with the former link may be served, since the new one may be another account.
    fn link_changed(&self, server: &str, link: &str) {
        let snapshot = self.current.load();
        let Some(server) = snapshot.servers.get(server) else {
            return;
        };
        let has_it = |route: &&Arc<Server>| {
            let mut sources = route.members.iter().chain([*route]);
            sources.any(|source| source.name == server.name)
        };
        for route in snapshot.servers.values().filter(has_it) {
            route.cache.forget_all();
        }
        if let Some(links) = &server.links {
            server
                .feeds
                .end_those_of(|credential| links.uses_link(credential, link));
        }
        // A user's own listen ends by itself. Under `listen_as` they have none, so all who share that one are told.
        if let Some(shared) = server.audience.scope(&Credential::of_watcher()) {
            for list in List::CORE {
                shared.overhear(Key::List(list));
            }
        }
    }
}
