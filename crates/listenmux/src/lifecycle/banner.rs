//! What the gateway prints once it has started.

use std::net::{Ipv4Addr, SocketAddr};

use listenmux_config::Config;

use crate::demo;

/// Programs read the first two lines.
pub(super) fn text(
    config: &Config,
    address: SocketAddr,
    admin: SocketAddr,
    is_demo: bool,
) -> String {
    let (scheme, routes) = (config.scheme(), config.describe_routes());
    let facts = format!("listening on {scheme}://{address}\nadmin on http://{admin}\n{routes}");
    let portal = format!(
        "\n\nTo find a tool, open {scheme}://{}/portal",
        reachable(address)
    );
    let facts = facts + if *config.portal { &portal } else { "" };
    if is_demo {
        return facts + &demo::invitation(address);
    }
    // A group is the likeliest to be wanted, and groups come last.
    let mut exposed = config
        .servers
        .iter()
        .filter(|(_, server)| server.is_exposed);
    let route = exposed.next_back().map_or("NAME", |(name, _)| name);
    let (address, admin) = (reachable(address), reachable(admin));
    format!(
        "{facts}\n\nGive a client the URL of a route, such as {scheme}://{address}/mcp/{route}\n\
         To see whether the servers are up, open http://{admin}/"
    )
}

/// Nobody can connect to "every address".
pub(super) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}
