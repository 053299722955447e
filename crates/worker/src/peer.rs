//! The master at the other end of the worker's stream: how to reach it, and reading from it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use duely_proto::direct::gateway_client::GatewayClient;
use duely_proto::wire::link_client::LinkClient;
use duely_proto::wire::{self, AttemptRef, ItemRange, Items};
use duely_proto::{AttemptToken, ServerAddress, direct, limits};
use duely_service::TokenFile;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status, Streaming};

use crate::error::chain;
use crate::{Error, Settings};

/// What the worker shows to masters, and what it demands of them.
#[derive(Clone)]
pub(crate) struct Credentials {
    token: Option<AsciiMetadataValue>,
    token_file: Option<Arc<TokenFile>>,
    /// The file of `--tls-ca`, and the last authorities that it held.
    authority: Option<Arc<(PathBuf, Mutex<Certificate>)>>,
    tls_name: Option<String>,
}

fn read_authority(path: &Path) -> Result<Certificate, Error> {
    crate::http::read_authorities("--tls-ca", path).map(|(pem, _)| Certificate::from_pem(pem))
}

fn bearer(token: &str) -> Option<AsciiMetadataValue> {
    let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", token.trim())).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl Credentials {
    pub fn new(settings: &Settings) -> Result<Credentials, Error> {
        let token = settings.token.as_ref().map(|token| {
            bearer(token)
                .ok_or_else(|| Error::Invalid("--token has characters that no token has".into()))
        });
        let token_file = settings.token_file.as_deref().map(TokenFile::open);
        let authority = (settings.tls_ca.as_ref())
            .map(|path| read_authority(path).map(|it| Arc::new((path.clone(), Mutex::new(it)))));
        Ok(Credentials {
            token: token.transpose()?,
            token_file: token_file.transpose().map_err(Error::Invalid)?.map(Arc::new),
            authority: authority.transpose()?,
            tls_name: settings.tls_name.clone(),
        })
    }

    pub fn has_authority(&self) -> bool {
        self.authority.is_some()
    }

    /// What `--token-file` holds now. A stream that was opened with another is opened anew.
    pub fn token_in_file(&self) -> Option<String> {
        self.token_file.as_ref().map(|file| file.token())
    }

    fn authority(&self) -> Option<Certificate> {
        let (path, last) = &**self.authority.as_ref()?;
        let mut last = last.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        match read_authority(path) {
            Ok(authority) => *last = authority,
            Err(cause) => tracing::warn!("{cause}; the last authorities stay in use"),
        }
        Some(last.clone())
    }

    pub fn endpoint(&self, master: &ServerAddress) -> Result<Endpoint, String> {
        let mut endpoint = Endpoint::from_shared(master.url()).map_err(|cause| chain(&cause))?;
        if master.tls {
            let tls = match self.authority() {
                Some(authority) => ClientTlsConfig::new().ca_certificate(authority),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            let tls = self.tls_name.iter().fold(tls, ClientTlsConfig::domain_name);
            endpoint = endpoint.tls_config(tls).map_err(|cause| chain(&cause))?;
        }
        Ok(endpoint.tcp_nodelay(true))
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = self.token_in_file().map_or(self.token.clone(), |it| bearer(&it)) {
            request.metadata_mut().insert("authorization", token);
        }
        request
    }
}

/// For bulk reads, on a connection of their own: a slow reader must not hold up the stream.
pub(crate) enum Reader {
    Leader(LinkClient<Channel>),
    Gateway(GatewayClient<Channel>),
}

pub(crate) struct Peer {
    /// `http://HOST:PORT`, or `https://`.
    pub url: String,
    pub reader: Reader,
    pub credentials: Credentials,
}

/// A reduce task's input, in blocks.
pub(crate) enum Lines {
    Leader(Streaming<wire::Lines>),
    Gateway(Streaming<direct::Lines>),
}

fn attempt_of(token: &str) -> AttemptRef {
    AttemptToken::decode(token).unwrap_or_default()
}

impl Peer {
    /// `token` is the attempt's.
    pub async fn read_items(
        &self,
        token: String,
        range: ItemRange,
    ) -> Result<BoxStream<'static, Result<Items, Status>>, Status> {
        match &self.reader {
            Reader::Leader(client) => {
                let (attempt, range) = (Some(attempt_of(&token)), Some(range));
                let request = self.credentials.request(wire::ReadItemsRequest { attempt, range });
                Ok(client.clone().read_items(request).await?.into_inner().boxed())
            }
            Reader::Gateway(client) => {
                let ItemRange { list, first, count, batched } = range;
                let range = Some(direct::ItemRange { list, first, count, batched });
                let request = self.credentials.request(direct::ReadItemsRequest { token, range });
                let chunks = client.clone().read_items(request).await?.into_inner();
                Ok(chunks.map_ok(|direct::Items { first, items }| Items { first, items }).boxed())
            }
        }
    }

    pub async fn read_outcomes(&self, token: String) -> Result<Lines, Status> {
        match &self.reader {
            Reader::Leader(client) => {
                let request = self.credentials.request(attempt_of(&token));
                Ok(Lines::Leader(client.clone().read_outcomes(request).await?.into_inner()))
            }
            Reader::Gateway(client) => {
                let request = self.credentials.request(direct::ReadOutcomesRequest { token });
                Ok(Lines::Gateway(client.clone().read_outcomes(request).await?.into_inner()))
            }
        }
    }

    pub async fn read_steps(&self, token: String) -> Result<Vec<direct::StepRecord>, Status> {
        let request = self.credentials.request(direct::ReadStepsRequest { token });
        let response = match &self.reader {
            Reader::Leader(client) => client.clone().read_steps(request).await?,
            Reader::Gateway(client) => client.clone().read_steps(request).await?,
        };
        let (mut pages, mut steps) = (response.into_inner(), Vec::new());
        while let Some(page) = pages.message().await? {
            steps.extend(page.steps);
        }
        Ok(steps)
    }

    pub async fn read_value(&self, token: String, reference: String) -> Result<Vec<u8>, Status> {
        let request = self.credentials.request(direct::ReadValueRequest { token, reference });
        let response = match &self.reader {
            Reader::Leader(client) => client.clone().read_value(request).await?,
            Reader::Gateway(client) => client.clone().read_value(request).await?,
        };
        let (mut blocks, mut bytes) = (response.into_inner(), Vec::new());
        while let Some(block) = blocks.message().await? {
            bytes.extend(block.data);
        }
        Ok(bytes)
    }

    /// Returns the value's reference.
    pub async fn write_value(&self, mut token: String, text: &str) -> Result<String, Status> {
        let mut pieces = Vec::new();
        for data in text.as_bytes().chunks(limits::BODY_CHUNK) {
            pieces
                .push(direct::ValuePiece { token: std::mem::take(&mut token), data: data.into() });
        }
        let request = self.credentials.request(futures::stream::iter(pieces));
        let response = match &self.reader {
            Reader::Leader(client) => client.clone().write_value(request).await?,
            Reader::Gateway(client) => client.clone().write_value(request).await?,
        };
        Ok(response.into_inner().reference)
    }
}

impl Lines {
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Status> {
        Ok(match self {
            Lines::Leader(stream) => stream.message().await?.map(|lines| lines.data),
            Lines::Gateway(stream) => stream.message().await?.map(|lines| lines.data),
        })
    }
}

/// Why a call failed, in words.
pub(crate) fn cause_of(status: &Status) -> String {
    match std::error::Error::source(status) {
        Some(cause) => chain(cause),
        None => status.message().into(),
    }
}
