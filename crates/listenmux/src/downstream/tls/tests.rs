//! A stream's session against the client of rustls, on a connection in memory.

use std::io::{Read, Write};

use futures_util::FutureExt;
use rustls::crypto::cipher::{MessageEncrypter, OutboundPlainMessage};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::PrivateKeyDer;
use rustls::{
    AlertDescription, ClientConfig, ClientConnection, ConnectionTrafficSecrets, ContentType,
    ProtocolVersion, RootCertStore, SupportedCipherSuite,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::*;

struct Pair {
    server: Tls<DuplexStream>,
    client: ClientConnection,
    wire: DuplexStream,
}

fn tls13_suites() -> impl Iterator<Item = SupportedCipherSuite> {
    let suites = aws_lc_rs::DEFAULT_CIPHER_SUITES.iter().copied();
    suites.filter(|suite| suite.tls13().is_some())
}

/// Nothing here has to wait, so a future that would is taken as having nothing to say.
fn at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    tokio::task::unconstrained(future).now_or_never()
}

impl Pair {
    /// A stream that has written nothing yet.
    fn new(suite: SupportedCipherSuite) -> Self {
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        let mut roots = RootCertStore::empty();
        roots.add(issued.cert.der().clone()).unwrap();
        let provider = Arc::new(CryptoProvider {
            cipher_suites: vec![suite],
            ..aws_lc_rs::default_provider()
        });
        let server = ServerConfig::builder_with_provider(provider.clone());
        let server = server.with_safe_default_protocol_versions().unwrap();
        let chain = vec![issued.cert.der().clone()];
        let mut server = server
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap();
        let client = ClientConfig::builder_with_provider(provider);
        let client = client.with_safe_default_protocol_versions().unwrap();
        let mut client = client.with_root_certificates(roots).with_no_client_auth();
        (
            server.enable_secret_extraction,
            client.enable_secret_extraction,
        ) = (true, true);

        let (socket, wire) = tokio::io::duplex(1 << 20);
        let mut pair = Self {
            server: Tls::new(server.into(), socket).unwrap(),
            client: ClientConnection::new(client.into(), "localhost".try_into().unwrap()).unwrap(),
            wire,
        };
        for _ in 0..3 {
            pair.flush_client();
            at_once(poll_fn(|cx| pair.server.poll_handshake(cx)))
                .transpose()
                .unwrap();
            pair.client_reads().unwrap();
        }
        pair.server.is_stream = true;
        pair
    }

    /// A stream that has left rustls.
    fn on_records(suite: SupportedCipherSuite) -> Self {
        let mut pair = Self::new(suite);
        pair.deliver(b"head");
        assert!(matches!(pair.server.session, Session::Records(_)));
        pair
    }

    fn flush_client(&mut self) {
        let mut records = Vec::new();
        while self.client.write_tls(&mut records).unwrap() > 0 {}
        at_once(self.wire.write_all(&records)).unwrap().unwrap();
    }

    /// The data that has come, and how many bytes carried it.
    fn client_reads(&mut self) -> Result<(Vec<u8>, usize), rustls::Error> {
        let (mut records, mut data) = (Vec::new(), Vec::new());
        at_once(self.wire.read_to_end(&mut records));
        let mut rest = &records[..];
        while !rest.is_empty() {
            self.client.read_tls(&mut rest).unwrap();
            self.client.process_new_packets()?;
            let _ = self.client.reader().read_to_end(&mut data);
        }
        Ok((data, records.len()))
    }

    fn server_reads(&mut self) -> Option<io::Result<Vec<u8>>> {
        self.flush_client();
        read_once(&mut self.server)
    }

    /// Checks that data arrives, and returns how many key updates came with it, if it fits in a record.
    fn deliver(&mut self, data: &[u8]) -> usize {
        const OVERHEAD: usize = 22;
        at_once(self.server.write_all(data)).unwrap().unwrap();
        let (heard, size) = self.client_reads().unwrap();
        assert_eq!(heard, data);
        (size - data.len() - OVERHEAD) / (5 + OVERHEAD)
    }

    /// What the server makes of records that the client of rustls would not send.
    fn server_reads_records(
        mut self,
        records: &[(ContentType, &[u8])],
    ) -> Option<io::Result<Vec<u8>>> {
        let suite = self
            .client
            .negotiated_cipher_suite()
            .unwrap()
            .tls13()
            .unwrap();
        let (first, secrets) = self.client.dangerous_extract_secrets().unwrap().tx;
        let ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } = secrets else {
            panic!("another cipher");
        };
        let mut encrypter: Box<dyn MessageEncrypter> = suite.aead_alg.encrypter(key, iv);
        for (number, (typ, content)) in (first..).zip(records) {
            let record = OutboundPlainMessage {
                typ: *typ,
                version: ProtocolVersion::TLSv1_2,
                payload: (*content).into(),
            };
            let record = encrypter.encrypt(record, number).unwrap().encode();
            at_once(self.wire.write_all(&record)).unwrap().unwrap();
        }
        read_once(&mut self.server)
    }
}

fn read_once(server: &mut Tls<DuplexStream>) -> Option<io::Result<Vec<u8>>> {
    let mut data = Vec::new();
    at_once(server.read_buf(&mut data)).map(|read| read.map(|_| data))
}

