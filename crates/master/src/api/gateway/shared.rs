//! What all of a master's streams share.

use std::sync::Arc;

use super::logs::Logs;
use crate::api::peers::Peers;
use crate::api::shared::Api;
use crate::link::values::Uploads;

pub(super) struct Shared {
    pub api: Arc<Api>,
    pub uploads: Arc<Uploads>,
    /// Links have connections of their own, so that no large request or slow read holds up a
    /// heartbeat.
    pub link_peers: Peers,
    pub logs: Logs,
}

impl Shared {
    pub fn new(api: &Arc<Api>, uploads: Arc<Uploads>) -> anyhow::Result<Shared> {
        Ok(Shared {
            uploads,
            link_peers: Peers::new(api.master.settings().api.trust()?),
            logs: Logs::new(api.master.clone()),
            api: api.clone(),
        })
    }
}
