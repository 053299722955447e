//! Answers a question from the histograms, the log, and what is running now.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use duely_proto::store::WorkerServed;
use duely_proto::time::duration;
use duely_proto::v1::{GetTrendsResponse, Trend};
use rusqlite::Connection;

use super::cell::{Cell, pieces, spread};
use super::fact::{By, Fact};
use super::intervals::{NAMES, OTHER, Place};
use super::question::{Present, Question};
use super::source::Source;
use super::{log, workers};
use crate::error::Fault;
use crate::histogram::Sparse;
use crate::journal::bound;
use crate::journal::schema::{job_key, namespace_key};

/// The most rows of each table that are read for a job that has no cell of its own.
const SCAN: usize = 100_000;

struct Report<'a> {
    question: &'a Question,
    points: BTreeMap<i64, Cell>,
    /// Empty if the question names one.
    rows: HashMap<String, Cell>,
    /// The intervals in which a name that is asked about shares the cell [`OTHER`].
    crowded: BTreeSet<i64>,
    /// The names that have a cell of their own in those.
    admitted: HashMap<i64, HashSet<String>>,
}

pub(crate) fn report(
    db: &Connection,
    question: &Question,
    present: &Present,
) -> Result<GetTrendsResponse, Fault> {
    let Question { from, step, by, .. } = *question;
    let times = (from..=present.now).step_by(step as usize);
    let points = times.map(|time| (time, Cell::default())).collect();
    let (rows, crowded, admitted) = <_>::default();
    let mut report = Report { question, points, rows, crowded, admitted };
    report.read_cells(db)?;

    let mut notes = Vec::new();
    if question.is_cut {
        notes.push("The window is cut to the history's retention.".into());
    }
    let job = question.name.as_deref().filter(|_| by == By::Job && !report.crowded.is_empty());
    let is_whole = match job {
        Some(job) => report.read_attempts(db, job)?,
        None => report.crowded.is_empty(),
    };
    if !is_whole {
        let (what, count, all) = (by.word(), report.crowded.len(), report.points.len());
        let effect = match question.name {
            Some(_) => format!("some of this {what}'s attempts may be missing"),
            None => format!("some of a {what}'s attempts may be in the row {OTHER}"),
        };
        notes.push(format!(
            "More than {NAMES} {what}s were active in {count} of the {all} intervals, so {effect}."
        ));
    }
    // The attempts in the log are among those that a scan has read.
    let scanned = job.map(|_| report.crowded.clone()).unwrap_or_default();
    Fact::read_all(&log::read(db)?, |fact| report.add(&fact, |time| !scanned.contains(&time)))?;
    for fact in present.running.iter().filter_map(|attempt| Fact::of(attempt, present.now)) {
        report.add(&fact, |_| true);
    }
    report.add_capacity(db, present)?;
    Ok(GetTrendsResponse { notes, ..report.finish(present.now) })
}

fn row<'a>(rows: &'a mut HashMap<String, Cell>, name: &str) -> &'a mut Cell {
    if !rows.contains_key(name) {
        rows.insert(name.into(), Cell::default());
    }
    rows.get_mut(name).expect("it was just inserted")
}

