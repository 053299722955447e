//! Asking the scheduling thread: to carry out a command, for a look at its state, or to tell when a
//! run ends.

use std::time::Duration;

use duely_core::{Command, Leader, Node, Now, Refusal, RefusalKind, Reply, Snapshot, State};
use duely_proto::RunId;
use duely_proto::v1::{Run, SubmitRequest};
use tokio::sync::oneshot;

use super::inbox::{Call, Requester};
use super::{Partition, Shared, masters};

/// Gives the finished run once its end is committed. After an error, look the run up: it may be
/// unfinished, finished or unknown.
pub(crate) type RunEnd = oneshot::Receiver<Box<Run>>;

impl Partition {
    /// Has the leader, which must be this master, carry a command out.
    ///
    /// Returns once it is committed, with the journal offset that history must reach to show it.
    /// Dropping the future does not withdraw the command.
    pub async fn command(&self, actor: String, command: Command) -> Result<(Reply, i64), Refusal> {
        self.prepare_for(&command).await;
        self.0.command(actor, command).await
    }

    async fn prepare_for(&self, command: &Command) {
        if masters::may_raise_format(&self.0) && command.newer_field().is_some() {
            self.list_masters().await;
        }
    }

    /// Gives the leader a fresh list of the live masters, if the journal's format may yet be raised.
    pub(crate) async fn list_masters(&self) {
        masters::list(&self.0).await;
    }

    /// Runs `look` on the scheduling thread, so it must be quick. Returns once what it saw is
    /// committed, with the journal offset of that commit.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Leader, Now) -> T + Send + 'static,
    ) -> Result<(T, i64), Refusal> {
        let (sender, seen) = oneshot::channel();
        let look = Box::new(|leader: &Leader, now| drop(sender.send(look(leader, now))));
        // A read has no effect to be unsure of.
        let committed = self.0.request(|from| Call::Inspect { look, from }).await;
        let (_, offset) = committed.map_err(|refusal| match refusal.kind {
            RefusalKind::Unknown => Refusal::not_leader(),
            _ => refusal,
        })?;
        let bug = |_| Refusal::precondition("this read hit a bug in Duely: see the leader's log");
        Ok((seen.await.map_err(bug)?, offset))
    }

    /// The state as this master has it, in any role. On a leader it runs ahead of the commit.
    pub async fn state(&self) -> State {
        match self.0.peek(|node| node.state().clone()).await {
            Some(state) => state,
            // The master is exiting, and its callers are about to be dropped.
            None => std::future::pending().await,
        }
    }

    /// The committed state. On a leader it is up to a second old.
    pub(crate) async fn snapshot(&self) -> Option<Snapshot> {
        self.0.peek(Node::snapshot).await.flatten()
    }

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

impl Shared {
    pub(super) async fn command(
        &self,
        actor: String,
        command: Command,
    ) -> Result<(Reply, i64), Refusal> {
        let command = Box::new(command);
        self.request(|from| Call::Command { actor, command, from, watcher: None }).await
    }

    pub(super) async fn request(
        &self,
        call: impl FnOnce(Requester) -> Call,
    ) -> Result<(Reply, i64), Refusal> {
        let permit = self.requests.clone().acquire_owned().await;
        let _permit = permit.map_err(|_| Refusal::not_leader())?;
        let (reply, answer) = oneshot::channel();
        self.inbox.calls.send(call(Requester { reply, _permit })).await;
        answer.await.unwrap_or_else(|_| {
            Err(Refusal::new(RefusalKind::Unknown, "the master stopped before it could answer"))
        })
    }

    /// Runs `look` on the scheduling thread. Gives `None` once that has ended.
    pub(super) async fn peek<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Node) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, seen) = oneshot::channel();
        self.inbox.calls.send(Call::Peek(Box::new(|node| drop(sender.send(look(node)))))).await;
        seen.await.ok()
    }
}
