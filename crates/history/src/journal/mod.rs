//! Turns the journal's batches into rows and latency figures.

pub(crate) mod amend;
mod bodies;
pub(crate) mod bound;
mod changes;
mod events;
pub(crate) mod labels;
mod measure;
pub(crate) mod packing;
mod purge;
mod renames;
mod rows;
pub(crate) mod schema;
mod view;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use duely_backend::Record;
use duely_proto::fence::{Fence, Position, Read};
use duely_proto::frame::FrameError;
use duely_proto::store::TaskSettled;
use duely_proto::time::SECOND;
use duely_proto::v1::AttemptState;
use rusqlite::Connection;

use self::bound::{Bound, RECORD_OVERHEAD};
use self::changes::{Change, decode};
use crate::error::Fault;
use crate::follow::{Projection, Start};
use crate::trends::{self, workers};
use crate::{Shared, lock, micros, now};

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap_or_default()
}

/// Where a batch's changes come from.
struct Origin {
    /// Of the batch in the journal.
    start: i64,
    /// The place of the next change in that batch, which orders audit entries.
    next_entry: i64,
    /// They happened elsewhere, so no listener hears of them.
    is_restored: bool,
}

/// Whether this could be the whole story of its run, and so share the run's row.
fn is_plain_success(settled: &TaskSettled) -> bool {
    let first = |attempt: &duely_proto::v1::Attempt| {
        attempt.number == 1 && attempt.state() == AttemptState::Succeeded
    };
    settled.task == 0 && settled.attempt.as_ref().is_some_and(first)
}

pub(crate) struct Runs {
    shared: Arc<Shared>,
    fence: Fence,
    rows: rows::Rows,
    trends: trends::Log,
    amender: amend::Amender,
    /// The runs that the open transaction changes, and how many were checked for watchers.
    touched: (Vec<u64>, usize),
    /// Records below this have been counted, though they may be read again after a fault.
    counted: u64,
    last_mark: i64,
    /// Read from the file at its first use.
    bound: Option<Bound>,
    /// No batch has come since the start of a trimmed journal.
    is_after_trim: bool,
    /// It has been at the journal's end. Until then bytes cut nothing, since a record that is still
    /// to come may reopen any run.
    has_caught_up: bool,
    /// It goes on with a file that was there before.
    is_resumed: bool,
}

impl Runs {
    pub fn new(shared: Arc<Shared>) -> Runs {
        Runs {
            trends: trends::Log::new(micros(shared.settings.run_retention)),
            amender: amend::Amender::default(),
            shared,
            fence: Fence::default(),
            rows: rows::Rows::default(),
            touched: (Vec::new(), 0),
            counted: 0,
            last_mark: 0,
            bound: None,
            is_after_trim: false,
            has_caught_up: false,
            is_resumed: false,
        }
    }

    /// `new` says that the record at `offset` has not been read before.
    fn take(&mut self, db: &Connection, read: Read, offset: u64, new: bool) -> Result<(), Fault> {
        let Read::Batch { start, batch } = read else { return Ok(()) };
        let has_only_maps = self.shared.maps_from.is_some();
        match decode(batch.0.into(), if has_only_maps { changes::may_be_of_map } else { |_| true })
        {
            Ok((time, mut changes)) => {
                changes.retain(|change| !has_only_maps || change.is_of_map());
                self.amender.amend(db, &self.shared.cpu_waits, &mut changes)?;
                if new && !changes.is_empty() {
                    measure::batch(&mut lock(&self.shared.latency), time, &changes);
                }
                self.mark(db, time, start)?;
                self.measure_journal(db, time, &changes)?;
                let mut origin = Origin { start, next_entry: 0, is_restored: false };
                self.write(db, &mut origin, time, &changes)?;
            }
            Err(error) if new => self.shared.journal.pass_over(offset, &error),
            Err(_) => {}
        }
        Ok(())
    }

    /// A span that is short compared with the retention.
    fn moment(&self) -> i64 {
        (micros(self.shared.settings.run_retention) / 100).clamp(SECOND, 60 * SECOND)
    }

    fn mark(&mut self, db: &Connection, time: i64, start: i64) -> Result<(), Fault> {
        let age = time.saturating_sub(self.last_mark);
        if age >= self.moment() || age > 0 && self.bound(db)?.wants_mark() {
            rows::mark(db, time, start)?;
            self.bound(db)?.mark(db, time, start)?;
            self.last_mark = time;
        }
        Ok(())
    }

