//! Reads of runs, tasks and attempts.

use std::time::Duration;

use duely_core::Leader;
use duely_proto::v1::*;
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId, limits};
use tokio::time::{Instant, sleep, timeout_at};

use super::call::{Call, off_thread};
use super::error::Result;
use super::history::{Found, PAGE_BYTES, check_numeric_page, failed, run_id};
use super::table::methods;
use super::{run_pages, values};
use crate::partition::RunEnd;

methods! {
    GetRun: Viewer, leader, get;
    ListRuns: Viewer, leader, list;
    ListTasks: Viewer, leader, tasks;
    ListAttempts: Viewer, leader, attempts;
}

/// How many of each task's items a list of tasks shows.
const FIRST_ITEMS: u32 = 3;
/// The least time between two looks of a request that waits.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

pub(super) async fn find(call: &Call, namespace: &str, id: RunId) -> Result<Found<Run>> {
    let own = namespace.to_owned();
    call.find(namespace, id, move |leader, now| leader.run(&own, id, now)).await
}

async fn get(call: Call, request: GetRunRequest) -> Result<Run> {
    let mut run = with_attempts(&call, request).await?;
    values::expand(&call, values::of_run(&mut run).into()).await?;
    Ok(run)
}

/// The run as `GetRun` gives it, if the leader tells of its end in time.
pub(super) async fn get_at_end(call: &Call, end: RunEnd, until: Instant) -> Option<Run> {
    let mut run = complete(call, wait_for(call, end, until).await?).await;
    values::expand(call, values::of_run(&mut run).into()).await.ok().map(|()| run)
}

async fn wait_for(call: &Call, end: RunEnd, until: Instant) -> Option<Run> {
    let stopping = call.api.master.stopping();
    let end = stopping.run_until_cancelled(timeout_at(until, end)).await?;
    Some(*end.ok()?.ok()?)
}

/// The run as `GetRun` gives it, but without a large input or result.
pub(super) async fn get_abridged(call: Call, namespace: String, id: RunId) -> Result<Run> {
    let request = GetRunRequest { namespace, id: id.to_string(), wait: None };
    let mut run = with_attempts(&call, request).await?;
    values::abridge(&call, values::of_run(&mut run).into()).await;
    Ok(run)
}

/// The run's own input and result may still hold references.
async fn with_attempts(call: &Call, request: GetRunRequest) -> Result<Run> {
    let (id, until) = (run_id(&request.id)?, call.until(request.wait));
    let (mut run, history) = loop {
        if call.may_wait(until) {
            let (namespace, left) = (request.namespace.clone(), until - Instant::now());
            let end = call.partition.watch(namespace, id, left).await;
            if let Some(run) = wait_for(call, end, until).await {
                return Ok(complete(call, run).await);
            }
        }
        match find(call, &request.namespace, id).await? {
            Found::Finished { ended, .. } => {
                break (ended.run.unwrap_or_default(), call.partition.history());
            }
            Found::Unfinished(run, offset) if run.state().is_final() || !call.may_wait(until) => {
                break (run, call.history_near(offset).await);
            }
            Found::Unfinished(..) => sleep(LOOK_AGAIN).await,
        }
    };
    let mut attempts = match history.attempts(id, limits::ATTEMPTS_SHOWN).await {
        Err(error) if run.state().is_final() => return Err(failed(error)),
        ended => ended.unwrap_or_default(),
    };
    // History may be ahead of the leader's answer, and have the end of what that shows as running.
    let same = |a: &Attempt, b: &Attempt| a.number == b.number && a.task == b.task;
    attempts.retain(|ended| !run.attempts.iter().any(|running| same(running, ended)));
    attempts.append(&mut run.attempts);
    Ok(complete(call, Run { attempts, ..run }).await)
}

/// Takes a run with all its attempts, and keeps what an answer shows of them.
async fn complete(call: &Call, mut run: Run) -> Run {
    run.attempts.drain(..run.attempts.len().saturating_sub(limits::ATTEMPTS_SHOWN));
    values::abridge(call, run.attempts.iter_mut().map(values::of_attempt).collect()).await;
    duely_core::count_cancelled(&mut run);
    run
}

