//! TLS settings, for clients and for servers.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::config::{ClientTls, File, ServerTls};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

fn certificates(file: &File) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(file.text.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    chain
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| anyhow!("expected PEM certificates in {}", file.path.display()))
}

/// The parser's own message could quote the key.
fn private_key(file: &File) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(file.text.as_bytes())
        .map_err(|_| anyhow!("expected a PEM private key in {}", file.path.display()))
}

pub fn acceptor(tls: &ServerTls) -> anyhow::Result<TlsAcceptor> {
    let (chain, key) = (certificates(&tls.cert).context("tls.cert")?, private_key(&tls.key).context("tls.key")?);
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
    let mut config = builder
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("tls.key: expected the certificate's key")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// The system's roots are read only if `is_https` calls for them.
pub fn connector(tls: &ClientTls, is_https: bool) -> anyhow::Result<ClientConfig> {
    let roots = match &tls.ca {
        Some(ca) => {
            let mut roots = RootCertStore::empty();
            let (added, _) = roots.add_parsable_certificates(certificates(ca).context("tls.ca")?);
            ensure!(added > 0, "tls.ca: expected a certificate that can be read");
            roots.into()
        }
        None if is_https => SYSTEM_ROOTS.clone(),
        None => RootCertStore::empty().into(),
    };
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots);
    match (&tls.cert, &tls.key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(cert), Some(key)) => builder
            .with_client_auth_cert(certificates(cert).context("tls.cert")?, private_key(key).context("tls.key")?)
            .context("tls.key: expected the certificate's key"),
        _ => bail!("tls: expected both `cert` and `key`, or neither"),
    }
}
