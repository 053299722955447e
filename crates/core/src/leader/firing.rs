//! Schedules: each instant becomes one run, or goes on record as skipped or missed.

use std::sync::Arc;

use duely_proto::store::event::Kind;
use duely_proto::store::{JobAdvanced, JobWound, RunEnded, Skips};
use duely_proto::time::{Micros, SECOND, timestamp};
use duely_proto::v1::{self, Misfire, Overlap, RunState, Trigger, schedule};
use duely_proto::{RunId, or_default};
use duely_spec::{Timetable, format_duration, format_time};

use super::admission::{NewRun, Source};
use super::ahead::look_at;
use super::{Alarm, Leader, Timer, Turn};
use crate::Notice;
use crate::state::{Definition, Job, JobId, State};

/// How many instants of one job are dealt with before other timers get a turn.
const INSTANTS_A_PASS: usize = 100;
/// An instant that is found this late fell due while the leader was absent.
const LATE: i64 = SECOND;
/// How many late instants `misfire: all` runs.
const MOST_CAUGHT_UP: u64 = 100;
/// How many runs `overlap: queue` keeps waiting, and how many `overlap: allow` leaves unstarted.
const MOST_QUEUED: usize = 100;
const MOST_UNSTARTED: u64 = 1_000;
/// How many skips in a row get a record each.
const OWN_RECORDS: u32 = 10;

/// `None` for a job without a schedule. The error says why the job is broken on this master.
pub(crate) fn timetable(
    state: &State,
    job: &Job,
    anchor: i64,
) -> Option<Result<Timetable, Box<str>>> {
    let current = job.current();
    let schedule = current.spec.schedule.as_ref()?;
    let days = state.days(&current.namespace, &schedule.calendar);
    Some(Timetable::with_days(schedule, anchor, days).map_err(|cause| cause.to_string().into()))
}

/// A schedule that has been read. None is kept between a job's instants, to save memory.
struct Clock {
    definition: Arc<Definition>,
    timetable: Timetable,
}

pub(crate) fn jitter(definition: &Definition) -> i64 {
    match definition.spec.schedule.as_ref().map_or(0, |schedule| schedule.jitter.micros()) {
        0 => 0,
        most => duely_spec::jitter(&definition.namespace, &definition.spec.name, most),
    }
}

fn after_last(job: &Job) -> Option<i64> {
    match job.spec().schedule.as_ref()?.kind.as_ref()? {
        schedule::Kind::AfterLast(period) => Some(period.micros()),
        _ => None,
    }
}

/// The job's first instant after `cursor`, and when its run is due.
pub(crate) fn next_due(job: &Job, timetable: &Timetable, cursor: i64) -> Option<(i64, i64)> {
    let from = cursor.checked_add(1)?;
    let instant = match after_last(job) {
        None => timetable.next_after(cursor)?,
        // The next is not known until the one before has ended.
        Some(_) if cursor > job.cursor || !job.tally.active.is_empty() => return None,
        Some(_) if job.last_end == 0 => timetable.earliest(from)?,
        Some(period) => timetable.earliest(job.last_end.saturating_add(period).max(from))?,
    };
    Some((instant, instant.saturating_add(jitter(&job.current()))))
}

impl Leader {
    fn clock(&self, id: JobId) -> Option<Result<Clock, Box<str>>> {
        let job = self.state.jobs.get(&id)?;
        let definition = job.current();
        Some(
            timetable(&self.state, job, job.anchor)?
                .map(|timetable| Clock { definition, timetable }),
        )
    }

    /// Reads the job's schedule anew.
    pub(super) fn set_clock(&mut self, id: JobId) {
        self.broken.remove(&id);
        match self.clock(id) {
            Some(Ok(clock)) => return self.wind(id, &clock),
            Some(Err(cause)) => {
                let current = self.state.jobs[&id].current();
                let (namespace, job) = (current.namespace.to_string(), current.spec.name.clone());
                self.notice(Notice::JobBroken { namespace, job, cause: cause.to_string() });
                self.broken.insert(id, cause);
            }
            None => {}
        }
        self.set_alarm(id, None);
    }

