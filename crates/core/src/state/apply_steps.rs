//! Applying the events of steps and signals.

use duely_proto::store::{SignalAdded, StepPut, UndoBegun};
use duely_proto::v1::RunState;
use duely_proto::{RunId, TaskId};

use super::counting::{edit_progress, edit_run};
use super::root::State;
use crate::time::Time;

pub(super) fn put_step(state: &mut State, event: &StepPut) {
    let Some(step) = &event.step else { return };
    edit_run(state, RunId(event.run), |run| {
        event.signal.into_iter().for_each(|position| run.take_signal(position));
        let Some(progress) = run.progress.as_mut().map(|it| it.make_mut()) else { return };
        progress.started = progress.started.or(Time(step.started_us).if_set());
        progress.steps.put(step.clone());
        let task = TaskId(step.task);
        let is_first = progress.task(task).is_some_and(|it| it.attempt.is_some() && !it.may_undo);
        if is_first {
            progress.stages[task.stage()].update(task.index(), |task| task.may_undo = true);
            // This step may have raised the format since the cancel, which could not allow for it.
            if let Some(stopping) = &mut progress.stopping {
                stopping.may_undo |= stopping.state == RunState::Cancelled;
            }
        }
    });
}

pub(super) fn add_signal(state: &mut State, event: &SignalAdded) {
    let Some(signal) = &event.signal else { return };
    edit_run(state, RunId(event.run), |run| run.add_signal(signal.clone()));
}

pub(super) fn begin_undo(state: &mut State, event: &UndoBegun) {
    edit_progress(state, RunId(event.run), |progress| {
        progress.undoing = progress.stopping.take();
        let own = progress.open_tasks().filter(|(_, task)| task.may_undo).map(|(id, _)| id);
        for id in own.collect::<Vec<_>>() {
            progress.stages[id.stage()].update(id.index(), |task| {
                task.may_undo = !task.state().is_final();
                if task.may_undo && task.attempt.is_none() {
                    task.set_state(RunState::Queued);
                    task.awaited.clear();
                    task.waiting.get_or_insert_default().since_us = event.since_us;
                }
            });
        }
    });
}
