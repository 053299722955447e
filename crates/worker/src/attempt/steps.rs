//! The futures around an attempt's [`StepTracker`], which holds the rules.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use duely_ledger::{BranchId, CallId, StepAction, StepTracker};
use duely_proto::direct::{StepRecord, step_report};
use duely_proto::v1::{StepKind, StepState};
use duely_proto::wire::Ending;
use duely_service::mono_us;
use tokio::time::timeout;

use super::{Attempt, calls};
use crate::host::lock;
use crate::{Failure, FailureKind};

pub(crate) const OLD_LEADER: &str = "the leader does not know steps: upgrade the masters";

tokio::task_local! {
    /// The branch that is being polled.
    static BRANCH: Arc<Branch>;
}

pub(super) struct Steps {
    pub tracker: StepTracker,
    wakers: BTreeMap<CallId, Waker>,
}

impl Steps {
    pub fn new(cancelled: bool) -> Steps {
        Steps { tracker: StepTracker::new(cancelled), wakers: BTreeMap::new() }
    }
}

/// Changes the steps, and keeps the timers up with them.
fn change<T>(attempt: &Attempt, change: impl FnOnce(&mut Steps) -> T) -> T {
    let mut state = lock(&attempt.state);
    if state.is_stopped() {
        state.steps.tracker.stop();
    }
    let before = state.steps.tracker.linger();
    let result = change(&mut state.steps);
    let linger = state.steps.tracker.linger();
    if linger != before {
        state.timers.set_idle(mono_us(), linger);
        attempt.idleness_changed.notify_waiters();
    }
    result
}

pub(crate) fn learn(attempt: &Attempt, record: StepRecord) {
    attempt.touch();
    change(attempt, |steps| {
        let calls = steps.tracker.learn(record);
        calls.iter().filter_map(|call| steps.wakers.remove(call)).for_each(Waker::wake);
    });
}

/// Whether the handler has begun the step of this numbered name.
pub(crate) fn has_begun(attempt: &Attempt, step: &str) -> bool {
    lock(&attempt.state).steps.tracker.has_begun(step)
}

/// Suspends the attempt once it has been idle for long enough, and then returns. Poll it on an
/// async handler's own task, after the handler, which so is never caught between two steps.
pub(crate) async fn suspend_when_idle(attempt: &Arc<Attempt>) {
    loop {
        let changed = attempt.idleness_changed.notified();
        let suspend_at = lock(&attempt.state).timers.suspend_at();
        match suspend_at.map(|at| u64::try_from(at.saturating_sub(mono_us()))) {
            None => changed.await,
            Some(Ok(wait @ 1..)) => drop(timeout(Duration::from_micros(wait), changed).await),
            Some(_) => {
                // The handler may only have yielded.
                tokio::task::yield_now().await;
                if suspend_if_due(attempt) {
                    return;
                }
            }
        }
    }
}

fn suspend_if_due(attempt: &Arc<Attempt>) -> bool {
    let (mut state, now) = (lock(&attempt.state), mono_us());
    let is_due = state.timers.suspend_at().is_some_and(|at| at <= now);
    if is_due {
        state.timers.stop(now, Ending::Suspended);
        state.steps.tracker.stop();
        attempt.timers_changed(&mut state);
    }
    is_due
}

/// While this lives, the handler is not idle.
pub(crate) struct Busy<'a>(&'a Attempt);

impl<'a> Busy<'a> {
    pub fn new(attempt: &'a Attempt) -> Busy<'a> {
        change(attempt, |steps| steps.tracker.set_busy(true));
        Busy(attempt)
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        change(self.0, |steps| steps.tracker.set_busy(false));
    }
}

/// A concurrent part of the handler, which ends when this is dropped.
pub(crate) struct Branch {
    attempt: Arc<Attempt>,
    id: BranchId,
    /// It must not end before this one.
    _parent: Option<Arc<Branch>>,
}

impl Branch {
    pub fn new(attempt: &Arc<Attempt>) -> Branch {
        let (parent, _parent) = Branch::current();
        let id = change(attempt, |steps| steps.tracker.begin_branch(parent));
        Branch { attempt: attempt.clone(), id, _parent }
    }

    /// The steps that the future begins are this branch's.
    pub fn run<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        BRANCH.scope(Arc::new(self), future)
    }

    fn current() -> (BranchId, Option<Arc<Branch>>) {
        BRANCH.try_with(|branch| (branch.id, Some(branch.clone()))).unwrap_or_default()
    }
}