    /// The job, its next instant and that instant's due time, if it is to fire.
    fn upcoming(&self, id: JobId, clock: &Clock) -> Option<(&Arc<Job>, i64, i64)> {
        let job = self.state.jobs.get(&id).filter(|job| job.pause_note.is_none())?;
        if after_last(job).is_some() && self.turns.contains_key(&Turn::Regular(id)) {
            return None;
        }
        let (instant, due) = next_due(job, &clock.timetable, job.cursor)?;
        Some((job, instant, due))
    }

    /// Sets the job's timer for a little before its next instant.
    fn wind(&mut self, id: JobId, clock: &Clock) {
        let (next, fast) = (self.upcoming(id, clock), clock.definition.is_fast());
        let due = next.map(|(.., due)| due);
        let alarm = due.map(|due| match due > self.now.wall {
            true => self.timers.set(fast, look_at(&clock.definition, due), Timer::JobSoon(id)),
            false => self.timers.set(fast, due, Timer::Job(id)),
        });
        self.set_alarm(id, alarm);
        let due_us = due.unwrap_or(0);
        if self.state.jobs.get(&id).is_some_and(|job| job.next_due != due_us) {
            self.record(Kind::JobWound(JobWound { id: id.0, due_us }));
        }
    }

    fn set_alarm(&mut self, id: JobId, alarm: Option<Alarm>) {
        self.timers.cancel(match alarm {
            Some(alarm) => self.job_alarms.insert(id, alarm),
            None => self.job_alarms.remove(&id),
        });
    }

    /// An `after_last` schedule moves whenever one of its job's runs begins or ends.
    pub(super) fn run_ended_for_clock(&mut self, id: JobId) {
        if self.state.jobs.get(&id).is_some_and(|job| after_last(job).is_some())
            && let Some(Ok(clock)) = self.clock(id)
        {
            self.wind(id, &clock);
        }
    }

    /// Fires the job's next instant ahead of time, if no run that ends meanwhile could change what
    /// becomes of it.
    pub(super) fn foresee_instant(&mut self, id: JobId) {
        let Some(Ok(clock)) = self.clock(id) else { return };
        let Some((job, _, due)) = self.upcoming(id, &clock) else { return };
        let is_clear = !self.turns.contains_key(&Turn::Regular(id))
            && match job.spec().overlap() {
                Overlap::Allow => job.tally.unstarted < MOST_UNSTARTED,
                _ => job.tally.active.is_empty(),
            };
        if is_clear && due > self.now.wall && self.may_go_ahead(&clock.definition, due) {
            return self.as_of(due, |leader| leader.fire_clock(id, &clock));
        }
        let alarm = self.timers.set(clock.definition.is_fast(), due, Timer::Job(id));
        self.set_alarm(id, Some(alarm));
    }

    /// Accounts for some of the job's instants that are due. Its timer brings the rest.
    pub(super) fn fire_job(&mut self, id: JobId) {
        if let Some(Ok(clock)) = self.clock(id) {
            self.fire_clock(id, &clock);
        }
    }

    /// Accounts for all of the job's instants that are due.
    pub(super) fn catch_up(&mut self, id: JobId) {
        let Some(Ok(clock)) = self.clock(id) else { return };
        while self.upcoming(id, &clock).is_some_and(|(.., due)| due <= self.now.wall) {
            self.fire_clock(id, &clock);
        }
    }

