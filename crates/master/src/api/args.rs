//! The flags of the master's port: where it listens, TLS, and who may call.

use std::convert::Infallible;
use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use duely_backend::Problems;
use duely_service::{Listener, read_secret};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::access::Access;
use super::auth;
use super::oidc::{OidcArgs, Provider};

/// Where the identity provider sends a browser back to.
pub(super) const CALLBACK: &str = "/v1/login/callback";
/// The lengths allowed for the operator's own admin token.
const ADMIN_TOKEN_LENGTH: std::ops::RangeInclusive<usize> = 24..=1024;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "API and access")]
pub struct ApiArgs {
    /// Address of the API, the console, the probes and the workers' links
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7420")]
    pub listen: String,

    /// Ask every caller and worker for a token
    #[arg(long)]
    pub auth: bool,

    /// File with an admin token of your own, of 24 characters or more; implies --auth
    #[arg(long, value_name = "FILE")]
    pub admin_token_file: Option<PathBuf>,

    /// That token itself; prefer the variable, since other users can see a process's flags
    #[arg(long, value_name = "TOKEN", conflicts_with = "admin_token_file")]
    pub admin_token: Option<AdminToken>,

    /// Listen beyond loopback without tokens: whoever reaches the port can run commands
    #[arg(long)]
    pub insecure: bool,

    /// Serve /metrics without a token
    #[arg(long)]
    pub public_metrics: bool,

    /// A name by which browsers and HTTP clients reach this master, or *.DOMAIN; repeat for more
    #[arg(long, value_name = "NAME", value_delimiter = ',', alias = "allowed-hosts")]
    pub allowed_host: Vec<String>,

    /// The console's address as people reach it, for signing in and for links in alerts
    #[arg(long, value_name = "URL", value_parser = public_url)]
    pub public_url: Option<String>,

    /// Directory of the secrets of webhooks and of alert routes, each in the file NAMESPACE/NAME
    #[arg(long, value_name = "DIR")]
    pub webhook_secrets: Option<PathBuf>,

    /// PEM certificate chain; the port then serves only TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// PEM private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// PEM file of the authorities to trust when forwarding to the leader [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,

    /// The name in the other masters' certificates [default: the address that each advertises]
    #[arg(long, value_name = "NAME")]
    pub tls_name: Option<String>,

    #[command(flatten)]
    pub oidc: OidcArgs,
}

/// A secret that `Debug` does not show. It is checked after parsing, because the argument parser
/// repeats what it refuses.
#[derive(Clone)]
pub struct AdminToken(String);

impl FromStr for AdminToken {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(AdminToken(text.into()))
    }
}

impl fmt::Debug for AdminToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// The secret of a new token: 256 random bits.
pub fn new_secret() -> String {
    auth::new_secret()
}