impl Drop for Branch {
    fn drop(&mut self) {
        change(&self.attempt, |steps| steps.tracker.end_branch(self.id));
    }
}

/// What a call has come to.
pub(crate) enum Next {
    /// Do the step's work, and report it.
    Run,
    Done(StepRecord),
}

/// One call of a step, which ends when this is dropped.
pub(crate) struct StepCall {
    attempt: Arc<Attempt>,
    id: CallId,
    /// With its number.
    pub name: String,
    /// It must not end before this call.
    _branch: Option<Arc<Branch>>,
}

impl StepCall {
    /// `open` is one of the tracker's ways to begin a call.
    pub fn begin(
        attempt: &Arc<Attempt>,
        open: impl FnOnce(&mut StepTracker) -> Result<CallId, String>,
    ) -> Result<StepCall, Failure> {
        if !attempt.uplink.knows_steps() {
            return Err(give_up(attempt, OLD_LEADER));
        }
        let (branch, _branch) = Branch::current();
        let opened = change(attempt, |steps| {
            steps.tracker.enter(branch);
            open(&mut steps.tracker).map(|id| (id, steps.tracker.step_name(id).to_owned()))
        });
        let (id, name) = opened.map_err(Failure::permanent)?;
        attempt.touch();
        Ok(StepCall { attempt: attempt.clone(), id, name, _branch })
    }

    pub async fn next(&self) -> Result<Next, Failure> {
        let attempt = &self.attempt;
        loop {
            let action = async {
                attempt.has_read_steps.get_or_try_init(|| read_steps(attempt)).await?;
                Ok(poll_fn(|context| self.poll(context.waker())).await)
            };
            return match attempt.unless_stopped(action).await? {
                StepAction::Send(report) => {
                    attempt.uplink.step(attempt, report).await;
                    continue;
                }
                StepAction::Wait => continue,
                StepAction::Run => Ok(Next::Run),
                StepAction::Succeeded(record) => Ok(Next::Done(record)),
                StepAction::Failed(record) => Err(failure_of(record)),
                StepAction::Cancelled => {
                    Err(Failure::permanent("the run was cancelled").of_kind(FailureKind::Cancelled))
                }
                StepAction::Invalid(message) => Err(Failure::permanent(message)),
                StepAction::Stopped => Err(Failure::stopped()),
            };
        }
    }

    /// Answers [`Next::Run`].
    pub async fn report(&self, kind: step_report::Kind, timeout_us: Option<i64>) {
        let report = change(&self.attempt, |steps| steps.tracker.report(self.id, kind, timeout_us));
        if let Some(report) = report {
            self.attempt.uplink.step(&self.attempt, report).await;
        }
    }

    fn poll(&self, waker: &Waker) -> Poll<StepAction> {
        change(&self.attempt, |steps| match steps.tracker.poll(self.id) {
            StepAction::Wait => {
                steps.wakers.insert(self.id, waker.clone());
                Poll::Pending
            }
            action => Poll::Ready(action),
        })
    }
}

impl Drop for StepCall {
    fn drop(&mut self) {
        change(&self.attempt, |steps| {
            steps.wakers.remove(&self.id);
            steps.tracker.end(self.id);
        });
    }
}

/// Fails the attempt in a way that its handler cannot catch. A handler that took trouble with the
/// cluster for a step's own error would go another way than its replays.
pub(crate) fn give_up(attempt: &Arc<Attempt>, cause: impl Display) -> Failure {
    attempt.stop(Ending::Failed, Some(cause.to_string()));
    Failure::stopped()
}

async fn read_steps(attempt: &Arc<Attempt>) -> Result<(), Failure> {
    if attempt.grant.has_steps {
        let read = calls::repeat(attempt, "read the task's steps", |peer| async move {
            peer.read_steps(attempt.token()).await
        });
        for record in read.await.map_err(|failure| give_up(attempt, failure))? {
            learn(attempt, record);
        }
    }
    Ok(())
}

fn failure_of(record: StepRecord) -> Failure {
    let kind = match record.state() {
        StepState::TimedOut => FailureKind::TimedOut,
        StepState::Rejected => FailureKind::Rejected,
        _ if [record.kind(), record.winner_kind()].contains(&StepKind::Child) => FailureKind::Child,
        _ => FailureKind::Step,
    };
    Failure { retry: !record.no_retry, ..Failure::new(record.error).of_kind(kind) }
}
