//! The records of a stream on TLS 1.3, after its handshake (RFC 8446, sections 4.6.3, 5 and 6).
//!
//! A session of rustls keeps 3.6 KB, much of it for a handshake that is over. All that remains for a server to do is
//! data, key updates and alerts, so this keeps only the keys. The ciphers and the key schedule are still those of rustls.

use std::io;

use rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, Iv, MessageDecrypter, MessageEncrypter, OutboundPlainMessage,
};
use rustls::kernel::KernelConnection;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::{
    AlertDescription, ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion,
    Tls13CipherSuite,
};

use super::buffers::{Buffers, Sending, discard};

const MAX_PLAIN_BYTES: usize = 1 << 14;
const MAX_ENCRYPTED_BYTES: usize = MAX_PLAIN_BYTES + 256;
/// The whole message, which asks for nothing in return.
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
const WARNING: u8 = 1;
const FATAL: u8 = 2;
/// How many records without data a client may send between two writes. Reading goes on until there is data, so this bounds it.
const MAX_RECORDS_WITHOUT_DATA: u8 = 32;

pub(super) struct Records {
    schedule: KernelConnection<ServerConnectionData>,
    suite: &'static Tls13CipherSuite,
    encrypter: Box<dyn MessageEncrypter>,
    /// How many records the present key has encrypted.
    sent: u64,
    /// How many it may.
    limit: u64,
    /// The next decrypter is made when a record comes. It takes 600 bytes, and most clients send nothing until they leave.
    receiving_key: Option<(AeadKey, Iv)>,
    decrypter: Option<Box<dyn MessageDecrypter>>,
    received: u64,
    /// As much of a key update as has come.
    key_update: Vec<u8>,
    owes_key_update: bool,
    records_without_data: u8,
}

/// Why a session ends.
enum Failure {
    /// The client is to blame, and is told so.
    Alert(AlertDescription),
    Error(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

fn key_of(secrets: ConnectionTrafficSecrets) -> Result<(AeadKey, Iv), Error> {
    match secrets {
        ConnectionTrafficSecrets::Aes128Gcm { key, iv }
        | ConnectionTrafficSecrets::Aes256Gcm { key, iv }
        | ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => Ok((key, iv)),
        _ => Err(Error::General("the cipher is not known".into())),
    }
}

fn plain_record(typ: ContentType, payload: &[u8]) -> OutboundPlainMessage<'_> {
    OutboundPlainMessage {
        typ,
        version: ProtocolVersion::TLSv1_2,
        payload: payload.into(),
    }
}

/// The content of the record at the start of `bytes`, if that is whole, and the size of the record.
fn first_record(bytes: &mut [u8]) -> Result<Option<(&mut [u8], usize)>, Failure> {
    let Some((header, rest)) = bytes.split_first_chunk_mut::<5>() else {
        return Ok(None);
    };
    let [typ, _, _, high, low] = *header;
    let length = usize::from(u16::from_be_bytes([high, low]));
    if ContentType::from(typ) != ContentType::ApplicationData {
        return Err(Failure::Alert(AlertDescription::UnexpectedMessage));
    }
    if length > MAX_ENCRYPTED_BYTES {
        return Err(Failure::Alert(AlertDescription::RecordOverflow));
    }
    let size = header.len() + length;
    Ok(rest.get_mut(..length).map(|content| (content, size)))
}

impl Records {
    pub(super) fn can_replace(session: &UnbufferedServerConnection) -> bool {
        session.protocol_version() == Some(ProtocolVersion::TLSv1_3) && !session.wants_write()
    }

    /// The session must have encrypted some data, and be in the middle of no message.
    pub(super) fn replacing(session: UnbufferedServerConnection) -> Result<Self, Error> {
        let (secrets, schedule) = session.dangerous_into_kernel_connection()?;
        let suite = schedule.negotiated_cipher_suite().tls13();
        let suite = suite.ok_or(Error::HandshakeNotComplete)?;
        let ((sent, sending), (received, receiving)) = (secrets.tx, secrets.rx);
        let (key, iv) = key_of(sending)?;
        let mut encrypter = suite.aead_alg.encrypter(key, iv);
        // AWS-LC refuses a nonce that does not count up, and takes the first that it sees for that of record 0. This record
        // repeats a nonce, and so must never be sent.
        drop(encrypter.encrypt(plain_record(ContentType::ApplicationData, &[]), 0)?);
        Ok(Self {
            schedule,
            suite,
            encrypter,
            sent,
            limit: suite.common.confidentiality_limit,
            receiving_key: Some(key_of(receiving)?),
            decrypter: None,
            received,
            key_update: Vec::new(),
            owes_key_update: false,
            records_without_data: 0,
        })
    }

    /// Works through all that has come in, and then encrypts `sending`. An error leaves its alert in the buffers.
    pub(super) fn advance(
        &mut self,
        buffers: &mut Buffers,
        sending: Sending<'_>,
    ) -> io::Result<()> {
        let outgoing = match self.receive(buffers) {
            Ok(()) => &mut buffers.outgoing,
            Err(Failure::Error(error)) => return Err(io::Error::other(error)),
            Err(Failure::Alert(alert)) => {
                (self.send_alert(FATAL, alert, &mut buffers.outgoing)).map_err(io::Error::other)?;
                return Err(io::Error::other(format!("TLS alert: {alert:?}")));
            }
        };
        let sent = match sending {
            Sending::Nothing => Ok(()),
            Sending::Data(data) => self.send_data(data, outgoing),
            Sending::Close => self.send_alert(WARNING, AlertDescription::CloseNotify, outgoing),
        };
        sent.map_err(io::Error::other)
    }

