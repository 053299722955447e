//! Connections to the other masters.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use duely_proto::wire::MasterInfo;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Ends the calls to a frozen leader that nobody replaces: how often to ping, and how long to wait.
const KEEP_ALIVE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(8));

/// A connection to each partition's leader.
pub(super) struct Peers {
    tls: ClientTlsConfig,
    /// By partition, with the id of the master that it goes to.
    channels: Mutex<HashMap<u32, (u64, Channel)>>,
}

impl Peers {
    pub fn new(tls: ClientTlsConfig) -> Peers {
        Peers { tls, channels: Mutex::default() }
    }

    pub fn channel(&self, partition: u32, leader: &MasterInfo) -> Result<Channel, Box<dyn Error>> {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, channel)) = channels.get(&partition).filter(|(id, _)| *id == leader.id) {
            return Ok(channel.clone());
        }
        let scheme = if leader.tls { "https" } else { "http" };
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", leader.address))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE.0)
            .keep_alive_timeout(KEEP_ALIVE.1);
        if leader.tls {
            endpoint = endpoint.tls_config(self.tls.clone().timeout(CONNECT_TIMEOUT))?;
        }
        let channel = endpoint.connect_lazy();
        channels.insert(partition, (leader.id, channel.clone()));
        Ok(channel)
    }
}
