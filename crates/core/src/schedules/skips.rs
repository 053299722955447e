//! Putting on record the instants that do not run: missed, skipped, or passed during a pause.

use duely_proto::RunId;
use duely_proto::store::event::Kind;
use duely_proto::store::{JobAdvanced, Skips};
use duely_proto::v1::{self, Misfire, RunState, Trigger};

use super::instants::{Firing, Instants};
use super::maintenance::are_of_maintenance;
use crate::context::Context;
use crate::records::unrun_record;
use crate::runs::admission::record_unrun;
use crate::runs::deadlines;
use crate::state::JobId;
use crate::time::{Span, Time};

/// How many late instants `misfire: all` runs.
pub(super) const MOST_CAUGHT_UP: u64 = 100;
/// How many skips in a row get a record each.
const OWN_RECORDS: u32 = 10;

/// Instants that share a record, by the due times of the first and the last.
#[derive(Clone, Copy)]
struct Group {
    /// The record, if they have one already.
    record: Option<RunId>,
    first: Time,
    last: Time,
    count: u64,
}

/// Every instant up to `cursor` is accounted for.
pub(crate) fn advance_cursor(
    cx: &mut Context,
    (job, schedule): (JobId, usize),
    cursor: Time,
    skips: Option<Skips>,
) {
    let (id, schedule) = (job.0, schedule as u32);
    cx.record(Kind::JobAdvanced(JobAdvanced { id, schedule, cursor_us: cursor.0, skips }));
}

/// Puts on one record the late instants, from `first` on, that the misfire policy does not run.
pub(super) fn miss(cx: &mut Context, instants: &Instants, first: Time) {
    let Instants { definition, jitter, .. } = instants;
    let (cursor, allowed) = (
        instants.cursor(&cx.state().jobs[&definition.job]),
        Span(definition.spec.misfire_after_us()),
    );
    let until = cx.wall() - allowed - *jitter - Span::MICRO;
    let (late, _) = instants.count_between(cursor, until);
    let missed = late.saturating_sub(match definition.spec.misfire() {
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
        match instants.count_between(cursor, middle) {
            (count, at) if count >= missed => last = at.unwrap_or(middle),
            _ => low = middle + Span::MICRO,
        }
    }
    let reason = format!(
        "found more than {allowed} late, because no master was leading or the clock jumped"
    );
    let group = Group { record: None, first: first + *jitter, last: last + *jitter, count: missed };
    let run = record_with_deadline(cx, instants, RunState::Missed, reason.clone(), group).0;
    let skips = Skips { recorded: 0, run, first_us: group.first.0, count: missed, reason };
    advance_cursor(cx, (definition.job, instants.index), last, Some(skips));
}

/// The first skips in a row get a record each. After that, one record counts the rest.
pub(super) fn skip(
    cx: &mut Context,
    instants: &Instants,
    Firing { instant, due }: Firing,
    reason: String,
) {
    let (job, index) = (instants.definition.job, instants.index);
    let same =
        cx.state().jobs[&job].cursor(index).skips.as_deref().filter(|it| it.reason == reason);
    let mut skips = same.cloned().unwrap_or(Skips { reason: reason.clone(), ..Skips::default() });
    let mut group = Group { record: None, first: due, last: due, count: 1 };
    // As in a pause, an instant that an operator has called off is not late.
    let has_deadline = !are_of_maintenance(&skips);
    let record = |cx: &mut Context, group: Group| match has_deadline {
        true => record_with_deadline(cx, instants, RunState::Skipped, reason, group),
        false => {
            let record = record_of(cx, instants, RunState::Skipped, reason, group);
            record_unrun(cx, group.record, record)
        }
    };
    if skips.recorded < OWN_RECORDS {
        skips.recorded += 1;
        record(cx, group);
    } else {
        if skips.count > 0 {
            (group.record, group.first) = (Some(RunId(skips.run)), Time(skips.first_us));
            group.count += skips.count;
        }
        let run = record(cx, group).0;
        skips = Skips { run, first_us: group.first.0, count: group.count, ..skips };
    }
    advance_cursor(cx, (job, index), instant, Some(skips));
}

/// Puts on one record the instants that passed while the job was paused.
pub(crate) fn skip_paused(cx: &mut Context, id: JobId) {
    let Some(job) = cx.state().jobs.get(&id).cloned() else { return };
    let reason = match job.pause_note.as_deref() {
        None | Some("") => "the job was paused".into(),
        Some(note) => format!("the job was paused: {note}"),
    };
    let all = Instants::of(cx.state(), &job).unwrap_or_default();
    for index in 0..job.spec().all_schedules().len().max(1) {
        let (cursor, jitter) = (job.cursor(index).at, job.current().jitter(index));
        let until = cx.wall() - jitter;
        if let Some(instants) = all.get(index)
            && let (count @ 1.., Some(last)) = instants.count_between(cursor, until)
            && let Some(first) = instants.after(cursor)
        {
            let group = Group { record: None, first: first + jitter, last: last + jitter, count };
            let record = record_of(cx, instants, RunState::Skipped, reason.clone(), group);
            record_unrun(cx, None, record);
        }
        advance_cursor(cx, (id, index), cursor.max(until), None);
    }
}

/// Instants that share a record are late once, by the first of them.
fn record_with_deadline(
    cx: &mut Context,
    instants: &Instants,
    state: RunState,
    reason: String,
    group: Group,
) -> RunId {
    let record = record_of(cx, instants, state, reason, group);
    let id = record_unrun(cx, group.record, record.clone());
    if group.record.is_none() {
        let record = v1::Run { id: id.to_string(), ..record };
        deadlines::set(cx, &instants.definition, (id, group.first), Some(&record));
    }
    id
}

fn record_of(
    cx: &Context,
    instants: &Instants,
    state: RunState,
    reason: String,
    group: Group,
) -> v1::Run {
    v1::Run {
        state: state.into(),
        reason,
        params: instants.schedule().params.clone(),
        instants: group.count,
        last_instant: Some(group.last.timestamp()),
        ..unrun_record(&instants.definition, Trigger::Schedule, group.first, cx.wall())
    }
}
