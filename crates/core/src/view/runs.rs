//! Unfinished runs and their tasks, with what only the leader knows of them.

use duely_proto::v1::{self, ListTasksRequest, ListTasksResponse};
use duely_proto::{RunId, or_default};

use super::sources::View;
use super::why::{explain_run, explain_task};
use crate::records::{attempt_record, run_record, task_page};
use crate::state::{Progress, TaskRef};

/// How many running attempts come with a run.
const ATTEMPTS: usize = 100;

pub(crate) fn run(view: &View, namespace: &str, id: RunId) -> Option<v1::Run> {
    let run = &view.state.run_in(namespace, id)?.unpacked();
    let running = run.running_tasks(id).take(ATTEMPTS);
    Some(v1::Run {
        reason: explain_run(view, id, run).sentence,
        attempts: running.filter_map(|at| running_attempt(view, at)).collect(),
        ..run_record(id, run, run.state(view.now.wall), true)
    })
}

pub(crate) fn tasks(view: &View, request: &ListTasksRequest) -> Option<ListTasksResponse> {
    let id = RunId::parse(&request.id)?;
    let run = &view.state.run_in(or_default(&request.namespace), id)?.unpacked();
    let unopened = Progress::unopened(&run.definition);
    let progress = run.progress.as_deref().unwrap_or(&unopened);
    let mut response =
        task_page(view.state.identity, id, progress, run.state(view.now.wall), request);
    for task in response.tasks.iter_mut().filter(|task| !task.state().is_final()) {
        let at = TaskRef::new(id.0, task.number);
        task.attempt = (run.running() > 0).then(|| running_attempt(view, at)).flatten();
        task.reason = explain_task(view, at, run).sentence;
    }
    Some(response)
}

fn running_attempt(view: &View, at: TaskRef) -> Option<v1::Attempt> {
    let progress = view.attempts.progress(at).cloned();
    Some(v1::Attempt { progress, ..attempt_record(view.state, at)? })
}