async fn list(call: Call, request: ListRunsRequest) -> Result<ListRunsResponse> {
    let mut page = run_pages::read(&call, request).await?;
    values::abridge(&call, page.runs.iter_mut().flat_map(values::of_run).collect()).await;
    page.runs.iter_mut().for_each(duely_core::count_cancelled);
    Ok(page)
}

/// A page of a run's tasks, with `attempt` only for the running ones, and the offset that history
/// must reach to have the others'.
async fn bare_tasks(call: &Call, request: ListTasksRequest) -> Result<(ListTasksResponse, i64)> {
    let (id, asked) = (run_id(&request.id)?, request.clone());
    check_numeric_page(&request.page)?;
    match call.find(&request.namespace, id, move |leader, now| leader.tasks(&asked, now)).await? {
        Found::Unfinished(page, offset) => Ok((page, offset)),
        Found::Finished { ended, identity } => {
            off_thread(move || (duely_core::finished_tasks(&ended, identity, &request), 0)).await
        }
    }
}

async fn tasks(call: Call, request: ListTasksRequest) -> Result<ListTasksResponse> {
    let id = run_id(&request.id)?;
    let (mut page, offset) = bare_tasks(&call, request.clone()).await?;
    let lacking = page.tasks.iter().filter(|task| task.attempt.is_none());
    let lacking: Vec<_> = lacking.map(|task| TaskId(task.number)).collect();
    let history = call.history_near(offset).await;
    let mut latest = history.latest_attempts(id, lacking).await.map_err(failed)?;
    for task in page.tasks.iter_mut().filter(|task| task.attempt.is_none()) {
        task.attempt = latest.remove(&TaskId(task.number));
    }
    if page.tasks.iter().any(is_map) {
        add_items(&call, &request, id, &mut page).await?;
    }
    let attempts = page.tasks.iter_mut().filter_map(|task| task.attempt.as_mut());
    let results = attempts.map(values::of_attempt).collect();
    match request.limit {
        1 => values::expand(&call, results).await?,
        _ => values::abridge(&call, results).await,
    }
    Ok(page)
}

fn is_map(task: &Task) -> bool {
    TaskId(task.number).phase() == Phase::Map
}

/// Gives the page's map tasks their items. Large items end the page early.
async fn add_items(
    call: &Call,
    request: &ListTasksRequest,
    id: RunId,
    page: &mut ListTasksResponse,
) -> Result<()> {
    let namespace = request.namespace.clone();
    let read = move |leader: &Leader, _| leader.state().item_lists(&namespace, id);
    let lists = match call.find(&request.namespace, id, read).await? {
        Found::Unfinished(lists, _) => lists,
        Found::Finished { ended, .. } => {
            let stages = ended.remains.and_then(|run| run.progress).unwrap_or_default().stages;
            stages.iter().map(|stage| (stage.list, stage.items, stage.batch)).collect()
        }
    };
    let shown = if request.limit == 1 { u32::MAX } else { FIRST_ITEMS };
    let ranges = page.tasks.iter_mut().map(|task| {
        let number = TaskId(task.number);
        let list = lists.get(number.stage()).filter(|_| is_map(task));
        let (list, items, batch) = list.copied().unwrap_or_default();
        let first = number.index().saturating_mul(batch).min(items);
        task.item_count = batch.min(items - first);
        (list, first..first + task.item_count.min(shown))
    });
    let items = call.partition.history().item_ranges(id, ranges.collect(), PAGE_BYTES);
    let items = items.await.map_err(failed)?;
    if let Some(left_out) = page.tasks.drain(items.len()..).next() {
        page.next_page = left_out.number.to_string();
    }
    page.tasks.iter_mut().zip(items).for_each(|(task, items)| task.items = items);
    Ok(())
}

async fn attempts(call: Call, request: ListAttemptsRequest) -> Result<ListAttemptsResponse> {
    let ((), offset) = call.inspect(|_, _| ()).await?;
    let mut page = call.history_at(offset).await?.list_attempts(&request).await.map_err(failed)?;
    values::abridge(&call, page.attempts.iter_mut().map(values::of_attempt).collect()).await;
    Ok(page)
}
