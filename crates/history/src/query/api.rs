//! The queries that callers can make. Each runs on the blocking pool, against one snapshot.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use duely_proto::store::{BodyChunk, RunEnded};
use duely_proto::v1::{
    Attempt, ListAttemptsRequest, ListAttemptsResponse, ListAuditRequest, ListAuditResponse,
    ListEventsRequest, ListEventsResponse, Run, RunBrief, RunFilter,
};
use duely_proto::wire::Items;
use duely_proto::{RunId, TaskId};
use rusqlite::Connection;

use super::bodies::{self, Unread};
use super::items::{self, Map};
use super::stages::{self, StageTimes};
use super::stale::Search;
use super::{Page, attempts, audit, events, parse_token, runs, search};
use crate::error::Fault;
use crate::{History, Result, micros, now};

const READ_A_VALUE: &str = "read a large value";

impl History {
    /// How a run ended. `None` for one that is unknown, unfinished, reopened or expired.
    pub async fn run(&self, id: RunId) -> Result<Option<RunEnded>> {
        self.read("read a run", move |db| runs::get(db, id)).await
    }

    /// Whether there is any finished run, of any namespace.
    pub async fn has_runs(&self) -> Result<bool> {
        self.read("look for runs", |db| Ok(db.prepare("SELECT 1 FROM runs")?.exists([])?)).await
    }

    /// Up to `limit` finished runs with ids below `before`, highest first. Both ends of the
    /// filter's times are inclusive. A page's `next` is the `before` of the next.
    pub async fn list_runs(
        &self,
        namespace: &str,
        filter: &RunFilter,
        before: RunId,
        limit: usize,
    ) -> Result<Page<RunEnded, RunId>> {
        let search = search::Search::new(namespace, filter, before);
        self.read("list runs", move |db| runs::list(db, &search, before, limit)).await
    }

    /// The same, of these jobs only. History knows no labels, so this is how to filter by them.
    pub async fn list_runs_of(
        &self,
        (namespace, jobs): (&str, &[String]),
        filter: &RunFilter,
        before: RunId,
        limit: usize,
    ) -> Result<Page<RunEnded, RunId>> {
        let search = search::Search::new(namespace, filter, before).among(namespace, jobs);
        self.read("list runs", move |db| runs::list(db, &search, before, limit)).await
    }

    /// For each of these filters in turn, the newest `count` finished runs that pass it.
    pub async fn briefs(
        &self,
        namespace: &str,
        filters: &[RunFilter],
        count: usize,
    ) -> Result<Vec<Vec<RunBrief>>> {
        let searches = filters.iter().map(|it| search::Search::new(namespace, it, RunId::MAX));
        let searches = Vec::from_iter(searches);
        let read = move |db: &Connection| -> Result<Vec<Vec<RunBrief>>, Fault> {
            searches.iter().map(|search| runs::briefs(db, search, count)).collect()
        };
        self.read("list jobs' runs", read).await
    }

    /// Of the finished runs after `newer_than` that are wanted, the newest that succeeded, or else
    /// the newest. Only those that pass the filter are looked at, and the records of many instants
    /// that would pass it but for beginning before its `since`.
    pub async fn best_run(
        &self,
        namespace: &str,
        filter: RunFilter,
        newer_than: RunId,
        is_wanted: impl Fn(&Run) -> bool + Send + 'static,
    ) -> Result<Option<Run>> {
        let namespace = namespace.to_owned();
        let read = move |db: &Connection| {
            runs::best(db, (namespace.as_str(), &filter), newer_than, is_wanted)
        };
        self.read("look for a run that another needs", read).await
    }

    /// The matching events of exactly the request's namespace, newest first.
    pub async fn list_events(&self, request: ListEventsRequest) -> Result<ListEventsResponse> {
        let numbers = events::numbers(&request)?;
        self.read("list events", move |db| events::list(db, &request, numbers)).await
    }

    /// For each of these jobs in turn, its last `count` finished runs, newest first.
    pub async fn recent(
        &self,
        namespace: &str,
        jobs: Vec<String>,
        count: u32,
    ) -> Result<Vec<Vec<RunBrief>>> {
        let namespace = namespace.to_owned();
        self.read("list jobs' latest runs", move |db| runs::recent(db, &namespace, &jobs, count))
            .await
    }

