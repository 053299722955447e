//! A handler that follows a [`Plan`], with the real [`StepTracker`] between it and its worker.

use std::collections::BTreeMap;

use duely_core::recorded_steps;
use duely_ledger::{CallId, StepAction, StepTracker};
use duely_proto::direct::step_report::Kind;
use duely_proto::direct::{Child, Sleep, StepCode, StepRecord, StepReport, sleep};
use duely_proto::time::MILLI;
use duely_proto::v1::Retry;
use duely_proto::wire::{Ending, Grant, Outcome};

use super::plan::{Action, Call, Plan};
use crate::handlers::{self, HandlerId, working};
use crate::jobs::job_name;
use crate::oracle::replays::{self, Given};
use crate::random::Random;
use crate::world::World;
use crate::{bodies, worker};

const READ_AGAIN: i64 = 200 * MILLI;

pub struct Workflow {
    pub tracker: StepTracker,
    plan: Plan,
    calls: BTreeMap<CallId, Call>,
    /// What this round's calls have raised, and the handler does not catch.
    errors: BTreeMap<CallId, StepRecord>,
    is_cancelled: bool,
    /// How it ends once its rounds are over.
    outcome: Outcome,
}

fn workflow(world: &mut World, id: HandlerId) -> Option<&mut Workflow> {
    working(world, id)?.workflow.as_deref_mut()
}

pub fn begin(world: &mut World, id @ (member, _): HandlerId, grant: &Grant, outcome: Outcome) {
    let attempt = grant.attempt.clone().unwrap_or_default();
    // A child calls only jobs of a lower number, so that every chain ends.
    let number = (0..world.scenario.jobs).find(|at| job_name(*at) == grant.job).unwrap_or(0);
    let callable = number + usize::from(!world.oracle(member.partition).is_child(attempt.run));
    let seed = world.scenario.code ^ attempt.run.rotate_left(40) ^ attempt.task;
    let Some(handler) = working(world, id) else { return };
    handler.workflow = Some(Box::new(Workflow {
        tracker: StepTracker::new(grant.cancelled),
        plan: Plan::new(&mut Random::new(seed), callable),
        calls: BTreeMap::new(),
        errors: BTreeMap::new(),
        is_cancelled: false,
        outcome,
    }));
    let first = if grant.has_steps { read_steps } else { begin_round };
    world.on(member.pid, 0, move |world| first(world, id));
}

/// A master answers from a state that is committed.
fn read_steps(world: &mut World, id @ (member, _): HandlerId) {
    let Some(attempt) = working(world, id).map(|handler| handler.attempt.clone()) else { return };
    let again =
        move |world: &mut World| world.on(member.pid, READ_AGAIN, move |it| read_steps(it, id));
    let Some(leader) = world.any_leader(member.partition) else { return again(world) };
    let read = move |world: &mut World| {
        recorded_steps(world.oracle(member.partition).committed(), &attempt)
    };
    world.call((member.pid, leader.pid), read, move |world, answer| match answer {
        None => again(world),
        Some(None) => handlers::exit(world, id, failure("the attempt has ended", false)),
        Some(Some(recorded)) => {
            let Some(workflow) = workflow(world, id) else { return };
            recorded.steps.into_iter().for_each(|record| drop(workflow.tracker.learn(record)));
            world.count("replays");
            begin_round(world, id);
        }
    });
}

fn failure(error: &str, no_retry: bool) -> Outcome {
    Outcome { ending: Ending::Failed.into(), error: error.into(), no_retry, ..Outcome::default() }
}

fn begin_round(world: &mut World, id: HandlerId) {
    let Some(workflow) = workflow(world, id) else { return };
    let Workflow { tracker, plan, calls, errors, is_cancelled, outcome } = workflow;
    if std::mem::take(is_cancelled) {
        errors.clear();
        plan.rounds = std::mem::take(&mut plan.undo);
        *outcome = Outcome { ending: Ending::Killed.into(), ..Outcome::default() };
    }
    if let Some((_, record)) = errors.pop_first() {
        return handlers::exit(world, id, failure(&record.error, record.no_retry));
    }
    let Some(round) = plan.rounds.pop_front() else {
        let outcome = std::mem::take(outcome);
        return handlers::finish(world, id, outcome);
    };
    for call in round {
        let begun = match call.action {
            Action::AwaitChild => Ok(tracker.await_child(&call.name)),
            Action::StartChild(_) => tracker.start_child(&call.name),
            _ => tracker.begin(&call.name, call.action.kind()),
        };
        calls.insert(begun.expect("a round's names differ"), call);
    }
    let calls = Vec::from_iter(calls.keys().copied());
    if calls.len() > 1 {
        world.count("concurrent steps");
    }
    calls.into_iter().for_each(|call| poll(world, id, call));
}

pub fn take_news(world: &mut World, id @ (member, _): HandlerId, record: StepRecord) {
    let Some(secret) = working(world, id).map(|handler| handler.secret) else { return };
    replays::check_linger(world.oracle(member.partition), secret, &record);
    let Some(workflow) = workflow(world, id) else { return };
    let calls = workflow.tracker.learn(record);
    handlers::note_activity(world, id);
    calls.into_iter().for_each(|call| poll(world, id, call));
}

