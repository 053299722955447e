//! A job that pauses itself after too many failed runs in a row.

use std::collections::BTreeSet;

use duely_proto::store::JobPaused;
use duely_proto::store::event::Kind;
use duely_proto::v1::Run;

use crate::context::{Change, Context};
use crate::runs::Runs;
use crate::schedules::Schedules;
use crate::state::JobId;
use crate::words::{count, shortened};

/// How much of the last run's error the note has.
const ERROR_KEPT: usize = 300;

/// `last` has just failed, as the last of so many in a row. A success may have reset the count since.
pub(crate) fn pause_if_failing(
    cx: &mut Context,
    schedules: &mut Schedules,
    runs: &Runs,
    id: JobId,
    (last, failures): (&Run, u32),
) {
    let Some(job) = cx.state().jobs.get(&id).filter(|job| job.pause_note.is_none()) else { return };
    let most = job.spec().pause_after_failures;
    if most == 0 || failures < most {
        return;
    }
    let mut note = match failures {
        1 => format!("run {} failed", last.id),
        _ => format!("{} failed in a row, the last of them {}", count(failures, "run"), last.id),
    };
    if !last.reason.is_empty() {
        note += &format!(": {}", shortened(&last.reason, ERROR_KEPT));
    }
    cx.record(Kind::JobPaused(JobPaused { id: id.0, note: Some(note.clone()), by_itself: true }));
    cx.audit("duely", &last.namespace, "job.pause", &last.job, note);
    schedules.reload(cx, runs, id);
    cx.announce(Change::JobsChanged(BTreeSet::from([id])));
}
