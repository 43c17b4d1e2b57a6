//! TLS settings, for clients and for servers.

use std::sync::{Arc, LazyLock};

use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::error::{InvalidKey, require};
use crate::self_signed::SelfSignedVerifier;
use crate::tls_files::{ClientTls, ServerTls};
use crate::values::File;

/// As many as rustls keeps for one host. By default it sets aside room for 32 hosts, and a server has one.
const KEPT_SESSIONS: usize = 8;

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

fn certificates(key: &str, file: &File) -> Result<Vec<CertificateDer<'static>>, InvalidKey> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(file.text.as_bytes()).collect();
    let chain = chain.unwrap_or_default();
    require(
        !chain.is_empty(),
        key,
        format_args!("expected PEM certificates in {}", file.path.display()),
    )?;
    Ok(chain)
}

/// The parser's own message could quote the key.
fn private_key(file: &File) -> Result<PrivateKeyDer<'static>, InvalidKey> {
    PrivateKeyDer::from_pem_slice(file.text.as_bytes()).map_err(|_| {
        InvalidKey::new(
            "tls.key",
            format_args!("expected a PEM private key in {}", file.path.display()),
        )
    })
}

fn mismatch(error: rustls::Error) -> InvalidKey {
    InvalidKey::new(
        "tls.key",
        format_args!("expected the certificate's key: {error}"),
    )
}

fn unsupported(error: rustls::Error) -> InvalidKey {
    InvalidKey::new("tls", error)
}

/// What the gateway's listener presents.
pub fn for_clients(tls: &ServerTls) -> Result<ServerConfig, InvalidKey> {
    let chain = certificates("tls.cert", &tls.cert)?;
    let key = private_key(&tls.key)?;
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone());
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(unsupported)?;
    let mut config = builder
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(mismatch)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // A stream keeps its keys, and drops the rest of its session.
    config.enable_secret_extraction = true;
    Ok(config)
}

fn verifier_for(ca: &File) -> Result<Arc<SelfSignedVerifier>, InvalidKey> {
    let (trusted, mut roots) = (certificates("tls.ca", ca)?, RootCertStore::empty());
    roots.add_parsable_certificates(trusted.clone());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build();
    let usual =
        usual.map_err(|_| InvalidKey::new("tls.ca", "expected a certificate that can be read"))?;
    Ok(Arc::new(SelfSignedVerifier { usual, trusted }))
}

/// How the gateway connects to a server. The system's roots are read only if `is_https` calls for them.
pub fn for_server(tls: &ClientTls, is_https: bool) -> Result<ClientConfig, InvalidKey> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone());
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(unsupported)?;
    let builder = match &tls.ca {
        Some(ca) => builder
            .dangerous()
            .with_custom_certificate_verifier(verifier_for(ca)?),
        None if is_https => builder.with_root_certificates(SYSTEM_ROOTS.clone()),
        None => builder.with_root_certificates(RootCertStore::empty()),
    };
    let mut config = match (&tls.cert, &tls.key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(cert), Some(key)) => {
            let chain = certificates("tls.cert", cert)?;
            builder
                .with_client_auth_cert(chain, private_key(key)?)
                .map_err(mismatch)?
        }
        _ => {
            let problem = "expected both `cert` and `key`, or neither";
            return Err(InvalidKey::new("tls", problem));
        }
    };
    config.resumption = Resumption::in_memory_sessions(KEPT_SESSIONS);
    Ok(config)
}
