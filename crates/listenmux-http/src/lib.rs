//! HTTP/1.1 and HTTP/2 plumbing, for both sides of the gateway. It knows nothing of MCP.

pub mod body;
pub mod client;
pub mod forwarded;
pub mod http1;
pub mod inflate;

/// The most of an answer that is read from its server while nobody takes it.
pub const READ_AHEAD_BYTES: usize = 256 << 10;

/// What fits, with its framing, in one of the packets that Linux passes down its network stack.
///
/// Those hold a little less than 64 KiB, and most of a write's cost is for each packet. So a write of a round size pays
/// for one more, which is nearly empty.
const PACKET_BYTES: usize = (64 << 10) - 512;
