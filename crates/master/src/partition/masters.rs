//! Tells the leader which masters are alive, without which it cannot raise the journal's format.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use duely_core::Command;
use duely_proto::formats::NEWEST;
use tokio::time::{sleep, timeout};

use super::Shared;
use crate::presence;

const FOR_ETCD: Duration = Duration::from_secs(2);
/// Well within the time for which the leader trusts a list.
const LIST_EVERY: Duration = Duration::from_secs(2);

pub(super) fn may_raise_format(shared: &Shared) -> bool {
    shared.format.load(Relaxed) < NEWEST
}

/// Should this fail, the leader refuses what needs a newer format, and says why.
pub(super) async fn list(shared: &Shared) {
    if may_raise_format(shared)
        && let Ok(Ok(masters)) = timeout(FOR_ETCD, presence::masters(shared.backend())).await
    {
        let _ = shared.command(String::new(), Command::MastersListed(masters)).await;
    }
}

/// For what reaches the leader with no request before it: workers' reports, and the `submit` topic.
pub(super) async fn keep_listing(shared: Arc<Shared>) {
    loop {
        list(&shared).await;
        sleep(LIST_EVERY).await;
    }
}