    /// A run's latest `limit` attempts, oldest first.
    pub async fn attempts(&self, run: RunId, limit: usize) -> Result<Vec<Attempt>> {
        self.read("read a run's attempts", move |db| attempts::of_run(db, run, i64::MAX, limit))
            .await
    }

    /// The same for each of these runs in turn, as they were when the batch of that time ended it.
    pub async fn attempts_at_ends(
        &self,
        ends: Vec<(RunId, i64)>,
        limit: usize,
    ) -> Result<Vec<Vec<Attempt>>> {
        let read = move |db: &Connection| {
            ends.into_iter().map(|end| attempts::at_end(db, end, limit)).collect()
        };
        self.read("read runs' attempts", read).await
    }

    /// The latest attempt of each of these tasks that has had one.
    pub async fn latest_attempts(
        &self,
        run: RunId,
        tasks: impl IntoIterator<Item = TaskId>,
    ) -> Result<BTreeMap<TaskId, Attempt>> {
        let tasks = Vec::from_iter(tasks);
        self.read("read tasks' attempts", move |db| attempts::latest(db, run, tasks)).await
    }

    /// Every attempt of the first `limit` tasks in a range that have had any, by task and then by
    /// number. A page's `next` is where the next range starts.
    pub async fn task_attempts(
        &self,
        run: RunId,
        tasks: RangeInclusive<TaskId>,
        limit: usize,
    ) -> Result<Page<(TaskId, Attempt), TaskId>> {
        self.read("read tasks' attempts", move |db| attempts::of_tasks(db, run, tasks, limit)).await
    }

    /// A namespace's attempts, the one whose end was recorded last first.
    pub async fn list_attempts(
        &self,
        request: &ListAttemptsRequest,
    ) -> Result<ListAttemptsResponse> {
        let (below, request) = (parse_token(&request.page)?, request.clone());
        self.read("list attempts", move |db| attempts::list(db, &request, below)).await
    }

    /// The whole chunk of a list that holds item number `item`. To read a range, ask again for the
    /// item after the chunk's last. An item that is not held is [`Error::Missing`].
    pub async fn items(&self, run: RunId, list: u64, item: u32) -> Result<Items> {
        self.read("read a run's items", move |db| items::chunk(db, run, list, item)).await?
    }

    /// The items of each range in turn, where a range comes with the id of its list. Once
    /// `max_bytes` are read, the range under way ends early and the later ones are left out. A
    /// range also ends at an item that is not held.
    pub async fn item_ranges(
        &self,
        run: RunId,
        ranges: Vec<(u64, Range<u32>)>,
        max_bytes: usize,
    ) -> Result<Vec<Vec<String>>> {
        self.read("read tasks' items", move |db| items::ranges(db, run, ranges, max_bytes)).await
    }

    /// The input of a stage's reduce task: a line for each of the list's `items`, which its map
    /// tasks took `batch` at a time.
    pub fn outcomes(
        &self,
        run: RunId,
        stage: usize,
        list: u64,
        items: u32,
        batch: u32,
    ) -> Outcomes {
        let map = Map { run, stage, list, items, batch };
        Outcomes { history: self.clone(), map, next: 0, results: None }
    }

    /// The times of each of these stages of a run, in turn.
    pub async fn stage_times(&self, run: RunId, stages: Vec<usize>) -> Result<Vec<StageTimes>> {
        let times = move |db: &Connection| {
            stages.into_iter().map(|stage| stages::times(db, run, stage)).collect()
        };
        self.read("read when a run's steps ran", times).await
    }

    /// Each of these texts of runs, with bodies in the place of its references. One is
    /// [`Error::Missing`](crate::Error::Missing) unless its run holds all of them, whole.
    ///
    /// A body never changes, so this waits for history to reach `offset` only if one is missing.
    pub async fn expand(
        &self,
        texts: Vec<(RunId, String)>,
        offset: i64,
    ) -> Result<Vec<Result<String>>> {
        let texts = Arc::new(texts);
        let query = move |db: &Connection| -> Result<Vec<Result<String>>, Fault> {
            texts.iter().map(|(run, text)| bodies::expand(db, *run, text)).collect()
        };
        let first = self.read(READ_A_VALUE, query.clone()).await?;
        if first.iter().all(Result::is_ok) {
            return Ok(first);
        }
        self.reached(offset).await?;
        self.read(READ_A_VALUE, query).await
    }

