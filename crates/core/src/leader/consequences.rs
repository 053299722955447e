//! Which subjects take each timer and change.

use super::subjects::Leader;
use crate::ahead::Timing;
use crate::alerts;
use crate::backups::lose_former_attempts;
use crate::context::{Change, Timer, Trouble};
use crate::gates::GateKey;
use crate::jobs::pause_if_failing;
use crate::runs::{follow_ups, lateness};
use crate::steps::{Scope, begin_planned, children};
use crate::time::Span;
use crate::triggers::sources;
use crate::view::alerts::troubles;
use crate::view::why::{explain_expiry, explain_lateness};

/// How many deadlines pass before the leader takes other input.
const DEADLINES_A_PASS: usize = 100;

pub(super) fn route_timer(leader: &mut Leader, timer: Timer) {
    let Leader { cx, schedules, runs, waits, tasks, queues, workers, .. } = leader;
    match timer {
        Timer::JobNearlyDue(job) => schedules.nearly_due(cx, runs, job),
        Timer::JobDue(job) => schedules.due(cx, runs, job),
        Timer::RunNearlyDue(run) => runs.nearly_due(cx, run),
        Timer::RunDue(run) => runs.due(cx, run),
        Timer::RunExpires(run) => {
            if let Some(cause) = explain_expiry(&leader.view(leader.cx.now()), run) {
                leader.runs.expire(&mut leader.cx, run, &cause);
            }
        }
        Timer::TaskWaited(at) => tasks.wake(cx, queues, workers, at),
        Timer::StepsDue(run) => waits.due(cx, run),
        Timer::GateRefilled => tasks.refill_gates(cx),
    }
}

/// Deadlines are in the state, in order of time, and so need no timers.
pub(super) fn route_deadlines(leader: &mut Leader) {
    for _ in 0..DEADLINES_A_PASS {
        let Some(run) = lateness::next_late(&leader.cx) else { return };
        let why = explain_lateness(&leader.view(leader.cx.now()), run);
        lateness::declare_late(&mut leader.cx, &mut leader.runs, &leader.workers, run, why);
        route_changes(leader);
    }
}

pub(super) fn look_at_alerts(leader: &mut Leader) {
    let Some(namespaces) = leader.alerts.due_for_a_look(&leader.cx) else { return };
    let (view, config) = (leader.view(leader.cx.now()), &leader.cx.config().alerts);
    let found = namespaces.iter().flat_map(|name| troubles(&view, config, name)).collect();
    leader.alerts.look(&mut leader.cx, found, leader.takeover.is_done(&leader.tasks));
}

/// Lets waiters through their gates, and then sends the grants that have waited for their time. In
/// that order, a task that is due can still take a permit from one that went ahead.
pub(super) fn open_gates(leader: &mut Leader, has_due_timers: bool) {
    let pass = |leader: &mut Leader| loop {
        route_changes(leader);
        leader.tasks.open_gates(&mut leader.cx, &mut leader.queues, &leader.workers);
        if leader.cx.announced().next().is_none() {
            break;
        }
    };
    pass(leader);
    let Leader { cx, tasks, dispatch, attempts, workers, .. } = leader;
    let oldest_timer = cx.next_timer_at().filter(|_| has_due_timers);
    let lined_up = oldest_timer.map_or(cx.wall(), |at| cx.wall().min(at - Span::MICRO));
    tasks.confirm_permits(cx, workers, lined_up);
    dispatch.release_grants(cx, tasks, attempts);
    pass(leader);
}