impl ApiArgs {
    /// Checks the flags and their files, and binds the port.
    pub async fn bind(&self) -> anyhow::Result<Listener> {
        let access = self.access()?;
        self.authorities()?;
        self.provider(Problems::default())?;
        let listen = &self.listen;
        let addresses = tokio::net::lookup_host(listen)
            .await
            .map_err(|cause| anyhow!("--listen {listen}: expected HOST:PORT: {cause}"))?;
        let exposed = self.exposes(addresses, &access)?;
        let mut listener = Listener::bind(listen).await?;
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            listener = listener.with_tls(certificate, key)?;
        }
        if exposed && !access.tokens {
            tracing::warn!("--insecure: whoever reaches {listen} can run commands on the workers");
        } else if exposed && !listener.is_tls() {
            tracing::warn!("tokens reach {listen} in the clear: give --tls-cert and --tls-key");
        }
        if access.tokens && !self.has_admin_token() {
            tracing::info!("only stored tokens are accepted; --admin-token-file gives a first one");
        }
        Ok(listener)
    }

    /// Whether other machines can reach one of the addresses. Without tokens that is an error.
    fn exposes(
        &self,
        mut addresses: impl Iterator<Item = SocketAddr>,
        access: &Access,
    ) -> anyhow::Result<bool> {
        let exposed = addresses.any(|address| !address.ip().to_canonical().is_loopback());
        ensure!(
            !exposed || access.tokens || self.insecure,
            "--listen {} is not a loopback address, and without authentication whoever reaches it \
             can run commands on the workers: give --admin-token-file, or --insecure",
            self.listen
        );
        Ok(exposed)
    }

    /// Whether the operator has given an admin token of their own.
    pub fn has_admin_token(&self) -> bool {
        self.admin_token_file.is_some() || self.admin_token.is_some()
    }

    /// Whether callers must show a token even if the operator has given none.
    pub fn asks_for_tokens(&self) -> bool {
        self.auth || self.oidc.oidc_issuer.is_some()
    }

    /// The operator's own admin token, for a client in the master's process.
    pub fn admin_secret(&self) -> anyhow::Result<Option<String>> {
        let flag = |path: &Path| format!("--admin-token-file {}", path.display());
        let file = self.admin_token_file.as_deref();
        let text = file.map(|path| read_secret(path).with_context(|| flag(path))).transpose()?;
        let text = text.or_else(|| Some(self.admin_token.clone()?.0));
        Ok(text.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned()))
    }

    /// The hash of that token, as its file has it now.
    pub(super) fn admin(&self) -> anyhow::Result<Option<[u8; 32]>> {
        let flag = || match &self.admin_token_file {
            Some(path) => format!("--admin-token-file {}", path.display()),
            None => "--admin-token".into(),
        };
        self.admin_secret()?.map(|text| admin_hash(&text).with_context(flag)).transpose()
    }

    pub(super) fn access(&self) -> anyhow::Result<Access> {
        let admin = self.admin()?;
        Ok(Access::new(self.asks_for_tokens() || admin.is_some(), admin))
    }

    /// The PEM of those whom to trust when forwarding, if not the system's.
    pub(super) fn authorities(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let Some(path) = &self.tls_ca else { return Ok(None) };
        let flag = || format!("--tls-ca {}", path.display());
        let pem = std::fs::read(path).with_context(flag)?;
        let found = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
        ensure!(found.is_ok_and(|all| !all.is_empty()), "{}: it holds no PEM certificate", flag());
        Ok(Some(pem))
    }

    pub(super) fn provider(&self, problems: Problems) -> anyhow::Result<Option<Provider>> {
        Provider::new(&self.oidc, &self.url_of(CALLBACK), problems)
    }

    /// A path under `--public-url`.
    pub(super) fn url_of(&self, path: &str) -> String {
        let base = self.public_url.as_ref().map(ToString::to_string).unwrap_or_default();
        format!("{}{path}", base.trim_end_matches('/'))
    }
}

/// Gives it with no slash at its end.
fn public_url(text: &str) -> Result<String, &'static str> {
    let is_plain = |url: &reqwest::Url| {
        let has_more = url.query().or(url.fragment()).is_some() || url.authority().contains('@');
        matches!(url.scheme(), "http" | "https") && !has_more
    };
    let url = text.trim().parse().ok().filter(is_plain);
    let url = url.ok_or("expected a URL such as https://jobs.example.com, with no query")?;
    Ok(url.as_str().trim_end_matches('/').into())
}

fn admin_hash(text: &str) -> anyhow::Result<[u8; 32]> {
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "the token must be one line of ASCII, without spaces"
    );
    ensure!(
        ADMIN_TOKEN_LENGTH.contains(&secret.len()),
        "the token has {} characters, and needs {} to {}: make one with `openssl rand -hex 32`",
        secret.len(),
        ADMIN_TOKEN_LENGTH.start(),
        ADMIN_TOKEN_LENGTH.end()
    );
    Ok(auth::hash(secret))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn only_loopback_is_served_without_tokens_unless_told() {
        let exposes = |address: &str, change: fn(&mut ApiArgs)| {
            let mut args = crate::Settings::default().api;
            change(&mut args);
            let address = address.parse().unwrap();
            args.exposes([address].into_iter(), &args.access().unwrap()).map_err(|e| e.to_string())
        };
        for address in ["127.0.0.1:1", "127.8.8.8:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert_eq!(exposes(address, |_| {}), Ok(false), "{address}");
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(exposes(address, |_| {}).unwrap_err().ends_with("or --insecure"), "{address}");
            assert_eq!(exposes(address, |args| args.insecure = true), Ok(true));
            assert_eq!(exposes(address, |args| args.auth = true), Ok(true));
            assert_eq!(exposes(address, |args| args.admin_token = SECRET.parse().ok()), Ok(true));
        }
    }

    #[test]
    fn a_token_file_is_read_as_people_save_it() {
        let line = format!("\u{feff}{SECRET}\r\n");
        let utf16 = line.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [SECRET.into(), line.into_bytes(), utf16] {
            std::fs::write::<_, Vec<u8>>(&file, bytes).unwrap();
            assert_eq!(admin_hash(&read_secret(file.path()).unwrap()).unwrap(), auth::hash(SECRET));
        }
    }

    #[test]
    fn a_weak_token_is_refused_without_being_shown() {
        for weak in ["", "hunter2", "hunter2 hunter2 hunter2 hunter2"] {
            let error = admin_hash(weak).unwrap_err().to_string();
            assert!(error.starts_with("the token") && !error.contains("hunter2"), "{error}");
        }
    }
}
