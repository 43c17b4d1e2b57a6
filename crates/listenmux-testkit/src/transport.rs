//! Sockets, plain or under TLS.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinHandle;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// A task that ends with its owner, and so closes the sockets that it holds.
pub(crate) struct Task(Option<JoinHandle<()>>);

impl Task {
    pub(crate) fn spawn(future: impl Future + Send + 'static) -> Self {
        Self(Some(tokio::spawn(async { drop(future.await) })))
    }

    /// Returns once the task has let go of what it held.
    pub(crate) async fn end(mut self) {
        if let Some(handle) = self.0.take() {
            handle.abort();
            handle.await.ok();
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}

/// Gives hyper's futures to whoever holds the other end.
#[derive(Clone)]
pub(crate) struct Handover(pub(crate) UnboundedSender<BoxFuture<'static, ()>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Handover {
    fn execute(&self, future: F) {
        self.0.send(Box::pin(future)).ok();
    }
}

fn certificate(pem: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(pem.as_bytes()).expect("a PEM certificate")
}

fn roots(pem: &str) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add(certificate(pem)).expect("a usable root");
    roots
}

pub(crate) fn acceptor(
    certificate_pem: &str,
    key_pem: &str,
    client_root_pem: Option<&str>,
) -> TlsAcceptor {
    let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).expect("a PEM key");
    let verifier = client_root_pem.map_or_else(WebPkiClientVerifier::no_client_auth, |pem| {
        let verifier = WebPkiClientVerifier::builder_with_provider(
            roots(pem).into(),
            default_provider().into(),
        );
        verifier.build().expect("a usable root")
    });
    let builder = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions();
    let builder = builder
        .expect("TLS versions")
        .with_client_cert_verifier(verifier);
    let config = builder.with_single_cert(vec![certificate(certificate_pem)], key);
    Arc::new(config.expect("a key that fits its certificate")).into()
}

pub(crate) fn connector(root_pem: &str, protocol: &str) -> TlsConnector {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions();
    let mut config = builder
        .expect("TLS versions")
        .with_root_certificates(roots(root_pem))
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    Arc::new(config).into()
}
