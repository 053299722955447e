//! What becomes of an instant that is due, by its job's `misfire` and `overlap`.

use duely_proto::RunId;
use duely_proto::store::RunExtras;
use duely_proto::v1::{Misfire, Overlap, Trigger};

use super::instants::{Firing, Instants};
use super::maintenance::reason_to_skip;
use super::skips::{self, MOST_CAUGHT_UP, advance_cursor};
use crate::ahead::Timing;
use crate::context::Context;
use crate::runs::admission::{NewRun, Source, admit};
use crate::runs::{Runs, Series};
use crate::state::{Run, State};
use crate::time::{Span, Time};

/// How many instants of one job are dealt with before other timers go off.
const INSTANTS_A_PASS: u64 = 100 + MOST_CAUGHT_UP;
/// An instant that is found this late fell due while the leader was absent.
const LATE: Span = Span::secs(1);
/// How many runs `overlap: queue` keeps waiting, and how many `overlap: allow` leaves unstarted.
const MOST_QUEUED: usize = 100;
const MOST_UNSTARTED: u64 = 1_000;

/// The job's next firing, unless it is paused or has none.
pub(super) fn upcoming(state: &State, runs: &Runs, instants: &Instants) -> Option<Firing> {
    let id = instants.definition.job;
    let job = state.jobs.get(&id).filter(|job| job.pause_note.is_none())?;
    let held = runs.waiting().len(Series::Regular(id)) + runs.needy().count(id);
    if instants.definition.after_last().is_some() && held > 0 {
        return None;
    }
    instants.next_firing(job, instants.cursor(job))
}

/// Fires the next instant ahead of time, if no run that ends meanwhile could change what becomes of
/// it. False if it has to wait until it is due.
pub(super) fn fire_ahead(
    cx: &mut Context,
    runs: &mut Runs,
    instants: &Instants,
    next: Firing,
) -> bool {
    let definition = &instants.definition;
    let tally = &cx.state().jobs[&definition.job].tally;
    let is_clear = runs.waiting().len(Series::Regular(definition.job)) == 0
        && match definition.spec.overlap() {
            Overlap::Allow => tally.unstarted < MOST_UNSTARTED,
            _ => tally.active.is_empty(),
        };
    let may = is_clear && next.due > cx.wall() && runs.may_go_ahead(cx, definition, next.due);
    if may {
        create_run(cx, runs, instants, next, Timing::Ahead);
    }
    may
}

/// Accounts for some of the instants that are due.
pub(super) fn fire_due(cx: &mut Context, runs: &mut Runs, instants: &Instants) {
    let (definition, now) = (&instants.definition, cx.wall());
    let (mut has_missed, mut is_catching_up) = (false, false);
    for _ in 0..INSTANTS_A_PASS {
        let Some(next) = upcoming(cx.state(), runs, instants).filter(|next| next.due <= now) else {
            break;
        };
        let late = now - next.due;
        let is_misfire =
            late > Span(definition.spec.misfire_after_us()) && definition.after_last().is_none();
        let is_overtaken = || {
            let following = instants.next_firing(&cx.state().jobs[&definition.job], next.instant);
            following.is_some_and(|following| following.due <= now)
        };
        is_catching_up = definition.spec.misfire() == Misfire::All
            && (is_catching_up || is_misfire || late > LATE || is_overtaken());
        if is_misfire && !has_missed {
            has_missed = true;
            skips::miss(cx, instants, next.instant);
        } else {
            fire(cx, runs, instants, next, is_catching_up);
        }
    }
}

fn fire(
    cx: &mut Context,
    runs: &mut Runs,
    instants: &Instants,
    firing: Firing,
    mut is_catching_up: bool,
) {
    let definition = &instants.definition;
    if let Some(maintenance) = cx.state().maintenance(&definition.namespace) {
        let skip = reason_to_skip((cx.state(), runs), instants, maintenance, MOST_CAUGHT_UP);
        if let Some(reason) = skip {
            return skips::skip(cx, instants, firing, reason);
        }
        // Maintenance lets running work finish, so it replaces none.
        is_catching_up |= definition.spec.misfire() == Misfire::All
            || definition.spec.overlap() == Overlap::Replace;
    }
    let (tally, series) =
        (&cx.state().jobs[&definition.job].tally, Series::Regular(definition.job));
    let queued = runs.waiting().len(series);
    let earlier = match definition.spec.overlap() {
        Overlap::Allow => None,
        _ => {
            let mut earlier = tally.active.iter().copied().chain(runs.waiting().of(series));
            earlier.find(|run| overlaps(cx.state(), instants, *run))
        }
    };
    let obstacle = match (definition.spec.overlap(), earlier) {
        _ if runs.needy().count(definition.job) as u64 >= MOST_UNSTARTED => {
            Some(format!("{MOST_UNSTARTED} earlier runs are waiting for their needs"))
        }
        (Overlap::Allow, _) if tally.unstarted + queued as u64 >= MOST_UNSTARTED => {
            Some(format!("{MOST_UNSTARTED} earlier runs have not started"))
        }
        (Overlap::Allow, _) | (_, None) => None,
        _ if queued >= MOST_QUEUED => {
            Some(format!("{MOST_QUEUED} earlier runs are waiting their turn"))
        }
        // Under `misfire: all`, late instants run one after another.
        _ if is_catching_up => None,
        (Overlap::Queue, _) => None,
        (Overlap::Replace, _) => {
            replace_runs(cx, runs, instants, firing.due);
            None
        }
        (Overlap::Skip | Overlap::Unspecified, Some(run)) => {
            Some(format!("overlap: the earlier run {run} had not finished"))
        }
    };
    match obstacle {
        Some(reason) => skips::skip(cx, instants, firing, reason),
        None => create_run(cx, runs, instants, firing, Timing::WhenDue),
    }
}

fn create_run(
    cx: &mut Context,
    runs: &mut Runs,
    instants: &Instants,
    firing: Firing,
    timing: Timing,
) {
    let definition = instants.definition.clone();
    advance_cursor(cx, (definition.job, instants.index), firing.instant, None);
    let (params, schedule) = (instants.schedule().params.clone(), instants.index as u32);
    let extras = RunExtras { params, schedule, ..RunExtras::default() };
    let run = NewRun { definition, due: firing.due, extras };
    admit(cx, runs, Source::Schedule(timing), vec![run]).expect("no quota binds a schedule");
}

/// The run of another of the job's schedules is only waited for, whatever `overlap` says.
fn overlaps(state: &State, instants: &Instants, run: RunId) -> bool {
    let is_others = |run: &Run| {
        run.trigger == Trigger::Schedule && run.extras().schedule as usize != instants.index
    };
    instants.definition.spec.schedules.len() < 2 || !state.runs.get(&run).is_some_and(is_others)
}

fn replace_runs(cx: &mut Context, runs: &mut Runs, instants: &Instants, due: Time) {
    let job = instants.definition.job;
    let active = cx.state().jobs[&job].tally.active.iter().copied();
    let earlier: Vec<RunId> = runs.waiting().of(Series::Regular(job)).chain(active).collect();
    for id in earlier {
        // What someone asked for by hand is waited for, not thrown away.
        if cx.state().runs.get(&id).is_some_and(|run| run.trigger == Trigger::Schedule)
            && overlaps(cx.state(), instants, id)
        {
            runs.cancel(cx, id, format!("replaced by the run due at {due}"));
        }
    }
}
