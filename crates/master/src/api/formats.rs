//! Which format each live master knows.
//!
//! A master ignores the request fields of a later format than its own. So clients are told the
//! lowest format in the cluster, and a request is not forwarded to a leader that would misread it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use duely_proto::formats::{FIRST, Fields, NEWEST};
use duely_proto::wire::MasterInfo;
use prost::Message;
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::error::Result;
use crate::Master;

/// How long a request waits for etcd's list of masters before it makes do with the last one.
const FOR_ETCD: Duration = Duration::from_millis(250);
/// Keeps the last list recent, in case etcd goes away.
const REFRESH_EVERY: Duration = Duration::from_secs(5);

/// The format of each master by its id, as etcd last listed them. `None` until it has answered.
#[derive(Default)]
pub(super) struct Formats(Mutex<Option<BTreeMap<u64, u32>>>);

impl Formats {
    pub async fn keep_recent(&self, master: &Master) {
        loop {
            self.refresh(master).await;
            sleep(REFRESH_EVERY).await;
        }
    }

    async fn refresh(&self, master: &Master) {
        if let Ok(masters) = master.masters().await {
            let formats = masters.iter().map(|info| (info.id, info.format.max(FIRST)));
            *self.listed() = Some(formats.collect());
        }
    }

    fn listed(&self) -> MutexGuard<'_, Option<BTreeMap<u64, u32>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The newest format that every live master knows.
    pub async fn of_cluster(&self, master: &Master) -> u32 {
        let _ = timeout(FOR_ETCD, self.refresh(master)).await;
        self.listed().as_ref().map_or(FIRST, |all| all.values().copied().fold(NEWEST, u32::min))
    }

    /// Refuses a request to `method` that has a field which `leader` would ignore.
    pub async fn check(
        &self,
        master: &Master,
        leader: &MasterInfo,
        method: &str,
        fields: &Fields,
        request: &impl Message,
    ) -> Result<()> {
        // The journal, which names the leader, does not give its format.
        let listed = || self.listed().as_ref()?.get(&leader.id).copied();
        if listed().is_none() {
            let _ = timeout(FOR_ETCD, self.refresh(master)).await;
        }
        let (format, name) = (listed(), &leader.name);
        let Some(field) = fields.newer_than(format.unwrap_or(FIRST), request) else {
            return Ok(());
        };
        // If even the namespace is newer, so is the method.
        let (subject, kind, fate) = match field.path.as_str() {
            "namespace" => (method, "method", "does not know"),
            path => (path, "field", "would ignore"),
        };
        Err(match format {
            Some(_) => Status::failed_precondition(format!(
                "{subject}: the leader, {name}, is of an older release and {fate} this {kind}; \
                 upgrade the masters"
            )),
            None => Status::unavailable(format!(
                "{subject}: etcd does not list the leader, {name}, so it may not know this {kind}"
            )),
        })
    }
}
