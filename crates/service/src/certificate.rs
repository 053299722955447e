//! A listener's certificate and key, which can be replaced while it serves.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

/// Why a certificate and its key cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {} for TLS: {cause}", path.display())]
pub struct CertificateError {
    pub(crate) path: PathBuf,
    pub(crate) cause: String,
}

/// The two files, and the last good pair that they held.
pub struct Certificate {
    paths: [PathBuf; 2],
    loaded: Mutex<([Vec<u8>; 2], TlsAcceptor)>,
}

impl Certificate {
    pub(crate) fn load(certificate: &Path, key: &Path) -> Result<Certificate, CertificateError> {
        let paths = [certificate.into(), key.into()];
        let pems = read(&paths)?;
        let acceptor = acceptor(&paths, &pems)?;
        Ok(Certificate { paths, loaded: Mutex::new((pems, acceptor)) })
    }

    /// Reads the files again, for new connections, and says whether they have changed. After an
    /// error the old pair stays in use.
    pub fn reload(&self) -> Result<bool, CertificateError> {
        let pems = read(&self.paths)?;
        if self.loaded().0 == pems {
            return Ok(false);
        }
        let acceptor = acceptor(&self.paths, &pems)?;
        *self.loaded() = (pems, acceptor);
        Ok(true)
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.loaded().1.clone()
    }

    fn loaded(&self) -> MutexGuard<'_, ([Vec<u8>; 2], TlsAcceptor)> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn bad(path: &Path, cause: impl ToString) -> CertificateError {
    CertificateError { path: path.into(), cause: cause.to_string() }
}

fn read([certificate, key]: &[PathBuf; 2]) -> Result<[Vec<u8>; 2], CertificateError> {
    let read = |path: &Path| std::fs::read(path).map_err(|cause| bad(path, cause));
    Ok([read(certificate)?, read(key)?])
}

fn acceptor(
    [certificate, key]: &[PathBuf; 2],
    [certificate_pem, key_pem]: &[Vec<u8>; 2],
) -> Result<TlsAcceptor, CertificateError> {
    let chain = CertificateDer::pem_slice_iter(certificate_pem).collect::<Result<Vec<_>, _>>();
    let chain = chain.map_err(|_| bad(certificate, "its PEM is cut short or damaged"))?;
    if chain.is_empty() {
        return Err(bad(certificate, "it holds no PEM certificate"));
    }
    let secret = PrivateKeyDer::from_pem_slice(key_pem)
        .map_err(|_| bad(key, "it holds no unencrypted PEM private key"))?;
    let mut config = rustls::ServerConfig::builder_with_provider(crate::process::crypto().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| bad(certificate, error))?
        .with_no_client_auth()
        .with_single_cert(chain, secret)
        .map_err(|error| bad(key, format!("it does not suit the certificate: {error}")))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
