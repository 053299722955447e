//! Cancelling, retrying and marking many runs.
//!
//! A dry run gives the ids of the runs that the action can be taken on. A caller that sends them
//! back acts on exactly those, however many more have come to match the filter meanwhile.

use std::collections::BTreeSet;

use duely_core::{Command, LeftOut, ListedRun, Reply, RunCursor, State};
use duely_proto::store::RunEnded;
use duely_proto::time::Micros;
use duely_proto::v1::{BulkRequest, BulkResponse, RunFilter, RunState};
use duely_proto::{RunId, limits};
use duely_spec::format_time;
use tonic::{Code, Status};

use super::call::{Call, off_thread};
use super::error::{Result, unexpected};
use super::history::{UNFINISHED, bad_page, check_filter, run_id};
use super::revise::FinishedRunsLock;
use super::run_pages;
use super::table::methods;

methods! {
    CancelMany: Operator, leader, cancel;
    RetryMany: Operator, leader, retry;
    MarkMany: Operator, leader, mark;
}

/// How many runs one command changes, which bounds its time on the scheduling thread.
const RUNS_A_COMMAND: usize = 1_000;
const NO_MATCH: &str = "it no longer matches the filter";

/// One request, and what it has come to so far.
struct Bulk {
    namespace: String,
    filter: RunFilter,
    dry_run: bool,
    /// The only runs to act on; empty for all that match.
    ids: BTreeSet<RunId>,
    /// Where a dry run goes on.
    below: RunId,
    answer: BulkResponse,
    left_out: LeftOut,
}

impl Bulk {
    /// `states` stands in for a filter that names none.
    fn new(request: BulkRequest, states: &[RunState]) -> Result<Bulk> {
        let BulkRequest { namespace, filter, dry_run, ids, page, .. } = request;
        let mut filter = filter.unwrap_or_default();
        check_filter(&filter)?;
        if filter.states.is_empty() {
            filter.states = states.iter().map(|state| *state as i32).collect();
        }
        if ids.len() > limits::RUNS_A_REQUEST {
            let most = limits::RUNS_A_REQUEST;
            return Err(Status::invalid_argument(format!("ids: give at most {most} a request")));
        }
        let ids = ids.iter().map(|id| run_id(id)).collect::<Result<_>>()?;
        let below =
            if page.is_empty() { RunId::MAX } else { RunId::parse(&page).ok_or_else(bad_page)? };
        let (answer, left_out) = <_>::default();
        Ok(Bulk { namespace, filter, dry_run, ids, below, answer, left_out })
    }

    async fn send(&mut self, call: &Call, command: Command) -> Result<()> {
        match call.command(command).await.map_err(|status| self.partway(status))? {
            Reply::Changed(changed, left_out) => {
                self.answer.changed += changed;
                self.left_out.merge(left_out);
                Ok(())
            }
            other => Err(unexpected(other)),
        }
    }

    /// Adds to a dry run these runs, each with why the action cannot be taken on it.
    fn count(&mut self, runs: Vec<(RunId, Option<String>)>) {
        for (id, obstacle) in runs {
            match obstacle {
                Some(reason) => self.left_out.add(reason),
                None => self.answer.ids.push(id.to_string()),
            }
        }
        self.answer.matched = self.answer.ids.len() as u64;
    }

    /// A failure after some runs were changed must not pass for one that changed nothing.
    fn partway(&self, status: Status) -> Status {
        let changed = self.answer.changed;
        if changed == 0 {
            return status;
        }
        let code = if status.code() == Code::Unavailable { Code::Unknown } else { status.code() };
        Status::new(code, format!("after {changed} runs were changed: {}", status.message()))
    }

    /// The filter as the flags of `duely runs`, for the audit trail.
    fn filter_words(&self) -> String {
        let RunFilter { job, since, until, min_attempts, tags, params, key, labels, .. } =
            &self.filter;
        let states: Vec<&str> = self.filter.states().map(RunState::word).collect();
        let flags = [
            (!job.is_empty()).then(|| format!("--job {job}")),
            Some(format!("--state {}", states.join(","))),
            since.map(|since| format!("--since {}", format_time(since.micros()))),
            until.map(|until| format!("--until {}", format_time(until.micros()))),
            (*min_attempts > 0).then(|| format!("--min-attempts {min_attempts}")),
            (!key.is_empty()).then(|| format!("--key {key}")),
        ];
        let tags = tags.iter().map(|(name, value)| format!("--tag {name}={value}"));
        let params = params.iter().map(|(name, value)| format!("--param {name}={value}"));
        let labels = labels.iter().map(|(name, value)| format!("--label {name}={value}"));
        Vec::from_iter(flags.into_iter().flatten().chain(labels).chain(tags).chain(params))
            .join(" ")
    }

