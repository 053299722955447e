//! Certificates made for one test.

use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use crate::{output, temp_dir};

/// A new authority, and one certificate from it that serves and signs in as `localhost` and
/// `127.0.0.1`. The methods give paths of PEM files, which last until the last clone is dropped.
#[derive(Clone)]
pub struct Certificates(Arc<TempDir>);

impl Certificates {
    /// Makes them with `openssl`.
    pub fn generate() -> Self {
        Self::for_names("DNS:localhost,IP:127.0.0.1")
    }

    /// The same, for other names, as `subjectAltName` takes them.
    pub fn for_names(names: &str) -> Self {
        let dir = temp_dir();
        let openssl = |args: &str| {
            let new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
            let mut command = Command::new("openssl");
            command.current_dir(dir.path()).args(new.split(' ')).args(args.split(' '));
            output(command, b"").ok();
        };
        openssl("-subj /CN=authority -keyout ca.key -out ca.pem");
        openssl(&format!(
            "-subj /CN=localhost -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=critical,CA:FALSE \
             -addext extendedKeyUsage=serverAuth,clientAuth \
             -addext subjectAltName={names}",
        ));
        Self(Arc::new(dir))
    }

    /// The authority's certificate.
    pub fn ca(&self) -> String {
        self.path("ca.pem")
    }

    /// The certificate.
    pub fn cert(&self) -> String {
        self.path("cert.pem")
    }

    /// The certificate's private key.
    pub fn key(&self) -> String {
        self.path("key.pem")
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}
