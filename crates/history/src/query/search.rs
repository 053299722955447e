//! Finds the finished runs that pass a filter, the newest first.

use std::collections::HashSet;

use duely_proto::RunId;
use duely_proto::time::Micros;
use duely_proto::v1::{RunFilter, RunState};
use rusqlite::{Connection, OptionalExtension, Row};

use super::among::Among;
use super::candidates::Candidates;
use crate::error::Fault;
use crate::journal::labels::{self, Label};
use crate::journal::packing::{COLUMNS, NEXT_COLUMN};
use crate::journal::schema::{SPAN_BITS, ZONE_BITS, job_key, namespace_key, state_bit, zone_ids};

/// Is shown a row that begins with [`COLUMNS`], and says whether to go on.
type Visit<'a> = &'a mut dyn FnMut(&Row) -> Result<bool, Fault>;

/// A filter, in the terms of the tables.
pub(super) struct Search {
    namespace: i64,
    job: Option<i64>,
    states: i64,
    attempts: u32,
    since: i64,
    until: i64,
    highest: i64,
    labels: Vec<i64>,
    /// If set, the run must be of one of these jobs.
    jobs: Option<HashSet<i64>>,
}

impl Search {
    pub fn new(namespace: &str, filter: &RunFilter, before: RunId) -> Search {
        let (namespace, job) = (namespace.as_bytes(), filter.job.as_bytes());
        let key = (!filter.key.is_empty()).then_some(Label::Key(filter.key.as_bytes()));
        let tags = filter.tags.iter().map(|(name, it)| Label::Tag(name.as_bytes(), it.as_bytes()));
        let params =
            filter.params.iter().map(|(name, it)| Label::Param(name.as_bytes(), it.as_bytes()));
        let labels = key.into_iter().chain(tags).chain(params);
        Search {
            namespace: namespace_key(namespace),
            job: (!job.is_empty()).then(|| job_key(namespace, job)),
            states: filter.states.iter().map(|s| state_bit(*s)).reduce(|a, b| a | b).unwrap_or(-1),
            attempts: filter.min_attempts,
            since: filter.since.map_or(i64::MIN, |time| time.micros()),
            until: filter.until.map_or(i64::MAX, |time| time.micros()),
            highest: before.0.try_into().map_or(i64::MAX, |before: i64| before - 1),
            labels: labels.map(|label| label.key(namespace)).collect(),
            jobs: None,
        }
    }

    /// Confines it to the runs of these jobs.
    pub fn among(self, namespace: &str, jobs: &[String]) -> Search {
        let keys = jobs.iter().map(|job| job_key(namespace.as_bytes(), job.as_bytes()));
        Search { jobs: Some(keys.collect()), ..self }
    }

    /// Asks for one more label.
    pub fn with(mut self, label: i64) -> Search {
        self.labels.push(label);
        self
    }

    /// Shows each matching row to `visit`, until that returns false.
    pub fn each(
        &self,
        db: &Connection,
        mut visit: impl FnMut(&Row) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        // Until an earlier release's runs have their labels, each run is looked at.
        let by_label = !self.labels.is_empty() && labels::missing_below(db)?.is_none();
        let mut highest = self.highest;
        let mut demands = if by_label { self.demands() } else { Vec::new() };
        let mut among = self.jobs.as_ref().map(Among::new);
        let mut visit = |row: &Row| match &self.jobs {
            Some(jobs) if !jobs.contains(&row.get(NEXT_COLUMN)?) => Ok(true),
            _ => visit(row),
        };
        while let Some(top) = among.as_mut().map_or(Ok(Some(highest)), |it| it.leap(db, highest))?
            && let Some(zone) = self.next_zone(db, top)?
        {
            let (low, high) = zone_ids(zone);
            let (high, span_start) = (high.min(highest), low >> SPAN_BITS << SPAN_BITS);
            let (goes_on, low) = match by_label {
                true => (self.each_in_span(db, high, &mut demands, &mut visit)?, span_start),
                false => (self.each_between(db, low, high, &mut visit)?, low),
            };
            if !goes_on {
                break;
            }
            highest = low - 1;
        }
        Ok(())
    }

