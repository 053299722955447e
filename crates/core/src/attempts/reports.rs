//! What workers report: on `results`, or over the link if they are direct.

use duely_proto::limits;
use duely_proto::store::AttemptDetached;
use duely_proto::store::event::Kind;
use duely_proto::wire::{Committed, Ending, Outcome, Reports, report, to_worker};
use prost::Message;

use super::ending::{ending, fatal, keep_checkpoint};
use super::items;
use super::running::Attempts;
use crate::bodies;
use crate::context::Context;
use crate::formats::Formats;
use crate::io::Notice;
use crate::refusal::Refusal;
use crate::state::{TaskRef, WorkerId};
use crate::time::{Span, Time};
use crate::workers::Workers;

/// Takes the next message of `results`. An offset that was seen before is ignored.
pub(crate) fn take(
    cx: &mut Context,
    attempts: &mut Attempts,
    (workers, formats): (&Workers, &Formats),
    offset: i64,
    payload: &[u8],
) {
    if offset < attempts.next_offset {
        return;
    }
    attempts.next_offset = offset + 1;
    cx.write_soon();
    let reports = match Reports::decode(payload) {
        Ok(Reports { reports }) if !reports.is_empty() => reports,
        other => {
            let cause =
                other.map_or_else(|cause| cause.to_string(), |_| "it holds no report".into());
            return cx.notice(Notice::Corrupt { topic: "results", offset, cause });
        }
    };
    for report in reports {
        // Without a task, the attempt has ended already, or the sender was never granted it.
        let at = report.attempt.and_then(|attempt| cx.state().task_of_attempt(&attempt));
        if let Some((at, report)) = at.zip(report.kind)
            && let Err(outcome) = take_report(cx, attempts, formats, at, report)
        {
            attempts.abort(cx, workers, at, *outcome);
        }
    }
}

/// Takes a direct worker's report of the task's running attempt.
pub(crate) fn take_from_link(
    cx: &mut Context,
    attempts: &mut Attempts,
    (workers, formats): (&Workers, &Formats),
    (worker, at): (WorkerId, TaskRef),
    report: report::Kind,
) {
    let offset = workers.session(worker).map_or(Span::ZERO, |session| session.clock_offset);
    if let Err(outcome) = take_report(cx, attempts, formats, at, on_leaders_clock(report, offset)) {
        attempts.abort(cx, workers, at, *outcome);
    }
}

/// Tells a worker, once they are committed, that it can forget these reports.
pub(crate) fn confirm(cx: &mut Context, workers: &Workers, worker: WorkerId, reports: Vec<u64>) {
    // Only a commit shows that this master still leads, and so that it had no use for a report.
    cx.write_soon();
    workers.send_after_commit(cx, worker, to_worker::Kind::Committed(Committed { reports }));
}

fn on_leaders_clock(mut report: report::Kind, offset: Span) -> report::Kind {
    let shift = |time: &mut i64| *time = Time(*time).if_set().map_or(0, |it| (it - offset).0);
    match &mut report {
        report::Kind::Outcome(Outcome { started_us, ended_us, .. }) => {
            shift(started_us);
            shift(ended_us);
        }
        report::Kind::Accepted(accepted) => shift(&mut accepted.started_us),
        report::Kind::Items(_) | report::Kind::Checkpoint(_) | report::Kind::Step(_) => {}
    }
    report
}

/// The error is the outcome of an attempt that must not go on.
fn take_report(
    cx: &mut Context,
    attempts: &mut Attempts,
    formats: &Formats,
    at: TaskRef,
    report: report::Kind,
) -> Result<(), Box<Outcome>> {
    match report {
        report::Kind::Outcome(outcome) => take_outcome(cx, attempts, formats, at, outcome),
        report::Kind::Items(items) => items::take(cx, at, items).map_err(fatal)?,
        report::Kind::Checkpoint(checkpoint) => {
            let fits = Refusal::check_size("checkpoint", &checkpoint, limits::VALUE);
            fits.map_err(|refusal| fatal(refusal.message))?;
            keep_checkpoint(cx, at, checkpoint);
        }
        report::Kind::Accepted(accepted) => detach(cx, attempts, at, Time(accepted.started_us))?,
        // A step needs an answer, so it counts only on the link.
        report::Kind::Step(_) => {}
    }
    Ok(())
}

pub(super) fn take_outcome(
    cx: &mut Context,
    attempts: &mut Attempts,
    formats: &Formats,
    at: TaskRef,
    outcome: Outcome,
) {
    let Outcome { started_us, ended_us, pod_ended, .. } = outcome;
    let outcome = match check_values(cx, formats, &outcome) {
        Ok(()) => {
            let result = match outcome.result_reference.is_empty() {
                true => bodies::store(cx, at.run, outcome.result, limits::VALUE),
                false => outcome.result_reference.clone(),
            };
            items::check_complete(cx, at, Outcome { result, ..outcome })
        }
        Err(refusal) => Outcome { started_us, ended_us, pod_ended, ..fatal(refusal.message) },
    };
    attempts.end(cx, at, outcome);
}

/// A service has accepted an asynchronous job, and reports on it from here on.
fn detach(
    cx: &mut Context,
    attempts: &mut Attempts,
    at: TaskRef,
    started: Time,
) -> Result<(), Box<Outcome>> {
    let Some(attempt) = cx.state().attempt(at).filter(|it| it.accepted_us == 0) else {
        return Ok(());
    };
    cx.record(Kind::AttemptDetached(AttemptDetached {
        run: at.run.0,
        task: at.task.0,
        started_us: started.min(cx.wall()).max(Time(attempt.granted_us)).0,
        // The worker keeps an attempt whose lock it holds.
        leaves_worker: attempt.fencing_token == 0,
    }));
    if cx.state().runs[&at.run].stopping().is_some() {
        return Err(ending(Ending::Killed, "").into());
    }
    attempts.callbacks.insert(at, cx.mono());
    Ok(())
}

/// Refuses a result, state or checkpoint that could not be stored or passed on.
pub(super) fn check_values(
    cx: &Context,
    formats: &Formats,
    outcome: &Outcome,
) -> Result<(), Refusal> {
    let [state, checkpoint] =
        [&outcome.state, &outcome.checkpoint].map(|text| text.as_deref().unwrap_or_default());
    Refusal::check_size("checkpoint", checkpoint, limits::VALUE)?;
    bodies::check_reported("result", &outcome.result, &outcome.result_reference)?;
    bodies::check(cx, formats, "result", (&outcome.result, limits::VALUE))?;
    Refusal::check_size("state", state, limits::VALUE)?;
    Refusal::check_json("state", state)
}
