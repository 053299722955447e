//! Waiting at the leader for a run to end.

use std::time::Duration;

use duely_core::{Command, Refusal, Reply};
use duely_proto::RunId;
use duely_proto::v1::{Run, SubmitRequest};
use tokio::sync::oneshot;

use super::Partition;
use super::inbox::Call;

/// Gives the finished run once its end is committed. After an error, look the run up: it may be
/// unfinished, finished or unknown.
pub(crate) type RunEnd = oneshot::Receiver<Box<Run>>;

impl Partition {
    pub(crate) async fn watch(&self, namespace: String, run: RunId, wait: Duration) -> RunEnd {
        let ((watcher, end), wait_us) = (oneshot::channel(), wait.as_micros() as i64);
        self.0.inbox.calls.send(Call::Watch { namespace, run, wait_us, watcher }).await;
        end
    }

    /// For a request that has a `wait`.
    pub(crate) async fn submit_and_watch(
        &self,
        actor: String,
        request: SubmitRequest,
    ) -> Result<(Reply, RunEnd), Refusal> {
        let ((watcher, end), command) = (oneshot::channel(), Box::new(Command::Submit(request)));
        self.prepare_for(&command).await;
        let call = |from| Call::Command { actor, command, from, watcher: Some(watcher) };
        Ok((self.0.request(call).await?.0, end))
    }
}
