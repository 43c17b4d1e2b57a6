//! The lines of the stdio transport.

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub const MAX_LINE_BYTES: usize = 32 << 20;

/// The next line, without its line feed. One that is longer than `limit` comes in pieces that are too.
pub async fn next(input: &mut (impl AsyncBufRead + Unpin), limit: usize) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    input
        .take(limit as u64 + 1)
        .read_until(b'\n', &mut line)
        .await
        .ok()
        .filter(|read| *read > 0)?;
    line.pop_if(|last| *last == b'\n');
    Some(line)
}
