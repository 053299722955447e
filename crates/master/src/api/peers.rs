//! Connections to the other masters.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use duely_proto::wire::MasterInfo;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Ends the calls to a frozen leader that nobody replaces: how often to ping, and how long to wait.
const KEEP_ALIVE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(8));

/// A connection to each partition's leader.
pub(super) struct Peers {
    tls_name: Option<String>,
    /// The PEM of `--tls-ca`.
    authorities: Mutex<Option<Vec<u8>>>,
    /// By partition, with the id of the master that it goes to.
    channels: Mutex<HashMap<u32, (u64, Channel)>>,
}

impl Peers {
    pub fn new(tls_name: Option<String>, authorities: Option<Vec<u8>>) -> Peers {
        Peers { tls_name, authorities: Mutex::new(authorities), channels: Mutex::default() }
    }

    /// Later calls trust these authorities. Says whether they are others than before.
    pub fn trust(&self, pem: Option<Vec<u8>>) -> bool {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        let mut authorities = self.authorities.lock().unwrap_or_else(PoisonError::into_inner);
        let has_changed = *authorities != pem;
        if has_changed {
            *authorities = pem;
            channels.clear();
        }
        has_changed
    }

    fn tls(&self) -> ClientTlsConfig {
        let tls = self.tls_name.iter().fold(ClientTlsConfig::new(), ClientTlsConfig::domain_name);
        match &*self.authorities.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
            None => tls.with_native_roots(),
        }
    }

    pub fn channel(&self, partition: u32, leader: &MasterInfo) -> Result<Channel, Box<dyn Error>> {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, channel)) = channels.get(&partition).filter(|(id, _)| *id == leader.id) {
            return Ok(channel.clone());
        }
        let channel = self.endpoint(leader)?.connect_lazy();
        channels.insert(partition, (leader.id, channel.clone()));
        Ok(channel)
    }

    pub fn endpoint(&self, leader: &MasterInfo) -> Result<Endpoint, Box<dyn Error>> {
        let scheme = if leader.tls { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", leader.address))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE.0)
            .keep_alive_timeout(KEEP_ALIVE.1);
        if leader.tls {
            endpoint = endpoint.tls_config(self.tls().timeout(CONNECT_TIMEOUT))?;
        }
        Ok(endpoint)
    }
}