    fn fire_clock(&mut self, id: JobId, clock: &Clock) {
        let (mut has_missed, mut catching_up) = (false, false);
        for _ in 0..INSTANTS_A_PASS + MOST_CAUGHT_UP as usize {
            let Some((job, instant, due)) = self.upcoming(id, clock) else { break };
            let late = self.now.wall.saturating_sub(due);
            if late < 0 {
                break;
            }
            let is_misfire = late > job.spec().misfire_after_us() && after_last(job).is_none();
            let is_overtaken = || {
                let next = next_due(job, &clock.timetable, instant);
                next.is_some_and(|(_, due)| due <= self.now.wall)
            };
            catching_up = job.spec().misfire() == Misfire::All
                && (catching_up || is_misfire || late > LATE || is_overtaken());
            if is_misfire && !has_missed {
                has_missed = true;
                self.miss_instants(id, &clock.timetable, instant, due - instant);
            } else {
                self.fire_instant(id, instant, due, catching_up);
            }
        }
        self.wind(id, clock);
    }

    /// Puts on one record the late instants that the misfire policy does not run.
    fn miss_instants(&mut self, id: JobId, timetable: &Timetable, first: i64, jitter: i64) {
        let Some(job) = self.state.jobs.get(&id) else { return };
        let (cursor, allowed) = (job.cursor, job.spec().misfire_after_us());
        let until = self.now.wall - allowed - jitter - 1;
        let (late, _) = timetable.count_between(cursor, until);
        let missed = late.saturating_sub(match job.spec().misfire() {
            Misfire::Skip => 0,
            Misfire::All => MOST_CAUGHT_UP,
            Misfire::Once | Misfire::Unspecified => 1,
        });
        if missed == 0 {
            return;
        }
        // The last of the missed ones, by halving: there can be far too many to walk.
        let (mut low, mut last) = (first, until);
        while low < last {
            let middle = low + (last - low) / 2;
            match timetable.count_between(cursor, middle) {
                (count, at) if count >= missed => last = at.unwrap_or(middle),
                _ => low = middle + 1,
            }
        }
        let reason = format!(
            "found more than {} late, because no master was leading or the clock jumped",
            format_duration(allowed)
        );
        let span = Span { run: None, first: first + jitter, last: last + jitter, count: missed };
        let run = self.record_span(id, RunState::Missed, reason.clone(), span).0;
        let skips = Skips { recorded: 0, run, first_us: span.first, count: missed, reason };
        self.advance_cursor(id, last, Some(skips));
    }

    fn fire_instant(&mut self, id: JobId, instant: i64, due: i64, catching_up: bool) {
        let Some(job) = self.state.jobs.get(&id).cloned() else { return };
        let waiting = self.turns.get(&Turn::Regular(id));
        let queued = waiting.map_or(0, |waiting| waiting.len());
        let earlier =
            job.tally.active.get_min().or(waiting.and_then(|w| Some(&w.first()?.1))).copied();
        let obstacle = match (job.spec().overlap(), earlier) {
            (Overlap::Allow, _) if job.tally.unstarted + queued as u64 >= MOST_UNSTARTED => {
                Some(format!("{MOST_UNSTARTED} earlier runs have not started"))
            }
            (Overlap::Allow, _) | (_, None) => None,
            _ if queued >= MOST_QUEUED => {
                Some(format!("{MOST_QUEUED} earlier runs are waiting their turn"))
            }
            // Under `misfire: all`, late instants run one after another.
            _ if catching_up => None,
            (Overlap::Queue, _) => None,
            (Overlap::Replace, _) => {
                self.replace_runs(id, &job, due);
                None
            }
            (Overlap::Skip | Overlap::Unspecified, Some(run)) => {
                Some(format!("overlap: the earlier run {run} had not finished"))
            }
        };
        if let Some(reason) = obstacle {
            return self.skip_instant(id, &job, instant, due, reason);
        }
        let definition = job.current();
        drop(job);
        self.advance_cursor(id, instant, None);
        let run = NewRun { definition, due, extras: <_>::default() };
        self.admit(Source::Schedule, vec![run]).expect("no quota binds a schedule");
    }

    fn replace_runs(&mut self, id: JobId, job: &Job, due: i64) {
        let waiting = self.turns.get(&Turn::Regular(id)).into_iter().flatten().map(|(_, run)| run);
        let earlier: Vec<RunId> = waiting.chain(&job.tally.active).copied().collect();
        for run in earlier {
            // What someone asked for by hand is waited for, not thrown away.
            if self.state.runs.get(&run).is_some_and(|run| run.trigger == Trigger::Schedule) {
                let reason = format!("replaced by the run due at {}", format_time(due));
                self.stop_run(run, RunState::Cancelled, reason);
            }
        }
    }

