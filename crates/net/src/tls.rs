//! Certificates, on both ends.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use keyfold_table::{Error, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// A server's certificate and key.
#[derive(Clone)]
pub struct TlsIdentity(Arc<ServerConfig>);

impl TlsIdentity {
    /// Reads a certificate chain, the server's own certificate first, and its private key.
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let (chain, key_path) = (certificates(chain.as_ref())?, key.as_ref());
        let key = PrivateKeyDer::from_pem_file(key_path).map_err(|cause| unusable(key_path, "key", cause))?;
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map(|config| Self(config.into()))
            .map_err(|cause| unusable(key_path, "key for the certificate", cause))
    }

    /// An acceptor that offers `protocols` to a client that asks by ALPN, the preferred one first.
    pub(crate) fn acceptor(&self, protocols: &[&str]) -> TlsAcceptor {
        let mut config = ServerConfig::clone(&self.0);
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        Arc::new(config).into()
    }
}

impl fmt::Debug for TlsIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TlsIdentity(..)")
    }
}

/// Trusts the authorities in `ca_file` alone, or else the system's.
pub(crate) fn connector(ca_file: Option<&Path>) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    match ca_file {
        Some(path) => {
            for certificate in certificates(path)? {
                roots.add(certificate).map_err(|cause| unusable(path, "certificate", cause))?;
            }
        }
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::invalid)?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}

/// The program's own choice, if it has installed one.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds in seconds with no extra tools"
)]
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| rustls::crypto::ring::default_provider().into())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.map_err(|cause| unusable(path, "certificate", cause))?;
    if found.is_empty() { Err(unusable(path, "certificate", "none was found")) } else { Ok(found) }
}

fn unusable(path: &Path, what: &str, cause: impl Display) -> Error {
    Error::invalid(format!("{} has no usable PEM {what}: {cause}", path.display()))
}