    /// `rest` is the id below which more runs match, if any do.
    fn finish(self, rest: Option<RunId>) -> BulkResponse {
        let next_page = rest.filter(|_| self.dry_run).map(|id| id.to_string()).unwrap_or_default();
        BulkResponse { next_page, left_out: self.left_out.into_messages(), ..self.answer }
    }
}

async fn cancel(call: Call, request: BulkRequest) -> Result<BulkResponse> {
    // Runs that are cancelled and still stopping would match again and again.
    let mut bulk = Bulk::new(request, &UNFINISHED)?;
    let (namespace, filter, only) = (bulk.namespace.clone(), bulk.filter.clone(), bulk.ids.clone());
    // A dry run counts all that match, though it lists only a page.
    let (below, most) =
        (bulk.below, if bulk.dry_run { usize::MAX } else { limits::RUNS_A_REQUEST + 1 });
    let search = move |state: &State, now| match only.is_empty() {
        true => state.find_runs(&namespace, &filter, below, most, now),
        false => {
            let matches = |id: &RunId| state.run_matches(&namespace, &filter, *id, now);
            only.into_iter().rev().filter(matches).collect()
        }
    };
    let (mut ids, _) = call.read_state(search).await?;
    (ids.len()..bulk.ids.len()).for_each(|_| bulk.left_out.add(NO_MATCH));
    let (all, rest) = (ids.len(), ids.get(limits::RUNS_A_REQUEST).map(|id| RunId(id.0 + 1)));
    ids.truncate(limits::RUNS_A_REQUEST);
    if bulk.dry_run {
        (bulk.answer.matched, bulk.answer.ids) =
            (all as u64, ids.iter().map(RunId::to_string).collect());
        return Ok(bulk.finish(rest));
    }
    (bulk.answer.matched, bulk.answer.more) = (ids.len() as u64, rest.is_some());
    for runs in ids.chunks(RUNS_A_COMMAND) {
        let (namespace, filter) = (bulk.namespace.clone(), bulk.filter_words());
        bulk.send(&call, Command::CancelMany { namespace, runs: runs.into(), filter }).await?;
    }
    Ok(bulk.finish(rest))
}

async fn retry(call: Call, request: BulkRequest) -> Result<BulkResponse> {
    let mut bulk = Bulk::new(request, &[RunState::Failed])?;
    // One lock serves every page: each holds other runs than those before it.
    let lock = FinishedRunsLock::take(&call).await?;
    if !bulk.ids.is_empty() {
        let ids: Vec<RunId> = bulk.ids.iter().rev().copied().collect();
        for ids in ids.chunks(RUNS_A_COMMAND) {
            let mut runs = Vec::new();
            for id in ids {
                let ended =
                    call.ended(&bulk.namespace, *id).await.map_err(|it| bulk.partway(it))?;
                let matches = |run| lock.baseline.state().finished_run_matches(&bulk.filter, run);
                let is_wanted = ended.as_ref().and_then(|it| it.run.as_ref()).is_some_and(matches);
                match ended.filter(|ended| is_wanted && lock.baseline.is_finished(ended)) {
                    Some(ended) => runs.push(ended),
                    None => bulk.left_out.add(NO_MATCH),
                }
            }
            retry_page(&call, &mut bulk, &lock, runs).await?;
        }
        return Ok(bulk.finish(None));
    }
    let mut below = Some(bulk.below);
    while let Some(before) = below {
        // Runs that cannot be retried do not count, or they would hide the rest from every call.
        let done = if bulk.dry_run { bulk.answer.matched } else { bulk.answer.changed };
        let room = RUNS_A_COMMAND.min(limits::RUNS_A_REQUEST - done as usize);
        if room == 0 {
            bulk.answer.more = true;
            break;
        }
        let wanted = (&*bulk.namespace, &bulk.filter);
        let page = call.finished_runs(lock.baseline.state(), wanted, before, room).await;
        let (mut runs, next) = page.map_err(|status| bulk.partway(status))?;
        runs.retain(|ended| lock.baseline.is_finished(ended));
        below = next;
        retry_page(&call, &mut bulk, &lock, runs).await?;
    }
    Ok(bulk.finish(below))
}