/// Goes on until the subjects announce nothing more.
pub(super) fn route_changes(leader: &mut Leader) {
    let Leader { cx, schedules, runs, waits, tasks, queues, dispatch, attempts, workers, .. } =
        leader;
    while let Some(change) = cx.next_change() {
        match change {
            Change::RunActivated(run, timing) => runs.advance(cx, workers, run, timing),
            Change::RunInherited(run) => {
                tasks.adopt(cx, queues, workers, run, true);
                attempts.inherit(cx, run);
                lose_former_attempts(cx, attempts, run);
            }
            Change::RunReopened(run) => {
                tasks.adopt(cx, queues, workers, run, false);
                let stages = cx.state().runs.get(&run).map_or(0, |it| it.definition.stages());
                (0..stages).for_each(|stage| begin_planned(cx, run, stage));
                runs.advance(cx, workers, run, Timing::WhenDue);
            }
            Change::RunRead(run) => waits.note_read(cx, run),
            Change::StageOpened { run, stage, timing } => {
                tasks.stage_opened(cx, queues, workers, run, stage, timing);
                dispatch.stage_opened(cx.state(), queues, run, stage);
                begin_planned(cx, run, stage);
            }
            Change::TaskSettled { at, fresh } => {
                tasks.task_settled(cx, queues, workers, at, fresh);
                waits.task_settled(cx, at);
                runs.task_settled(cx, workers, at.run);
            }
            Change::PermitsWanted(tasks) => dispatch.recall_tasks(cx, attempts, tasks),
            Change::StepChanged { run, number } => {
                waits.step_changed(cx, Scope { tasks, queues, workers }, run, number)
            }
            Change::ChildAbandoned { child, reason } => runs.cancel(cx, child, reason),
            Change::RunStopping { run, waits_for_workers } => {
                dispatch.recall(cx, attempts, run);
                tasks.drop_waiting(cx, queues, run);
                waits.run_stopping(cx, run);
                attempts.stop_run(cx, workers, run, waits_for_workers);
                runs.advance(cx, workers, run, Timing::WhenDue);
            }
            Change::RunEnded { run, job, followed } => {
                tasks.drop_waiting(cx, queues, run);
                schedules.run_ended(cx, runs, job);
                if let Some(followed) = followed {
                    children::run_ended(cx, run, &followed);
                    follow_ups::create(cx, runs, workers, run, &followed);
                    sources::run_ended(cx, (&mut leader.triggers, runs), &followed);
                    runs.upstream_ended(cx, &followed.record);
                }
            }
            Change::FailureCounted { job, run, in_a_row } => {
                pause_if_failing(cx, schedules, runs, job, (&run, in_a_row));
                if let Some(trouble) =
                    cx.state().jobs.get(&job).and_then(|it| alerts::self_pause(it))
                {
                    alerts::raise(cx, Trouble { run: run.id, ..trouble });
                }
            }
            Change::WentWrong(trouble) => leader.alerts.went_wrong(cx, *trouble),
            Change::WentWell(namespace, key) => alerts::clear(cx, &namespace, &key),
            Change::RunUnrun(record) => runs.upstream_ended(cx, &record),
            Change::KeyLimitSet { job, key } => {
                for gate in [GateKey::concurrency, GateKey::rate] {
                    tasks.gate_changed(cx, queues, workers, gate(job, Some(key.clone())));
                }
            }
            Change::JobsChanged(jobs) => {
                leader.alerts.jobs_changed(cx, &jobs);
                leader.triggers.jobs_changed(&jobs);
                leader.declarations.review_soon();
                runs.jobs_changed(&jobs);
                tasks.jobs_changed(cx, queues, workers, &jobs);
            }
            Change::JobsSwapped => {
                leader.alerts.jobs_swapped(cx);
                leader.triggers.forget_definitions();
                leader.declarations.review_soon();
            }
            Change::JobsRenamed { namespace, old_names } => {
                leader.triggers.forget_definitions();
                runs.jobs_renamed(cx, &namespace, &old_names);
            }
            Change::QueueChanged { namespace, queue } => {
                tasks.queue_changed(cx, queues, workers, &namespace, &queue)
            }
            Change::LimitTried { at, granted, was_throttled } => {
                tasks.limit_tried(cx, (at, granted), was_throttled)
            }
            Change::MaintenanceSet(namespace) => {
                tasks.maintenance_set(cx, queues, workers, &namespace)
            }
            Change::LimitSet { namespace, name } => {
                tasks.gate_changed(cx, queues, workers, GateKey::limit(namespace, name))
            }
            Change::NamespaceDeleted(namespace) => runs.namespace_deleted(&namespace),
            Change::LinkOpened(worker, link) => dispatch.link_opened(cx, queues, worker, link),
            Change::SlotsSet(worker) => dispatch.slots_set(cx, workers, worker),
            Change::LinkClosed(worker) => dispatch.link_closed(worker),
            Change::LiveWorkersChanged => {
                leader.declarations.review_soon();
                tasks.workers_changed(cx, queues, workers);
                runs.workers_changed(cx, workers);
            }
        }
    }
}