    fn skip_instant(&mut self, id: JobId, job: &Job, instant: i64, due: i64, reason: String) {
        let same = job.skips.as_deref().filter(|skips| skips.reason == reason);
        let mut skips =
            same.cloned().unwrap_or(Skips { reason: reason.clone(), ..Skips::default() });
        if skips.recorded < OWN_RECORDS {
            skips.recorded += 1;
            self.record_span(
                id,
                RunState::Skipped,
                reason,
                Span { run: None, first: due, last: due, count: 1 },
            );
        } else {
            let run = (skips.count > 0).then_some(RunId(skips.run));
            let first = if run.is_some() { skips.first_us } else { due };
            let span = Span { run, first, last: due, count: skips.count + 1 };
            let run = self.record_span(id, RunState::Skipped, reason, span);
            skips = Skips { run: run.0, first_us: first, count: span.count, ..skips };
        }
        self.advance_cursor(id, instant, Some(skips));
    }

    /// Puts on one record the instants that passed while the job was paused.
    pub(super) fn skip_paused_instants(&mut self, id: JobId) {
        let Some(job) = self.state.jobs.get(&id) else { return };
        let (cursor, jitter) = (job.cursor, jitter(&job.current()));
        let until = self.now.wall - jitter;
        let reason = match job.pause_note.as_deref() {
            None | Some("") => "the job was paused".into(),
            Some(note) => format!("the job was paused: {note}"),
        };
        if let Some(Ok(Clock { timetable, .. })) = self.clock(id)
            && let (count @ 1.., Some(last)) = timetable.count_between(cursor, until)
            && let Some(first) = timetable.next_after(cursor)
        {
            let span = Span { run: None, first: first + jitter, last: last + jitter, count };
            self.record_span(id, RunState::Skipped, reason, span);
        }
        self.advance_cursor(id, cursor.max(until), None);
    }

    pub(super) fn advance_cursor(&mut self, id: JobId, cursor_us: i64, skips: Option<Skips>) {
        self.record(Kind::JobAdvanced(JobAdvanced { id: id.0, cursor_us, skips }));
    }

    fn record_span(&mut self, id: JobId, state: RunState, reason: String, span: Span) -> RunId {
        let run = span.run.unwrap_or(self.next_run_id());
        if let Some(definition) = self.state.jobs.get(&id).map(|job| job.current()) {
            let mut record = self.unrun_record(run, &definition, Trigger::Schedule, span.first);
            (record.state, record.reason) = (state.into(), reason);
            (record.instants, record.last_instant) = (span.count, Some(timestamp(span.last)));
            self.record_unrun(run, record);
        }
        run
    }

    /// The record of a run that ends without ever having been in the state.
    pub(super) fn unrun_record(
        &self,
        id: RunId,
        definition: &Definition,
        trigger: Trigger,
        due: i64,
    ) -> v1::Run {
        v1::Run {
            id: id.to_string(),
            namespace: definition.namespace.to_string(),
            job: definition.spec.name.clone(),
            version: definition.version,
            trigger: trigger.into(),
            queue: or_default(&definition.spec.queue).into(),
            due: Some(timestamp(due)),
            ended: Some(timestamp(self.now.wall)),
            ..v1::Run::default()
        }
    }

    pub(super) fn record_unrun(&mut self, id: RunId, record: v1::Run) {
        let ended = RunEnded { id: id.0, run: Some(record), remains: None, key_expires_us: 0 };
        self.record(Kind::RunEnded(Box::new(ended)));
    }
}

/// Instants that share a record: a new one, or `run`.
#[derive(Clone, Copy)]
struct Span {
    run: Option<RunId>,
    first: i64,
    last: i64,
    count: u64,
}
