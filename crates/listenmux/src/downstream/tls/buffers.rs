//! What lies between a session and its socket.

/// None of them holds memory while it is empty.
#[derive(Default)]
pub(super) struct Buffers {
    /// From the socket, and not yet a whole record.
    pub(super) incoming: Vec<u8>,
    /// Decrypted, and not yet read.
    pub(super) plain: Vec<u8>,
    /// Encrypted, and not yet taken by the socket.
    pub(super) outgoing: Vec<u8>,
    /// Whether nothing follows what is in `plain`.
    pub(super) has_peer_closed: bool,
}

/// What to send once the session is ready for it.
#[derive(Clone, Copy)]
pub(super) enum Sending<'a> {
    Nothing,
    Data(&'a [u8]),
    Close,
}

/// Removes bytes from the front, and frees the buffer with the last of them.
pub(super) fn discard(buffer: &mut Vec<u8>, count: usize) {
    if count < buffer.len() {
        buffer.drain(..count);
    } else {
        *buffer = Vec::new();
    }
}
