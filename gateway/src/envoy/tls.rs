//! TLS for the gRPC port.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::cryptography::provider;
use crate::file::{self, Inputs, Text};

/// With a `client_ca`, each client needs a certificate that one of those authorities has signed.
pub fn acceptor(
    cert: &Text,
    key: &Text,
    client_ca: Option<&Text>,
    inputs: &mut Inputs,
) -> file::Result<TlsAcceptor> {
    let mut read = |named: &Text| inputs.add(named.as_str());
    let (cert_file, key_file, ca_file) = (read(cert), read(key), client_ca.map(&mut read));
    let fault = |named: &Text, error: anyhow::Error| named.fault(format_args!("{error:#}"));
    let chain = certificates(&cert_file).map_err(|error| fault(cert, error))?;
    let secret = PrivateKeyDer::from_pem_file(&key_file)
        .with_context(|| format!("cannot read a private key from {}", key_file.display()))
        .map_err(|error| fault(key, error))?;
    let clients = match client_ca.zip(ca_file) {
        Some((named, path)) => verifier(&path).map_err(|error| fault(named, error))?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has TLS 1.2 and 1.3")
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, secret)
        .map_err(|error| key.fault(format_args!("tls_key doesn't fit tls_cert: {error}")))?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = (CertificateDer::pem_file_iter(path).and_then(Iterator::collect))
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!found.is_empty(), "{} has no certificate", path.display());
    Ok(found)
}

fn verifier(path: &Path) -> Result<Arc<dyn ClientCertVerifier>> {
    let mut authorities = RootCertStore::empty();
    for certificate in certificates(path)? {
        authorities.add(certificate)?;
    }
    Ok(WebPkiClientVerifier::builder_with_provider(authorities.into(), provider()).build()?)
}
