//! Joins what the leader holds, the unfinished runs, with what history holds.

use std::collections::BTreeMap;
use std::time::Duration;

use duely_core::{Leader, Now, Refusal, State};
use duely_history::{Error, History};
use duely_proto::store::RunEnded;
use duely_proto::time::Micros;
use duely_proto::v1::{RunFilter, RunState};
use duely_proto::{RunId, limits};
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::call::{Call, off_thread};
use super::error::{Result, refused};

/// How long an answer that rests on history waits for it.
pub(super) const CATCH_UP: Duration = Duration::from_secs(5);
/// How long an answer that history only adds to waits for it.
const SHORT_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const DEFAULT_PAGE: usize = 100;
/// A page ends early once it holds this much.
pub(super) const PAGE_BYTES: usize = 16 << 20;
/// The states of a run or a task that has not ended.
pub(super) const UNFINISHED: [RunState; 4] =
    [RunState::Scheduled, RunState::Queued, RunState::Running, RunState::Waiting];

/// A run, from whichever of the two has it.
pub(super) enum Found<T> {
    /// What was read from the leader, and the offset at which it was.
    Unfinished(T, i64),
    Finished {
        ended: Box<RunEnded>,
        identity: u64,
    },
}

impl Call {
    /// History, once it agrees with what the leader said at `offset`.
    pub async fn history_at(&self, offset: i64) -> Result<&History> {
        let history = self.partition.history();
        let behind = |_| Error::Behind { at: history.position(), wanted: offset };
        let reached = timeout(CATCH_UP, history.reached(offset)).await.map_err(behind).flatten();
        reached.map(|()| history).map_err(failed)
    }

    /// History, with a short wait: a master that is rebuilding it still tells of unfinished runs.
    pub async fn history_near(&self, offset: i64) -> &History {
        let history = self.partition.history();
        let _ = timeout(SHORT_WAIT, history.reached(offset)).await;
        history
    }

    /// Reads a run with `read` if the leader has it, and else from history.
    pub async fn find<T: Send + 'static>(
        &self,
        namespace: &str,
        id: RunId,
        read: impl Fn(&Leader, Now) -> Option<T> + Clone + Send + 'static,
    ) -> Result<Found<T>> {
        let mut history_moved = true;
        loop {
            let read = read.clone();
            let ((live, identity), offset) = self
                .inspect(move |leader, now| (read(leader, now), leader.state().identity()))
                .await?;
            match live {
                Some(live) => return Ok(Found::Unfinished(live, offset)),
                None => self.history_at(offset).await?,
            };
            if let Some(ended) = self.ended(namespace, id).await? {
                return Ok(Found::Finished { ended: Box::new(ended), identity });
            }
            // A retry between the two reads takes the run out of history again.
            if !std::mem::take(&mut history_moved) {
                return Err(no_run(namespace, id));
            }
        }
    }

    /// A finished run as history has it now. Another namespace's is as good as unknown.
    pub async fn ended(&self, namespace: &str, id: RunId) -> Result<Option<RunEnded>> {
        let ended = self.partition.history().run(id).await.map_err(failed)?;
        Ok(ended.filter(|ended| ended.run.as_ref().is_some_and(|run| run.namespace == namespace)))
    }

    /// A page of history's runs, with the id below which it goes on. `state` says which jobs have
    /// the filter's labels.
    pub async fn finished_runs(
        &self,
        state: &State,
        (namespace, filter): (&str, &RunFilter),
        below: RunId,
        limit: usize,
    ) -> Result<(Vec<RunEnded>, Option<RunId>)> {
        let history = self.partition.history();
        let page = if filter.labels.is_empty() {
            history.list_runs(namespace, filter, below, limit).await
        } else {
            let (state, own, labels) = (state.clone(), namespace.to_owned(), filter.labels.clone());
            let jobs = off_thread(move || duely_core::labelled_jobs(&state, &own, &labels)).await?;
            history.list_runs_of((namespace, &jobs), filter, below, limit).await
        };
        page.map(|page| (page.rows, page.next)).map_err(failed)
    }

    /// When a request's `wait` is over.
    pub fn until(&self, wait: Option<duely_proto::time::Duration>) -> Instant {
        Instant::now() + Duration::from_micros(wait.micros().max(0) as u64).min(LONGEST_WAIT)
    }

    /// Whether a request that waits should go on doing so.
    pub fn may_wait(&self, until: Instant) -> bool {
        Instant::now() < until && !self.api.master.stopping().is_cancelled()
    }
}

pub(super) fn failed(error: Error) -> Status {
    match error {
        Error::Invalid(_) => Status::invalid_argument(error.to_string()),
        Error::Missing(_) => Status::not_found(error.to_string()),
        _ => Status::unavailable(error.to_string()),
    }
}

pub(super) fn no_run(namespace: &str, id: RunId) -> Status {
    refused(Refusal::unknown_run(namespace, id))
}

pub(super) fn run_id(text: &str) -> Result<RunId> {
    RunId::parse(text).ok_or_else(|| {
        Status::invalid_argument(format!("id: {text:?} is not a run's, such as r-42"))
    })
}

pub(super) fn page_size(limit: u32) -> usize {
    if limit == 0 { DEFAULT_PAGE } else { limits::PAGE.min(limit as usize) }
}

/// Refuses a filter with more tags or parameters than any run has.
pub(super) fn check_filter(filter: &RunFilter) -> Result<()> {
    check_labels("filter.labels", &filter.labels)?;
    let counts = [
        ("tags", filter.tags.len(), limits::TAGS),
        ("params", filter.params.len(), limits::PARAMS),
    ];
    match counts.into_iter().find(|(_, count, most)| count > most) {
        Some((field, _, most)) => {
            Err(Status::invalid_argument(format!("filter.{field}: give at most {most}")))
        }
        None => Ok(()),
    }
}

/// Refuses labels that no job could have.
pub(super) fn check_labels(field: &str, labels: &BTreeMap<String, String>) -> Result<()> {
    let checked = duely_spec::validate_labels(field, labels);
    checked.map_err(|cause| Status::invalid_argument(cause.to_string()))
}

pub(super) fn check_numeric_page(page: &str) -> Result<()> {
    if page.is_empty() || page.parse::<u64>().is_ok() { Ok(()) } else { Err(bad_page()) }
}

pub(super) fn bad_page() -> Status {
    Status::invalid_argument("page: use the `next_page` of the last answer, or leave it empty")
}
