//! Changing a run that may have finished.
//!
//! The state holds only unfinished runs, and the leader cannot read history. So the caller fetches
//! and delivers, and an [`Amendment`] decides each step.

use duely_proto::store::RunEnded;
use duely_proto::v1::cancel_request::Target;
use duely_proto::v1::{
    CancelOutcome, CancelRequest, CancelResponse, MarkRequest, RetryFromRequest, RunRequest,
    RunState,
};
use duely_proto::{RunId, or_default};

use crate::checks::parse_run_id;
use crate::command::{Command, Finished, Reply};
use crate::refusal::{Refusal, RefusalKind};
use crate::state::State;

/// What a leader had decided at one moment. Once history has caught up with that moment, the two
/// together say which runs are finished.
#[derive(Clone)]
pub struct Baseline {
    pub(crate) epoch: u64,
    pub(crate) state: State,
}

impl Baseline {
    pub fn state(&self) -> &State {
        &self.state
    }

    /// History keeps the last end of a run that has been retried since, so it cannot tell alone.
    pub fn is_finished(&self, ended: &RunEnded) -> bool {
        !self.state.has_run(RunId(ended.id))
    }

    /// Those of history's runs that are finished, for a command to act on.
    pub fn finished(&self, runs: impl IntoIterator<Item = RunEnded>) -> Finished {
        let runs = runs.into_iter().filter(|ended| self.is_finished(ended)).collect();
        Finished { epoch: self.epoch, runs }
    }
}

/// A request to change one run.
#[derive(Clone, Debug)]
pub enum Amendment {
    Cancel(CancelRequest),
    Retry(RunRequest),
    RetryFrom(RetryFromRequest),
    Mark(MarkRequest),
}

/// What the caller must do for an [`Amendment`].
#[derive(Debug)]
pub enum NextStep {
    /// Send this to the leader, and go on with [`Amendment::after_reply`].
    Try(Command),
    /// Take a [`Baseline`], wait for history to catch up with it, read this run there, and go on
    /// with [`Amendment::after_history`]. Let no other amendment of the partition come between
    /// this step and the end.
    ReadHistory(RunId),
    /// Send this to the leader. Its reply is the answer.
    Send(Command),
    Answer(Result<Reply, Refusal>),
}

impl Amendment {
    pub fn namespace(&self) -> &str {
        or_default(match self {
            Amendment::Cancel(request) => &request.namespace,
            Amendment::Retry(request) => &request.namespace,
            Amendment::RetryFrom(request) => &request.namespace,
            Amendment::Mark(request) => &request.namespace,
        })
    }

    pub fn begin(&self) -> NextStep {
        match self.clone() {
            Amendment::Cancel(request) => match request.target {
                Some(Target::Id(_)) => NextStep::Try(Command::Cancel(request)),
                _ => NextStep::Send(Command::Cancel(request)),
            },
            Amendment::Retry(_) | Amendment::RetryFrom(_) => self.read_history(),
            Amendment::Mark(request) => {
                NextStep::Try(Command::Mark { request, finished: Finished::default() })
            }
        }
    }

    pub fn after_reply(&self, reply: Result<Reply, Refusal>) -> NextStep {
        match reply {
            Err(Refusal { kind: RefusalKind::NotFound, .. }) => self.read_history(),
            reply => NextStep::Answer(reply),
        }
    }

    /// `ended` is the run's last end, if history has one in this namespace.
    pub fn after_history(
        &self,
        id: RunId,
        baseline: &Baseline,
        ended: Option<RunEnded>,
    ) -> NextStep {
        let (namespace, finished) = (self.namespace(), baseline.finished(ended));
        let refuse = |refusal| NextStep::Answer(Err(refusal));
        let state =
            finished.runs.first().and_then(|ended| ended.run.as_ref()).map(|run| run.state());
        match (self.clone(), state) {
            (_, None) if baseline.state.run_in(namespace, id).is_none() => {
                refuse(Refusal::unknown_run(namespace, id))
            }
            (Amendment::Retry(_) | Amendment::RetryFrom(_), None) => refuse(Refusal::precondition(
                format!("run {id} cannot be retried: it has not ended yet"),
            )),
            // Someone has retried it since the first try.
            (_, None) => self.begin(),
            (Amendment::Retry(_), Some(_)) => {
                NextStep::Send(Command::Retry { namespace: namespace.into(), runs: finished })
            }
            (Amendment::RetryFrom(RetryFromRequest { step, .. }), Some(_)) => {
                NextStep::Send(Command::RetryFrom {
                    namespace: namespace.into(),
                    runs: finished,
                    step,
                })
            }
            (Amendment::Mark(request), Some(_)) => {
                NextStep::Send(Command::Mark { request, finished })
            }
            (Amendment::Cancel(_), Some(RunState::Cancelled)) => {
                let (outcome, id) = (CancelOutcome::Cancelled.into(), id.to_string());
                NextStep::Answer(Ok(Reply::Cancelled(CancelResponse { outcome, id })))
            }
            (Amendment::Cancel(_), Some(state)) => refuse(Refusal::precondition(format!(
                "run {id} cannot be cancelled: it has already ended as {}",
                state.word()
            ))),
        }
    }

    fn read_history(&self) -> NextStep {
        let id = match self {
            Amendment::Cancel(CancelRequest { target: Some(Target::Id(id)), .. })
            | Amendment::Retry(RunRequest { id, .. })
            | Amendment::RetryFrom(RetryFromRequest { id, .. })
            | Amendment::Mark(MarkRequest { id, .. }) => id,
            Amendment::Cancel(_) => "",
        };
        parse_run_id(id)
            .map_or_else(|refusal| NextStep::Answer(Err(refusal)), NextStep::ReadHistory)
    }
}
