//! What holds for any bytes. Each file is also a fuzz target, so it stands alone.

pub mod client_message;
pub mod listen_message;
pub mod resume;
pub mod sse;
