//! Closing a connection without destroying what was last written to it (RFC 9112, 9.6).
//!
//! A socket that is closed answers further input with a reset, which discards what its client has yet to read. So only
//! the sending side is closed at first, and input is dropped until the client closes too.

use std::io;
use std::time::Duration;

use listenmux_runtime::turns;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::Transport;

/// For a client that has no reason to send more.
pub(super) const BRIEFLY: Duration = Duration::from_secs(1);
/// A client that sends nothing for this long provokes no reset either.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// Takes at most `limit`.
pub(super) async fn close(mut transport: impl Transport, limit: Duration) {
    let closing = async {
        transport.shutdown().await?;
        loop {
            timeout(LONGEST_SILENCE, transport.tcp().readable()).await??;
            // The buffer is gone before the next wait, so a lingering connection holds none.
            match transport.tcp().try_read(&mut [0; 16 << 10]) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Ok(turns::BULK_BYTES..) => turns::take().await,
                _ => tokio::task::coop::consume_budget().await,
            }
        }
    };
    // Either way the connection is over.
    let _: Result<io::Result<()>, _> = timeout(limit, closing).await;
}
