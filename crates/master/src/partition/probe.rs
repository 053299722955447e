//! Answers the core's questions about where a topic ends.

use std::sync::Arc;

use duely_core::{Input, Probe};
use tokio::sync::watch;

use super::Shared;
use crate::supervisor::Supervisor;

/// Asks Kafka one question at a time. Of those that come meanwhile, only the last is answered.
pub(super) struct EndFinder(watch::Sender<Option<Probe>>);

impl EndFinder {
    pub fn start(
        shared: &Arc<Shared>,
        tasks: &Supervisor,
        topic: String,
        answer: fn(Probe, i64) -> Input,
    ) -> Self {
        let (shared, (sender, mut probes)) = (shared.clone(), watch::channel(None));
        tasks.task("a probe", async move {
            while probes.changed().await.is_ok() {
                let Some(probe) = *probes.borrow_and_update() else { continue };
                let end = shared.extent(&topic).await.end;
                shared.inbox.control.send(answer(probe, end as i64)).await;
            }
        });
        Self(sender)
    }

    pub fn ask(&self, probe: Probe) {
        self.0.send_replace(Some(probe));
    }
}
