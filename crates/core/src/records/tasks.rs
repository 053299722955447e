//! A run's tasks, a page at a time, without ever spelling a million of them out.

use std::ops::Range;

use duely_proto::store::RunEnded;
use duely_proto::v1::{ListTasksRequest, ListTasksResponse, RunState, Task};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId, limits};

use super::runs::left_as;
use crate::state::{Progress, Stage, TaskRef};

/// How many rows a page holds, given what was asked for.
pub(crate) fn page_size(limit: u32) -> usize {
    if limit == 0 { 100 } else { (limit as usize).min(limits::PAGE) }
}

/// The same for every attempt of a task, until it is retried from a step. It is fit to be the name
/// of a Kubernetes object.
pub(crate) fn task_key(identity: u64, at: TaskRef, stage: &Stage) -> String {
    let key = format!("d{:010x}-{}-{}", identity >> 24, at.run.0, at.task.0);
    if stage.rerun_after == 0 { key } else { format!("{key}-r{}", stage.rerun_after) }
}

/// The stage's phases so far, each with its number of tasks. One that has not begun shows as a
/// task.
fn phases(stage: &Stage) -> Vec<(Phase, u32)> {
    match stage.phase {
        _ if !stage.opened => vec![(Phase::Main, 1)],
        Phase::Main | Phase::Split => vec![(stage.phase, stage.tasks)],
        Phase::Map => vec![(Phase::Split, 1), (Phase::Map, stage.tasks)],
        Phase::Reduce => {
            vec![(Phase::Split, 1), (Phase::Map, stage.map_tasks()), (Phase::Reduce, 1)]
        }
    }
}

/// The task of this name, among those that have begun. A bare number names a shard or a map task.
pub(crate) fn find_task(progress: &Progress, name: &str) -> Option<TaskId> {
    let index = name.rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
    let is_bare = name.parse::<u32>().is_ok() && progress.stages.len() == 1;
    let stages = progress.stages.iter().enumerate().filter(|(_, stage)| stage.opened);
    let mut candidates = stages.flat_map(|(number, stage)| {
        phases(stage).into_iter().flat_map(move |(phase, tasks)| {
            [index, 0]
                .into_iter()
                .filter(move |at| *at < tasks)
                .map(move |at| (stage, TaskId::new(number, phase, at)))
        })
    });
    let is_named = |(stage, task): &(&Stage, TaskId)| match task.phase() {
        Phase::Main | Phase::Map if is_bare => task.index() == index,
        _ => stage.task_name(*task) == name,
    };
    candidates.find(is_named).map(|(_, task)| task)
}

/// The indices in `range` that may be in a wanted state, in order. It leaps over the succeeded and
/// the untouched tasks when those are not wanted, since a search runs on the scheduling loop.
fn candidates(
    stage: &Stage,
    phase: Phase,
    range: Range<u32>,
    wants: impl Fn(RunState) -> bool,
) -> impl Iterator<Item = u32> {
    let (touched, fresh, untouched) = match phase {
        _ if !stage.opened => (&stage.open, 0, RunState::Scheduled),
        _ if phase == stage.phase => (&stage.open, stage.fresh, RunState::Queued),
        _ => (&stage.tolerated, range.end, RunState::Queued),
    };
    let fresh = fresh.clamp(range.start, range.end);
    // Below `fresh`, a task that is not in `touched` has succeeded.
    let sparse = if wants(RunState::Succeeded) { fresh } else { range.start };
    let listed = touched.range(sparse..).map(|(index, _)| *index);
    let end = if wants(untouched) { range.end } else { fresh };
    (range.start..sparse).chain(listed.take_while(move |index| *index < fresh)).chain(fresh..end)
}

