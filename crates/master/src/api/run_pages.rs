//! Fetches what a [`RunCursor`] needs for one page of runs.

use duely_core::{Chosen, ListedRun, RunCursor, State};
use duely_proto::RunId;
use duely_proto::v1::{ListRunsRequest, ListRunsResponse, Run, RunFilter};
use prost::Message;

use super::call::{Call, off_thread};
use super::error::Result;
use super::history::{PAGE_BYTES, bad_page, check_filter, page_size};

/// How many runs are read on the scheduling loop at a time.
const RUNS_A_READ: usize = 100;

pub(super) async fn read(call: &Call, request: ListRunsRequest) -> Result<ListRunsResponse> {
    let filter = request.filter.clone().unwrap_or_default();
    check_filter(&filter)?;
    if RunCursor::by_id(RunId::MAX).history_below(&filter).is_none() {
        return read_once(call, &request).await;
    }
    // A run that is reopened in the midst of a read can be missed in the state and in history. That
    // is rare, so changes to finished runs are held off only for a second try.
    let lock = &call.api.revising[call.partition.number() as usize];
    let changes = || lock.try_read().map(|count| *count).ok();
    if let Some(before) = changes() {
        let page = read_once(call, &request).await?;
        if changes() == Some(before) {
            return Ok(page);
        }
    }
    let _held = lock.read().await;
    read_once(call, &request).await
}

async fn read_once(call: &Call, request: &ListRunsRequest) -> Result<ListRunsResponse> {
    let (namespace, limit) = (&request.namespace, page_size(request.limit));
    let filter = request.filter.clone().unwrap_or_default();
    let (state, offset) = call.inspect(|leader, _| leader.state().clone()).await?;
    let mut cursor = match request.page.as_str() {
        "" => RunCursor::start(&state, &filter),
        page => RunCursor::parse(page).ok_or_else(bad_page)?,
    };
    let (mut runs, mut bytes) = (Vec::new(), 0);
    loop {
        if cursor.history_below(&filter).is_some() {
            call.history_at(offset).await?;
        }
        let room = limit - runs.len();
        let Chosen { runs: chosen, rest } =
            choose(call, &state, (namespace, &filter), &cursor, room).await?;
        let mut chosen = chosen.into_iter().peekable();
        while chosen.peek().is_some() {
            let some = chosen.by_ref().take(RUNS_A_READ).collect();
            for (id, run) in read_each(call, namespace, some).await? {
                if bytes >= PAGE_BYTES {
                    return Ok(ListRunsResponse { runs, next_page: cursor.to_string() });
                }
                let run =
                    run.filter(|it| filter.states.is_empty() || filter.states.contains(&it.state));
                cursor.pass(id, run.is_some());
                bytes += run.as_ref().map_or(0, Run::encoded_len);
                runs.extend(run.map(|run| Run { attempts: Vec::new(), ..run }));
            }
        }
        match cursor.then(rest) {
            // The page goes on with the second part.
            Some(next) if rest.is_none() => cursor = next,
            next => {
                let next_page = next.map(|next| next.to_string()).unwrap_or_default();
                return Ok(ListRunsResponse { runs, next_page });
            }
        }
    }
}

/// The cursor's next runs. History must have caught up with `state`.
pub(super) async fn choose(
    call: &Call,
    state: &State,
    (namespace, filter): (&str, &RunFilter),
    cursor: &RunCursor,
    room: usize,
) -> Result<Chosen> {
    let finished = match cursor.history_below(filter) {
        Some(below) => call.finished_runs(state, (namespace, filter), below, room).await?,
        None => (Vec::new(), None),
    };
    let (state, cursor) = (state.clone(), cursor.clone());
    let (namespace, filter, now) = (namespace.to_owned(), filter.clone(), duely_service::now_us());
    off_thread(move || cursor.choose(&state, (&namespace, &filter), finished, room, now)).await
}

/// The runs as they are now. Those that were unfinished a moment ago may have ended.
async fn read_each(
    call: &Call,
    namespace: &str,
    listed: Vec<ListedRun>,
) -> Result<Vec<(RunId, Option<Run>)>> {
    let unfinished = listed.iter().filter(|run| matches!(run, ListedRun::Unfinished(_)));
    let (own, ids) = (namespace.to_owned(), Vec::from_iter(unfinished.map(ListedRun::id)));
    let (live, offset) = match ids.is_empty() {
        true => (Vec::new(), 0),
        false => {
            let read = call.inspect(move |leader, now| {
                Vec::from_iter(ids.iter().map(|id| leader.run(&own, *id, now)))
            });
            read.await?
        }
    };
    let (mut live, mut runs) = (live.into_iter(), Vec::new());
    for run in listed {
        let id = run.id();
        let run = match run {
            ListedRun::Finished(ended) => ended.run,
            ListedRun::Unfinished(_) => match live.next().flatten() {
                Some(run) => Some(run),
                None => {
                    call.history_at(offset).await?;
                    call.ended(namespace, id).await?.and_then(|ended| ended.run)
                }
            },
        };
        runs.push((id, run));
    }
    Ok(runs)
}