    fn bound(&mut self, db: &Connection) -> Result<&mut Bound, Fault> {
        Ok(match &mut self.bound {
            Some(bound) => bound,
            unread => unread.insert(Bound::load(db, self.shared.settings.max_bytes)?),
        })
    }

    /// Tells the bound on bytes what a batch means for it.
    fn measure_journal(
        &mut self,
        db: &Connection,
        time: i64,
        changes: &[Change],
    ) -> Result<(), Fault> {
        let is_first = std::mem::take(&mut self.is_after_trim);
        if self.shared.settings.max_bytes.is_none() {
            return Ok(());
        }
        let bound = self.bound(db)?;
        if is_first && !changes.iter().any(|change| matches!(change, Change::Founded)) {
            bound.move_horizon(db, time)?;
        }
        // If renewed bodies counted, they would push the horizon past themselves without end.
        bound.count(-bodies::renewed_bytes(db, changes)?);
        Ok(())
    }

    fn write(
        &mut self,
        db: &Connection,
        origin: &mut Origin,
        time: i64,
        changes: &[Change],
    ) -> Result<(), Fault> {
        let start = origin.start;
        // Plain successes wait here for the end of their run.
        let mut held = HashMap::<u64, (&TaskSettled, &[u8])>::new();
        // Ends wait here to be written together, until a change comes that may read them.
        let mut ends = Vec::new();
        for change in changes {
            if !matches!(
                change,
                Change::Settled(..) | Change::Ended(..) | Change::Step(_) | Change::Audit(_)
            ) {
                self.rows.runs(db, time, &mut ends)?;
            }
            let index = origin.next_entry;
            origin.next_entry += 1;
            match change {
                Change::Settled(settled, body) => {
                    settled.attempt.iter().for_each(|attempt| self.trends.add(attempt, time));
                    if let Some(earlier) = held.remove(&settled.run) {
                        self.rows.task(db, time, earlier)?;
                    }
                    if is_plain_success(settled) {
                        held.insert(settled.run, (settled, body));
                    } else {
                        self.rows.task(db, time, (settled, body))?;
                    }
                    self.touched.0.push(settled.run);
                }
                Change::Ended(ended, body) => {
                    let settled = held.remove(&ended.id).map(|(_, body)| body);
                    ends.push(rows::End { ended, body, settled });
                    self.touched.0.push(ended.id);
                }
                Change::Reopened(run) => {
                    // Each master cuts by its own sizes, so the leader may have kept more. What it
                    // has kept is still in the journal.
                    let may_have_cut = self.has_caught_up || self.is_resumed;
                    if !self.rows.reopen(db, *run)? && may_have_cut && bound::horizon(db)? > 0 {
                        let run = duely_proto::RunId(*run);
                        return Err(Fault::Damaged(format!("it has cut {run}, which was retried")));
                    }
                    self.touched.0.push(*run);
                }
                Change::Items(added) => rows::items(db, start, added)?,
                Change::ItemsReleased(run) => rows::release_items(db, *run)?,
                Change::Founded | Change::Step(_) | Change::Detached(_) => {}
                Change::Joined(info) => workers::joined(db, info, time)?,
                Change::Resized(set) => workers::resized(db, set, time)?,
                Change::Left(id) => workers::left(db, *id, time)?,
                Change::Served(served) => workers::served(db, served, origin.is_restored)?,
                Change::Chunk(chunk) => bodies::add_chunk(db, start, chunk)?,
                Change::Held(holder) => bodies::add_holder(db, start, holder)?,
                Change::BodiesDropped(run) => bodies::drop_unless_finished(db, *run as i64)?,
                Change::Audit(entry) => rows::audit(db, (start, index), time, entry)?,
                Change::Event(taken, body) => events::add(db, (start, time), taken, body)?,
                Change::NamespaceDeleted(name) => {
                    // Rows that are still held back may be the namespace's too.
                    held.drain().try_for_each(|(_, settled)| self.rows.task(db, time, settled))?;
                    self.rows.seal(db)?;
                    purge::namespace(db, schema::namespace_key(name))?;
                    trends::forget_namespace(db, &mut self.trends, text(name))?;
                }
                Change::Renamed(renamed) => {
                    held.drain().try_for_each(|(_, settled)| self.rows.task(db, time, settled))?;
                    self.rows.seal(db)?;
                    renames::rename(db, renamed)?;
                    trends::rename(db, &mut self.trends, renamed)?;
                }
                Change::Restored(batches) => {
                    let next_entry = schema::FIRST_RESTORED_ENTRY * (index + 1);
                    let mut origin = Origin { start, next_entry, is_restored: true };
                    for (time, changes) in batches {
                        self.write(db, &mut origin, *time, changes)?;
                    }
                }
                Change::RestoreDropped(floor) => {
                    self.rows.seal(db)?;
                    purge::restored(db, *floor)?;
                    trends::forget_restored(db, &mut self.trends)?;
                }
            }
        }
        self.rows.runs(db, time, &mut ends)?;
        held.into_values().try_for_each(|settled| self.rows.task(db, time, settled))
    }
}