fn poll(world: &mut World, id: HandlerId, call: CallId) {
    let Some(workflow) = workflow(world, id).filter(|it| it.calls.contains_key(&call)) else {
        return;
    };
    match workflow.tracker.poll(call) {
        StepAction::Run => run(world, id, call),
        StepAction::Send(report) => send(world, id, report),
        StepAction::Wait | StepAction::Stopped => {}
        StepAction::Succeeded(record) => end_call(world, id, call, Given::Value(record)),
        StepAction::Failed(record) => end_call(world, id, call, Given::Error(record)),
        StepAction::Cancelled => end_call(world, id, call, Given::Cancellation),
        StepAction::Invalid(cause) => panic!("[replay-is-same] {cause}"),
    }
    handlers::note_idleness(world, id);
}

fn end_call(world: &mut World, id @ (member, _): HandlerId, call: CallId, given: Given) {
    let Some(handler) = working(world, id) else { return };
    let (secret, Some(workflow)) = (handler.secret, handler.workflow.as_deref_mut()) else {
        return;
    };
    let step = workflow.tracker.step_name(call).to_owned();
    let Call { action, is_caught, .. } = workflow.calls.remove(&call).expect("it was begun");
    workflow.tracker.end(call);
    match &given {
        Given::Error(record) if !is_caught => drop(workflow.errors.insert(call, record.clone())),
        Given::Cancellation => workflow.is_cancelled = true,
        Given::Value(_) | Given::Error(_) => {}
    }
    if workflow.calls.is_empty() {
        let pause = world.rng.millis(0, 3);
        world.on(member.pid, pause, move |world| begin_round(world, id));
    }
    let only_starts = matches!(action, Action::StartChild(_));
    replays::given(world.oracle(member.partition), secret, &step, only_starts, given);
}

fn run(world: &mut World, id @ (member, _): HandlerId, call: CallId) {
    let wall = world.clocks(member.pid).wall;
    let Some(workflow) = workflow(world, id) else { return };
    let sleep = |end| Kind::Sleep(Sleep { end: Some(end) });
    let kind = match workflow.calls[&call].action.clone() {
        Action::Code { retry, failures } => return run_function(world, id, call, retry, failures),
        Action::Child(child) | Action::StartChild(child) => {
            let input = bodies::any_value(world, "input");
            return bodies::hand_over(world, id, input, move |world, (input, input_reference)| {
                report(world, id, call, Kind::Child(Child { input, input_reference, ..child }));
            });
        }
        Action::Sleep(span) => sleep(sleep::End::DurationUs(span)),
        // A direct worker's clock may be far off.
        Action::SleepUntil(span) => {
            sleep(sleep::End::UntilUs(wall - world.processes[member.pid].skew + span))
        }
        Action::Signal(name) => Kind::Signal(name),
        Action::Approval(approval) => Kind::Approval(approval),
        Action::First(first) => Kind::First(first),
        Action::AwaitChild => panic!("[child-once] a child that was started is not on record"),
    };
    report(world, id, call, kind);
}

/// No two runs of a function give the same result or error.
fn run_function(
    world: &mut World,
    id @ (member, _): HandlerId,
    call: CallId,
    retry: Option<Retry>,
    failures: u32,
) {
    let Some(handler) = working(world, id) else { return };
    let (secret, Some(workflow)) = (handler.secret, handler.workflow.as_deref()) else { return };
    let step = workflow.tracker.step_name(call).to_owned();
    replays::function_runs(world.oracle(member.partition), secret, &step);
    let most = if world.is_faulty() && world.rng.percent(10) { 1_500 } else { 30 };
    let code = StepCode { retry, took_us: world.rng.millis(0, most), ..StepCode::default() };
    world.on(member.pid, code.took_us, move |world| {
        if world.rng.percent(failures) {
            let error = format!("error {}", world.clients.next_number());
            let (no_retry, retry_after_us) = (world.rng.percent(15), world.rng.of(&[0, 0, 90_000]));
            let code = StepCode { error, no_retry, retry_after_us, ..code };
            return report(world, id, call, Kind::Code(code));
        }
        let result = bodies::any_value(world, "result");
        bodies::hand_over(world, id, result, move |world, (result, result_reference)| {
            report(world, id, call, Kind::Code(StepCode { result, result_reference, ..code }));
        });
    });
}

fn report(world: &mut World, id: HandlerId, call: CallId, kind: Kind) {
    let Some(workflow) = workflow(world, id) else { return };
    if let Some(report) = workflow.tracker.report(call, kind, workflow.calls[&call].timeout) {
        send(world, id, report);
        poll(world, id, call);
    }
}

fn send(world: &mut World, id @ (member, claim): HandlerId, report: StepReport) {
    let Some(secret) = working(world, id).map(|handler| handler.secret) else { return };
    replays::reported(world.oracle(member.partition), secret, &report);
    worker::report_step(world, member, claim, report);
}
