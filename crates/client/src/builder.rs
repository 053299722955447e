//! A client's settings.

use std::sync::Arc;
use std::time::Duration;

use duely_proto::{ServerAddress, or_default};
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::error::root_cause;
use crate::masters::{Master, Masters, TokenSource};
use crate::{Client, Error, Result};

/// Made by [`Client::builder`].
#[must_use]
pub struct Builder {
    servers: Vec<String>,
    namespace: String,
    token: Option<String>,
    token_source: Option<TokenSource>,
    user: Option<String>,
    ca: Option<Vec<u8>>,
    patience: Duration,
}

impl Builder {
    pub(crate) fn new(servers: Vec<String>) -> Builder {
        let patience = Duration::from_secs(30);
        let (namespace, token, token_source, user, ca) = <_>::default();
        Builder { servers, namespace, token, token_source, user, ca, patience }
    }

    /// Default: `default`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Builder {
        self.namespace = namespace.into();
        self
    }

    /// The secret of a token.
    pub fn token(mut self, token: impl Into<String>) -> Builder {
        self.token = Some(token.into());
        self
    }

    /// In place of [`token`](Self::token): gives the secret for each request, so it can change.
    pub fn token_from(mut self, source: impl Fn() -> String + Send + Sync + 'static) -> Builder {
        self.token_source = Some(Box::new(source));
        self
    }

    /// The author of changes, on a cluster that asks for no token.
    pub fn user(mut self, user: impl Into<String>) -> Builder {
        self.user = Some(user.into());
        self
    }

    /// Trusts these PEM certificates in place of the system's, and uses TLS for every address.
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Builder {
        self.ca = Some(pem.into());
        self
    }

    /// For how long a request is tried again while the cluster has no leader, or no master
    /// answers. Default: 30 s. A client that has never had an answer gives up after 2 s.
    pub fn patience(mut self, patience: Duration) -> Builder {
        self.patience = patience;
        self
    }

    /// Checks the settings. Connections are made when they are first needed.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn build(self) -> Result<Client> {
        let servers = self.servers.iter().map(|server| server.trim()).filter(|s| !s.is_empty());
        let servers: Vec<&str> = servers.collect();
        if servers.is_empty() {
            return Err(Error::Settings("no server address was given".into()));
        }
        // Pings find a frozen master out. With no other to turn to, it is given longer.
        let silence = Duration::from_secs(if servers.len() > 1 { 4 } else { 20 });
        let all = servers.iter().map(|server| self.master(server, silence));
        let namespace = or_default(&self.namespace).to_owned();
        let (all, headers) = (all.collect::<Result<_>>()?, self.headers()?);
        let masters = Masters::new(all, headers, self.token_source, self.patience);
        Ok(Client { masters: Arc::new(masters), namespace, stored_format: Arc::default() })
    }

    fn master(&self, server: &str, silence: Duration) -> Result<Master> {
        let bad = |cause: &str| Error::Settings(format!("the server address {server:?}: {cause}"));
        let server = ServerAddress::parse(server, self.ca.is_some()).map_err(bad)?;
        let mut endpoint = (Endpoint::from_shared(server.url())
            .map_err(|error| bad(&root_cause(&error)))?)
        .connect_timeout(silence)
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(silence)
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(8 << 20);
        if server.tls {
            let config = match &self.ca {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = (endpoint.tls_config(config.timeout(silence)))
                .map_err(|error| bad(&format!("cannot set TLS up: {}", root_cause(&error))))?;
        }
        Ok(Master::new(server.address, endpoint.connect_lazy()))
    }

    fn headers(&self) -> Result<MetadataMap> {
        let mut headers = MetadataMap::new();
        if let Some(token) = self.token.as_deref().map(str::trim).filter(|t| !t.is_empty()) {
            let mut value = AsciiMetadataValue::try_from(format!("Bearer {token}"))
                .map_err(|_| Error::Settings("the token holds a control character".into()))?;
            value.set_sensitive(true);
            headers.insert("authorization", value);
        }
        if let Some(user) = &self.user {
            // A header holds printable ASCII only, and an odd login name must not stop a command.
            let user = user.replace(|c: char| !c.is_ascii_graphic() && c != ' ', "?");
            if let Ok(value) = user.trim().parse() {
                headers.insert("x-duely-user", value);
            }
        }
        Ok(headers)
    }
}