impl Report<'_> {
    fn read_cells(&mut self, db: &Connection) -> Result<(), Fault> {
        let Question { step, by, .. } = *self.question;
        let namespace = namespace_key(self.question.namespace.as_bytes());
        for (&time, point) in &mut self.points {
            let place = Place { step, time, namespace, by };
            let is_crowded = place.get(db, OTHER)?.is_some();
            if let Some(name) = &self.question.name {
                match place.get(db, name)? {
                    Some(cell) => point.merge_from(&cell)?,
                    None => self.crowded.extend(is_crowded.then_some(time)),
                }
                continue;
            }
            // Every attempt has one queue, and there are few of them.
            Place { by: By::Queue, ..place }.for_each(db, |_, cell| Ok(point.merge_from(cell)?))?;
            self.crowded.extend(is_crowded.then_some(time));
            place.for_each(db, |name, cell| {
                if is_crowded && by != By::Job {
                    self.admitted.entry(time).or_default().insert(name.into());
                }
                Ok(row(&mut self.rows, name).merge_from(cell)?)
            })?;
        }
        Ok(())
    }

    /// Fills a job's crowded intervals from its own attempts. Tells whether it has read them all.
    fn read_attempts(&mut self, db: &Connection, job: &str) -> Result<bool, Fault> {
        let key = job_key(self.question.namespace.as_bytes(), job.as_bytes());
        let crowded = self.crowded.clone();
        let from = crowded.first().copied().unwrap_or_default();
        let mut is_whole = bound::horizon(db)? <= from;
        for source in [Source::Runs, Source::Tasks] {
            let (select, column) = (source.select(), source.column());
            let mut query = db.prepare(&format!(
                "{select} WHERE job = ? AND time >= ? AND {column} NOTNULL LIMIT {SCAN}"
            ))?;
            let (mut rows, mut count) = (query.query([key, from])?, 0);
            while let Some(row) = rows.next()? {
                count += 1;
                let (time, attempt) = (row.get("time")?, source.attempt(row)?);
                if let Some(mut fact) = attempt.as_ref().and_then(|it| Fact::of(it, time)) {
                    fact.names[By::Job as usize] = job;
                    self.add(&fact, |time| crowded.contains(&time));
                }
            }
            is_whole &= count < SCAN;
        }
        Ok(is_whole)
    }

    fn add(&mut self, fact: &Fact, is_wanted: impl Fn(i64) -> bool) {
        let Question { from, step, by, .. } = *self.question;
        let name = fact.names[by as usize];
        if fact.namespace == self.question.namespace && self.concerns(name) {
            spread(fact, (from, step), |time, change| {
                if let Some(point) = self.points.get_mut(&time).filter(|_| is_wanted(time)) {
                    change(point);
                    self.change_row(time, name, change);
                }
            });
        }
    }

    fn concerns(&self, name: &str) -> bool {
        self.question.name.as_ref().is_none_or(|wanted| wanted == name)
    }

    fn change_row(&mut self, time: i64, name: &str, change: &dyn Fn(&mut Cell)) {
        if self.question.name.is_none() {
            // A worker's slots go where its attempts went, or its load would seem too low.
            let is_other = self.admitted.get(&time).is_some_and(|names| !names.contains(name));
            change(row(&mut self.rows, if is_other { OTHER } else { name }));
        }
    }

    fn add_capacity(&mut self, db: &Connection, present: &Present) -> Result<(), Fault> {
        let Question { from, step, by, .. } = *self.question;
        if by == By::Job && self.question.name.is_some() {
            return Ok(());
        }
        let values = (from, &self.question.namespace);
        let stored = workers::select(db, "until > ? AND namespace = ?", values)?;
        let is_open = |it: &WorkerServed| it.until_us == workers::OPEN;
        let live = HashSet::<u64>::from_iter(present.workers.iter().map(|it| it.id));
        let latest = |it: &&WorkerServed| is_open(it) || it.until_us >= present.now;
        let known = HashSet::<u64>::from_iter(stored.iter().filter(latest).map(|it| it.id));
        // The index may have been built after a worker's joining was trimmed from the journal.
        let unknown = present.workers.iter().filter(|it| !known.contains(&it.id));
        let stored = stored.iter().filter(|it| !is_open(it) || live.contains(&it.id));
        for served in stored.chain(unknown) {
            let name = if by == By::Queue { &served.queue } else { &served.name };
            if !self.concerns(name) {
                continue;
            }
            let (since, until) = (served.since_us.max(from), served.until_us.min(present.now));
            for (time, length) in pieces(since, until, step) {
                let more = length.saturating_mul(served.slots.into());
                let change = |cell: &mut Cell| cell.capacity = cell.capacity.saturating_add(more);
                let is_known = self.question.name.is_none() || !self.crowded.contains(&time);
                if let Some(point) = self.points.get_mut(&time).filter(|_| is_known) {
                    change(point);
                }
                if by != By::Job {
                    self.change_row(time, name, &change);
                }
            }
        }
        Ok(())
    }

    fn finish(self, now: i64) -> GetTrendsResponse {
        let Question { from, step, limit, .. } = *self.question;
        let (mut total, scratch) = (Cell::default(), &mut Sparse::scratch());
        self.points.values().for_each(|point| total.merge(point));
        let name = self.question.name.clone().unwrap_or_default();
        let total = Some(Trend { name, ..total.report((from, now), scratch) });
        let point = |(&time, cell): (_, &Cell)| cell.report((time, now.min(time + step)), scratch);
        let points = self.points.iter().map(point).collect();
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_unstable_by_key(|(name, cell)| (Reverse((cell.busy, cell.attempts())), *name));
        let more_rows = rows.len().saturating_sub(limit) as u32;
        let row = |(name, cell): (&String, &Cell)| Trend {
            name: name.clone(),
            ..cell.report((from, now), scratch)
        };
        let rows = rows.into_iter().take(limit).map(row).collect();
        let step = Some(duration(step));
        GetTrendsResponse { total, points, step, rows, more_rows, notes: Vec::new() }
    }
}