async fn retry_page(
    call: &Call,
    bulk: &mut Bulk,
    lock: &FinishedRunsLock<'_>,
    runs: Vec<RunEnded>,
) -> Result<()> {
    let (namespace, state) = (bulk.namespace.clone(), lock.baseline.state().clone());
    if bulk.dry_run {
        let check = move |ended: RunEnded| {
            (RunId(ended.id), state.retry_obstacle(&namespace, ended, duely_service::now_us()))
        };
        bulk.count(off_thread(|| runs.into_iter().map(check).collect()).await?);
    } else if !runs.is_empty() {
        bulk.answer.matched += runs.len() as u64;
        let (runs, filter) = (lock.baseline.finished(runs), bulk.filter_words());
        bulk.send(call, Command::RetryMany { namespace, runs, filter }).await?;
    }
    Ok(())
}

async fn mark(call: Call, request: BulkRequest) -> Result<BulkResponse> {
    let outcome = request.mark();
    let mut bulk = match outcome {
        RunState::Succeeded => Bulk::new(request, &[RunState::Failed])?,
        RunState::Failed => Bulk::new(request, &UNFINISHED)?,
        _ => return Err(Status::invalid_argument("mark: it must be succeeded or failed")),
    };
    let lock = FinishedRunsLock::take(&call).await?;
    let state = lock.baseline.state();
    if !bulk.ids.is_empty() {
        let ids: Vec<RunId> = bulk.ids.iter().rev().copied().collect();
        for ids in ids.chunks(RUNS_A_COMMAND) {
            let mut runs = Vec::new();
            for &id in ids {
                if state.run_matches(&bulk.namespace, &bulk.filter, id, duely_service::now_us()) {
                    runs.push(ListedRun::Unfinished(id));
                    continue;
                }
                let ended = call.ended(&bulk.namespace, id).await.map_err(|it| bulk.partway(it))?;
                let matches = |run| state.finished_run_matches(&bulk.filter, run);
                let is_wanted = ended.as_ref().and_then(|it| it.run.as_ref()).is_some_and(matches);
                match ended.filter(|ended| is_wanted && lock.baseline.is_finished(ended)) {
                    Some(ended) => runs.push(ListedRun::Finished(Box::new(ended))),
                    None => bulk.left_out.add(NO_MATCH),
                }
            }
            mark_page(&call, &mut bulk, &lock, outcome, runs).await?;
        }
        return Ok(bulk.finish(None));
    }
    let mut below = Some(bulk.below);
    while let Some(before) = below {
        let done = if bulk.dry_run { bulk.answer.matched } else { bulk.answer.changed };
        let room = RUNS_A_COMMAND.min(limits::RUNS_A_REQUEST - done as usize);
        if room == 0 {
            bulk.answer.more = true;
            break;
        }
        let (wanted, cursor) = ((&*bulk.namespace, &bulk.filter), RunCursor::by_id(before));
        let chosen = run_pages::choose(&call, state, wanted, &cursor, room).await;
        let chosen = chosen.map_err(|status| bulk.partway(status))?;
        below = chosen.rest;
        mark_page(&call, &mut bulk, &lock, outcome, chosen.runs).await?;
    }
    Ok(bulk.finish(below))
}

async fn mark_page(
    call: &Call,
    bulk: &mut Bulk,
    lock: &FinishedRunsLock<'_>,
    outcome: RunState,
    runs: Vec<ListedRun>,
) -> Result<()> {
    let (namespace, state) = (bulk.namespace.clone(), lock.baseline.state().clone());
    if bulk.dry_run {
        let check = move |run: ListedRun| match run {
            ListedRun::Unfinished(id) => (id, None),
            ListedRun::Finished(ended) => {
                let now = duely_service::now_us();
                (RunId(ended.id), state.mark_obstacle(&namespace, *ended, outcome, now))
            }
        };
        bulk.count(off_thread(|| runs.into_iter().map(check).collect()).await?);
    } else if !runs.is_empty() {
        bulk.answer.matched += runs.len() as u64;
        let (mut unfinished, mut ends) = (Vec::new(), Vec::new());
        runs.into_iter().for_each(|run| match run {
            ListedRun::Unfinished(id) => unfinished.push(id),
            ListedRun::Finished(ended) => ends.push(*ended),
        });
        let (finished, filter) = (lock.baseline.finished(ends), bulk.filter_words());
        let command = Command::MarkMany { namespace, state: outcome, unfinished, finished, filter };
        bulk.send(call, command).await?;
    }
    Ok(())
}