    fn send_data(&mut self, data: &[u8], outgoing: &mut Vec<u8>) -> Result<(), Error> {
        self.records_without_data = 0;
        for piece in data.chunks(MAX_PLAIN_BYTES) {
            // A key's last record is kept for its update, or for an alert.
            if self.owes_key_update || self.sent >= self.limit - 1 {
                self.update_sending_key(outgoing)?;
            }
            self.send(ContentType::ApplicationData, piece, outgoing)?;
        }
        Ok(())
    }

    fn update_sending_key(&mut self, outgoing: &mut Vec<u8>) -> Result<(), Error> {
        self.send(ContentType::Handshake, &KEY_UPDATE, outgoing)?;
        let (sent, secrets) = self.schedule.update_tx_secret()?;
        let (key, iv) = key_of(secrets)?;
        self.encrypter = self.suite.aead_alg.encrypter(key, iv);
        (self.sent, self.owes_key_update) = (sent, false);
        Ok(())
    }

    fn send_alert(
        &mut self,
        level: u8,
        alert: AlertDescription,
        outgoing: &mut Vec<u8>,
    ) -> Result<(), Error> {
        self.send(ContentType::Alert, &[level, alert.into()], outgoing)
    }

    fn send(
        &mut self,
        typ: ContentType,
        content: &[u8],
        outgoing: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let number = self.sent;
        self.sent = number.checked_add(1).ok_or(Error::EncryptError)?;
        let record = self.encrypter.encrypt(plain_record(typ, content), number)?;
        match outgoing.is_empty() {
            true => *outgoing = record.encode(),
            false => outgoing.extend(record.encode()),
        }
        Ok(())
    }

    fn receive(&mut self, buffers: &mut Buffers) -> Result<(), Failure> {
        let mut used = 0;
        while !buffers.has_peer_closed
            && let Some(rest) = buffers.incoming.get_mut(used..)
            && let Some((content, size)) = first_record(rest)?
        {
            used += size;
            match self.decrypt(content)? {
                (ContentType::Handshake, piece) => self.take_key_update(piece)?,
                _ if !self.key_update.is_empty() => {
                    return Err(Failure::Alert(AlertDescription::UnexpectedMessage));
                }
                (ContentType::ApplicationData, data) => buffers.plain.extend_from_slice(data),
                (ContentType::Alert, alert) => buffers.has_peer_closed = is_close_notify(alert)?,
                _ => return Err(Failure::Alert(AlertDescription::UnexpectedMessage)),
            }
        }
        discard(&mut buffers.incoming, used);
        Ok(())
    }

    fn decrypt<'a>(&mut self, content: &'a mut [u8]) -> Result<(ContentType, &'a [u8]), Failure> {
        if let Some((key, iv)) = self.receiving_key.take() {
            self.decrypter = Some(self.suite.aead_alg.decrypter(key, iv));
        }
        let decrypter = self.decrypter.as_mut().ok_or(Error::DecryptError)?;
        let (typ, version) = (ContentType::ApplicationData, ProtocolVersion::TLSv1_2);
        let record = InboundOpaqueMessage::new(typ, version, content);
        let record = decrypter.decrypt(record, self.received).map_err(|error| {
            Failure::Alert(match error {
                Error::DecryptError => AlertDescription::BadRecordMac,
                Error::PeerSentOversizedRecord => AlertDescription::RecordOverflow,
                _ => AlertDescription::UnexpectedMessage,
            })
        })?;
        self.received = self.received.checked_add(1).ok_or(Error::DecryptError)?;
        if record.typ != ContentType::ApplicationData || record.payload.is_empty() {
            self.records_without_data += 1;
        }
        if self.records_without_data > MAX_RECORDS_WITHOUT_DATA {
            return Err(Failure::Alert(AlertDescription::UnexpectedMessage));
        }
        Ok((record.typ, record.payload))
    }

    /// No other handshake message may come now. It may be in pieces, and must end with its record.
    fn take_key_update(&mut self, piece: &[u8]) -> Result<(), Failure> {
        self.key_update.extend_from_slice(piece);
        match *self.key_update {
            [24, 0, 0, 1, asks_for_ours @ (0 | 1)] => self.owes_key_update |= asks_for_ours == 1,
            [24, 0, 0, 1, _] => return Err(Failure::Alert(AlertDescription::IllegalParameter)),
            _ if !piece.is_empty() && KEY_UPDATE.starts_with(&self.key_update) => return Ok(()),
            _ => return Err(Failure::Alert(AlertDescription::UnexpectedMessage)),
        }
        let (received, secrets) = self.schedule.update_rx_secret()?;
        self.receiving_key = Some(key_of(secrets)?);
        (self.received, self.decrypter, self.key_update) = (received, None, Vec::new());
        Ok(())
    }

    #[cfg(test)]
    pub(super) fn set_limit(&mut self, limit: u64) {
        self.limit = limit;
    }
}

/// Any other alert is an error, whatever its level, but for the one that may come before a close.
fn is_close_notify(alert: &[u8]) -> Result<bool, Failure> {
    let [_level, description] = *alert else {
        return Err(Failure::Alert(AlertDescription::DecodeError));
    };
    match description.into() {
        AlertDescription::CloseNotify => Ok(true),
        AlertDescription::UserCanceled => Ok(false),
        other => Err(Error::AlertReceived(other).into()),
    }
}
