//! The jobs that need or trigger one another: their runs of one day, and running that day again.

use std::cmp::Reverse;
use std::ops::Range;

use duely_core::{Command, Reply, State};
use duely_proto::RunId;
use duely_proto::time::timestamp;
use duely_proto::v1::{GetGraphRequest, Graph, RerunRequest, RerunResponse, RunFilter};
use duely_spec::Period;
use tonic::Status;

use super::call::Call;
use super::error::{Result, unexpected};
use super::history::failed;
use super::table::methods;

methods! {
    GetGraph: Viewer, leader, get;
    Rerun: Operator, leader, rerun, repeatable_if(is_dry_run);
}

/// How many runs of the day a job shows.
const RUNS: usize = 100;

fn is_dry_run(request: &RerunRequest) -> bool {
    request.dry_run
}

async fn rerun(call: Call, request: RerunRequest) -> Result<RerunResponse> {
    match call.command(Command::Rerun(request)).await? {
        Reply::Rerun(answer) => Ok(answer),
        other => Err(unexpected(other)),
    }
}

async fn get(call: Call, request: GetGraphRequest) -> Result<Graph> {
    let namespace = request.namespace.clone();
    let read = move |state: &State, now| (with_unfinished(state, &request, now), state.clone());
    let ((found, state), offset) = call.read_state(read).await?;
    let (mut graph, filters) = found?;
    let history = call.history_at(offset).await?;
    let finished = history.briefs(&namespace, &filters, RUNS).await.map_err(failed)?;
    for (job, finished) in graph.jobs.iter_mut().zip(finished) {
        // History may be ahead of the state, and have the end of what that shows as unfinished.
        let is_new = |id: &str| !RunId::parse(id).is_some_and(|id| state.has_run(id));
        job.runs.extend(finished.into_iter().filter(|run| is_new(&run.id)));
        job.runs.sort_by_key(|run| Reverse(RunId::parse(&run.id)));
        job.runs.truncate(RUNS);
    }
    Ok(graph)
}

/// The graph with the unfinished runs, and for each of its jobs the filter of that day's runs.
fn with_unfinished(
    state: &State,
    request: &GetGraphRequest,
    now: i64,
) -> Result<(Graph, Vec<RunFilter>)> {
    let GetGraphRequest { namespace, job, day } = request;
    // A graph without jobs would hide that the day is none.
    times_of(day, "", now)?;
    let no_job = || Status::not_found(format!("namespace {namespace:?} has no job {job:?}"));
    let mut graph = duely_core::graph(state, request).ok_or_else(no_job)?;
    let mut filters = Vec::new();
    for job in &graph.jobs {
        let times = times_of(day, &job.timezone, now)?;
        let (since, until) = (Some(timestamp(times.start)), Some(timestamp(times.end - 1)));
        filters.push(RunFilter { job: job.name.clone(), since, until, ..RunFilter::default() });
    }
    let unfinished = state.unfinished_runs_of(namespace, &filters, RUNS, now);
    graph.jobs.iter_mut().zip(unfinished).for_each(|(job, runs)| job.runs = runs);
    Ok((graph, filters))
}

fn times_of(day: &str, zone: &str, now: i64) -> Result<Range<i64>> {
    if day.is_empty() {
        return Ok(duely_spec::period_around(Period::Day, now, zone));
    }
    let times = duely_spec::parse_day(day, zone);
    times.map_err(|cause| Status::invalid_argument(format!("day: {cause}")))
}
