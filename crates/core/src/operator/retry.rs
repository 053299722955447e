//! Running a finished run again: its failed tasks, or all from one step on.

use duely_proto::store::{RunEnded, StoredRun};
use duely_proto::v1::RunState;
use duely_proto::{RunId, formats, or_default};

use super::reopen::{Rerun, cannot_reopen, reopened};
use crate::command::{Finished, LeftOut, Reply};
use crate::context::Context;
use crate::formats::{Formats, raise_to};
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::runs::admission::readmit;
use crate::state::State;
use crate::time::Time;

pub(crate) fn one(
    cx: &mut Context,
    runs: &mut Runs,
    actor: &str,
    namespace: &str,
    finished: Finished,
) -> Result<Reply, Refusal> {
    if finished.epoch != cx.epoch() {
        return Err(Refusal::not_leader());
    }
    for ended in finished.runs {
        let (ns, id) = (or_default(namespace), RunId(ended.id));
        run_again(cx, runs, ns, ended).map_err(|refusal| cannot_reopen(id, refusal))?;
        cx.audit(actor, ns, "run.retry", &id.to_string(), String::new());
    }
    Ok(Reply::Done)
}

pub(crate) fn from_step(
    cx: &mut Context,
    runs: &mut Runs,
    formats: &Formats,
    actor: &str,
    (namespace, step): (&str, &str),
    finished: Finished,
) -> Result<Reply, Refusal> {
    if finished.epoch != cx.epoch() {
        return Err(Refusal::not_leader());
    }
    formats.check_steps(cx, "step", "retries from a step")?;
    for ended in finished.runs {
        let (ns, id) = (or_default(namespace), RunId(ended.id));
        reopened(cx.state(), ns, ended, Rerun::From(step), cx.wall())
            .and_then(|stored| readmit(cx, runs, ns, stored, true))
            .map_err(|refusal| cannot_reopen(id, refusal))?;
        raise_to(cx, formats::STEPS);
        cx.audit(actor, ns, "run.retry", &id.to_string(), format!("from step {step}"));
    }
    Ok(Reply::Done)
}

pub(crate) fn many(
    cx: &mut Context,
    runs: &mut Runs,
    actor: &str,
    namespace: &str,
    finished: Finished,
    filter: String,
) -> Result<Reply, Refusal> {
    if finished.epoch != cx.epoch() {
        return Err(Refusal::not_leader());
    }
    let (ns, mut changed, mut left_out) = (or_default(namespace), 0, LeftOut::default());
    for ended in finished.runs {
        match run_again(cx, runs, ns, ended) {
            Ok(()) => changed += 1,
            Err(refusal) => left_out.add(refusal.message),
        }
    }
    cx.audit(actor, ns, "run.retry", &format!("{changed} runs"), filter);
    Ok(Reply::Changed(changed, left_out))
}

fn run_again(cx: &mut Context, runs: &mut Runs, ns: &str, ended: RunEnded) -> Result<(), Refusal> {
    let stored = retried(cx.state(), ns, ended, cx.wall())?;
    readmit(cx, runs, ns, stored, true)
}

/// The run as a retry would leave it. A refusal does not name the run.
pub(crate) fn retried(
    state: &State,
    ns: &str,
    ended: RunEnded,
    now: Time,
) -> Result<StoredRun, Refusal> {
    if ended.run.as_ref().is_some_and(|run| run.state() == RunState::Succeeded) {
        return Err(Refusal::precondition("it succeeded, so there is nothing to retry"));
    }
    reopened(state, ns, ended, Rerun::Failed, now)
}
