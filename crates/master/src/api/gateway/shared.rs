//! What all of a master's streams share.

use std::sync::Arc;

use super::logs::Logs;
use crate::api::shared::Api;
use crate::link::values::Uploads;

pub(super) struct Shared {
    pub api: Arc<Api>,
    pub uploads: Arc<Uploads>,
    pub logs: Logs,
}

impl Shared {
    pub fn new(api: &Arc<Api>, uploads: Arc<Uploads>) -> anyhow::Result<Shared> {
        Ok(Shared { uploads, logs: Logs::new(api.master.clone()), api: api.clone() })
    }
}
