//! The bytes of all requests and shared answers that are held whole.

use std::sync::atomic::AtomicUsize;

pub const MAX_BUFFERED_BYTES: usize = 512 << 20;

pub type Buffered = AtomicUsize;