#[test]
fn data_and_a_clean_end_pass_both_ways_with_every_cipher() {
    for suite in tls13_suites() {
        let mut pair = Pair::on_records(suite);
        for size in (1..40).chain([16_384, 16_385, 100_000]) {
            pair.deliver(&vec![size as u8; size]);
        }
        pair.client.writer().write_all(b"stray").unwrap();
        assert_eq!(pair.server_reads().unwrap().unwrap(), b"stray");
        pair.client.send_close_notify();
        assert_eq!(pair.server_reads().unwrap().unwrap(), b"");

        at_once(pair.server.shutdown()).unwrap().unwrap();
        pair.client_reads().unwrap();
        assert!(pair.client.process_new_packets().unwrap().peer_has_closed());
    }
}

#[test]
fn tls_1_2_stays_with_rustls() {
    let mut pair = Pair::new(aws_lc_rs::cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256);
    pair.deliver(b"head");
    pair.deliver(b"change");
    assert!(matches!(pair.server.session, Session::Rustls(_)));
}

#[test]
fn a_key_update_is_answered_before_the_first_write_and_after() {
    for suite in tls13_suites() {
        let mut pair = Pair::new(suite);
        for _ in 0..50 {
            pair.client.refresh_traffic_keys().unwrap();
            pair.client.writer().write_all(b"stray").unwrap();
            assert_eq!(pair.server_reads().unwrap().unwrap(), b"stray");
            assert_eq!([pair.deliver(b"one"), pair.deliver(b"two")], [1, 0]);
            assert!(matches!(pair.server.session, Session::Records(_)));
        }
    }
}

#[test]
fn a_key_is_replaced_at_its_limit() {
    for suite in tls13_suites() {
        let mut pair = Pair::on_records(suite);
        if let Session::Records(records) = &mut pair.server.session {
            records.set_limit(2);
        }
        assert_eq!([b"a", b"b", b"c"].map(|data| pair.deliver(data)), [1; 3]);
    }
}

#[test]
fn a_record_that_is_cut_by_the_first_write_is_still_read() {
    let mut pair = Pair::new(aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256);
    let mut record = Vec::new();
    pair.client.writer().write_all(b"stray").unwrap();
    pair.client.write_tls(&mut record).unwrap();
    for (index, byte) in record.iter().enumerate() {
        at_once(pair.wire.write_u8(*byte)).unwrap().unwrap();
        let read = pair.server_reads().map(Result::unwrap);
        assert_eq!(read, (index == record.len() - 1).then(|| b"stray".to_vec()));
        pair.deliver(b"change");
    }
    assert!(matches!(pair.server.session, Session::Records(_)));
}

#[test]
fn a_bad_record_gets_its_alert_and_ends_the_session() {
    let damaged = [&[23, 3, 3, 0, 20][..], &[0; 20]].concat();
    let cases = [
        (&damaged[..], AlertDescription::BadRecordMac),
        (&[23, 3, 3, 0, 0], AlertDescription::BadRecordMac),
        (&[23, 3, 3, 0x41, 1], AlertDescription::RecordOverflow),
        (&[21, 3, 3, 0, 2, 1, 0], AlertDescription::UnexpectedMessage),
    ];
    for (record, alert) in cases {
        let mut pair = Pair::on_records(aws_lc_rs::cipher_suite::TLS13_AES_256_GCM_SHA384);
        at_once(pair.wire.write_all(record)).unwrap().unwrap();
        assert!(pair.server_reads().unwrap().is_err());
        assert_eq!(
            pair.client_reads(),
            Err(rustls::Error::AlertReceived(alert))
        );
        assert!(at_once(pair.server.write(b"more")).unwrap().is_err());
    }
}

#[test]
fn only_what_may_follow_a_handshake_is_taken() {
    use ContentType::{Alert, ApplicationData as Data, Handshake};
    let is_taken = |records: &[(ContentType, &[u8])]| {
        let pair = Pair::on_records(aws_lc_rs::cipher_suite::TLS13_CHACHA20_POLY1305_SHA256);
        !matches!(pair.server_reads_records(records), Some(Err(_)))
    };
    assert!(is_taken(&[(Handshake, &[24, 0]), (Handshake, &[0, 1, 1])]));
    assert!(is_taken(&[(Alert, &[1, 90]), (Alert, &[1, 0])]));
    assert!(is_taken(&[(Data, &[][..]); 32]));

    assert!(!is_taken(&[(Data, &[][..]); 33]));
    assert!(!is_taken(&[(Handshake, &[24, 0]), (Data, b"between")]));
    assert!(!is_taken(&[
        (Handshake, &[24, 0, 0, 1, 0]),
        (Data, b"with the old key")
    ]));
    assert!(!is_taken(&[(Handshake, &[24, 0, 0, 1, 0, 24])]));
    assert!(!is_taken(&[(Handshake, &[24, 0, 0, 1, 2])]));
    assert!(!is_taken(&[(Handshake, &[1])]));
    assert!(!is_taken(&[(Handshake, &[])]));
    assert!(!is_taken(&[(Alert, &[1, 40])]));
    assert!(!is_taken(&[(Alert, &[1])]));
}

#[test]
fn a_stream_keeps_little_of_its_session() {
    let size = size_of::<Records>() + size_of::<Tls<HubSocket>>();
    assert!(size <= 896, "{size} bytes");
}
