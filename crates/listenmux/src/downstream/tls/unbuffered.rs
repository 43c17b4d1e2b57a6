//! Driving a session of rustls through its unbuffered interface. The buffered one keeps 4 KiB for every idle connection.

use std::io;

use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic,
};

use super::buffers::{Buffers, Sending, discard};

/// Enough for the headers and tags of one write's records.
const RECORD_OVERHEAD_BYTES: usize = 128;

/// Works through all that has come in, and then encrypts `sending`. An error leaves its alert in the buffers.
pub(super) fn advance(
    session: &mut UnbufferedServerConnection,
    buffers: &mut Buffers,
    sending: Sending<'_>,
) -> io::Result<()> {
    let mut used = 0;
    let outcome = loop {
        match step(session, buffers, &mut used, sending) {
            Ok(true) => {}
            outcome => break outcome,
        }
    };
    while outcome.is_err() && session.wants_write() {
        if !matches!(
            step(session, buffers, &mut used, Sending::Nothing),
            Ok(true)
        ) {
            break;
        }
    }
    discard(&mut buffers.incoming, used);
    outcome.map(drop)
}

/// Returns whether there is more to do. `used` counts the bytes of `incoming` that are done with.
fn step(
    session: &mut UnbufferedServerConnection,
    buffers: &mut Buffers,
    used: &mut usize,
    sending: Sending<'_>,
) -> io::Result<bool> {
    let incoming = buffers.incoming.get_mut(*used..).unwrap_or_default();
    let UnbufferedStatus { discard, state } = session.process_tls_records(incoming);
    *used += discard;
    match state.map_err(io::Error::other)? {
        ConnectionState::ReadTraffic(mut traffic) => {
            while let Some(record) = traffic.next_record() {
                let record = record.map_err(io::Error::other)?;
                buffers.plain.extend_from_slice(record.payload);
                *used += record.discard;
            }
        }
        ConnectionState::EncodeTlsData(record) => encode(record, &mut buffers.outgoing)?,
        ConnectionState::TransmitTlsData(records) => records.done(),
        ConnectionState::PeerClosed => buffers.has_peer_closed = true,
        ConnectionState::WriteTraffic(traffic) => {
            encrypt(traffic, sending, &mut buffers.outgoing)?;
            return Ok(false);
        }
        _ if matches!(sending, Sending::Data(_)) => {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Lets `write` fill up to `room` more bytes at the end of a buffer.
fn append_with<E>(
    buffer: &mut Vec<u8>,
    room: usize,
    write: impl FnOnce(&mut [u8]) -> Result<usize, E>,
) -> Result<(), E> {
    let start = buffer.len();
    buffer.resize(start + room, 0);
    let written = write(buffer.get_mut(start..).unwrap_or_default());
    buffer.truncate(start + written.as_ref().map_or(0, |count| *count));
    written.map(drop)
}

fn encode(
    mut record: EncodeTlsData<'_, ServerConnectionData>,
    outgoing: &mut Vec<u8>,
) -> io::Result<()> {
    let Err(EncodeError::InsufficientSize(needed)) = record.encode(&mut []) else {
        return Ok(());
    };
    append_with(outgoing, needed.required_size, |room| record.encode(room))
        .map_err(io::Error::other)
}

fn encrypt(
    mut traffic: WriteTraffic<'_, ServerConnectionData>,
    sending: Sending<'_>,
    outgoing: &mut Vec<u8>,
) -> io::Result<()> {
    let size = match sending {
        Sending::Nothing => return Ok(()),
        Sending::Data(data) => data.len(),
        Sending::Close => 0,
    };
    let mut write = |room: &mut [u8]| match sending {
        Sending::Data(data) => traffic.encrypt(data, room),
        _ => traffic.queue_close_notify(room),
    };
    match append_with(outgoing, size + RECORD_OVERHEAD_BYTES, &mut write) {
        // A key update goes first, or the client has asked for small records.
        Err(EncryptError::InsufficientSize(needed)) => {
            append_with(outgoing, needed.required_size, write)
        }
        outcome => outcome,
    }
    .map_err(io::Error::other)
}
