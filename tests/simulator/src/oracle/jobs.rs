//! A job pauses itself exactly when it should, and a staged apply takes effect whole or not at all.

use duely_proto::store::event::Kind;
use duely_proto::store::{JobPaused, StagedJob};
use duely_proto::v1::RunState;

use super::Oracle;

pub(super) fn run_ended(oracle: &mut Oracle, job: u32, state: RunState, ends_again: bool) {
    let Some(job) = oracle.jobs.live_mut(job) else { return };
    let most = job.spec().pause_after_failures;
    match state {
        RunState::Succeeded => job.failures = 0,
        RunState::Failed if most > 0 && !ends_again => {
            job.failures += 1;
            job.owes_pause |= job.failures >= most && !job.paused;
        }
        _ => {}
    }
}

pub(super) fn paused(oracle: &mut Oracle, paused: &JobPaused) {
    let job = oracle.jobs.get_mut(paused.id);
    job.paused = paused.note.is_some();
    if !job.paused {
        job.failures = 0;
    }
    if paused.by_itself {
        let (failures, is_owed) = (job.failures, std::mem::take(&mut job.owes_pause));
        check!(is_owed, "self-pause", "job {} pauses itself after {failures} failures", paused.id);
        oracle.count("jobs that paused themselves");
    }
}

pub(super) fn check_no_pause_is_owed(oracle: &Oracle) {
    let owing = oracle.jobs.all_live().find(|(_, job)| job.owes_pause).map(|(id, _)| id);
    check!(owing.is_none(), "self-pause", "job {owing:?} goes on after too many failures");
}

/// The events of an apply in one batch that would have done the same.
pub(super) fn unstaged(StagedJob { id, put, paused, deleted, advanced }: StagedJob) -> Vec<Kind> {
    let pause = |it: bool| JobPaused { id, note: it.then(String::new), by_itself: false };
    let mut events = Vec::from_iter(put.map(Box::new).map(Kind::JobPut));
    events.extend(advanced.into_iter().map(Kind::JobAdvanced));
    events.extend(paused.map(pause).map(Kind::JobPaused));
    events.extend(deleted.then_some(Kind::JobDeleted(id)));
    events
}
