//! What `--demo` shows at its start: a client that gets the example server's events through the gateway.

use std::io::{Write, stdout};
use std::net::SocketAddr;

use listenmux_runtime::threads;

use super::watch;
use crate::demo::TICK;

/// It stops after a few, so that the terminal is free and the metrics count only the user's own streams.
const COUNT: usize = 3;

/// Blocks for some seconds.
pub(super) fn show(gateway: SocketAddr) {
    if let Err(error) = try_to_show(format!("http://{gateway}/mcp")) {
        tracing::warn!("cannot show the example server's events: {error:#}");
    }
}

#[expect(clippy::disallowed_methods, reason = "it is off the serving threads")]
fn try_to_show(url: String) -> anyhow::Result<()> {
    writeln!(
        stdout(),
        "The example server has an event that can only be polled. Through the gateway, a client gets it as a stream:\n\n\
         $ listenmux watch {url} --event {TICK}"
    )?;
    threads::block_on(watch::print_events(url, TICK, COUNT))??;
    Ok(writeln!(
        stdout(),
        "\nThat client has left. The gateway goes on serving."
    )?)
}
