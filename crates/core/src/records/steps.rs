//! A run's steps, as users and workers are told of them.

use duely_proto::direct::StepRecord;
use duely_proto::store::{RunEnded, StoredSignal, StoredStep};
use duely_proto::v1::{
    self, ListStepsRequest, ListStepsResponse, RunState, RunStep, StepKind, StepState,
};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId, bodies};

use super::runs::run_name;
use super::tasks::page_size;
use crate::state::{Progress, outputs};
use crate::time::{Span, Time};
use crate::words::count;

/// From this number on, a page of steps names a place. A lower one is a position to jump to.
const PLACES: u64 = 1 << 48;
/// How long a handler that only waits keeps its slot at least: time for its other branches to begin.
pub(crate) const SHORT_LINGER: Span = Span::millis(10);
/// How many of the things that one step waits for are named.
const MOST_NAMED: usize = 5;

pub(crate) fn step_record(step: &StoredStep, linger: Span) -> StepRecord {
    let (value, value_reference) = text_or_reference(step.value.clone());
    let wait = step.wait.as_deref();
    StepRecord {
        name: step.name.clone(),
        revision: step.revision,
        kind: step.kind,
        state: step.state,
        value,
        value_reference,
        error: step.error.clone(),
        no_retry: step.no_retry,
        child: run_name(step.child),
        winner_kind: wait.map_or(0, |wait| wait.winner_kind),
        winner: wait.map(|wait| wait.winner.clone()).unwrap_or_default(),
        linger_us: if step.state() == StepState::Waiting { linger.0 } else { 0 },
    }
}

/// The text as a worker gets it: in the second place if the worker must have it expanded.
pub(crate) fn text_or_reference(text: String) -> (String, String) {
    if bodies::has_reference(&text) { (String::new(), text) } else { (text, String::new()) }
}

/// Such as "signal packed or child run r-7". Empty for a step that only waits for its time.
pub(crate) fn waits_for(progress: &Progress, step: &StoredStep) -> String {
    let child =
        |step: &StoredStep| (step.child != 0).then(|| format!("child run {}", RunId(step.child)));
    let Some(wait) = step.wait.as_deref() else { return child(step).unwrap_or_default() };
    let signals = wait.signals.iter().map(|name| format!("signal {name}"));
    let children = wait.children.iter().filter_map(|number| child(progress.steps.get(*number)?));
    let approval = wait.approval.iter().map(|approval| count(approval.approvers(), "approval"));
    let all = Vec::from_iter(approval.chain(signals).chain(children));
    match all.split_at_checked(MOST_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} or {} more", named.join(" or "), rest.len()),
        _ => all.join(" or "),
    }
}

pub(crate) fn step_row(progress: &Progress, step: &StoredStep) -> RunStep {
    let (started, wait) = (Time(step.started_us), step.wait.as_deref());
    let until = Time(step.until_us).if_set().filter(|_| step.state() == StepState::Waiting);
    RunStep {
        name: progress.step_name(step),
        kind: step.kind,
        state: step.state,
        task_number: step.task,
        started: Some(started.timestamp()),
        ended: step.state().is_final().then(|| (started + Span(step.took_us)).timestamp()),
        until: until.map(Time::timestamp),
        result: step.value.clone(),
        result_size: 0,
        error: step.error.clone(),
        tries: step.tries,
        child: run_name(step.child),
        waits_for: waits_for(progress, step),
        approval: wait.and_then(|wait| wait.approval.clone()),
        decisions: wait.map(|wait| wait.decisions.clone()).unwrap_or_default(),
        undoes: step.undoes,
    }
}

