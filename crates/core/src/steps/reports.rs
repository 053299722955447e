//! What a running attempt reports of its steps.

use duely_proto::direct::{First, StepCode, StepNews, StepRecord, StepReport, step_report};
use duely_proto::store::StoredStep;
use duely_proto::v1::{StepKind, StepState};
use duely_proto::wire::to_worker;
use duely_proto::{RunId, formats, limits};

use super::beginning::{deadline, listen, new_step, sleep_span};
use super::children;
use super::recording::{ended, failed, put, succeeded, with_error};
use crate::attempts::retry_delay;
use crate::bodies;
use crate::checks::check_step_name;
use crate::context::{Change, Context};
use crate::formats::{Formats, raise_to};
use crate::refusal::{Refusal, RefusalKind};
use crate::runs::Runs;
use crate::state::{Progress, TaskRef, WorkerId};
use crate::time::{Span, Time};
use crate::workers::Workers;

/// Room for the "#" and the number of a name that is used again.
const NUMBER_BYTES: usize = 8;

/// Takes a report of the task's running attempt. The answer goes out with the step's change.
pub(crate) fn take(
    cx: &mut Context,
    runs: &mut Runs,
    workers: &Workers,
    formats: &Formats,
    at: TaskRef,
    report: StepReport,
) {
    let Some(progress) = cx.state().runs.get(&at.run).and_then(|run| run.progress.as_deref())
    else {
        return;
    };
    let earlier = progress.steps.named(at.task, &report.name).cloned();
    if let Some(earlier) = earlier.as_ref().filter(|earlier| !is_news(earlier, &report)) {
        // Its answer may have been lost with a link.
        return cx.announce(Change::StepChanged { run: at.run, number: earlier.number });
    }
    // A function that has succeeded has had its effects, which may have to be undone.
    let has_succeeded =
        matches!(&report.kind, Some(step_report::Kind::Code(code)) if code.error.is_empty());
    if progress.stopping.is_some() && !has_succeeded {
        return;
    }
    let kind = kind_of(&report);
    let step = new_step(cx.wall(), progress, at.task, (&report.name, kind));
    let step = StoredStep { revision: report.revision, ..step };
    let room = check_room(progress, earlier.as_ref(), &report);
    if let Err(refusal) = room.and_then(|()| formats.check_steps(cx, "step", "steps in code")) {
        return refuse(cx, workers, at, step, &refusal);
    }
    raise_to(cx, formats::STEPS);
    if let Err(refusal) = carry_out(cx, runs, at.run, (step.clone(), earlier), report) {
        let error = format!("step {}: {}", step.name, refusal.message);
        let no_retry = !matches!(refusal.kind, RefusalKind::Exhausted | RefusalKind::NotFound);
        put(cx, at.run, StoredStep { no_retry, ..failed(cx, step, StepState::Failed, &error) });
    }
}

/// Whether the report is not a repeat. Above all, a step that has a result keeps it.
fn is_news(earlier: &StoredStep, report: &StepReport) -> bool {
    let meets_cancellation = matches!(report.kind, Some(step_report::Kind::Cancelled(_)));
    report.revision == earlier.revision
        && match earlier.state() {
            StepState::Queued => true,
            StepState::Cancelled => meets_cancellation,
            _ => false,
        }
}

fn kind_of(report: &StepReport) -> StepKind {
    match &report.kind {
        Some(step_report::Kind::Code(_)) => StepKind::Code,
        Some(step_report::Kind::Sleep(_)) => StepKind::Sleep,
        Some(step_report::Kind::Signal(_)) => StepKind::Signal,
        Some(step_report::Kind::Approval(_)) => StepKind::Approval,
        Some(step_report::Kind::Child(_)) => StepKind::Child,
        Some(step_report::Kind::First(_)) => StepKind::First,
        Some(step_report::Kind::Cancelled(kind)) => StepKind::try_from(*kind).unwrap_or_default(),
        None => StepKind::Unspecified,
    }
}

/// Refuses a step that cannot go on record at all.
fn check_room(
    progress: &Progress,
    earlier: Option<&StoredStep>,
    report: &StepReport,
) -> Result<(), Refusal> {
    let (name, number) = report.name.split_once('#').unwrap_or((&report.name, ""));
    if name.is_empty() {
        return Err(Refusal::invalid("step: it needs a name"));
    }
    check_step_name("step", name)?;
    if number.len() > NUMBER_BYTES || !number.bytes().all(|byte| byte.is_ascii_digit()) {
        Err(Refusal::invalid("step: its name must have no \"#\""))
    } else if earlier.is_none() && progress.steps.len() >= limits::RUN_STEPS {
        let (name, most) = (&report.name, limits::RUN_STEPS);
        Err(Refusal::exhausted(format!("step {name}: the run is at its limit of {most} steps")))
    } else {
        Ok(())
    }
}

