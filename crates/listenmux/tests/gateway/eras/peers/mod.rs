//! Legacy and stdio peers.

mod child;

pub use child::*;
pub use listenmux_testkit::legacy::*;
use listenmux_testkit::{Client, Gateway, Server};

use crate::support::start;

/// Like [`start`], with a server that is legacy.
pub async fn start_legacy(settings: &str, top: &str) -> (LegacyServer, Server, Gateway, Client) {
    let (server, gateway, client) = start(settings, top).await;
    (LegacyServer::take_over(&server), server, gateway, client)
}