    /// The last zone that could hold a matching run with this id or a lower one.
    fn next_zone(&self, db: &Connection, mut highest: i64) -> Result<Option<i64>, Fault> {
        let Search { namespace, job, states, attempts, since, until, .. } = *self;
        // A job that seldom runs leaps over the zones between its runs.
        if let Some(job) = job {
            let latest: Option<i64> = db
                .prepare_cached("SELECT max(id) FROM runs WHERE job = ? AND id <= ?")?
                .query_row((job, highest), |row| row.get(0))?;
            let Some(latest) = latest else { return Ok(None) };
            highest = latest;
        }
        let mut zones = db.prepare_cached(
            "SELECT zone FROM zones WHERE namespace = ? AND zone <= ? AND states & ?
             AND attempts >= ? AND last_due >= ? AND first_due <= ? ORDER BY zone DESC LIMIT 1",
        )?;
        let bounds = (namespace, highest >> ZONE_BITS, states, attempts, since, until);
        Ok(zones.query_row(bounds, |row| row.get::<_, i64>(0)).optional()?)
    }

    fn each_between(
        &self,
        db: &Connection,
        low: i64,
        high: i64,
        visit: Visit,
    ) -> Result<bool, Fault> {
        let Search { namespace, job, states, attempts, since, until, .. } = *self;
        let mut runs = db.prepare_cached(&format!(
            "SELECT {COLUMNS}, job FROM runs WHERE {} = ? AND id BETWEEN ? AND ? AND (1 << state) & ?
             AND attempts >= ? AND due BETWEEN ? AND ? ORDER BY id DESC",
            if job.is_some() { "job" } else { "namespace" }
        ))?;
        let owner = job.unwrap_or(namespace);
        let mut rows = runs.query((owner, low, high, states, attempts, since, until))?;
        while let Some(row) = rows.next()? {
            let passes = self.labels.is_empty() || labels::has_all(row, &self.labels)?;
            if passes && !visit(row)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A matching run is filed under one label of each of these.
    fn demands(&self) -> Vec<Vec<i64>> {
        let retried = (self.attempts > 1).then_some(labels::RETRIED);
        let single = self.labels.iter().copied().chain(self.job).chain(retried);
        let is_wanted = |state: &i32| {
            self.states & state_bit(*state) != 0
                && RunState::try_from(*state).is_ok_and(RunState::is_final)
        };
        let states =
            (self.states != -1).then(|| (0..63).filter(is_wanted).map(i64::from).collect());
        single.map(|label| vec![label]).chain(states).collect()
    }

    /// Goes through the span of `high`, from that id down.
    fn each_in_span(
        &self,
        db: &Connection,
        high: i64,
        demands: &mut [Vec<i64>],
        visit: Visit,
    ) -> Result<bool, Fault> {
        let mut candidates = Candidates::up_to(high);
        for at in 0..demands.len() {
            candidates.keep_labelled(db, &demands[at])?;
            if candidates.is_empty() {
                // What has ruled out this span is likely to rule out the next, so it goes first.
                demands[..=at].rotate_right(1);
                return Ok(true);
            }
        }
        let Search { namespace, states, attempts, since, until, .. } = *self;
        let mut zones = db.prepare_cached(
            "SELECT 1 FROM zones WHERE namespace = ? AND zone = ?
             AND attempts >= ? AND last_due >= ? AND first_due <= ?",
        )?;
        let mut body = db.prepare_cached(&format!(
            "SELECT {COLUMNS}, job FROM runs WHERE id = ? AND namespace = ? AND (1 << state) & ?
             AND attempts >= ? AND due BETWEEN ? AND ?"
        ))?;
        let ids = candidates.newest_first();
        for ids in ids.chunk_by(|a, b| a >> ZONE_BITS == b >> ZONE_BITS) {
            if !zones.exists((namespace, ids[0] >> ZONE_BITS, attempts, since, until))? {
                continue;
            }
            for id in ids {
                let mut rows = body.query((id, namespace, states, attempts, since, until))?;
                if let Some(row) = rows.next()?
                    && !visit(row)?
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