/// Answers with a failure that is not on record. The same report gets the same answer again.
fn refuse(cx: &mut Context, workers: &Workers, at: TaskRef, step: StoredStep, why: &Refusal) {
    let Some(attempt) = cx.state().attempt(at) else { return };
    let record = StepRecord {
        name: step.name,
        revision: step.revision.saturating_add(1),
        kind: step.kind,
        state: StepState::Failed.into(),
        error: why.message.clone(),
        no_retry: why.kind != RefusalKind::Precondition,
        ..StepRecord::default()
    };
    let (worker, claim) = (WorkerId(attempt.worker), attempt.claim);
    let news = StepNews { claim, step: Some(record) };
    workers.send_after_commit(cx, worker, to_worker::Kind::Step(news));
}

/// The error is the step's failure, which has yet to go on record.
fn carry_out(
    cx: &mut Context,
    runs: &mut Runs,
    run: RunId,
    (step, earlier): (StoredStep, Option<StoredStep>),
    report: StepReport,
) -> Result<(), Refusal> {
    let now = cx.wall();
    let until_us = deadline(now, "timeout", report.timeout_us.map(Span))?;
    let waiting = |step| StoredStep { until_us, ..step };
    match report.kind.ok_or_else(|| Refusal::invalid("it is of no kind that this master knows"))? {
        step_report::Kind::Code(code) => record_code(cx, run, step, earlier, code),
        step_report::Kind::Sleep(sleep) => {
            let until_us = deadline(now, "duration", Some(sleep_span(now, sleep)))?;
            put(cx, run, StoredStep { until_us, ..step });
            Ok(())
        }
        step_report::Kind::Signal(name) => {
            listen(cx, run, waiting(step), First { signals: vec![name], ..First::default() })
        }
        step_report::Kind::Approval(approval) => {
            listen(cx, run, waiting(step), First { approval: Some(approval), ..First::default() })
        }
        step_report::Kind::First(first) => listen(cx, run, waiting(step), first),
        step_report::Kind::Child(child) => children::start(cx, runs, run, waiting(step), child),
        step_report::Kind::Cancelled(_) if !step.undoes => {
            Err(Refusal::invalid("its run has not been cancelled"))
        }
        step_report::Kind::Cancelled(_) => {
            let step = match earlier {
                Some(earlier) if earlier.state() == StepState::Cancelled => earlier,
                Some(earlier) => ended(cx, earlier, StepState::Cancelled),
                None => ended(cx, StoredStep { undoes: false, ..step }, StepState::Cancelled),
            };
            put(cx, run, step);
            Ok(())
        }
    }
}

/// A step's function has ended: it has succeeded, has failed, or gets another try.
fn record_code(
    cx: &mut Context,
    run: RunId,
    step: StoredStep,
    earlier: Option<StoredStep>,
    code: StepCode,
) -> Result<(), Refusal> {
    let began = || (cx.wall() - Span(code.took_us).clamp(Span::ZERO, cx.wall() - Time::UNSET)).0;
    let (started_us, tries, failures) =
        earlier.map_or_else(|| (began(), 0, 0), |it| (it.started_us, it.tries, it.failures));
    let step = StoredStep { started_us, tries: tries.saturating_add(1), failures, ..step };
    let step = if code.error.is_empty() {
        bodies::check_reported("result", &code.result, &code.result_reference)?;
        let value = match code.result_reference.is_empty() {
            true => bodies::store(cx, run, code.result, bodies::SMALL),
            false => code.result_reference,
        };
        succeeded(cx, step, value)
    } else {
        let (failures, retry) = (failures.saturating_add(1), code.retry.unwrap_or_default());
        let step = StoredStep { failures, no_retry: code.no_retry, ..step };
        if code.no_retry || failures >= retry.attempts_in_all() {
            failed(cx, step, StepState::Failed, &code.error)
        } else {
            let delay = retry_delay(cx, &retry, failures, Span(code.retry_after_us));
            let until_us = deadline(cx.wall(), "retry.backoff", Some(delay))?;
            with_error(StoredStep { until_us, ..step }, &code.error)
        }
    };
    put(cx, run, step);
    Ok(())
}