impl Projection for Runs {
    const THREAD: &str = "history";
    const VERSION: i64 = 2;
    const SCHEMA: &str = schema::SCHEMA;
    const ADDED_SCHEMA: &[&str] = &[schema::ADDED, trends::SCHEMA];
    const BEARS_GAPS: bool = false;

    fn shortcut(&self) -> Option<u64> {
        self.shared.maps_from
    }

    fn restart(&mut self, start: Start) {
        *self = Runs { counted: self.counted, ..Runs::new(self.shared.clone()) };
        self.shared.trim_point.store(-1, Relaxed);
        self.is_after_trim = matches!(start, Start::AfterTrim);
        self.is_resumed = matches!(start, Start::At(position) if position.offset > 0);
        self.fence = match start {
            Start::At(position) => Fence::at(position),
            Start::AfterTrim => Fence::after_trim(),
        };
    }

    fn forget(&mut self) {
        self.counted = 0;
        *lock(&self.shared.latency) = crate::latency::Latency::new(now());
    }

    fn apply(&mut self, db: &Connection, record: &Record) -> Result<Option<Position>, Fault> {
        let new = record.offset >= self.counted;
        self.counted = self.counted.max(record.offset + 1);
        match self.fence.read(record.offset as i64, &record.payload) {
            Ok(read) => self.take(db, read, record.offset, new)?,
            Err(error @ FrameError::Corrupt(_)) if new => {
                self.shared.journal.pass_over(record.offset, &error);
            }
            Err(FrameError::Corrupt(_)) => {}
            Err(error @ FrameError::Newer(_)) => {
                return Err(Fault::Final(format!("at journal offset {}, {error}", record.offset)));
            }
        }
        self.bound(db)?.count((record.payload.len() + RECORD_OVERHEAD) as i64);
        // What follows a certain hole was committed, and a leader may have it from a snapshot.
        while let Some(hole) = self.fence.hole().filter(|hole| hole.is_certain) {
            *lock(&self.shared.skipped_hole) = Some(hole.offset);
            for read in self.fence.skip_hole() {
                self.take(db, read, record.offset, new)?;
            }
        }
        Ok(self.fence.is_between_batches().then(|| self.fence.position()))
    }

    fn is_awaited(&mut self) -> bool {
        let checked = std::mem::replace(&mut self.touched.1, self.touched.0.len());
        self.shared.watches.any(&self.touched.0[checked..])
    }

    fn seal(&mut self, db: &Connection) -> Result<(), Fault> {
        self.trends.seal(db)?;
        self.rows.seal(db)
    }

    fn committed(&mut self) {
        self.shared.watches.tell(&std::mem::take(&mut self.touched).0);
    }

    fn purge(&mut self, db: &Connection, now: i64) -> Result<bool, Fault> {
        let expired = now.saturating_sub(micros(self.shared.settings.run_retention));
        // A run that is retried just as it expires must still find its bodies.
        let by_age = (expired, expired.saturating_sub(self.moment()));
        let (mut limits, position) = (*lock(&self.shared.limits), self.fence.position().offset);
        self.has_caught_up |= self.shared.journal.idle.load(Relaxed);
        limits.needed = limits.needed.filter(|_| self.has_caught_up);
        let cutoffs = self.bound(db)?.cutoffs(db, &limits, by_age, position)?;
        let cutoff = cutoffs.rows;
        let more = purge::step(db, cutoff, self.shared.keep_items_from.load(Relaxed))?
            | bodies::purge(db, cutoffs.bodies)?
            | events::purge(db, cutoff)?
            | trends::purge(db, &mut self.trends, now)?
            | labels::fill(db)?;
        let trim_point = purge::trim_point(db, cutoff)?.unwrap_or(-1);
        self.shared.trim_point.store(trim_point, Relaxed);
        let bound = self.bound(db)?;
        let before = bound.horizon();
        let excess = if more { limits.excess } else { bound.enforce(db, &cutoffs, trim_point)? };
        let horizon = bound.horizon();
        let mut limits = lock(&self.shared.limits);
        (limits.horizon, limits.excess) = (horizon, excess);
        Ok(more || horizon > before)
    }
}