pub(crate) fn task_page(
    identity: u64,
    run: RunId,
    progress: &Progress,
    outcome: RunState,
    request: &ListTasksRequest,
) -> ListTasksResponse {
    let from = TaskId(request.page.parse().unwrap_or(0));
    let stages = progress.stages.iter().enumerate().skip(from.stage());
    let wants = |state: RunState| {
        request.states.is_empty() || request.states.contains(&left_as(state, outcome).into())
    };
    let all = stages.flat_map(|(number, stage)| {
        phases(stage).into_iter().flat_map(move |(phase, tasks)| {
            let first =
                from.0.saturating_sub(TaskId::new(number, phase, 0).0).min(tasks.into()) as u32;
            candidates(stage, phase, first..tasks, wants).map(move |index| {
                let state =
                    if stage.opened { stage.task_state(phase, index) } else { RunState::Scheduled };
                (stage, TaskId::new(number, phase, index), state)
            })
        })
    });
    let mut rest = all
        .filter(|(.., state)| wants(*state))
        .map(|(stage, task, state)| (stage, task, left_as(state, outcome)));
    let row = |(stage, task, state): (&Stage, TaskId, RunState)| {
        let touched = if task.phase() == stage.phase { &stage.open } else { &stage.tolerated };
        let error = touched
            .get(&task.index())
            .filter(|_| state != RunState::Succeeded)
            .map(|task| task.error.clone());
        Task {
            name: stage.task_name(task),
            number: task.0,
            state: state.into(),
            reason: error.unwrap_or_default(),
            key: if stage.opened {
                task_key(identity, TaskRef { run, task }, stage)
            } else {
                String::new()
            },
            ..Task::default()
        }
    };
    let tasks = rest.by_ref().take(page_size(request.limit)).map(row).collect();
    ListTasksResponse {
        tasks,
        next_page: rest.next().map(|(_, task, _)| task.0.to_string()).unwrap_or_default(),
    }
}

/// The tasks of a run that history holds, without their attempts.
pub fn finished_tasks(
    ended: &RunEnded,
    identity: u64,
    request: &ListTasksRequest,
) -> ListTasksResponse {
    let progress = ended.remains.as_ref().and_then(|remains| remains.progress.as_ref());
    let Some((progress, run)) = progress.zip(ended.run.as_ref()) else { return <_>::default() };
    task_page(identity, RunId(ended.id), &Progress::from_stored(progress), run.state(), request)
}

#[cfg(test)]
mod tests {
    use duely_proto::store::{StoredProgress, StoredStage, StoredTask};

    use super::*;

    #[test]
    fn a_filter_gives_the_matching_tasks_of_the_whole_list() {
        use RunState::{Cancelled, Failed, Queued, Running, Scheduled, Succeeded};
        let task =
            |index, state: RunState| StoredTask { index, state: state.into(), ..<_>::default() };
        let stage = |phase: Phase, tasks, fresh, open, tolerated| StoredStage {
            opened: true,
            phase: phase.into(),
            items: 9,
            batch: 1,
            tasks,
            fresh,
            open,
            tolerated,
            ..<_>::default()
        };
        let open = vec![task(1, Failed), task(2, Queued), task(5, Running)];
        let stages = vec![
            stage(Phase::Map, 9, 6, open, Vec::new()),
            stage(Phase::Reduce, 1, 0, Vec::new(), vec![task(0, Failed), task(7, Failed)]),
            StoredStage::default(),
        ];
        let progress = Progress::from_stored(&StoredProgress { stages, ..<_>::default() });
        let list = |outcome, states: &[RunState], from: u64| {
            let states = states.iter().map(|state| *state as i32).collect();
            let request = ListTasksRequest { states, page: from.to_string(), ..<_>::default() };
            task_page(0, RunId(1), &progress, outcome, &request).tasks
        };
        for outcome in [Running, Cancelled] {
            let all = list(outcome, &[], 0);
            assert_eq!(all.len(), 22);
            for state in [Scheduled, Queued, Running, Succeeded, Failed, Cancelled] {
                for from in all.iter().map(|task| task.number) {
                    let mut expected = all.clone();
                    expected.retain(|task| task.state() == state && task.number >= from);
                    assert_eq!(list(outcome, &[state], from), expected);
                }
            }
        }
    }
}
