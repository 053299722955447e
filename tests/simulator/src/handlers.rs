//! What attempts do: work, fail, hang, write items and checkpoints, use steps, or go on in a
//! service.

use duely_core::Command;
use duely_ledger::{AttemptTimers, TimerAction};
use duely_proto::time::MILLI;
use duely_proto::v1::{Action, CompleteAttemptRequest, HeartbeatAttemptRequest, Progress, action};
use duely_proto::wire::{AttemptRef, Ending, Grant, Items, Outcome, Phase, Report, report};
use duely_proto::{AttemptToken, TaskId, formats};

use crate::named_locks::{self, LockPlan};
use crate::oracle::{self, Deadlines, Moment, Secret, secret_of};
use crate::random::Random;
use crate::worker::Kind;
use crate::workflows::handler::Workflow;
use crate::world::{Member, World};
use crate::{bodies, clients, isolation, pods, worker, workflows};

pub const KILL_GRACE: i64 = 500 * MILLI;

pub struct Handler {
    pub secret: Secret,
    pub attempt: AttemptRef,
    lost_after: i64,
    started: i64,
    timers: AttemptTimers,
    /// What those timers are checked against.
    deadlines: Deadlines,
    /// When it last reported progress, on its worker's clock.
    last_activity: i64,
    /// It was killed and does nothing more, but has not ended either.
    is_stuck: bool,
    pub locks: LockPlan,
    pub workflow: Option<Box<Workflow>>,
}

/// A handler, by its worker and its claim.
pub type HandlerId = (Member, u64);