    /// Like [`expand`](Self::expand), for one text that is to be read a piece at a time.
    pub async fn expansion(&self, run: RunId, text: &str, offset: i64) -> Result<Expansion> {
        let checked = Arc::<str>::from(text);
        let check = move |db: &Connection| bodies::check(db, run, &checked);
        if self.read(READ_A_VALUE, check.clone()).await?.is_err() {
            self.reached(offset).await?;
            self.read(READ_A_VALUE, check).await??;
        }
        Ok(Expansion { history: self.clone(), unread: Some(Unread::of(run, text)) })
    }

    /// What must be written to the journal again, so that the bodies of runs that have not finished
    /// do not hold the [trim point](Self::trim_point) back beyond history's
    /// [reach](Self::reach).
    pub fn stale_chunks(&self) -> StaleChunks {
        let reach = self.reach();
        let cutoff = reach.cut_at.unwrap_or(now().saturating_sub(micros(reach.span)));
        StaleChunks { history: self.clone(), cutoff, search: Some(Search::START) }
    }

    /// Like [`search_audit`](Self::search_audit), with no filter.
    pub async fn audit(
        &self,
        namespace: &str,
        limit: u32,
        page: &str,
    ) -> Result<ListAuditResponse> {
        let (namespace, page) = (namespace.into(), page.into());
        self.search_audit(ListAuditRequest { namespace, limit, page, ..Default::default() }).await
    }

    /// The matching entries of exactly the request's namespace, newest first.
    pub async fn search_audit(&self, request: ListAuditRequest) -> Result<ListAuditResponse> {
        let last = parse_token(&request.page)?;
        self.read("list the audit trail", move |db| audit::search(db, request, last)).await
    }

    async fn read<T: Send + 'static>(
        &self,
        operation: &'static str,
        query: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        self.shared().journal.store.read(operation, query).await
    }
}

/// `{"item":..,"state":"succeeded"|"failed","result":..}` lines, in the order of the items.
pub struct Outcomes {
    history: History,
    map: Map,
    next: u32,
    results: Option<items::Results>,
}

impl Outcomes {
    /// The next whole lines, or `None` after the last. All but the last take a few hundred KiB.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let (map, from) = (self.map, self.next);
        if from >= map.items {
            return Ok(None);
        }
        let mut results = self.results.take();
        let read = move |db: &Connection| Ok((map.block(db, from, &mut results)?, results));
        let (block, results) = self.history.read("read items' outcomes", read).await?;
        let (lines, next) = block?;
        (self.next, self.results) = (next, results);
        Ok(Some(lines.into_bytes()))
    }
}

/// A text with bodies in the place of its references.
pub struct Expansion {
    history: History,
    unread: Option<Unread>,
}

impl Expansion {
    /// The next piece, which may end within a character, or `None` after the last. After an error,
    /// begin anew.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(mut unread) = self.unread.take().filter(|unread| !unread.is_empty()) else {
            return Ok(None);
        };
        let read = move |db: &Connection| Ok((unread.take_piece(db)?, unread));
        let (piece, unread) = self.history.read(READ_A_VALUE, read).await?;
        self.unread = Some(unread);
        piece.map(Some)
    }
}

/// One search for chunks to write again, oldest first.
pub struct StaleChunks {
    history: History,
    cutoff: i64,
    search: Option<Search>,
}

impl StaleChunks {
    /// The next small batch, which may be empty, or `None` after the last. A chunk without data
    /// stands for a holder alone. Let history see one batch written before you ask for the next.
    pub async fn next(&mut self) -> Result<Option<Vec<BodyChunk>>> {
        let (Some(search), cutoff) = (self.search, self.cutoff) else { return Ok(None) };
        let read = move |db: &Connection| search.next(db, cutoff);
        let (chunks, rest) = self.history.read("look for old large values", read).await?;
        self.search = rest;
        Ok(Some(chunks))
    }
}