/// A job file's step. `state` is that of its stage, as the run's record shows it.
fn stage_row(progress: &Progress, number: usize, state: RunState) -> RunStep {
    let (stage, task) = (&progress.stages[number], TaskId::new(number, Phase::Main, 0));
    let wait = progress.steps.named(task, "").map(|step| step_row(progress, step));
    let state = match state {
        RunState::Unspecified => StepState::Unspecified,
        RunState::Scheduled => StepState::Scheduled,
        RunState::Queued => StepState::Queued,
        RunState::Running => StepState::Running,
        RunState::Waiting => StepState::Waiting,
        RunState::Succeeded => StepState::Succeeded,
        RunState::Failed => (wait.as_ref().map(RunStep::state))
            .filter(|own| matches!(own, StepState::TimedOut | StepState::Rejected))
            .unwrap_or(StepState::Failed),
        RunState::Cancelled => StepState::Cancelled,
        RunState::Skipped | RunState::Missed => StepState::Skipped,
    };
    let errors = stage.open.values().map(|task| &task.error);
    let mut errors = errors.filter(|error| state != StepState::Succeeded && !error.is_empty());
    let result = (state == StepState::Succeeded).then(|| outputs::of_stage(stage));
    let (result, error) = match result {
        Some(Ok(result)) => (result, String::new()),
        Some(Err(cause)) => (String::new(), format!("its result is left out, because {cause}")),
        None => (String::new(), errors.next().cloned().unwrap_or_default()),
    };
    let kind = stage.wait.unwrap_or(StepKind::Task);
    let blank = RunStep { kind: kind.into(), task_number: task.0, ..RunStep::default() };
    RunStep {
        name: stage.name.clone(),
        state: state.into(),
        result,
        error,
        ..wait.unwrap_or(blank)
    }
}

/// A row that has not been spelled out yet.
enum Row<'a> {
    Stage(usize),
    Code(&'a StoredStep),
}

pub(crate) fn step_page(
    record: &v1::Run,
    progress: &Progress,
    signals: &[StoredSignal],
    request: &ListStepsRequest,
) -> ListStepsResponse {
    let stages = progress.stages.iter().enumerate().filter(|(_, stage)| !stage.name.is_empty());
    let code = progress.steps.all().filter(|step| !step.name.is_empty());
    let mut rows = Vec::from_iter(stages.map(|(at, _)| Row::Stage(at)).chain(code.map(Row::Code)));
    // A page is named by its first row's place, since a new step shifts those of later stages.
    let place = |row: &Row| match row {
        Row::Stage(number) => (*number as u64) << 32,
        Row::Code(step) => (TaskId(step.task).stage() as u64) << 32 | u64::from(step.number),
    };
    rows.sort_by_key(place);
    rows.retain(|row| match row {
        _ if request.name.is_empty() => true,
        Row::Stage(number) => progress.stages[*number].name == request.name,
        Row::Code(step) => progress.step_name(step) == request.name,
    });
    let spell_out = |row: &Row| match *row {
        Row::Stage(number) => {
            let state = record.stages.get(number).map(v1::Stage::state).unwrap_or_default();
            stage_row(progress, number, state)
        }
        Row::Code(step) if record.state().is_final() && !step.state().is_final() => {
            RunStep { state: StepState::Cancelled.into(), ..step_row(progress, step) }
        }
        Row::Code(step) => step_row(progress, step),
    };
    let from = match request.page.parse().unwrap_or(0) {
        first @ PLACES.. => rows.partition_point(|row| PLACES + place(row) < first),
        position => rows.len().min(position as usize),
    };
    let to = (from + page_size(request.limit)).min(rows.len());
    ListStepsResponse {
        steps: rows[from..to].iter().map(spell_out).collect(),
        next_page: rows.get(to).map(|row| (PLACES + place(row)).to_string()).unwrap_or_default(),
        total: rows.len() as u32,
        unread_signals: signals.iter().filter(|it| !it.taken).map(|it| it.name.clone()).collect(),
    }
}

/// The steps of a run that history holds. Their results may have references.
pub fn finished_steps(ended: &RunEnded, request: &ListStepsRequest) -> ListStepsResponse {
    let Some((remains, record)) = ended.remains.as_ref().zip(ended.run.as_ref()) else {
        return <_>::default();
    };
    let mut progress = Progress::from_stored(&remains.progress.clone().unwrap_or_default());
    if record.state() == RunState::Succeeded {
        outputs::restore(&mut progress.stages, &record.result);
    }
    step_page(record, &progress, &remains.signals, request)
}