/// An item of a split. It names its attempt, so that the lists of two attempts cannot be confused.
pub fn item(secret: Secret, index: u32) -> String {
    format!(r#"{{"k":"k{}","of":"{:x}","n":{index}}}"#, index % 3, secret as u32)
}

/// The result of an attempt that succeeds.
pub fn result(secret: Secret) -> String {
    format!("{}", secret as u32)
}

/// The handler, unless it has ended or is stuck.
pub fn working(world: &mut World, (member, claim): HandlerId) -> Option<&mut Handler> {
    world.worker(member).handlers.get_mut(&claim).filter(|handler| !handler.is_stuck)
}

/// The time on the worker's monotonic clock, and the moment as the oracle sees it.
fn times(world: &World, member: Member) -> (i64, Moment) {
    let is_thawing = world.processes[member.pid].frozen_until == world.now;
    (world.clocks(member.pid).mono, Moment { at: world.now, is_thawing })
}

/// `timers` have been asked already whether it may start.
pub fn start(world: &mut World, member: Member, grant: Grant, timers: AttemptTimers) {
    let (claim, attempt) = (grant.claim, grant.attempt.clone().unwrap_or_default());
    let (id, pid, secret) = ((member, claim), member.pid, secret_of(&attempt.secret));
    let now = world.clocks(pid).mono;
    if let Some(ending) = timers.ending() {
        let outcome = Outcome { ending: ending.into(), ..Outcome::default() };
        return world.on(pid, 0, move |world| worker::report_end(world, member, claim, outcome));
    }
    trace!(world, "worker {member} starts r-{} {} #{}", attempt.run, grant.task_name, grant.number);
    let is_for_old_workers = !grant.has_steps && grant.input_reference.is_empty();
    let knows_steps = world.worker(member).format >= formats::STEPS;
    check!(is_for_old_workers || knows_steps, "placement", "an old worker gets {grant:?}");
    isolation::handler_started(world, member.partition, &grant);
    oracle::handlers::started(world.oracle(member.partition), pid, &grant);
    if grant.action.as_ref().is_some_and(Action::is_pod) {
        return pods::begin(world, id, secret, grant, timers);
    }
    let handler = Handler {
        secret,
        attempt,
        lost_after: grant.lost_after_us,
        started: world.clocks(pid).wall,
        timers,
        deadlines: Deadlines::new(world.now, &grant, KILL_GRACE),
        last_activity: now,
        is_stuck: false,
        locks: LockPlan::default(),
        workflow: None,
    };
    world.worker(member).handlers.insert(claim, handler);
    follow_timers(world, id);

    let is_long = world.is_faulty() && world.rng.percent(20);
    let takes = if is_long { world.rng.millis(500, 5_000) } else { world.rng.millis(0, 120) };
    let action = grant.action.as_ref().and_then(|action| action.kind.as_ref());
    if matches!(action, Some(action::Kind::Http(http)) if http.r#async) {
        return world.on(pid, takes / 20, move |world| hand_to_service(world, id));
    }
    let outcome = own_outcome(&mut world.rng, &grant, secret);
    if matches!(action, Some(action::Kind::Handler(name)) if name == workflows::HANDLER) {
        return workflows::handler::begin(world, id, &grant, outcome);
    } else if grant.phase() == Phase::Split {
        return world.on(pid, takes, move |world| finish(world, id, outcome));
    }
    if world.worker(member).is_direct() && world.rng.percent(30) {
        return named_locks::begin(world, id, outcome);
    } else if is_long {
        world.on(pid, takes / 2, move |world| report_progress(world, id));
    }
    world.on(pid, takes, move |world| finish(world, id, outcome));
}

/// The handler has done its work, and hands over its items or its result.
pub fn finish(world: &mut World, id @ (member, _): HandlerId, outcome: Outcome) {
    let Some(task) = working(world, id).map(|handler| TaskId(handler.attempt.task)) else { return };
    if task.phase() == Phase::Split {
        let items = world.rng.between(0, 6);
        return write_items(world, id, 0, Outcome { items, ..outcome });
    }
    let format =
        world.oracle(member.partition).committed().format().min(world.worker(member).format);
    let may_be_large = world.scenario.workflows > 0 && format >= formats::STEPS;
    if !may_be_large || outcome.ending() != Ending::Succeeded {
        return exit(world, id, outcome);
    }
    let result = bodies::any_value(world, "result");
    bodies::hand_over(world, id, result, move |world, (result, result_reference)| {
        exit(world, id, Outcome { result, result_reference, ..outcome });
    });
}

/// How the handler ends if nothing stops it.
fn own_outcome(rng: &mut Random, grant: &Grant, secret: Secret) -> Outcome {
    let ending = |ending: Ending| Outcome { ending: ending.into(), ..Outcome::default() };
    if rng.percent(82) {
        let state = grant.state.is_some().then(|| result(secret));
        return Outcome { result: result(secret), state, ..ending(Ending::Succeeded) };
    }
    Outcome {
        error: "it went wrong".into(),
        exit_code: Some(1),
        no_retry: rng.percent(20),
        retry_after_us: rng.of(&[0, 0, 0, 300_000]),
        checkpoint: rng.percent(30).then(|| result(secret)),
        ..ending(Ending::Failed)
    }
}

pub fn note_activity(world: &mut World, id @ (member, _): HandlerId) {
    let (now, moment) = times(world, member);
    let Some(handler) = working(world, id) else { return };
    handler.deadlines.was_active(moment);
    handler.last_activity = now;
}

/// Its steps have changed. While it only waits its timeout stands still, until it is suspended.
pub fn note_idleness(world: &mut World, id @ (member, claim): HandlerId) {
    let (now, moment) = times(world, member);
    let Some(handler) = working(world, id) else { return };
    let linger = handler.workflow.as_ref().and_then(|workflow| workflow.tracker.linger());
    handler.timers.set_idle(now, linger);
    let has_resumed = handler.deadlines.set_idle(moment, linger.is_some());
    match handler.timers.suspend_at() {
        Some(at) if at <= now => stop(world, member, claim, Ending::Suspended),
        Some(at) => world.on(member.pid, at - now, move |world| note_idleness(world, id)),
        None if has_resumed => follow_timers(world, id),
        None => {}
    }
}

fn report_progress(world: &mut World, id @ (member, claim): HandlerId) {
    note_activity(world, id);
    let Some(handler) = working(world, id) else { return };
    let kind = Some(report::Kind::Checkpoint(result(handler.secret)));
    let report = Report { attempt: Some(handler.attempt.clone()), kind };
    worker::report(world, id, report, |_| {});
    let progress = Progress { fraction: 0.5, message: "half".into() };
    worker::report_progress(world, member, claim, progress);
}

/// Each chunk is delivered before the next is sent, and all of them before the outcome.
fn write_items(world: &mut World, id @ (member, _): HandlerId, first: u32, outcome: Outcome) {
    if first == outcome.items {
        return exit(world, id, outcome);
    }
    let end = outcome.items.min(first + world.rng.between(1, 3));
    let Some(handler) = working(world, id) else { return };
    let items = Items { first, items: (first..end).map(|at| item(handler.secret, at)).collect() };
    let (attempt, kind) = (Some(handler.attempt.clone()), Some(report::Kind::Items(items)));
    worker::report(world, id, Report { attempt, kind }, move |world| {
        let pause = world.rng.millis(0, 60);
        world.on(member.pid, pause, move |world| write_items(world, id, end, outcome));
    });
}

/// The ledger wants the attempt stopped.
pub fn stop(world: &mut World, member: Member, claim: u64, ending: Ending) {
    let (id, (now, moment)) = ((member, claim), times(world, member));
    let Some(handler) = working(world, id) else { return pods::stop(world, id, ending) };
    handler.deadlines.was_asked_to_stop(moment, ending);
    handler.timers.stop(now, ending);
    clean_up(world, id);
    follow_timers(world, id);
}

/// A handler that is asked to end takes its time, which may be longer than its grace.
fn clean_up(world: &mut World, id @ (member, _): HandlerId) {
    let Some(handler) = working(world, id) else { return };
    handler.workflow.iter_mut().for_each(|workflow| workflow.tracker.stop());
    let is_quick = handler.timers.ending() == Some(Ending::Suspended) && world.rng.percent(95);
    let takes = world.rng.millis(0, if is_quick { 5 } else { 700 });
    world.on(member.pid, takes, move |world| exit(world, id, Outcome::default()));
}

fn follow_timers(world: &mut World, id @ (member, claim): HandlerId) {
    let (now, moment) = times(world, member);
    let handlers = &mut world.workers.get_mut(&member).expect("it is running").handlers;
    let Some(handler) = handlers.get_mut(&claim) else { return };
    let action = handler.timers.poll(now, handler.last_activity);
    let (wake, ending) = (handler.timers.next_wake(handler.last_activity), handler.timers.ending());
    match action {
        Some(TimerAction::Stop) => {
            handler.deadlines.passed_a_limit(moment, ending.unwrap_or_default());
            let is_timeout = ending == Some(Ending::TimedOut);
            world.count(if is_timeout { "handlers timed out" } else { "handlers stalled" });
            clean_up(world, id);
        }
        Some(TimerAction::Kill) => {
            handler.deadlines.was_killed(moment);
            handler.is_stuck = world.rng.percent(30);
            world.partitions[member.partition].oracle.handlers.died(handler.secret);
            world.count("handlers killed after their grace");
            exit(world, id, Outcome::default());
        }
        Some(TimerAction::Abandon) => {
            handler.deadlines.was_abandoned(moment);
            handler.is_stuck = false;
            world.count("handlers abandoned");
            exit(world, id, Outcome::default());
        }
        None => {}
    }
    if let Some(wake) = wake {
        world.on(member.pid, wake - now, move |world| follow_timers(world, id));
    }
}

/// Takes a handler that has ended off its worker.
fn remove(world: &mut World, id @ (member, claim): HandlerId) -> Option<Handler> {
    let (_, moment) = times(world, member);
    working(world, id)?.deadlines.check_not_overdue(moment);
    world.worker(member).handlers.remove(&claim)
}

/// An outcome that reaches Kafka before this must not be taken for a loss. A direct worker's is safe
/// only once it is committed.
pub fn safe_until(world: &World, member: Member, lost_after: i64) -> i64 {
    let Kind::Consuming(it) = &world.workers[&member].kind else { return 0 };
    world.now + it.ledger.liveness().deadline(lost_after, false) - world.clocks(member.pid).mono
}

pub fn exit(world: &mut World, id @ (member, claim): HandlerId, mut outcome: Outcome) {
    let Some(handler) = remove(world, id) else { return };
    let now = world.clocks(member.pid);
    let safe_until = safe_until(world, member, handler.lost_after);
    if let Some(ending) = handler.timers.ending() {
        outcome = Outcome { ending: ending.into(), ..Outcome::default() };
    }
    let is_suspended = outcome.ending() == Ending::Suspended;
    outcome.steps = handler.workflow.and_then(|workflow| workflow.tracker.summary(is_suspended));
    (outcome.started_us, outcome.ended_us) = (handler.started, now.wall);
    oracle::handlers::ended(world.oracle(member.partition), handler.secret, &outcome, safe_until);
    worker::report_end(world, member, claim, outcome);
}

/// The service answers 202. It then completes the attempt with its token, or goes silent.
fn hand_to_service(world: &mut World, id @ (member, claim): HandlerId) {
    let Some(handler) = remove(world, id) else { return };
    let partition = member.partition;
    oracle::handlers::accepted(world.oracle(partition), handler.secret);
    let (token, takes) = (AttemptToken::encode(&handler.attempt), world.rng.millis(0, 900));
    let beat = HeartbeatAttemptRequest {
        token: token.clone(),
        progress: Some(Progress::default()),
        checkpoint: world.rng.percent(50).then(|| "1".into()),
    };
    clients::request_later(world, partition, takes / 2, Command::HeartbeatAttempt(beat));
    let error = if world.rng.percent(20) { "the service failed" } else { "" }.into();
    let done =
        CompleteAttemptRequest { token, error, result: result(handler.secret), ..<_>::default() };
    if world.rng.percent(92) {
        clients::request_later(world, partition, takes, Command::CompleteAttempt(done));
    }
    worker::report_accepted(world, member, claim, handler.started);
}
